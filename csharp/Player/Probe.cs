using System;
using System.Collections;
using System.Linq;
using Unity.MLAgents;
using Unity.MLAgents.Actuators;
using Unity.MLAgents.Policies;
using Unity.MLAgents.Sensors;
using UnityBridge;
using UnityEngine;

namespace Probes
{
    /// <summary>The game of the traces' agents, and the hooks of one that has the package.</summary>
    sealed class Probe : MonoBehaviour, IEpisodeBeginHandler, IEpisodeEndHandler
    {
        Director m_Director;
        int m_Begins;
        int m_Steps;
        float m_Last = -1f;
        float m_Draw;
        float m_X;

        public AgentSpec Spec { get; private set; }

        Agent Agent => GetComponent<Agent>();
        EpisodeHooks Hooks => GetComponent<EpisodeHooks>();

        /// <summary>The agent, on an object that is not yet active.</summary>
        public static Agent Build(AgentSpec spec, Director director)
        {
            var body = new GameObject(spec.Name ?? $"Probe {spec.Index}");
            body.SetActive(false);
            var probe = body.AddComponent<Probe>();
            (probe.Spec, probe.m_Director) = (spec, director);
            var behavior = body.AddComponent<BehaviorParameters>();
            (behavior.BehaviorName, behavior.TeamId) = (spec.Behavior, spec.Team);
            behavior.BehaviorType = spec.Heuristic ? BehaviorType.HeuristicOnly : BehaviorType.Default;
            behavior.BrainParameters.VectorObservationSize = spec.ShowsEpisode ? 6 : 4;
            behavior.BrainParameters.NumStackedVectorObservations = spec.Stack;
            behavior.BrainParameters.ActionSpec = new ActionSpec(spec.Continuous, spec.Branches);
            var agent = spec.Level == 2 ? body.AddComponent<ParkingProbe>() : (Agent)body.AddComponent<PlainProbe>();
            agent.MaxStep = spec.MaxStep;
            if (spec.Level == 1 || spec.SeedUnityRandom)
            {
                var hooks = body.AddComponent<EpisodeHooks>();
                hooks.SeedUnityRandom = spec.SeedUnityRandom;
                hooks.Beginning.AddListener(episode => probe.Note("begin_event"));
            }
            if (spec.GoalSensor)
            {
                body.AddComponent<VectorSensorComponent>().ObservationSize = 1;
            }
            probe.AddRequester();
            return agent;
        }

        public void Note(string kind, params (string, object)[] fields) => Events.Add(kind, fields.Prepend(("agent", Spec.Index)).ToArray());

        public void OnEpisodeBeginning(Episode episode)
        {
            m_Draw = Spec.SeedUnityRandom ? UnityEngine.Random.Range(0, 1 << 20) : (float)episode.Random.NextDouble();
            Note("hook_begin", ("index", episode.Index), ("seed", episode.Seed), ("cause", (int)episode.Cause));
            m_X = episode.Options.GetFloat("x", fallback: -1f);
            Misbehave("begin_hook");
        }

        public void OnEpisodeEnded(Episode episode)
        {
            Note("hook_end", ("index", episode.Index), ("reason", (int)episode.EndReason), ("label", episode.EndLabel));
            if (Spec.EndsGroup && episode.EndReason == EndReason.Ended)
            {
                m_Director.Group(Spec.Group).EndGroupEpisode();
            }
            if (Spec.Reports)
            {
                episode.Report("reason", (int)episode.EndReason);
            }
            if (Spec.AtEnd == "end_arena" && episode.EndReason == EndReason.Ended)
            {
                GetComponentInParent<EpisodeArena>().End("by a member");
            }
            if (Spec.AtEnd == "drop_out" && episode.EndReason == EndReason.Ended)
            {
                gameObject.SetActive(false);
            }
            Misbehave("end_hook");
        }

        public void Begin()
        {
            (m_Steps, m_Last) = (0, -1f);
            Note("begin", ("n", ++m_Begins));
            Misbehave("begin");
            if (IsDue("end_in_begin"))
            {
                Agent.EndEpisode();
            }
            if (Spec.RequestOnBegin)
            {
                Agent.RequestDecision();
            }
        }

        public void Observe(VectorSensor sensor)
        {
            Note("observe");
            m_Director.RunTimeline(observer: Spec.Index);
            foreach (var value in new[] { Spec.Index, m_Begins, m_Steps, m_Last, m_Draw, m_X }.Take(Spec.ShowsEpisode ? 6 : 4))
            {
                sensor.AddObservation(value);
            }
            GetComponent<VectorSensorComponent>()?.GetSensor().AddObservation(1f);
        }

        public void Mask(IDiscreteActionMask mask)
        {
            for (var branch = 0; Spec.Masks && branch < Spec.Branches.Length; branch++)
            {
                mask.SetActionEnabled(branch, (m_Steps + branch) % Spec.Branches[branch], false);
            }
        }

        public void Choose(ActionBuffers actions)
        {
            var continuous = actions.ContinuousActions;
            continuous[0] = 0.5f;
        }

        public void Act(ActionBuffers actions)
        {
            Note("action", ("continuous", actions.ContinuousActions.ToArray()), ("discrete", actions.DiscreteActions.ToArray()));
            if (Spec.Reports)
            {
                Hooks.Episode.Report("actions", m_Steps + 1);
            }
            m_Steps++;
            m_Last = actions.ContinuousActions.Sum() + actions.DiscreteActions.Sum();
            Agent.AddReward(100f + m_Last);
            if (Spec.EndAfterActions > 0 && (Spec.EndRepeats ? m_Steps >= Spec.EndAfterActions : m_Steps == Spec.EndAfterActions))
            {
                Agent.StartCoroutine(Finish());
            }
            else if (Spec.RequestOnAction)
            {
                Agent.RequestDecision();
            }
        }

        IEnumerator Finish()
        {
            for (var frame = 0; frame < Spec.EndDelayFrames; frame++)
            {
                yield return null;
            }
            for (var call = 0; call < Spec.EndCalls; call++)
            {
                Agent.AddReward(Spec.EndReward);
                Note(Spec.EndKind + "_call");
                End(interrupted: Spec.EndKind == "interrupt");
            }
        }

        void End(bool interrupted)
        {
            if (Spec.Label == null)
            {
                (interrupted ? (Action)Agent.EpisodeInterrupted : Agent.EndEpisode)();
                return;
            }
            (interrupted ? (Action<string>)Hooks.Interrupt : Hooks.End)(Hooks.Episode.Options.GetString(Spec.Label, Spec.Label));
        }

        void AddRequester()
        {
            if (Spec.Period > 0 && Spec.Level == 2 && !Spec.StockRequester)
            {
                var own = gameObject.AddComponent<EpisodeDecisionRequester>();
                (own.DecisionPeriod, own.TakeActionsBetweenDecisions) = (Spec.Period, Spec.ActBetween);
            }
            else if (Spec.Period > 0)
            {
                var stock = gameObject.AddComponent<DecisionRequester>();
                (stock.DecisionPeriod, stock.TakeActionsBetweenDecisions) = (Spec.Period, Spec.ActBetween);
                stock.DecisionStep = Spec.Offset;
            }
        }

        bool IsDue(string fault) => Spec.Fault == fault && Hooks.Episode.Index == Spec.FaultAt;

        void Misbehave(string fault)
        {
            if (IsDue(fault))
            {
                throw new InvalidOperationException($"The {fault} broke.");
            }
        }
    }
}
