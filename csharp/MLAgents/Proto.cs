using System;
using System.Collections.Generic;
using System.Linq;
using System.Text;

namespace Unity.MLAgents
{
    /// <summary>As much protobuf as the wire needs. Fields go by number, and defaults are left out.</summary>
    sealed class Proto
    {
        const int k_Varint = 0, k_Sized = 2, k_Fixed32 = 5;

        readonly List<byte> m_Bytes;

        public Proto(IEnumerable<byte> bytes = null) => m_Bytes = new List<byte>(bytes ?? new byte[0]);

        public byte[] Bytes => m_Bytes.ToArray();
        public string Text => Encoding.UTF8.GetString(Bytes);

        public Proto Add(int field, int value) => value == 0 ? this : Varint(field << 3 | k_Varint).Varint(value);

        public Proto Add(int field, bool value) => Add(field, value ? 1 : 0);

        public Proto Add(int field, float value) => value == 0f ? this : Varint(field << 3 | k_Fixed32).Raw(BitConverter.GetBytes(value));

        public Proto Add(int field, string value) => Add(field, Encoding.UTF8.GetBytes(value));

        public Proto Add(int field, byte[] value) => value.Length == 0 ? this : Add(field, new Proto(value));

        public Proto Add(int field, float[] values) => Add(field, values.SelectMany(BitConverter.GetBytes).ToArray());

        public Proto Add(int field, IEnumerable<int> values) => Add(field, values.Aggregate(new Proto(), (all, each) => all.Varint(each)).Bytes);

        public Proto Add(int field, Proto child) => Varint(field << 3 | k_Sized).Varint(child.m_Bytes.Count).Raw(child.m_Bytes);

        public Proto Child(int field) => Children(field).FirstOrDefault() ?? new Proto();

        public int Int(int field) => Child(field).Ints().FirstOrDefault();

        public IEnumerable<Proto> Children(int field)
        {
            for (var at = 0; at < m_Bytes.Count;)
            {
                var key = ReadVarint(ref at);
                var start = at;
                var size = (key & 7) == k_Fixed32 ? 4 : ReadVarint(ref at);
                if ((key & 7) != k_Varint)
                {
                    (start, at) = (at, at + size);
                }
                if (key >> 3 == field)
                {
                    yield return new Proto(m_Bytes.GetRange(start, at - start));
                }
            }
        }

        public IEnumerable<int> Ints()
        {
            for (var at = 0; at < m_Bytes.Count;)
            {
                yield return ReadVarint(ref at);
            }
        }

        public IEnumerable<float> Floats() => Enumerable.Range(0, m_Bytes.Count / 4).Select(i => BitConverter.ToSingle(Bytes, 4 * i));

        int ReadVarint(ref int at)
        {
            long value = 0;
            for (var shift = 0; ; shift += 7)
            {
                value |= (m_Bytes[at] & 0x7FL) << shift;
                if (m_Bytes[at++] < 0x80)
                {
                    return (int)value;
                }
            }
        }

        Proto Varint(int value)
        {
            var rest = (ulong)value;
            for (; rest >= 0x80; rest >>= 7)
            {
                m_Bytes.Add((byte)(rest | 0x80));
            }
            m_Bytes.Add((byte)rest);
            return this;
        }

        Proto Raw(IEnumerable<byte> bytes)
        {
            m_Bytes.AddRange(bytes);
            return this;
        }
    }
}
