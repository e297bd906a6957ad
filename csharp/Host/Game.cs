using System;
using System.Linq;
using Unity.MLAgents;
using Unity.MLAgents.Actuators;
using Unity.MLAgents.Policies;
using UnityEngine;

/// <summary>
/// A scene of the real player. Each file in csharp/Scenes has one, and becomes a player of its name.
/// All take --copies N, and --events FILE for a log of what the game saw.
/// </summary>
public abstract class Game
{
    /// <summary>Whether the Unity package is installed. By default it is with --hooks yes, which also adds EpisodeHooks.</summary>
    public virtual bool HasPackage => Argument("--hooks") == "yes";

    public static string Argument(string name, string fallback = null) =>
        Environment.GetCommandLineArgs().SkipWhile(each => each != name).Skip(1).FirstOrDefault() ?? fallback;

    public static int Number(string name, int fallback) => int.Parse(Argument(name, $"{fallback}"));

    /// <summary>Builds one copy of the game.</summary>
    public abstract void Build(Vector3 place);

    /// <summary>
    /// An agent of two continuous actions, which <paramref name="prepare"/> gets before it is enabled. Unless the
    /// period is 0 it has a DecisionRequester, which acts between decisions but for --between no.
    /// </summary>
    protected static T AddAgent<T>(string name, Vector3 place, int observations, int period, Action<T> prepare = null) where T : Agent
    {
        var body = new GameObject(name);
        body.SetActive(false);
        body.transform.position = place;
        var behavior = body.AddComponent<BehaviorParameters>();
        behavior.BehaviorName = name;
        behavior.BrainParameters.VectorObservationSize = observations;
        behavior.BrainParameters.ActionSpec = ActionSpec.MakeContinuous(2);
        var agent = body.AddComponent<T>();
        if (period > 0)
        {
            var requester = body.AddComponent<DecisionRequester>();
            (requester.DecisionPeriod, requester.TakeActionsBetweenDecisions) = (period, Argument("--between") != "no");
        }
        if (Argument("--hooks") == "yes")
        {
            body.AddComponent<UnityBridge.EpisodeHooks>();
        }
        prepare?.Invoke(agent);
        body.SetActive(true);
        return agent;
    }
}
