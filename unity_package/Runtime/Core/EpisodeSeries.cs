namespace UnityBridge
{
    /// <summary>Numbers and seeds one agent's episodes. It outlives a disable, as the agent does.</summary>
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
    }
}
