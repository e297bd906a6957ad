using System;
using System.Collections.Generic;
using System.IO;
using System.Linq;
using System.Text.Json;
using StandIn;
using Unity.MLAgents;
using UnityBridge;
using UnityEngine;

namespace Probes
{
    /// <summary>
    /// A stand-in for a Unity build with the package in it.
    ///   --scene FILE --events FILE [--mlagents-port N] [--frames N]   plays one scene
    ///   --replay FILE --events FILE                                   plays many, against recorded replies
    /// </summary>
    static class Program
    {
        sealed class Recording
        {
            public SceneSpec Scene { get; set; }
            public byte[][] Replies { get; set; }
            public int Frames { get; set; }
        }

        static readonly JsonSerializerOptions k_Json = new JsonSerializerOptions { PropertyNamingPolicy = JsonNamingPolicy.SnakeCaseLower };

        static void Main(string[] args)
        {
            string Arg(string name) => args.SkipWhile(arg => arg != name).Skip(1).FirstOrDefault();
            T Load<T>(string name) => JsonSerializer.Deserialize<T>(File.ReadAllBytes(Arg(name)), k_Json);

            using var events = Events.Open(Arg("--events"));
            World.Log = (level, text) =>
            {
                Events.Add("log", ("level", level), ("text", text));
                Console.WriteLine(text);
            };
            if (Arg("--replay") != null)
            {
                Array.ForEach(Load<Recording[]>("--replay"), Replay);
                return;
            }
            if (Arg("--mlagents-port") != null)
            {
                var grpc = new GrpcClient(int.Parse(Arg("--mlagents-port")));
                World.Exchange = message =>
                {
                    events.Flush();
                    return grpc.Exchange(message);
                };
            }
            Play(Load<SceneSpec>("--scene"), int.Parse(Arg("--frames") ?? $"{int.MaxValue}"));
        }

        static void Replay(Recording recording)
        {
            Events.Add("play");
            var replies = new Queue<byte[]>(recording.Replies);
            World.Exchange = replies.Count == 0 ? null : message =>
            {
                Events.Add("sent", ("message", Convert.ToBase64String(message)));
                return replies.TryDequeue(out var reply) ? reply : null;
            };
            Play(recording.Scene, recording.Frames);
        }

        // Unity promises no order within one load type. This is the one that would lose a channel registered too early.
        static void Play(SceneSpec scene, int frames) => World.Play(
            new[] { typeof(EpisodeHooks).Assembly, typeof(Agent).Assembly },
            () => new GameObject("Director").AddComponent<Director>().Load(scene),
            frames);
    }
}
