using System;
using System.Collections.Generic;

namespace UnityBridge
{
    /// <summary>
    /// The enabled agents of one Academy, and what Python has said to them. Receive only stores:
    /// it runs in the middle of an Academy step, or inside the Academy's constructor.
    /// </summary>
    sealed class Session
    {
        readonly List<Tracker> m_Trackers = new List<Tracker>();
        readonly List<Tracker> m_Stepping = new List<Tracker>();
        readonly Action<string> m_LogError;
        readonly bool m_HasAgentIds;
        int? m_Seed;
        int m_SeriesCount;

        public Session(Action<byte[]> send, Action<string> logError, bool hasAgentIds)
        {
            Send = send;
            m_LogError = logError;
            m_HasAgentIds = hasAgentIds;
        }

        public Action<byte[]> Send { get; }

        /// <summary>Whether a client that we understand has said HELLO.</summary>
        public bool HasClient { get; private set; }

        public Pace Pace { get; private set; } = new Pace();

        public EpisodeSeries NewSeries(Func<int> seedWithoutClient)
        {
            m_Seed ??= seedWithoutClient();
            return new EpisodeSeries(m_Seed.Value, m_SeriesCount++);
        }

        public void Add(Tracker tracker)
        {
            m_Trackers.Add(tracker);
            tracker.Announce();
        }

        public void Remove(Tracker tracker) => m_Trackers.Remove(tracker);

        public void Receive(byte[] bytes)
        {
            try
            {
                switch (Codec.Decode(bytes))
                {
                    case Hello hello: Greet(hello); break;
                    case Begin begin when HasClient: Store(begin); break;
                    case Pace pace when HasClient: Pace = pace; break;
                }
            }
            catch (FormatException error)
            {
                var text = $"A message of {bytes.Length} bytes on the episode channel is truncated or garbled " +
                    $"({error.Message}). Use the Unity package and the Python package from the same release.";
                m_LogError(text);
                if (HasClient)
                {
                    Send(Codec.Refused(Codec.NoAgent, text));
                }
            }
        }

        /// <summary>
        /// Every end comes before any begin, since an end hook may end a whole group, and every
        /// begin before any request, since a begin may end another agent.
        /// </summary>
        public void PreStep(int academyStep)
        {
            // Hooks may enable and disable agents.
            m_Stepping.Clear();
            m_Stepping.AddRange(m_Trackers);
            foreach (var tracker in m_Stepping)
            {
                tracker.Refresh();
            }
            RunPhase((tracker, step) => tracker.EndPhase(), academyStep);
            RunPhase((tracker, step) => tracker.BeginPhase(step), academyStep);
            RunPhase((tracker, step) => tracker.RequestPhase(step), academyStep);
        }

        void RunPhase(Action<Tracker, int> phase, int academyStep)
        {
            foreach (var tracker in m_Stepping)
            {
                if (!tracker.IsGone)
                {
                    phase(tracker, academyStep);
                }
            }
        }

        void Greet(Hello hello)
        {
            Send(Codec.Welcome(m_HasAgentIds ? Codec.AgentIdsFeature : 0));
            HasClient = hello.Major == Codec.Major && m_HasAgentIds;
            Pace = new Pace();
            if (HasClient)
            {
                m_Seed = hello.Seed;
            }
            else
            {
                var cause = hello.Major == Codec.Major
                    ? "This version of ML-Agents hides its agents' ids from the Unity package. Update the package."
                    : $"Python speaks version {hello.Major}.{hello.Minor} of the episode channel, and the Unity " +
                    $"package speaks {Codec.Major}.{Codec.Minor}. Use both from the same release.";
                m_LogError(cause + " Until then agents begin by themselves, with no seed or options from Python.");
            }
            foreach (var tracker in m_Trackers)
            {
                tracker.ForgetClient();
            }
        }

        void Store(Begin begin)
        {
            var joined = new Dictionary<int, Tracker>();
            foreach (var tracker in m_Trackers)
            {
                if (tracker.IsJoined)
                {
                    joined[tracker.WireId] = tracker;
                }
            }
            foreach (var order in begin.Orders)
            {
                if (joined.TryGetValue(order.Agent, out var tracker))
                {
                    tracker.Order = order;
                    continue;
                }
                Send(Codec.Refused(order.Agent,
                    $"Agent {order.Agent} cannot begin: no enabled agent with EpisodeHooks has that id."));
            }
        }
    }
}
