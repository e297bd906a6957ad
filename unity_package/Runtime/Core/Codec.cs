using System;
using System.Collections.Generic;
using System.IO;
using System.Text;

namespace UnityBridge
{
    /// <summary>The bytes of the episode channel, as docs/episode-channel.md lays them out.</summary>
    static class Codec
    {
        public const string ChannelId = "7f3c1b52-9d64-4e0a-b8a7-5c2e6d41f903";
        public const ushort Major = 1;
        public const ushort Minor = 2;
        public const uint AgentIdsFeature = 1;
        public const int NoAgent = -1;

        enum Kind : byte { Hello = 1, Welcome, Begin, Began, Ended, Refused, Joined, Left, Pace, GameEnded, Subscribed }

        enum Tag : byte { Bool, Integer, Float, Text, FloatList }

        public static byte[] Welcome(uint features) => Pack(Kind.Welcome, Major, Minor, features);

        public static byte[] Began(int agent, string name, Episode episode) =>
            Pack(Kind.Began, agent, name, episode.Index, episode.Seed, (byte)episode.Cause);

        // Here and in JOINED, the fields that version 1.1 appended are left off while they are all empty.
        public static byte[] Ended(int agent, Episode episode, bool reported, string arena)
        {
            var reason = (byte)episode.EndReason.Value;
            return arena == "" && episode.Results.Count == 0
                ? Pack(Kind.Ended, agent, episode.Index, reason, episode.EndLabel, reported)
                : Pack(Kind.Ended, agent, episode.Index, reason, episode.EndLabel, reported, arena, episode.Results);
        }

        public static byte[] GameEnded(string arena, Episode game) =>
            Pack(Kind.GameEnded, arena, game.Index, game.EndLabel, game.Results);

        public static byte[] Refused(int agent, string text) => Pack(Kind.Refused, agent, text);

        public static byte[] Joined(int agent, string name, Level level, string arena) => arena == ""
            ? Pack(Kind.Joined, agent, name, (byte)level)
            : Pack(Kind.Joined, agent, name, (byte)level, arena);

        public static byte[] Left(int agent) => Pack(Kind.Left, agent);

        public static byte[] Subscribed() => Pack(Kind.Subscribed);

        /// <summary>A Hello, Begin or Pace, or null for a type from a later minor version.</summary>
        /// <exception cref="FormatException">The message is truncated or garbled.</exception>
        public static object Decode(byte[] message)
        {
            var reader = new FieldReader(message);
            return (Kind)reader.Byte() switch
            {
                Kind.Hello => new Hello { Major = reader.UInt16(), Minor = reader.UInt16(), Seed = reader.Int32() },
                Kind.Begin => DecodeBegin(reader),
                Kind.Pace => new Pace { Ahead = reader.Bool(), Lockstep = reader.Bool() },
                _ => (object)null,
            };
        }

        static Begin DecodeBegin(FieldReader reader)
        {
            var begin = new Begin();
            var values = new Dictionary<string, object>();
            var options = new EpisodeOptions(values);
            for (var left = reader.Size(); left > 0; left--)
            {
                begin.Orders.Add(new BeginOrder { Agent = reader.Int32(), Seed = reader.Int32(), Options = options });
            }
            for (var left = reader.Size(); left > 0; left--)
            {
                var name = reader.Sized().Text();
                var value = DecodeOption((Tag)reader.Byte(), reader.Sized());
                if (value != null)
                {
                    values[name] = value;
                }
            }
            return begin;
        }

        static object DecodeOption(Tag tag, FieldReader body) => tag switch
        {
            Tag.Bool => body.Bool(),
            Tag.Integer => body.Int64(),
            Tag.Float => BitConverter.Int64BitsToDouble(body.Int64()),
            Tag.Text => body.Text(),
            Tag.FloatList => body.Floats(),
            _ => (object)null,
        };

        static byte[] Pack(Kind kind, params object[] fields)
        {
            var stream = new MemoryStream();
            using var writer = new BinaryWriter(stream);
            writer.Write((byte)kind);
            foreach (var field in fields)
            {
                switch (field)
                {
                    case bool value: writer.Write(value); break;
                    case byte value: writer.Write(value); break;
                    case ushort value: writer.Write(value); break;
                    case uint value: writer.Write(value); break;
                    case int value: writer.Write(value); break;
                    case Dictionary<string, double> results:
                        writer.Write(results.Count);
                        foreach (var result in results)
                        {
                            WriteText(writer, result.Key);
                            writer.Write(result.Value);
                        }
                        break;
                    default: WriteText(writer, (string)field); break;
                }
            }
            return stream.ToArray();
        }

        // OutgoingMessage.WriteString is ASCII only.
        static void WriteText(BinaryWriter writer, string text)
        {
            var bytes = Encoding.UTF8.GetBytes(text);
            writer.Write(bytes.Length);
            writer.Write(bytes);
        }
    }
}
