using System;
using System.Collections.Generic;
using System.Linq;
using Unity.MLAgents;
using Unity.MLAgents.Policies;
using UnityEngine;

namespace UnityBridge
{
    /// <summary>One EpisodeArena, as the engine-free episode logic sees it.</summary>
    sealed class ArenaPort : IArenaPort
    {
        readonly EpisodeArena m_Arena;
        readonly HandlerList m_Handlers;

        public ArenaPort(EpisodeArena arena) => (m_Arena, m_Handlers) = (arena, new HandlerList(arena));

        public string Name => m_Arena.name;

        public bool IsDestroyed => m_Arena == null;

        public bool IsActive => !IsDestroyed && m_Arena.gameObject.activeInHierarchy;

        public int MaxStep => m_Arena.MaxStep;

        public MemberTracker[] Members => Agents.Select(AsMember).Where(member => member != null).ToArray();

        public IEnumerable<Action<Episode>> BeginHooks
        {
            get
            {
                yield return game => m_Arena.StopAllCoroutines();
                foreach (var handler in m_Handlers.OfBegins)
                {
                    yield return handler.OnEpisodeBeginning;
                }
                yield return m_Arena.Beginning.Invoke;
                yield return game => CheckAgents();
            }
        }

        public IEnumerable<Action<Episode>> EndHooks
        {
            get
            {
                if (!Academy.IsInitialized || IsDestroyed)
                {
                    yield break;
                }
                foreach (var handler in m_Handlers.OfEnds)
                {
                    yield return handler.OnEpisodeEnded;
                }
                yield return m_Arena.Ended.Invoke;
            }
        }

        IEnumerable<Agent> Agents => m_Arena.GetComponentsInChildren<Agent>()
            .Where(agent => agent.isActiveAndEnabled && agent.GetComponentInParent<EpisodeArena>() == m_Arena);

        public void RememberHandlers() => m_Handlers.Remember();

        public void LogException(Exception exception) => Debug.LogException(exception, m_Arena);

        MemberTracker AsMember(Agent agent) =>
            (agent as EpisodeAgent)?.Tracker is MemberTracker member && member.Arena == m_Arena.Tracker ? member : null;

        // An agent that Python drives would otherwise play on through its arena's ends, unnoticed.
        void CheckAgents()
        {
            var stray = Agents.FirstOrDefault(agent =>
                AsMember(agent) == null && agent.GetComponent<BehaviorParameters>().BehaviorType == BehaviorType.Default);
            if (stray != null)
            {
                throw new InvalidOperationException(
                    $"The agent \"{stray.name}\" is under the arena but is no member of it. Derive it from EpisodeAgent, " +
                    "and give it its parent before it is enabled, as Instantiate(prefab, parent) does.");
            }
        }
    }
}
