using System;
using Unity.MLAgents.Actuators;
using Unity.MLAgents.Policies;
using Unity.MLAgents.Sensors;
using UnityEngine;

namespace UnityBridge.Samples
{
    /// <summary>
    /// A member of a <see cref="Dungeon"/>. It sees its place, whether the door is open, and whether
    /// it is the nearest to the dragon. It stays, or steps left or right.
    /// </summary>
    public sealed class Explorer : EpisodeAgent
    {
        static readonly int[] k_Moves = { 0, -1, 1 };

        Dungeon m_Dungeon;

        public int Place
        {
            get => (int)transform.localPosition.x;
            set => transform.localPosition = new Vector3(Math.Clamp(value, Dungeon.Dragon, Dungeon.Door), 0f, 0f);
        }

        public override void OnActionReceived(ActionBuffers actions)
        {
            Place += k_Moves[actions.DiscreteActions[0]];
            m_Dungeon.HasMoved = true;
        }

        // With no Python and no model, the explorers walk at random.
        public override void Heuristic(in ActionBuffers actionsOut)
        {
            var actions = actionsOut.DiscreteActions;
            actions[0] = Episode.Random.Next(k_Moves.Length);
        }

        // The arena's begin hook has placed it already.
        protected override void OnEpisodeStart(Episode episode) { }

        protected override void CollectEpisodeObservations(VectorSensor sensor)
        {
            sensor.AddObservation((float)Place / Dungeon.Door);
            sensor.AddObservation(m_Dungeon.IsOpen ? 1f : 0f);
            sensor.AddObservation(m_Dungeon.Leftmost == this ? 1f : 0f);
        }

        protected override void OnEnable()
        {
            m_Dungeon = GetComponentInParent<Dungeon>();
            var behavior = GetComponent<BehaviorParameters>();
            behavior.BrainParameters.VectorObservationSize = 3;
            behavior.BrainParameters.ActionSpec = ActionSpec.MakeDiscrete(k_Moves.Length);
            behavior.BehaviorName = "Explorer";
            base.OnEnable();
        }
    }
}
