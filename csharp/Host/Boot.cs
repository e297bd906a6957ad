using System;
using System.Linq;
using System.Reflection;
using Probes;
using UnityEngine;

/// <summary>
/// The player's own scene asks for a script of this name, so this is where our code starts.
/// It clears that scene, and builds the assembly's one <see cref="Game"/>.
/// </summary>
public sealed class Ball3DAcademy : MonoBehaviour
{
    static bool s_HasLoaded;

    void Awake()
    {
        var others = Resources.FindObjectsOfTypeAll<Transform>()
            .Where(each => each.parent == null && each != transform.root && each.gameObject.scene == gameObject.scene);
        others.ToList().ForEach(each => DestroyImmediate(each.gameObject));
        var game = (Game)Activator.CreateInstance(GetType().Assembly.GetTypes().Single(type => type.BaseType == typeof(Game)));
        if (!s_HasLoaded)
        {
            s_HasLoaded = true;
            StartUp(game);
        }
        for (var copy = 0; copy < Game.Number("--copies", 1); copy++)
        {
            game.Build(new Vector3(0f, 0f, 10f * copy));
        }
    }

    static void StartUp(Game game)
    {
        Application.runInBackground = true;
        // As in a new project. The engine would otherwise remember the quality level of its last run.
        QualitySettings.SetQualityLevel(QualitySettings.names.Length - 1);
        typeof(Physics).GetProperty("autoSyncTransforms").SetValue(null, false);
        typeof(Physics2D).GetProperty("autoSyncTransforms").SetValue(null, false);
        Events.Open(Game.Argument("--events"));
        Application.logMessageReceived += (text, stack, type) =>
            Events.Add("log", ("level", type == LogType.Log ? "info" : type.ToString().ToLowerInvariant()), ("text", text));
        if (game.HasPackage)
        {
            InitializePackage(RuntimeInitializeLoadType.SubsystemRegistration);
            InitializePackage(RuntimeInitializeLoadType.BeforeSceneLoad);
        }
    }

    /// <summary>The engine does this only for the scripts that it was built with.</summary>
    static void InitializePackage(RuntimeInitializeLoadType moment)
    {
        var due =
            from type in typeof(UnityBridge.EpisodeHooks).Assembly.GetTypes()
            from method in type.GetMethods(BindingFlags.Static | BindingFlags.NonPublic)
            where method.GetCustomAttribute<RuntimeInitializeOnLoadMethodAttribute>()?.loadType == moment
            select method;
        due.ToList().ForEach(method => method.Invoke(null, null));
    }
}
