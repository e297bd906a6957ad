using System;
using System.Collections.Generic;
using System.Linq;
using Unity.MLAgents.Actuators;
using Unity.MLAgents.Policies;
using Unity.MLAgents.Sensors;
using UnityEngine;

namespace Unity.MLAgents
{
    [RequireComponent(typeof(BehaviorParameters))]
    public class Agent : MonoBehaviour, IActionReceiver, IHeuristicProvider
    {
        struct LastRow
        {
            public bool done;
            public bool maxStepReached;
        }

        public int MaxStep;

        // The package finds these by name, so they are named as ML-Agents names them.
        int m_EpisodeId;
        LastRow m_Info;
        float m_GroupReward;
        List<IActuator> m_ActuatorManager;
        bool m_RequestDecision;
        bool m_RequestAction;
        internal event Action<Agent> OnAgentDisabled;

        internal int GroupId;
        Academy m_Academy;
        BehaviorParameters m_Behavior;
        VectorSensor m_Vector;
        List<VectorSensor> m_Sensors;
        ActionBuffers m_Actions;
        // What its heuristic chose last, which outlives the episode.
        ActionBuffers m_Chosen;
        ActionMask m_Mask;
        // Until its first row an agent reads the actions of agent 0 (traces f3 and h1).
        int m_IdOfLastRow;
        float m_Unreported;
        bool m_OwesHeuristic;
        bool m_Beginning;

        public int StepCount { get; internal set; }
        public int CompletedEpisodes { get; private set; }

        ActionSpec Spec => m_Behavior.BrainParameters.ActionSpec;
        Trainer Trainer => m_Behavior.BehaviorType == BehaviorType.Default ? m_Academy.Trainer : null;

        public virtual void Initialize() { }
        public virtual void OnEpisodeBegin() { }
        public virtual void CollectObservations(VectorSensor sensor) { }
        public virtual void WriteDiscreteActionMask(IDiscreteActionMask actionMask) { }
        public virtual void OnActionReceived(ActionBuffers actions) { }
        public virtual void Heuristic(in ActionBuffers actionsOut) { }

        public void SetReward(float reward) => m_Unreported = reward;

        public void AddReward(float increment) => m_Unreported += increment;

        public void RequestAction() => m_RequestAction = true;

        public void RequestDecision() => m_RequestDecision = m_RequestAction = true;

        public void EndEpisode() => End(interrupted: false);

        public void EpisodeInterrupted() => End(interrupted: true);

        protected virtual void OnEnable()
        {
            m_Academy = Academy.Instance;
            m_Academy.Agents.Add(this);
            m_Academy.AgentSendState += ObserveIfAsked;
            m_Academy.AgentAct += ActIfAsked;
            m_EpisodeId = m_Academy.AgentIds++;
            m_Behavior = GetComponent<BehaviorParameters>();
            (m_Info, m_IdOfLastRow) = (default, 0);
            m_Chosen = new ActionBuffers(Spec);
            m_Mask = new ActionMask(Spec);
            m_ActuatorManager = new List<IActuator>();
            m_ActuatorManager.AddRange(GetComponentsInChildren<ActuatorComponent>().SelectMany(each => each.CreateActuators()));
            Trainer?.Expect(m_Behavior);
            ResetActuators();
            Initialize();
            m_Vector = VectorSensor.For(m_Behavior.BrainParameters);
            m_Sensors = GetComponentsInChildren<VectorSensorComponent>().Select(each => each.CreateSensor())
                .Append(m_Vector).OrderBy(sensor => sensor.Name).ToList();
            if (m_Academy.TotalStepCount != 0)
            {
                CallOnEpisodeBegin();
            }
        }

        protected virtual void OnDisable()
        {
            if (Academy.IsInitialized)
            {
                m_Academy.Agents.Remove(this);
                m_Academy.AgentSendState -= ObserveIfAsked;
                m_Academy.AgentAct -= ActIfAsked;
                SendTerminal(interrupted: false);
            }
            OnAgentDisabled?.Invoke(this);
        }

        internal void AddGroupReward(float increment) => m_GroupReward += increment;

        internal void BeginAgain()
        {
            ResetActuators();
            StepCount = 0;
            CallOnEpisodeBegin();
        }

        void ObserveIfAsked()
        {
            if (m_RequestDecision)
            {
                Observe();
                m_Mask.Clear();
                if (Spec.BranchSizes.Length > 0)
                {
                    ((IActionReceiver)this).WriteDiscreteActionMask(m_Mask);
                }
                m_Info = default;
                SendRow();
            }
        }

        internal void Decide()
        {
            if (Trainer != null)
            {
                m_Actions = Trainer.ActionsFor(m_Behavior, m_IdOfLastRow) ?? new ActionBuffers(Spec);
            }
            else if (m_OwesHeuristic)
            {
                m_OwesHeuristic = false;
                m_Actions = m_Chosen = new ActionBuffers(Spec);
                ((IHeuristicProvider)this).Heuristic(m_Actions);
            }
            else
            {
                m_Actions = m_Chosen;
            }
        }

        void ActIfAsked()
        {
            if (m_RequestAction)
            {
                m_RequestAction = false;
                ((IActionReceiver)this).OnActionReceived(m_Actions);
            }
            if (MaxStep > 0 && StepCount >= MaxStep)
            {
                EpisodeInterrupted();
            }
        }

        void End(bool interrupted)
        {
            if (SendTerminal(interrupted))
            {
                CompletedEpisodes++;
            }
            BeginAgain();
        }

        bool SendTerminal(bool interrupted)
        {
            if (m_Info.done)
            {
                return false;
            }
            m_Info = new LastRow { done = true, maxStepReached = interrupted };
            Observe();
            SendRow();
            m_Sensors.ForEach(sensor => sensor.Wipe());
            m_RequestAction = false;
            return true;
        }

        void Observe()
        {
            m_Sensors.ForEach(sensor => sensor.StartFrame());
            CollectObservations(m_Vector);
        }

        void SendRow()
        {
            var observations = m_Sensors.Select(sensor => (sensor.Name, sensor.Read())).ToArray();
            Trainer?.Put(m_Behavior, new Row
            {
                Id = m_EpisodeId,
                Reward = m_Unreported,
                Done = m_Info.done,
                Interrupted = m_Info.maxStepReached,
                GroupId = GroupId,
                GroupReward = m_GroupReward,
                Mask = m_Mask.Forbidden,
                Observations = observations,
            });
            m_IdOfLastRow = m_EpisodeId;
            m_OwesHeuristic = !m_Info.done;
            m_Unreported = m_GroupReward = 0f;
            m_RequestDecision = false;
        }

        void ResetActuators()
        {
            m_Actions = new ActionBuffers(Spec);
            m_Mask.Clear();
            m_ActuatorManager.ForEach(actuator => actuator.ResetData());
        }

        void CallOnEpisodeBegin()
        {
            if (m_Beginning)
            {
                throw new InvalidOperationException("OnEpisodeBegin reached itself.");
            }
            m_Beginning = true;
            try
            {
                OnEpisodeBegin();
            }
            finally
            {
                m_Beginning = false;
            }
        }
    }
}
