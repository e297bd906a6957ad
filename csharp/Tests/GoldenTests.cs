using System;
using System.Collections.Generic;
using System.Linq;
using System.Text.Json;

namespace UnityBridge.Tests
{
    static class GoldenTests
    {
        static readonly string[] k_FromPython = { "Hello", "Begin", "Pace", null };

        public static void TheChannelHasTheGoldenId() => Check.Equal(Program.Golden.GetProperty("channel"), Codec.ChannelId);

        public static void MessagesFromPythonDecodeToTheirFields()
        {
            foreach (var entry in Section("messages").Concat(Section("later_minor")).Where(IsFromPython))
            {
                Check.Equal(entry.GetProperty("fields"), Fields(Codec.Decode(Bytes(entry))));
            }
        }

        public static void MessagesToPythonEncodeToTheirBytes()
        {
            foreach (var entry in Section("messages").Where(each => !IsFromPython(each)))
            {
                Check.Equal(Bytes(entry), Encode(entry.GetProperty("kind").GetString(), entry.GetProperty("fields")));
            }
        }

        public static void EveryTruncationAndGarblingIsRefused()
        {
            var cut = Section("messages").Where(IsFromPython).Select(Bytes)
                .SelectMany(whole => Enumerable.Range(0, whole.Length).Select(length => whole[..length]));
            foreach (var bytes in cut.Concat(Section("garbled").Select(Bytes)))
            {
                Check.Throws<FormatException>(() => Codec.Decode(bytes));
            }
        }

        public static void SeedsFollowTheGoldenSeries()
        {
            foreach (var entry in Section("series"))
            {
                var series = new EpisodeSeries(entry.GetProperty("scene_seed").GetInt32(), entry.GetProperty("place").GetInt32());
                var seeds = entry.GetProperty("given").EnumerateArray()
                    .Select(given => series.Next(BeginCause.Requested, new BeginOrder { Seed = given.GetInt32() }).Seed);
                Check.Equal(entry.GetProperty("seeds"), seeds);
            }
        }

        public static void MembersMakeTheGoldenDraws()
        {
            foreach (var entry in Section("members"))
            {
                var game = new Episode(0, entry.GetProperty("seed").GetInt32(), BeginCause.First, EpisodeOptions.None);
                var episode = new EpisodeSeries(0, 0).NextIn(game, BeginCause.First, entry.GetProperty("place").GetInt32());
                Check.Equal(entry.GetProperty("double").GetDouble(), episode.Random.NextDouble());
            }
        }

        public static void GeneratorsMakeTheGoldenDraws()
        {
            foreach (var entry in Section("draws"))
            {
                var random = new EpisodeRandom(entry.GetProperty("seed").GetInt32());
                foreach (var expected in entry.GetProperty("doubles").EnumerateArray())
                {
                    Check.Equal(expected.GetDouble(), random.NextDouble());
                }
            }
        }

        static IEnumerable<JsonElement> Section(string name) => Program.Golden.GetProperty(name).EnumerateArray();

        static bool IsFromPython(JsonElement entry) => k_FromPython.Contains(entry.GetProperty("kind").GetString());

        static byte[] Bytes(JsonElement entry) => Convert.FromHexString(entry.GetProperty("hex").GetString());

        static object Fields(object message) => message switch
        {
            Hello hello => new { major = hello.Major, minor = hello.Minor, seed = hello.Seed },
            Pace pace => new { ahead = pace.Ahead, lockstep = pace.Lockstep },
            Begin begin => new
            {
                seeds = begin.Orders.Select(order => new[] { order.Agent, order.Seed }),
                options = begin.Orders[0].Options.Names.ToDictionary(name => name, begin.Orders[0].Options.Find),
            },
            _ => new { },
        };

        static byte[] Encode(string kind, JsonElement fields)
        {
            int Int(string name) => fields.TryGetProperty(name, out var value) ? value.GetInt32() : 0;
            string Text(string name) => fields.TryGetProperty(name, out var value) ? value.GetString() : "";
            var episode = new Episode(Int("index"), Int("seed"), (BeginCause)Int("cause"), EpisodeOptions.None)
            {
                EndReason = (EndReason)Int("reason"),
                EndLabel = Text("label"),
            };
            if (fields.TryGetProperty("report", out var report))
            {
                report.EnumerateObject().ToList().ForEach(result => episode.Report(result.Name, result.Value.GetDouble()));
            }
            return kind switch
            {
                "Welcome" => Codec.Welcome((uint)Int("features")),
                "Began" => Codec.Began(Int("agent"), Text("name"), episode),
                "Ended" => Codec.Ended(Int("agent"), episode, fields.GetProperty("reported").GetBoolean(), Text("arena")),
                "GameEnded" => Codec.GameEnded(Text("arena"), episode),
                "Subscribed" => Codec.Subscribed(),
                "Refused" => Codec.Refused(Int("agent"), Text("text")),
                "Joined" => Codec.Joined(Int("agent"), Text("name"), (Level)Int("level"), Text("arena")),
                "Left" => Codec.Left(Int("agent")),
                _ => throw new NotSupportedException(kind),
            };
        }
    }
}
