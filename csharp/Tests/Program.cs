using System;
using System.IO;
using System.Linq;
using System.Reflection;
using System.Text.Json;

namespace UnityBridge.Tests
{
    /// <summary>Runs each public method of the test classes. Its one argument is the golden file.</summary>
    static class Program
    {
        public static JsonElement Golden { get; private set; }

        static int Main(string[] args)
        {
            Golden = JsonDocument.Parse(File.ReadAllBytes(args[0])).RootElement;
            var tests = typeof(Program).Assembly.GetTypes().Where(type => type.Name.EndsWith("Tests"))
                .SelectMany(type => type.GetMethods(BindingFlags.Public | BindingFlags.Static)).ToArray();
            var failures = 0;
            foreach (var test in tests)
            {
                try
                {
                    test.Invoke(null, null);
                }
                catch (TargetInvocationException error)
                {
                    failures++;
                    Console.WriteLine($"FAILED {test.Name}: {error.InnerException}");
                }
            }
            Console.WriteLine($"{tests.Length - failures} passed, {failures} failed");
            return failures;
        }
    }

    static class Check
    {
        /// <summary>Compares as JSON, so that lists compare by content.</summary>
        public static void Equal(object expected, object actual)
        {
            var (left, right) = (JsonSerializer.Serialize(expected), JsonSerializer.Serialize(actual));
            if (left != right)
            {
                throw new Exception($"Expected {left}, but got {right}.");
            }
        }

        public static void Contains(string part, string text) => Equal(part, text.Contains(part) ? part : text);

        public static string Throws<T>(Action action) where T : Exception
        {
            try
            {
                action();
            }
            catch (T error)
            {
                return error.Message;
            }
            throw new Exception($"Expected {typeof(T).Name}.");
        }
    }
}
