using System;
using System.Reflection;
using Unity.MLAgents;

namespace UnityBridge
{
    /// <summary>
    /// Every private member of Agent that the package touches. If a release of ML-Agents drops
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
        // Hearing of a disable at once, and not at the next Academy step.
        static readonly FieldInfo k_Disabled = Find(typeof(Agent), "OnAgentDisabled", typeof(Action<Agent>));
        // Hooks on an agent that is the child of another agent.
        static readonly FieldInfo k_Actuators = typeof(Agent).GetField("m_ActuatorManager", k_Any);

        public static bool HasWireIds => k_WireId != null;

        public static bool HearsDisables => k_Disabled != null;

        public static int WireId(Agent agent) => HasWireIds ? (int)k_WireId.GetValue(agent) : Codec.NoAgent;

        public static bool LastTerminalWasInterrupted(Agent agent) =>
            k_Interrupted != null && (bool)k_Interrupted.GetValue(k_Info.GetValue(agent));

        public static void DropGroupReward(Agent agent) => k_GroupReward?.SetValue(agent, 0f);

        public static void OnDisabled(Agent agent, Action<Agent> listener) =>
            k_Disabled?.SetValue(agent, (Action<Agent>)k_Disabled.GetValue(agent) + listener);

        /// <summary>An object that is new each time the agent initializes, and null before that.</summary>
        public static object Initialization(Agent agent) => k_Actuators == null ? new object() : k_Actuators.GetValue(agent);

        static FieldInfo Find(Type owner, string name, Type type)
        {
            var field = owner?.GetField(name, k_Any);
            return field?.FieldType == type ? field : null;
        }
    }
}
