using System;
using System.Collections.Generic;

namespace UnityBridge
{
    /// <summary>What the episode logic needs of one enabled Agent, with no engine type in it.</summary>
    interface IAgentPort
    {
        /// <summary>The id on the agent's rows, which lasts until it is disabled.</summary>
        int WireId { get; }
        string Name { get; }
        /// <summary>Whether it is disabled, under an ML-Agents that does not say so at once.</summary>
        bool LeftUnheard { get; }
        /// <summary>Whether its decisions go to Python, and not to a model or a heuristic.</summary>
        bool IsRemote { get; }
        int StepCount { get; }
        int DecisionPeriod { get; }
        IEnumerable<Action<Episode>> BeginHooks { get; }
        IEnumerable<Action<Episode>> EndHooks { get; }

        /// <summary>Notes which handlers are enabled, which can no longer be told as it is destroyed.</summary>
        void RememberHandlers();
        void EndEpisode();
        void EpisodeInterrupted();
        /// <summary>Stops its coroutines and drops the reward that it has not reported.</summary>
        void DropLeftovers();
        void RequestDecision();
        /// <summary>Makes the requests that are due in this step of an EpisodeAgent's running episode.</summary>
        void RequestWhatIsDue();
        void LogException(Exception exception);
    }
}
