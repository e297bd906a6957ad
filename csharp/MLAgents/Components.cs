using System.Collections.Generic;
using Unity.MLAgents.Actuators;
using UnityEngine;

namespace Unity.MLAgents
{
    [RequireComponent(typeof(Agent))]
    public class DecisionRequester : MonoBehaviour
    {
        public int DecisionPeriod = 5;
        public int DecisionStep;
        public bool TakeActionsBetweenDecisions = true;

        void Awake() => Academy.Instance.AgentPreStep += step =>
        {
            if (this != null && step % DecisionPeriod == DecisionStep)
            {
                GetComponent<Agent>().RequestDecision();
            }
            else if (this != null && TakeActionsBetweenDecisions)
            {
                GetComponent<Agent>().RequestAction();
            }
        };
    }

    public class SimpleMultiAgentGroup
    {
        readonly int m_Number = ++Academy.Instance.GroupIds;
        readonly HashSet<Agent> m_Members = new HashSet<Agent>();

        public int GetId() => m_Number;

        public IReadOnlyCollection<Agent> GetRegisteredAgents() => m_Members;

        public virtual void RegisterAgent(Agent agent)
        {
            if (m_Members.Add(agent))
            {
                agent.GroupId = m_Number;
                agent.OnAgentDisabled += Drop;
            }
        }

        public void AddGroupReward(float reward) => Each(agent => agent.AddGroupReward(reward));

        public void EndGroupEpisode() => Each(agent => agent.EndEpisode());

        public void GroupEpisodeInterrupted() => Each(agent => agent.EpisodeInterrupted());

        void Each(System.Action<Agent> call)
        {
            foreach (var agent in m_Members)
            {
                call(agent);
            }
        }

        void Drop(Agent agent)
        {
            // In Unity a removal ends a walk over the set, as only an addition does here. And an emptied set starts afresh.
            m_Members.Add(null);
            m_Members.Remove(null);
            m_Members.Remove(agent);
            if (m_Members.Count == 0)
            {
                m_Members.Clear();
            }
            agent.GroupId = 0;
            agent.OnAgentDisabled -= Drop;
        }
    }
}

namespace Unity.MLAgents.Policies
{
    public enum BehaviorType { Default, HeuristicOnly }

    public class BrainParameters
    {
        public int VectorObservationSize = 1;
        public int NumStackedVectorObservations = 1;

        public ActionSpec ActionSpec { get; set; }
    }

    public class BehaviorParameters : MonoBehaviour
    {
        public int TeamId;

        public BrainParameters BrainParameters { get; } = new BrainParameters();
        public BehaviorType BehaviorType { get; set; }
        public string BehaviorName { get; set; } = "My Behavior";

        internal string WireName => $"{BehaviorName}?team={TeamId}";
    }
}
