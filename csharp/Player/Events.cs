using System.Collections.Generic;
using System.IO;
using System.Text.Json;
using StandIn;

namespace Probes
{
    /// <summary>What the game saw, as one JSON object a line.</summary>
    static class Events
    {
        static StreamWriter s_File;

        public static StreamWriter Open(string path) => s_File = new StreamWriter(path, append: true);

        public static void Add(string kind, params (string Name, object Value)[] fields)
        {
            var line = new Dictionary<string, object> { ["e"] = kind, ["frame"] = World.Frame };
            foreach (var (name, value) in fields)
            {
                line[name] = value;
            }
            s_File.WriteLine(JsonSerializer.Serialize(line));
        }
    }
}
