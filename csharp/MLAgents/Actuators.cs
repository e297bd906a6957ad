using System.Collections;
using System.Collections.Generic;
using System.Linq;
using UnityEngine;

namespace Unity.MLAgents.Actuators
{
    public struct ActionSpec
    {
        public int[] BranchSizes;

        public ActionSpec(int numContinuousActions, int[] discreteBranchSizes) =>
            (NumContinuousActions, BranchSizes) = (numContinuousActions, discreteBranchSizes);

        public int NumContinuousActions { get; }

        public static ActionSpec MakeContinuous(int numActions) => new ActionSpec(numActions, new int[0]);

        public static ActionSpec MakeDiscrete(params int[] branchSizes) => new ActionSpec(0, branchSizes);
    }

    public readonly struct ActionSegment<T> : IEnumerable<T>
    {
        readonly T[] m_Values;

        internal ActionSegment(T[] values) => m_Values = values;

        public T this[int index]
        {
            get => m_Values[index];
            set => m_Values[index] = value;
        }

        IEnumerator<T> IEnumerable<T>.GetEnumerator() => m_Values.AsEnumerable().GetEnumerator();

        public IEnumerator GetEnumerator() => m_Values.GetEnumerator();
    }

    public readonly struct ActionBuffers
    {
        internal ActionBuffers(ActionSpec spec) : this(new float[spec.NumContinuousActions], new int[spec.BranchSizes.Length]) { }

        internal ActionBuffers(float[] continuous, int[] discrete) =>
            (ContinuousActions, DiscreteActions) = (new ActionSegment<float>(continuous), new ActionSegment<int>(discrete));

        public ActionSegment<float> ContinuousActions { get; }
        public ActionSegment<int> DiscreteActions { get; }
    }

    public interface IDiscreteActionMask
    {
        void SetActionEnabled(int branch, int actionIndex, bool isEnabled);
    }

    public interface IActionReceiver
    {
        void OnActionReceived(ActionBuffers actionBuffers);
        void WriteDiscreteActionMask(IDiscreteActionMask actionMask);
    }

    public interface IHeuristicProvider
    {
        void Heuristic(in ActionBuffers actionBuffersOut);
    }

    public interface IActuator : IActionReceiver, IHeuristicProvider
    {
        ActionSpec ActionSpec { get; }
        string Name { get; }
        void ResetData();
    }

    public abstract class ActuatorComponent : MonoBehaviour
    {
        public abstract ActionSpec ActionSpec { get; }
        public abstract IActuator[] CreateActuators();
    }

    /// <summary>No mask is sent until the agent has first written one.</summary>
    sealed class ActionMask : IDiscreteActionMask
    {
        readonly int[] m_Branches;

        public ActionMask(ActionSpec spec) => m_Branches = spec.BranchSizes;

        public bool[] Forbidden { get; private set; } = new bool[0];

        public void Clear() => Forbidden = new bool[Forbidden.Length];

        public void SetActionEnabled(int branch, int actionIndex, bool isEnabled)
        {
            if (Forbidden.Length == 0)
            {
                Forbidden = new bool[m_Branches.Sum()];
            }
            Forbidden[m_Branches.Take(branch).Sum() + actionIndex] = !isEnabled;
        }
    }
}
