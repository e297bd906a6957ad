using System;
using System.Collections.Generic;
using System.Linq;

namespace UnityBridge.Tests
{
    static class EpisodeTests
    {
        static readonly EpisodeOptions k_Options = new EpisodeOptions(new Dictionary<string, object>
        {
            ["flag"] = true, ["three"] = 3L, ["whole"] = 4.0, ["half"] = 0.5, ["big"] = 1L << 40,
            ["nan"] = double.NaN, ["word"] = "far", ["list"] = new[] { 1f, 2f },
        });

        public static void OptionsComeAsTheTypeThatTheSceneAsksFor()
        {
            Check.Equal(true, k_Options.GetBool("flag"));
            Check.Equal(new[] { 3, 4 }, new[] { k_Options.GetInt("three"), k_Options.GetInt("whole") });
            Check.Equal(new[] { 3f, 0.5f }, new[] { k_Options.GetFloat("three"), k_Options.GetFloat("half") });
            Check.Equal("far", k_Options.GetString("word"));
            k_Options.GetFloats("list")[0] = 9f;
            Check.Equal(new[] { 1f, 2f }, k_Options.GetFloats("list"));
        }

        public static void AnAbsentOptionGivesItsFallback()
        {
            Check.Equal(new[] { true, false }, new[] { k_Options.Has("flag"), k_Options.Has("Flag") });
            Check.Equal(
                new object[] { true, 7, 1.5f, "near", new[] { 3f } },
                new object[]
                {
                    k_Options.GetBool("no", true), k_Options.GetInt("no", 7), k_Options.GetFloat("no", 1.5f),
                    k_Options.GetString("no", "near"), k_Options.GetFloats("no", new[] { 3f }),
                });
        }

        public static void AnOptionOfAnotherTypeIsNeverRoundedOrIgnored()
        {
            foreach (var name in new[] { "half", "big", "nan", "flag", "list" })
            {
                Check.Contains($"\"{name}\" as a whole number", Check.Throws<InvalidCastException>(() => k_Options.GetInt(name)));
            }
            Check.Contains("sent the string \"far\"", Check.Throws<InvalidCastException>(() => k_Options.GetFloat("word")));
            Check.Throws<InvalidCastException>(() => k_Options.GetBool("three"));
            Check.Throws<InvalidCastException>(() => k_Options.GetString("three"));
            Check.Throws<InvalidCastException>(() => k_Options.GetFloats("half"));
        }

        public static void AnEpisodeGoesFromWaitingToRunningToEnded()
        {
            var series = new EpisodeSeries(0, 0);
            Check.Equal(EpisodeState.Waiting, series.Current.State);
            var episode = series.Next(BeginCause.First, null);
            Check.Equal(EpisodeState.Running, episode.State);
            episode.EndReason = EndReason.Ended;
            Check.Equal(EpisodeState.Ended, episode.State);
        }

        public static void AResultBetweenEpisodesIsRefused()
        {
            var series = new EpisodeSeries(0, 0);
            Check.Contains("between episodes", Check.Throws<InvalidOperationException>(() => series.Current.Report("early", 1)));
            series.Next(BeginCause.First, null).IsClosed = true;
            Check.Contains("\"late\"", Check.Throws<InvalidOperationException>(() => series.Current.Report("late", 1)));
        }

        public static void WholeDrawsCoverTheirRangeAndNoMore()
        {
            Random random = new EpisodeRandom(1);
            Check.Equal(new[] { -2, -1, 0, 1 }, Enumerable.Range(0, 200).Select(_ => random.Next(-2, 2)).Distinct().Order());
            Check.Equal(new[] { -1, 1 }, Enumerable.Range(0, 50).Select(_ => Math.Sign(random.Next(int.MinValue, int.MaxValue))).Distinct().Order());
            Check.Throws<ArgumentOutOfRangeException>(() => random.Next(-1));
            var bytes = new byte[5000];
            random.NextBytes(bytes);
            Check.Equal(256, bytes.Distinct().Count());
        }

        public static void ALongRunOfDerivedSeedsDoesNotCycle()
        {
            var series = new EpisodeSeries(0, 0);
            var distinct = Enumerable.Range(0, 200_000).Select(_ => series.Next(BeginCause.AfterEnd, null).Seed).Distinct().Count();
            // Chance alone repeats about nine of them.
            Check.Equal(true, distinct > 199_950);
        }

        public static void WithoutAgentIdsThePackageSaysSoAndThenNothing()
        {
            var (sent, logged) = (new List<byte[]>(), new List<string>());
            var session = new Session(sent.Add, logged.Add, hasAgentIds: false);
            session.Receive(Convert.FromHexString("010100000007000000"));
            session.Receive(Convert.FromHexString("030100000000000000ffffffff00000000"));
            Check.Equal(new[] { Codec.Welcome(features: 0) }, sent);
            Check.Contains("hides its agents' ids", logged.Single());
        }
    }
}
