using System;
using Unity.MLAgents;

namespace UnityBridge
{
    /// <summary>
    /// Makes an episode start with its first decision. ML-Agents would run any action that is requested
    /// before it, as zeros, and would observe colliders where the last physics step left them.
    /// </summary>
    sealed class FirstDecision
    {
        readonly Agent m_Agent;
        bool m_IsAwaited;
        Action m_StopListening;

        public FirstDecision(Agent agent) => m_Agent = agent;

        public void OnEnabled()
        {
            if (AgentInternals.ShowsRequests)
            {
                m_StopListening =
                    AgentInternals.BeforeObserving(m_Agent, BeforeObserving) + AgentInternals.BeforeActing(m_Agent, BeforeActing);
            }
        }

        public void OnDisabled()
        {
            m_StopListening?.Invoke();
            m_StopListening = null;
        }

        public void OnBegin() => m_IsAwaited = true;

        void BeforeObserving()
        {
            if (!m_IsAwaited || !AgentInternals.WantsDecision(m_Agent))
            {
                return;
            }
            m_IsAwaited = false;
            // If the decision was requested in the last step, its action was dropped there.
            m_Agent.RequestAction();
#if UNITYBRIDGE_PHYSICS
            UnityEngine.Physics.SyncTransforms();
#endif
#if UNITYBRIDGE_PHYSICS_2D
            UnityEngine.Physics2D.SyncTransforms();
#endif
        }

        void BeforeActing()
        {
            if (m_IsAwaited)
            {
                AgentInternals.DropRequestedAction(m_Agent);
            }
        }
    }
}
