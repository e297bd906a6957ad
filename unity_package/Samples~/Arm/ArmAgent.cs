using System.Collections;
using Unity.MLAgents.Actuators;
using Unity.MLAgents.Policies;
using Unity.MLAgents.Sensors;
using UnityEngine;

namespace UnityBridge.Samples
{
    /// <summary>
    /// A planar arm that gets one action to reach a random target. Add it to an empty GameObject:
    /// it builds the rest. It sees the target's (x, y), sets two joints from -1 to 1, and earns
    /// minus the hand's miss. To run a trained policy, drop the model on Behavior Parameters.
    /// </summary>
    public sealed class ArmAgent : EpisodeAgent
    {
        static readonly float[] k_Lengths = { 0.55f, 0.45f };
        // In radians. The elbow bends one way only, so each target has one pose.
        static readonly (float Low, float High)[] k_Limits = { (-1f, 2f), (0.3f, 2.5f) };
        // Targets keep clear of the limits, so that a policy with a tanh need not saturate.
        const float k_TargetRange = 0.9f;

        [Min(1), Tooltip("How many frames a reach takes. Raise it to watch a trained policy.")]
        public int MoveFrames = 3;

        readonly Transform[] m_Joints = new Transform[2];
        Transform m_Hand;
        Transform m_Target;

        public override void Initialize()
        {
            if (m_Hand != null)
            {
                return;
            }
            var parent = transform;
            var end = 0f;
            for (var i = 0; i < m_Joints.Length; i++)
            {
                m_Joints[i] = Attach(new GameObject($"Joint {i}"), parent, end, Vector3.one);
                (parent, end) = (m_Joints[i], k_Lengths[i]);
                Attach(GameObject.CreatePrimitive(PrimitiveType.Cube), parent, end / 2, new Vector3(end, 0.05f, 0.05f));
            }
            m_Hand = Attach(GameObject.CreatePrimitive(PrimitiveType.Sphere), parent, end, Vector3.one * 0.08f);
            m_Target = Attach(GameObject.CreatePrimitive(PrimitiveType.Cube), transform, 0f, Vector3.one * 0.1f);
        }

        protected override void OnEpisodeStart(Episode episode)
        {
            // The target is where some pose puts the hand, so it can always be reached.
            float x = 0f, y = 0f, heading = 0f;
            for (var i = 0; i < m_Joints.Length; i++)
            {
                heading += Angle(i, k_TargetRange * (2f * (float)episode.Random.NextDouble() - 1f));
                x += k_Lengths[i] * Mathf.Cos(heading);
                y += k_Lengths[i] * Mathf.Sin(heading);
            }
            m_Target.localPosition = new Vector3(x, y, 0f);
            Pose(0f, 0f);
        }

        protected override void CollectEpisodeObservations(VectorSensor sensor)
        {
            sensor.AddObservation(m_Target.localPosition.x);
            sensor.AddObservation(m_Target.localPosition.y);
        }

        public override void OnActionReceived(ActionBuffers actions) =>
            StartCoroutine(Reach(actions.ContinuousActions[0], actions.ContinuousActions[1]));

        // With no Python and no model, the arm reaches at random.
        public override void Heuristic(in ActionBuffers actionsOut)
        {
            var actions = actionsOut.ContinuousActions;
            actions[0] = 2f * (float)Episode.Random.NextDouble() - 1f;
            actions[1] = 2f * (float)Episode.Random.NextDouble() - 1f;
        }

        protected override void OnEnable()
        {
            Describe();
            base.OnEnable();
        }

        // The Editor calls this as the component is added, so the Inspector can check a model against it.
        void Reset() => Describe();

        void Describe()
        {
            var behavior = GetComponent<BehaviorParameters>();
            behavior.BrainParameters.VectorObservationSize = 2;
            behavior.BrainParameters.ActionSpec = ActionSpec.MakeContinuous(2);
            behavior.BehaviorName = "Arm";
        }

        IEnumerator Reach(float shoulder, float elbow)
        {
            for (var frame = 1; frame <= MoveFrames; frame++)
            {
                yield return null;
                Pose(shoulder * frame / MoveFrames, elbow * frame / MoveFrames);
            }
            AddReward(-Vector3.Distance(m_Hand.position, m_Target.position));
            EndEpisode();
        }

        void Pose(float shoulder, float elbow)
        {
            m_Joints[0].localRotation = Quaternion.Euler(0f, 0f, Angle(0, shoulder) * Mathf.Rad2Deg);
            m_Joints[1].localRotation = Quaternion.Euler(0f, 0f, Angle(1, elbow) * Mathf.Rad2Deg);
        }

        // Lerp clamps, and ML-Agents does not.
        static float Angle(int joint, float action) => Mathf.Lerp(k_Limits[joint].Low, k_Limits[joint].High, (action + 1f) / 2f);

        static Transform Attach(GameObject part, Transform parent, float along, Vector3 scale)
        {
            part.transform.SetParent(parent, false);
            part.transform.localPosition = new Vector3(along, 0f, 0f);
            part.transform.localScale = scale;
            return part.transform;
        }
    }
}
