namespace UnityBridge
{
    /// <summary>Numbers and seeds the episodes of one agent or arena. It outlives a disable, as they do.</summary>
    sealed class EpisodeSeries
    {
        int m_Root;
        long m_Derived;

        public EpisodeSeries(int sceneSeed, int order) => m_Root = Derive(sceneSeed, order);

        public Episode Current { get; private set; } = NotBegun();

        public static Episode NotBegun() => new Episode(-1, 0, BeginCause.First, EpisodeOptions.None);

        // Counting, where chaining 31-bit seeds would cycle within some 50,000 episodes. The count
        // runs backwards, away from the draws that an episode with the root seed makes.
        public static int Derive(int root, long count) => (int)(EpisodeRandom.Bits(root, -1 - count) >> 33);

        public Episode Next(BeginCause cause, BeginOrder order)
        {
            var given = order != null && order.Seed >= 0;
            if (given)
            {
                m_Root = order.Seed;
                m_Derived = 0;
            }
            var seed = given ? m_Root : Derive(m_Root, m_Derived++);
            Current = new Episode(Current.Index + 1, seed, cause, order?.Options ?? EpisodeOptions.None);
            return Current;
        }

        /// <summary>A member's part in a game. Its generator is its own, so the order of actions cannot shift its draws.</summary>
        public Episode NextIn(Episode game, BeginCause cause, int place) =>
            Current = new Episode(game.Index, game.Seed, cause, game.Options, MemberSeed(game.Seed, place));

        // Half of SplitMix64's period away from both the game's own draws and the seeds derived from it.
        static int MemberSeed(int seed, int place) => (int)(EpisodeRandom.Bits(seed, long.MinValue + place) >> 33);
    }
}
