using System;
using System.Linq;
using System.Reflection;
using Unity.MLAgents;

namespace UnityBridge
{
    /// <summary>
    /// Every private member of ML-Agents that the package touches. If a release drops
    /// one, only what its comment names is lost.
    /// </summary>
    static class AgentInternals
    {
        const BindingFlags k_Any = BindingFlags.Instance | BindingFlags.Public | BindingFlags.NonPublic;

        // Python's control of episodes. The hooks still run.
        static readonly FieldInfo k_WireId = Find(typeof(Agent), "m_EpisodeId", typeof(int));
        // Telling Interrupted and MaxStep from Ended.
        static readonly FieldInfo k_Info = typeof(Agent).GetField("m_Info", k_Any);
        static readonly FieldInfo k_Interrupted = Find(k_Info?.FieldType, "maxStepReached", typeof(bool));
        // Dropping group reward that was given between an end and the next begin.
        static readonly FieldInfo k_GroupReward = Find(typeof(Agent), "m_GroupReward", typeof(float));
        // Hearing of a disable at once, and not at the next Academy step. Finding the agent's group.
        static readonly FieldInfo k_Disabled = Find(typeof(Agent), "OnAgentDisabled", typeof(Action<Agent>));
        // Hooks on an agent that is the child of another agent.
        static readonly FieldInfo k_Actuators = typeof(Agent).GetField("m_ActuatorManager", k_Any);
        // Together, all that FirstDecision does.
        static readonly FieldInfo k_WantsDecision = Find(typeof(Agent), "m_RequestDecision", typeof(bool));
        static readonly FieldInfo k_WantsAction = Find(typeof(Agent), "m_RequestAction", typeof(bool));
        static readonly FieldInfo k_Observing = Find(typeof(Academy), "AgentSendState", typeof(Action));
        static readonly FieldInfo k_Acting = Find(typeof(Academy), "AgentAct", typeof(Action));
        // Telling Python that the scene does not listen for RESET.
        static readonly FieldInfo k_Resetting = Find(typeof(Academy), "OnEnvironmentReset", typeof(Action));

        public static bool HasWireIds => k_WireId != null;

        public static bool HearsDisables => k_Disabled != null;

        public static bool ShowsRequests => k_WantsDecision != null && k_WantsAction != null && k_Observing != null && k_Acting != null;

        public static int WireId(Agent agent) => HasWireIds ? (int)k_WireId.GetValue(agent) : Codec.NoAgent;

        public static bool LastTerminalWasInterrupted(Agent agent) =>
            k_Interrupted != null && (bool)k_Interrupted.GetValue(k_Info.GetValue(agent));

        public static void DropGroupReward(Agent agent) => k_GroupReward?.SetValue(agent, 0f);

        public static void OnDisabled(Agent agent, Action<Agent> listener) =>
            k_Disabled?.SetValue(agent, (Action<Agent>)k_Disabled.GetValue(agent) + listener);

        /// <summary>Null if it is in none. A group listens for the disables of its members.</summary>
        public static SimpleMultiAgentGroup GroupOf(Agent agent) => (k_Disabled?.GetValue(agent) as Delegate)?.GetInvocationList()
            .Select(listener => listener.Target).OfType<SimpleMultiAgentGroup>().FirstOrDefault();

        /// <summary>Whether code other than ML-Agents' own has subscribed to OnEnvironmentReset.</summary>
        public static bool MayListenForResets(Academy academy) => k_Resetting == null ||
            (k_Resetting.GetValue(academy) is Action all && all.GetInvocationList().Any(each => each.Method.Module != typeof(Academy).Module));

        public static bool WantsDecision(Agent agent) => (bool)k_WantsDecision.GetValue(agent);

        public static void DropRequestedAction(Agent agent) => k_WantsAction.SetValue(agent, false);

        /// <summary>Runs the listener in each step, just before the agent may observe. Call the result to stop.</summary>
        public static Action BeforeObserving(Agent agent, Action listener) => Precede(k_Observing, agent, listener);

        /// <summary>Likewise, just before it may act. That is after the agents before it, which may end its episode.</summary>
        public static Action BeforeActing(Agent agent, Action listener) => Precede(k_Acting, agent, listener);

        /// <summary>An object that is new each time the agent initializes, and null before that.</summary>
        public static object Initialization(Agent agent) => k_Actuators == null ? new object() : k_Actuators.GetValue(agent);

        // The agent is initializing, so it was the last to subscribe to the Academy's event.
        static Action Precede(FieldInfo academyEvent, Agent agent, Action listener)
        {
            var academy = Academy.Instance;
            var listeners = (Action)academyEvent.GetValue(academy);
            var own = (Action)listeners.GetInvocationList().Last(each => ReferenceEquals(each.Target, agent));
            academyEvent.SetValue(academy, listeners - own + listener + own);
            return () => academyEvent.SetValue(academy, (Action)academyEvent.GetValue(academy) - listener);
        }

        static FieldInfo Find(Type owner, string name, Type type)
        {
            var field = owner?.GetField(name, k_Any);
            return field?.FieldType == type ? field : null;
        }
    }
}
