using System;
using System.Collections.Generic;
using Unity.MLAgents;
using Unity.MLAgents.Policies;
using UnityBridge;
using UnityBridge.Samples;
using UnityEngine;

namespace Probes
{
    /// <summary>Builds a scene and runs its timeline.</summary>
    sealed class Director : MonoBehaviour
    {
        readonly Dictionary<int, Agent> m_Agents = new Dictionary<int, Agent>();
        readonly Dictionary<int, SimpleMultiAgentGroup> m_Groups = new Dictionary<int, SimpleMultiAgentGroup>();
        readonly HashSet<(Operation, int)> m_Done = new HashSet<(Operation, int)>();
        readonly List<EpisodeArena> m_Arenas = new List<EpisodeArena>();
        SceneSpec m_Scene;

        public void Load(SceneSpec scene)
        {
            m_Scene = scene;
            Academy.Instance.AutomaticSteppingEnabled = scene.Stepping != "update";
            LogResets(scene.Subscribes);
            foreach (var spec in scene.Arenas)
            {
                m_Arenas.Add(ArenaProbe.Build(spec, m_Arenas.Count, this));
            }
            var present = Array.FindAll(scene.Agents, spec => !spec.SpawnLater);
            Array.ForEach(present, Build);
            Array.ForEach(present, Activate);
            for (var i = 0; i < m_Arenas.Count; i++)
            {
                m_Arenas[i].name = scene.Arenas[i].Renamed ?? m_Arenas[i].name;
            }
            for (var i = 0; i < scene.Arms; i++)
            {
                var arm = new GameObject("Arm").AddComponent<ArmAgent>();
                var hooks = arm.GetComponent<EpisodeHooks>();
                hooks.Ended.AddListener(episode => Events.Add("arm_end", ("reason", (int)episode.EndReason)));
            }
            for (var i = 0; i < scene.Dungeons; i++)
            {
                var arena = new GameObject("Dungeon").AddComponent<Dungeon>().GetComponent<EpisodeArena>();
                arena.Ended.AddListener(game => Events.Add("dungeon_end", ("label", game.EndLabel)));
            }
        }

        public SimpleMultiAgentGroup Group(int number) =>
            m_Groups.TryGetValue(number, out var group) ? group : m_Groups[number] = new SimpleMultiAgentGroup();

        public void RunTimeline(int? observer)
        {
            foreach (var entry in m_Scene.Timeline)
            {
                var since = Time.frameCount - entry.Frame;
                var due = since == 0 || (since > 0 && entry.Every > 0 && since % entry.Every == 0);
                if (due && entry.DuringObserveOf == observer && (observer == null || m_Done.Add((entry, Time.frameCount))))
                {
                    Events.Add("timeline", ("op", entry.Op));
                    Run(entry);
                }
            }
        }

        static void LogResets(bool subscribes)
        {
            if (subscribes)
            {
                Academy.Instance.OnEnvironmentReset += () => Events.Add("environment_reset");
                return;
            }
            var logged = 0;
            Academy.Instance.AgentPreStep += step =>
            {
                for (; logged < Academy.Instance.EpisodeCount; logged++)
                {
                    Events.Add("environment_reset");
                }
            };
        }

        void Update()
        {
            if (m_Scene.Stepping == "update")
            {
                Academy.Instance.EnvironmentStep();
            }
            RunTimeline(observer: null);
        }

        void Build(AgentSpec spec)
        {
            var agent = m_Agents[spec.Index] = Probe.Build(spec, this);
            if (spec.Arena != null)
            {
                agent.transform.SetParent(m_Arenas[spec.Arena.Value].transform, false);
                m_Arenas[spec.Arena.Value].GetComponent<ArenaProbe>().Members.Add(agent);
            }
            if (spec.Parent != null)
            {
                agent.transform.SetParent(m_Agents[spec.Parent.Value].transform, false);
                agent.gameObject.SetActive(true);
            }
        }

        void Activate(AgentSpec spec)
        {
            m_Agents[spec.Index].gameObject.SetActive(true);
            if (spec.LateHooks)
            {
                m_Agents[spec.Index].gameObject.AddComponent<EpisodeHooks>();
            }
            if (spec.Group >= 0)
            {
                Group(spec.Group).RegisterAgent(m_Agents[spec.Index]);
            }
        }

        void Run(Operation entry)
        {
            var agent = m_Agents.GetValueOrDefault(entry.Agent);
            switch (entry.Op)
            {
                case "spawn":
                    Build(m_Scene.Agents[entry.Agent]);
                    Activate(m_Scene.Agents[entry.Agent]);
                    break;
                case "destroy": Destroy(agent.gameObject); break;
                case "disable": agent.gameObject.SetActive(false); break;
                case "enable": agent.gameObject.SetActive(true); break;
                case "disable_component": agent.enabled = false; break;
                case "enable_component": agent.enabled = true; break;
                case "mute": agent.GetComponent<Probe>().enabled = false; break;
                case "end":
                    Events.Add("end_call", ("agent", entry.Agent));
                    agent.EndEpisode();
                    break;
                case "to_heuristic": agent.GetComponent<BehaviorParameters>().BehaviorType = BehaviorType.HeuristicOnly; break;
                case "request": agent.RequestDecision(); break;
                case "add_reward": agent.AddReward(entry.Value); break;
                case "group_reward": Group(entry.Group).AddGroupReward(entry.Value); break;
                case "end_group": Group(entry.Group).EndGroupEpisode(); break;
                case "interrupt_group": Group(entry.Group).GroupEpisodeInterrupted(); break;
                case "end_arena": m_Arenas[entry.Arena].End("won"); break;
                case "interrupt_arena": m_Arenas[entry.Arena].Interrupt("stuck"); break;
                case "arena_reward": m_Arenas[entry.Arena].AddGroupReward(Group(entry.Group), entry.Value); break;
                case "disable_arena": m_Arenas[entry.Arena].gameObject.SetActive(false); break;
                case "enable_arena": m_Arenas[entry.Arena].gameObject.SetActive(true); break;
                case "destroy_arena": Destroy(m_Arenas[entry.Arena].gameObject); break;
                case "quit": Application.Quit(); break;
                default: throw new NotSupportedException(entry.Op);
            }
        }
    }
}
