using System.IO;
using System.Linq;
using Newtonsoft.Json;
using UnityEngine;

namespace Probes
{
    /// <summary>What the game saw, as one JSON object a line. The stand-in player has the same over .NET's JSON.</summary>
    static class Events
    {
        static StreamWriter s_File;

        /// <summary>In a folder, each player writes a file that is named for its port.</summary>
        public static void Open(string path)
        {
            if (path != null)
            {
                var file = Directory.Exists(path) ? Path.Combine(path, Game.Argument("--mlagents-port") + ".jsonl") : path;
                s_File = new StreamWriter(file, append: true) { AutoFlush = true };
            }
        }

        public static void Add(string kind, params (string Name, object Value)[] fields) => s_File?.WriteLine(
            JsonConvert.SerializeObject(fields.Prepend(("frame", Time.frameCount)).Prepend(("e", kind)).ToDictionary(each => each.Item1, each => each.Item2)));
    }
}
