using System;
using Unity.MLAgents;
using Unity.MLAgents.Actuators;
using UnityEngine;
using UnityEngine.Events;

namespace UnityBridge
{
    /// <summary>
    /// Add it beside any Agent. It gives each episode an index, a seed, a generator and Python's
    /// options, reports begins and ends, and lets Python restart the agent. No action runs between a
    /// begin and its first decision, whoever decides. Trained models still load.
    /// </summary>
    [AddComponentMenu("ML Agents/Episode Hooks")]
    [DisallowMultipleComponent]
    [RequireComponent(typeof(Agent))]
    public sealed class EpisodeHooks : ActuatorComponent
    {
        [SerializeField]
        [Tooltip("Seed UnityEngine.Random with each episode's seed. All arenas share that generator, " +
            "so tick this only in a scene with one. Episode.Random is the agent's own.")]
        bool m_SeedUnityRandom;

        [SerializeField, Tooltip("Runs as each episode begins, before the agent's own reset code.")]
        UnityEvent<Episode> m_Beginning = new UnityEvent<Episode>();

        [SerializeField, Tooltip("Runs after each episode has ended, for whatever reason.")]
        UnityEvent<Episode> m_Ended = new UnityEvent<Episode>();

        readonly Episode m_NotBegun = EpisodeSeries.NotBegun();
        Session m_Session;
        EpisodeSeries m_Series;
        ResetWatcher m_Watcher;
        FirstDecision m_FirstDecision;
        object m_Initialization;

        /// <summary>The running episode, or the last one. Never null.</summary>
        public Episode Episode => m_Series?.Current ?? m_NotBegun;

        /// <summary>Whether each begin seeds UnityEngine.Random, which every arena shares.</summary>
        public bool SeedUnityRandom
        {
            get => m_SeedUnityRandom;
            set => m_SeedUnityRandom = value;
        }

        /// <summary>Raised as each episode begins, before the agent's own reset code.</summary>
        public UnityEvent<Episode> Beginning => m_Beginning;

        /// <summary>Raised after each episode has ended.</summary>
        public UnityEvent<Episode> Ended => m_Ended;

        /// <summary>No actions: the component is an actuator only to hear of resets.</summary>
        public override ActionSpec ActionSpec => ActionSpec.MakeContinuous(0);

        internal Tracker Tracker { get; private set; }

        internal Tracker AttachedTracker => Tracker ?? throw new InvalidOperationException(
            $"The EpisodeHooks on \"{name}\" do not know their agent: it has not been enabled since they were " +
            "added. Add the component in the Inspector, or before the agent is enabled or LazyInitialize is called.");

        /// <summary>EndEpisode, with a word for Python's <c>info["end_label"]</c>. Does nothing between episodes.</summary>
        public void End(string label = "") => AttachedTracker.Stop(EndReason.Ended, label);

        /// <summary>EpisodeInterrupted, with a word for Python's <c>info["end_label"]</c>.</summary>
        public void Interrupt(string label = "") => AttachedTracker.Stop(EndReason.Interrupted, label);

        /// <summary>Called by ML-Agents each time the agent is enabled, perhaps before this component's Awake.</summary>
        public override IActuator[] CreateActuators()
        {
            var agent = GetComponent<Agent>();
            var initialization = AgentInternals.Initialization(agent);
            if (initialization == m_Initialization)
            {
                // The caller is an agent higher up, which collects its children's actuators.
                return Array.Empty<IActuator>();
            }
            m_Initialization = initialization;
            m_Watcher?.OnDisabled();

            var session = EpisodeChannel.SessionOf(Academy.Instance);
            if (m_Session == null)
            {
                AgentInternals.OnDisabled(agent, _ => m_Watcher.OnDisabled());
            }
            var arena = agent is EpisodeAgent ? GetComponentInParent<EpisodeArena>() : null;
            var arenaTracker = arena == null ? null : arena.Attach();
            if (m_Session != session)
            {
                m_Session = session;
                m_Series = session.NewSeries(EpisodeChannel.PeekUnityRandom);
            }
            var port = new AgentPort(agent, this);
            Tracker = arenaTracker != null ? arenaTracker.NewMember(port, m_Series)
                : agent is EpisodeAgent ? new ParkingTracker(session, port, m_Series)
                : (Tracker)new FollowingTracker(session, port, m_Series);
            m_FirstDecision ??= new FirstDecision(agent);
            m_FirstDecision.OnEnabled();
            m_Watcher = new ResetWatcher(agent, Academy.Instance, Tracker, m_FirstDecision);
            session.Add(Tracker);
            return new IActuator[] { m_Watcher };
        }
    }
}
