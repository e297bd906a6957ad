using System;
using System.Collections.Generic;
using System.Reflection;
using Unity.MLAgents;

namespace UnityBridge
{
    /// <summary>
    /// Lets EndGroupEpisode go on after a hook has disabled or registered a member. It walks the group's
    /// live HashSet, whose enumerator throws once the set's version has moved, and the other members would
    /// play on. Only that check fails: members keep their places in the set. So the version is put back.
    /// </summary>
    readonly struct GroupWalk : IDisposable
    {
        const BindingFlags k_Private = BindingFlags.Instance | BindingFlags.NonPublic;

        // The second name is that of older class libraries.
        static readonly FieldInfo k_Version =
            typeof(HashSet<Agent>).GetField("_version", k_Private) ?? typeof(HashSet<Agent>).GetField("m_version", k_Private);

        readonly HashSet<Agent> m_Members;
        readonly object m_Version;

        GroupWalk(HashSet<Agent> members) => (m_Members, m_Version) = (members, k_Version.GetValue(members));

        /// <summary>Until it is disposed, changes to the agent's group do not end a walk over it.</summary>
        public static GroupWalk Protect(Agent agent) =>
            k_Version != null && AgentInternals.GroupOf(agent)?.GetRegisteredAgents() is HashSet<Agent> members
                ? new GroupWalk(members)
                : default;

        public void Dispose()
        {
            if (m_Members != null)
            {
                k_Version.SetValue(m_Members, m_Version);
            }
        }
    }
}
