using System;
using System.Collections.Generic;
using Unity.MLAgents;
using UnityBridge;
using UnityEngine;

namespace Probes
{
    /// <summary>The manager of an arena of probes. tests/support/arena_probe.py is its twin.</summary>
    sealed class ArenaProbe : MonoBehaviour, IEpisodeBeginHandler, IEpisodeEndHandler
    {
        public readonly List<Agent> Members = new List<Agent>();

        ArenaSpec m_Spec;
        Director m_Director;
        int m_Index;

        public static EpisodeArena Build(ArenaSpec spec, int index, Director director)
        {
            var probe = new GameObject("Arena").AddComponent<ArenaProbe>();
            (probe.m_Spec, probe.m_Index, probe.m_Director) = (spec, index, director);
            var arena = probe.gameObject.AddComponent<EpisodeArena>();
            arena.MaxStep = spec.MaxStep;
            return arena;
        }

        public void OnEpisodeBeginning(Episode game)
        {
            Note("game_begin", game, ("seed", game.Seed), ("cause", (int)game.Cause),
                ("draw", game.Random.NextDouble()), ("x", game.Options.GetFloat("x", fallback: -1f)));
            if (m_Spec.Members == "replace")
            {
                Members.ForEach(member => member.gameObject.SetActive(false));
            }
            foreach (var member in Members)
            {
                member.gameObject.SetActive(true);
                var group = member.GetComponent<Probe>().Spec.Group;
                if (group >= 0)
                {
                    m_Director.Group(group).RegisterAgent(member);
                }
            }
            Misbehave("begin_hook", game);
            if (m_Spec.Fault == "end_in_begin" && game.Index == m_Spec.FaultAt)
            {
                GetComponent<EpisodeArena>().End();
            }
        }

        public void OnEpisodeEnded(Episode game)
        {
            Note("game_end", game, ("reason", (int)game.EndReason), ("label", game.EndLabel));
            game.Report("game_reason", (int)game.EndReason);
            if (m_Spec.Members == "clear")
            {
                Members.ForEach(member => member.gameObject.SetActive(false));
            }
            Misbehave("end_hook", game);
        }

        void Note(string kind, Episode game, params (string, object)[] fields) => Events.Add(
            kind, new List<(string, object)>(fields) { ("agent", null), ("arena", m_Index), ("index", game.Index) }.ToArray());

        void Misbehave(string fault, Episode game)
        {
            if (m_Spec.Fault == fault && game.Index == m_Spec.FaultAt)
            {
                throw new InvalidOperationException($"The arena's {fault} broke.");
            }
        }
    }
}
