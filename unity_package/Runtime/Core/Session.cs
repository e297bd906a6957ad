using System;
using System.Collections.Generic;
using System.Linq;

namespace UnityBridge
{
    /// <summary>
    /// The enabled agents and the arenas of one Academy, and what Python has said to them. Receive only stores:
    /// it runs in the middle of an Academy step, or inside the Academy's constructor.
    /// </summary>
    sealed class Session
    {
        readonly List<Tracker> m_Trackers = new List<Tracker>();
        readonly List<Tracker> m_Stepping = new List<Tracker>();
        readonly List<ArenaTracker> m_Arenas = new List<ArenaTracker>();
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

        public ArenaTracker AddArena(IArenaPort port, EpisodeSeries series)
        {
            var arena = new ArenaTracker(this, port, series);
            m_Arenas.Add(arena);
            return arena;
        }

        /// <summary>Copies of a prefab share a name, and Python tells arenas apart by it, so a repeat gets a number.</summary>
        public string UniqueArenaName(string given)
        {
            var wanted = given == "" ? "Arena" : given;
            var taken = new HashSet<string>(m_Arenas.Where(each => !each.IsDestroyed).Select(each => each.Name));
            var name = wanted;
            for (var number = 1; taken.Contains(name); number++)
            {
                name = $"{wanted} ({number})";
            }
            return name;
        }

        /// <summary>Lets an agent that an arena's hook has just enabled take part in this step.</summary>
        public void StepToo(Tracker tracker)
        {
            if (!m_Stepping.Contains(tracker))
            {
                m_Stepping.Add(tracker);
            }
        }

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
            m_Arenas.ForEach(arena => arena.Refresh());
            // Hooks may enable and disable agents.
            m_Stepping.Clear();
            m_Stepping.AddRange(m_Trackers);
            foreach (var tracker in m_Stepping)
            {
                tracker.Refresh();
            }
            // By index, since hooks may add arenas too.
            for (var i = 0; i < m_Arenas.Count; i++)
            {
                m_Arenas[i].EndPhase();
            }
            m_Arenas.RemoveAll(arena => arena.IsDestroyed && !arena.IsRunning);
            RunPhase((tracker, step) => tracker.EndPhase(), academyStep);
            for (var i = 0; i < m_Arenas.Count; i++)
            {
                m_Arenas[i].BeginPhase(academyStep);
            }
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
            m_Arenas.ForEach(arena => arena.Order = null);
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
            // This goes first, since an arena looks at which of its members had an order already.
            var ofMembers = begin.Orders.Where(order => joined.GetValueOrDefault(order.Agent) is MemberTracker)
                .Select(order => (Member: (MemberTracker)joined[order.Agent], Order: order));
            foreach (var share in ofMembers.GroupBy(each => each.Member.Arena))
            {
                share.Key.Store(share.ToArray());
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
