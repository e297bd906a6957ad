using System;

namespace UnityBridge
{
    /// <summary>
    /// SplitMix64. System.Random promises no sequence across runtimes, and its neighbouring seeds,
    /// which a vector env hands out, give related draws.
    /// </summary>
    sealed class EpisodeRandom : Random
    {
        readonly int m_Seed;
        long m_Draws;

        public EpisodeRandom(int seed) : base(0) => m_Seed = seed;

        /// <summary>The <paramref name="count"/>-th 64 bits of the sequence that a seed starts.</summary>
        public static ulong Bits(int seed, long count)
        {
            unchecked
            {
                var z = (uint)seed + (ulong)count * 0x9E3779B97F4A7C15UL;
                z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9UL;
                z = (z ^ (z >> 27)) * 0x94D049BB133111EBUL;
                return z ^ (z >> 31);
            }
        }

        protected override double Sample() => (Bits(m_Seed, ++m_Draws) >> 11) / (double)(1UL << 53);

        public override double NextDouble() => Sample();

        public override int Next() => Next(0, int.MaxValue);

        public override int Next(int maxValue) => Next(0, maxValue);

        public override int Next(int minValue, int maxValue)
        {
            if (minValue > maxValue)
            {
                throw new ArgumentOutOfRangeException(nameof(maxValue), $"{maxValue} is below {minValue}.");
            }
            return (int)(minValue + (long)(Sample() * ((long)maxValue - minValue)));
        }

        public override void NextBytes(byte[] buffer)
        {
            for (var i = 0; i < buffer.Length; i++)
            {
                buffer[i] = (byte)Next(256);
            }
        }
    }
}
