using System.Linq;
using Unity.MLAgents;
using UnityEngine;
using UnityEngine.Events;

namespace UnityBridge
{
    /// <summary>
    /// Add it to the root of one copy of the game. Every EpisodeAgent under it is a member. Each game
    /// has one <see cref="UnityBridge.Episode"/>, begins before its members do, and ends after them.
    /// Without unitybridge on the other end it begins by itself, at the next Academy step.
    /// </summary>
    [AddComponentMenu("ML Agents/Episode Arena")]
    [DisallowMultipleComponent]
    public sealed class EpisodeArena : MonoBehaviour
    {
        /// <summary>Interrupts a game after this many Academy steps. 0 means never.</summary>
        [Min(0), Tooltip("Interrupt a game after this many Academy steps. 0 means never.")]
        public int MaxStep;

        [SerializeField, Tooltip("Runs as each game begins, before any member does. It may enable, spawn and register members.")]
        UnityEvent<Episode> m_Beginning = new UnityEvent<Episode>();

        [SerializeField, Tooltip("Runs after each game has ended, and its members' episodes with it.")]
        UnityEvent<Episode> m_Ended = new UnityEvent<Episode>();

        readonly Episode m_NotBegun = EpisodeSeries.NotBegun();
        Session m_Session;

        /// <summary>The running game, or the last one. Never null.</summary>
        public Episode Episode => Tracker?.Game ?? m_NotBegun;

        /// <summary>Raised as each game begins, before any member does.</summary>
        public UnityEvent<Episode> Beginning => m_Beginning;

        /// <summary>Raised after each game has ended.</summary>
        public UnityEvent<Episode> Ended => m_Ended;

        internal ArenaTracker Tracker { get; private set; }

        /// <summary>Ends the game and every member's episode, with a word for Python. Does nothing between games.</summary>
        public void End(string label = "") => Tracker?.Stop(EndReason.Ended, label);

        /// <summary>Like <see cref="End"/>, but Python sees a truncation.</summary>
        public void Interrupt(string label = "") => Tracker?.Stop(EndReason.Interrupted, label);

        /// <summary>
        /// The group's AddGroupReward. ML-Agents drops a reward for a group whose members have all dropped
        /// out. This adds such a reward to the game's result "unclaimed_group_reward/" and the group's id.
        /// </summary>
        public void AddGroupReward(SimpleMultiAgentGroup group, float reward)
        {
            if (group.GetRegisteredAgents().Any(agent => !(agent is EpisodeAgent { IsRunning: false })))
            {
                group.AddGroupReward(reward);
            }
            else
            {
                Tracker?.AddUnclaimed(group.GetId(), reward);
            }
        }

        /// <summary>Members call this too, since one may be enabled before this component's Awake.</summary>
        internal ArenaTracker Attach()
        {
            var session = EpisodeChannel.SessionOf(Academy.Instance);
            if (m_Session != session)
            {
                m_Session = session;
                Tracker = session.AddArena(new ArenaPort(this), session.NewSeries(EpisodeChannel.PeekUnityRandom));
            }
            return Tracker;
        }

        void Awake() => Attach();

        // Its members have left by now, and its handlers will be gone by the next Academy step.
        void OnDestroy() => Tracker?.Stop(EndReason.Disabled, "");
    }
}
