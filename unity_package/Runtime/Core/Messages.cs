using System.Collections.Generic;

namespace UnityBridge
{
    enum Level : byte
    {
        Hooks = 1,
        EpisodeAgent = 2,
    }

    sealed class Hello
    {
        public int Major;
        public int Minor;
        public int Seed;
    }

    /// <summary>One agent's share of a BEGIN. A negative seed means that none was given.</summary>
    sealed class BeginOrder
    {
        public int Agent;
        public int Seed;
        public EpisodeOptions Options;

        public bool HasSeedOrOptions => Seed >= 0 || Options.Names.Count > 0;
    }

    sealed class Begin
    {
        public readonly List<BeginOrder> Orders = new List<BeginOrder>();
    }

    sealed class Pace
    {
        public bool Ahead;
        public bool Lockstep;
    }
}
