using System;
using System.Buffers.Binary;
using System.Text;

namespace UnityBridge
{
    /// <summary>Reads little-endian fields, and throws where IncomingMessage would return a default.</summary>
    sealed class FieldReader
    {
        static readonly Encoding k_StrictUtf8 = new UTF8Encoding(false, throwOnInvalidBytes: true);

        readonly byte[] m_Data;
        int m_At;

        public FieldReader(byte[] data) => m_Data = data;

        int Left => m_Data.Length - m_At;

        public byte Byte() => Take(1)[0];

        public bool Bool() => Byte() != 0;

        public ushort UInt16() => BinaryPrimitives.ReadUInt16LittleEndian(Take(2));

        public int Int32() => BinaryPrimitives.ReadInt32LittleEndian(Take(4));

        public long Int64() => BinaryPrimitives.ReadInt64LittleEndian(Take(8));

        public int Size()
        {
            var size = Int32();
            return size >= 0 ? size : throw new FormatException($"a length of {size}");
        }

        /// <summary>A reader of the bytes that the next length covers.</summary>
        public FieldReader Sized() => new FieldReader(Take(Size()).ToArray());

        /// <summary>All that is left, as text.</summary>
        public string Text()
        {
            try
            {
                return k_StrictUtf8.GetString(Take(Left).ToArray());
            }
            catch (DecoderFallbackException)
            {
                throw new FormatException("text that is not UTF-8");
            }
        }

        /// <summary>All that is left, as float32 values.</summary>
        public float[] Floats()
        {
            var values = new float[(Left + 3) / 4];
            for (var i = 0; i < values.Length; i++)
            {
                values[i] = BitConverter.Int32BitsToSingle(Int32());
            }
            return values;
        }

        ReadOnlySpan<byte> Take(int size)
        {
            if (size > Left)
            {
                throw new FormatException($"{size} bytes are needed, and {Left} are left");
            }
            m_At += size;
            return new ReadOnlySpan<byte>(m_Data, m_At - size, size);
        }
    }
}
