using System;
using System.Collections.Generic;
using Unity.MLAgents;
using Unity.MLAgents.Policies;
using UnityEngine;

namespace UnityBridge
{
    /// <summary>One enabled Agent, as the engine-free episode logic sees it.</summary>
    sealed class AgentPort : IAgentPort
    {
        readonly Agent m_Agent;
        readonly EpisodeHooks m_Hooks;
        readonly BehaviorParameters m_Behavior;
        readonly HandlerList m_Handlers;

        public AgentPort(Agent agent, EpisodeHooks hooks)
        {
            m_Agent = agent;
            m_Hooks = hooks;
            m_Behavior = agent.GetComponent<BehaviorParameters>();
            m_Handlers = new HandlerList(agent);
            WireId = AgentInternals.WireId(agent);
        }

        public int WireId { get; }

        public string Name => m_Agent == null ? "" : m_Agent.name;

        public bool LeftUnheard => !AgentInternals.HearsDisables && (m_Agent == null || !m_Agent.isActiveAndEnabled);

        public bool IsRemote => m_Behavior.BehaviorType == BehaviorType.Default;

        public int StepCount => m_Agent.StepCount;

        public int DecisionPeriod => Requester != null ? Requester.Period
            : m_Agent.TryGetComponent<DecisionRequester>(out var stock) ? Math.Max(1, stock.DecisionPeriod)
            : 1;

        public IEnumerable<Action<Episode>> BeginHooks
        {
            get
            {
                if (m_Hooks.SeedUnityRandom)
                {
                    yield return episode => UnityEngine.Random.InitState(episode.Seed);
                }
                foreach (var handler in m_Handlers.OfBegins)
                {
                    yield return handler.OnEpisodeBeginning;
                }
                yield return m_Hooks.Beginning.Invoke;
                if (m_Agent is EpisodeAgent agent)
                {
                    yield return agent.RunStart;
                }
            }
        }

        public IEnumerable<Action<Episode>> EndHooks
        {
            get
            {
                // The application is quitting, or the agent is destroyed: what a hook needs may be gone.
                if (!Academy.IsInitialized || m_Agent == null)
                {
                    yield break;
                }
                foreach (var handler in m_Handlers.OfEnds)
                {
                    yield return handler.OnEpisodeEnded;
                }
                yield return m_Hooks.Ended.Invoke;
            }
        }

        EpisodeDecisionRequester Requester => (m_Agent as EpisodeAgent)?.Requester;

        public void RememberHandlers() => m_Handlers.Remember();

        public void EndEpisode() => m_Agent.EndEpisode();

        public void EpisodeInterrupted() => m_Agent.EpisodeInterrupted();

        public void DropLeftovers()
        {
            m_Agent.StopAllCoroutines();
            m_Agent.SetReward(0f);
            AgentInternals.DropGroupReward(m_Agent);
        }

        public void RequestDecision() => m_Agent.RequestDecision();

        public void RequestWhatIsDue() => ((EpisodeAgent)m_Agent).RequestWhatIsDue();

        public void LogException(Exception exception) => Debug.LogException(exception, m_Agent);
    }
}
