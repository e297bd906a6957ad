using System;
using System.Collections.Generic;

namespace UnityBridge
{
    /// <summary>Where an episode stands.</summary>
    public enum EpisodeState
    {
        /// <summary>The agent has not begun its first episode.</summary>
        Waiting,
        /// <summary>Begun, and not over.</summary>
        Running,
        /// <summary>Over. An EpisodeAgent stays here until its next episode begins.</summary>
        Ended,
    }

    /// <summary>Why an episode began. The numbers travel on the episode channel.</summary>
    public enum BeginCause : byte
    {
        /// <summary>The agent's first since it was enabled.</summary>
        First = 0,
        /// <summary>The one before it ended.</summary>
        AfterEnd = 1,
        /// <summary>Python reset the whole scene.</summary>
        Reset = 2,
        /// <summary>Python asked this agent to begin.</summary>
        Requested = 3,
    }

    /// <summary>Why an episode ended. The numbers travel on the episode channel.</summary>
    public enum EndReason : byte
    {
        /// <summary>EndEpisode or End was called.</summary>
        Ended = 0,
        /// <summary>EpisodeInterrupted or Interrupt was called.</summary>
        Interrupted = 1,
        /// <summary>The agent or its arena reached its Max Step.</summary>
        MaxStep = 2,
        /// <summary>The agent was disabled or destroyed.</summary>
        Disabled = 3,
        /// <summary>Python restarted this agent or its arena.</summary>
        Restarted = 4,
        /// <summary>Python reset the whole scene.</summary>
        Reset = 5,
    }

    /// <summary>One episode of an agent, or one game of an arena. Each begin makes a new one, so it is safe to keep.</summary>
    public sealed class Episode
    {
        internal Episode(int index, int seed, BeginCause cause, EpisodeOptions options, int? randomSeed = null)
        {
            Index = index;
            Seed = seed;
            Cause = cause;
            Options = options;
            Random = new EpisodeRandom(randomSeed ?? seed);
        }

        /// <summary>Counts episodes from 0, across disables. -1 before the first. An arena's member has its game's.</summary>
        public int Index { get; }

        /// <summary>The seed that Python gave, or one derived from the last that it gave. Never negative.</summary>
        public int Seed { get; }

        /// <summary>Why it began.</summary>
        public BeginCause Cause { get; }

        /// <summary>What Python passed as <c>options</c> for this episode alone.</summary>
        public EpisodeOptions Options { get; }

        /// <summary>A generator made from <see cref="Seed"/>, which draws the same on every platform.</summary>
        public System.Random Random { get; }

        /// <summary>Whether it is yet to begin, running or over.</summary>
        public EpisodeState State => Index < 0 ? EpisodeState.Waiting
            : EndReason == null ? EpisodeState.Running
            : EpisodeState.Ended;

        /// <summary>Why it ended, or null until it has.</summary>
        public EndReason? EndReason { get; internal set; }

        /// <summary>The word given to End or Interrupt, such as "fell". Otherwise empty.</summary>
        public string EndLabel { get; internal set; } = "";

        internal Dictionary<string, double> Results { get; } = new Dictionary<string, double>();

        /// <summary>Whether its end hooks have run, after which its results are on their way.</summary>
        internal bool IsClosed { get; set; }

        /// <summary>
        /// Sets a result for Python's <c>info["report"]</c> on the episode's last step. Call it while
        /// the episode runs, or from an end hook. A later value replaces an earlier one of the same name.
        /// </summary>
        public void Report(string name, double value)
        {
            if (State == EpisodeState.Waiting || IsClosed)
            {
                throw new InvalidOperationException(
                    $"The result \"{name}\" was reported between episodes, so it would reach nobody. " +
                    "Report it before the episode ends, or from an end hook.");
            }
            Results[name] = value;
        }
    }
}
