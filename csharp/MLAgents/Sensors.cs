using System.Collections.Generic;
using System.Linq;
using Unity.MLAgents.Policies;
using UnityEngine;

namespace Unity.MLAgents.Sensors
{
    /// <summary>A vector and the stack of its earlier frames, oldest first.</summary>
    public class VectorSensor
    {
        readonly List<float> m_Written = new List<float>();
        readonly int m_Size;
        float[] m_Stack;

        internal VectorSensor(string name, int size, int depth) => (Name, m_Size, m_Stack) = (name, size, new float[size * depth]);

        internal string Name { get; }

        public void AddObservation(float observation) => m_Written.Add(observation);

        internal static VectorSensor For(BrainParameters brain)
        {
            var (size, depth) = (brain.VectorObservationSize, brain.NumStackedVectorObservations);
            return new VectorSensor((depth > 1 ? $"StackingSensor_size{depth}_" : "") + $"VectorSensor_size{size}", size, depth);
        }

        internal void StartFrame() => m_Written.Clear();

        internal void Wipe() => m_Stack = new float[m_Stack.Length];

        internal float[] Read()
        {
            if (m_Written.Count != m_Size)
            {
                Debug.LogWarning($"{Name} got {m_Written.Count} observations.");
            }
            return m_Stack = m_Stack.Skip(m_Size).Concat(m_Written.Concat(new float[m_Size]).Take(m_Size)).ToArray();
        }
    }

    public class VectorSensorComponent : MonoBehaviour
    {
        VectorSensor m_Made;

        public int ObservationSize { get; set; }

        public VectorSensor GetSensor() => m_Made;

        internal VectorSensor CreateSensor() => m_Made = new VectorSensor("VectorSensor", ObservationSize, 1);
    }
}
