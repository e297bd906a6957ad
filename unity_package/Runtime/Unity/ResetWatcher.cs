using Unity.MLAgents;
using Unity.MLAgents.Actuators;

namespace UnityBridge
{
    /// <summary>
    /// An actuator of no actions, which leaves the behavior's spec as it is. ML-Agents calls its
    /// ResetData just before every OnEpisodeBegin, and it works out why.
    /// </summary>
    sealed class ResetWatcher : IActuator
    {
        readonly Agent m_Agent;
        readonly Academy m_Academy;
        readonly Tracker m_Tracker;
        readonly FirstDecision m_FirstDecision;
        bool m_Initialized;
        int m_Terminals;
        int m_SceneResets;
        int m_LastTerminalStep = -1;

        public ResetWatcher(Agent agent, Academy academy, Tracker tracker, FirstDecision firstDecision)
        {
            m_Agent = agent;
            m_Academy = academy;
            m_Tracker = tracker;
            m_FirstDecision = firstDecision;
            m_Terminals = agent.CompletedEpisodes;
            m_SceneResets = academy.EpisodeCount;
        }

        public ActionSpec ActionSpec => ActionSpec.MakeContinuous(0);

        public string Name => "UnityBridge.EpisodeHooks";

        public void ResetData()
        {
            m_FirstDecision.OnBegin();
            using var walk = GroupWalk.Protect(m_Agent);
            if (!m_Initialized)
            {
                // Agent.LazyInitialize begins an episode only once the Academy has stepped.
                m_Initialized = true;
                if (m_Academy.TotalStepCount != 0)
                {
                    m_Tracker.OnLateStart();
                }
                return;
            }
            var reported = m_Agent.CompletedEpisodes != m_Terminals;
            m_Terminals = m_Agent.CompletedEpisodes;
            if (reported)
            {
                m_LastTerminalStep = m_Academy.TotalStepCount;
            }
            else if (m_Academy.EpisodeCount != m_SceneResets)
            {
                m_SceneResets = m_Academy.EpisodeCount;
                m_Tracker.OnAgentReset(EndReason.Reset, reported: false);
                return;
            }
            m_Tracker.OnAgentReset(ReasonForEnd(reported), reported);
        }

        /// <summary>A disable sends no terminal straight after another.</summary>
        public void OnDisabled()
        {
            m_FirstDecision.OnDisabled();
            m_Tracker.Leave(reported: m_Academy.TotalStepCount != m_LastTerminalStep);
        }

        public void OnActionReceived(ActionBuffers actionBuffers) { }

        public void WriteDiscreteActionMask(IDiscreteActionMask actionMask) { }

        public void Heuristic(in ActionBuffers actionBuffersOut) { }

        EndReason ReasonForEnd(bool reported)
        {
            var outOfSteps = m_Agent.MaxStep > 0 && m_Agent.StepCount >= m_Agent.MaxStep;
            var interrupted = reported ? AgentInternals.LastTerminalWasInterrupted(m_Agent) : outOfSteps;
            return !interrupted ? EndReason.Ended : outOfSteps ? EndReason.MaxStep : EndReason.Interrupted;
        }
    }
}
