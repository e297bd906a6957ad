using System;
using System.Collections.Generic;

namespace UnityBridge
{
    /// <summary>
    /// The options that Python gave one episode. A getter returns its fallback when the option is
    /// absent, and throws an <see cref="InvalidCastException"/> when it is of another type.
    /// </summary>
    public sealed class EpisodeOptions
    {
        internal static readonly EpisodeOptions None = new EpisodeOptions(new Dictionary<string, object>());

        readonly Dictionary<string, object> m_Values;

        internal EpisodeOptions(Dictionary<string, object> values) => m_Values = values;

        /// <summary>The names of the options that were given.</summary>
        public IReadOnlyCollection<string> Names => m_Values.Keys;

        /// <summary>Whether this option was given.</summary>
        public bool Has(string name) => m_Values.ContainsKey(name);

        /// <summary>A Python <c>bool</c>.</summary>
        public bool GetBool(string name, bool fallback = false) => Find(name) switch
        {
            null => fallback,
            bool value => value,
            _ => throw Mismatch(name, "a bool"),
        };

        /// <summary>A whole number that fits 32 bits, whether Python wrote 3 or 3.0.</summary>
        public int GetInt(string name, int fallback = 0) => Find(name) switch
        {
            null => fallback,
            long value when FitsInt(value) => (int)value,
            double value when FitsInt(value) => (int)value,
            _ => throw Mismatch(name, "a whole number of 32 bits"),
        };

        /// <summary>A Python <c>float</c> or <c>int</c>.</summary>
        public float GetFloat(string name, float fallback = 0f) => Find(name) switch
        {
            null => fallback,
            long value => value,
            double value => (float)value,
            _ => throw Mismatch(name, "a number"),
        };

        /// <summary>A Python <c>str</c>.</summary>
        public string GetString(string name, string fallback = "") => Find(name) switch
        {
            null => fallback,
            string value => value,
            _ => throw Mismatch(name, "a string"),
        };

        /// <summary>A list of numbers, as a new array.</summary>
        public float[] GetFloats(string name, float[] fallback = null) => Find(name) switch
        {
            null => fallback,
            float[] values => (float[])values.Clone(),
            _ => throw Mismatch(name, "a list of numbers"),
        };

        internal object Find(string name) => m_Values.TryGetValue(name, out var value) ? value : null;

        static bool FitsInt(double value) =>
            value >= int.MinValue && value <= int.MaxValue && value == Math.Floor(value);

        Exception Mismatch(string name, string wanted)
        {
            var given = Find(name) switch
            {
                string text => $"the string \"{text}\"",
                float[] values => $"a list of {values.Length} numbers",
                var value => FormattableString.Invariant($"{value}"),
            };
            return new InvalidCastException(
                $"The scene reads the option \"{name}\" as {wanted}, but Python sent {given}.");
        }
    }
}
