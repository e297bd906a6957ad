// A stand-in for ML-Agents 3.0.0 with vector observations. tests/csharp holds it to the traces.
using System;
using System.Collections.Generic;
using StandIn;
using Unity.MLAgents.SideChannels;
using UnityEngine;

namespace Unity.MLAgents
{
    public sealed class Academy
    {
        sealed class Stepper : MonoBehaviour
        {
            void FixedUpdate()
            {
                if (IsInitialized && Instance.AutomaticSteppingEnabled)
                {
                    Instance.EnvironmentStep();
                }
            }
        }

        // Lazy throws if the constructor reaches Instance, as a handler of the first message might.
        static Lazy<Academy> s_Instance = Unmade();

        internal readonly List<Agent> Agents = new List<Agent>();
        internal readonly Trainer Trainer;
        internal int AgentIds;
        internal int GroupIds;

        Academy()
        {
            new GameObject("Stepper").AddComponent<Stepper>();
            Application.quitting += Dispose;
            Trainer = World.Exchange == null ? null : new Trainer(ResetScene);
        }

        public event Action<int> AgentPreStep;
        public event Action OnEnvironmentReset;
        // The package finds these two by name.
        internal event Action AgentSendState;
        internal event Action AgentAct;

        public static Academy Instance => s_Instance.Value;
        public static bool IsInitialized => s_Instance.IsValueCreated;

        public bool AutomaticSteppingEnabled { get; set; } = true;
        public int EpisodeCount { get; private set; }
        public int StepCount { get; private set; }
        public int TotalStepCount { get; private set; }

        public void EnvironmentStep()
        {
            if (EpisodeCount == 0)
            {
                ResetScene();
            }
            AgentPreStep?.Invoke(StepCount);
            StepCount++;
            TotalStepCount++;
            ForEachAgent(agent => agent.StepCount++);
            AgentSendState?.Invoke();
            ForEachAgent(agent => agent.Decide());
            AgentAct?.Invoke();
        }

        static Lazy<Academy> Unmade() => new Lazy<Academy>(() => new Academy());

        void Dispose()
        {
            Trainer?.Close();
            SideChannelManager.Clear();
            s_Instance = Unmade();
        }

        void ResetScene()
        {
            StepCount = 0;
            EpisodeCount++;
            OnEnvironmentReset?.Invoke();
            ForEachAgent(agent => agent.BeginAgain());
        }

        // Like an event's listeners, those who were there at the start are all called.
        void ForEachAgent(Action<Agent> call) => Array.ForEach(Agents.ToArray(), call);
    }
}
