using Unity.MLAgents;
using Unity.MLAgents.Actuators;
using Unity.MLAgents.Sensors;
using UnityBridge;

namespace Probes
{
    /// <summary>An ordinary Agent, with or without EpisodeHooks beside it.</summary>
    sealed class PlainProbe : Agent
    {
        Probe Probe => GetComponent<Probe>();

        public override void Initialize() => Probe.Note("initialize");
        public override void OnEpisodeBegin() => Probe.Begin();
        public override void CollectObservations(VectorSensor sensor) => Probe.Observe(sensor);
        public override void WriteDiscreteActionMask(IDiscreteActionMask actionMask) => Probe.Mask(actionMask);
        public override void OnActionReceived(ActionBuffers actions) => Probe.Act(actions);
        public override void Heuristic(in ActionBuffers actionsOut) => Probe.Choose(actionsOut);

        protected override void OnDisable()
        {
            Probe.Note("disable");
            base.OnDisable();
        }
    }

    /// <summary>The same agent after the changes that the second level asks for.</summary>
    sealed class ParkingProbe : EpisodeAgent
    {
        Probe Probe => GetComponent<Probe>();

        protected override bool DecidesAtStart => !Probe.Spec.WaitsForTurn;

        public override void Initialize() => Probe.Note("initialize");
        public override void WriteDiscreteActionMask(IDiscreteActionMask actionMask) => Probe.Mask(actionMask);
        public override void OnActionReceived(ActionBuffers actions) => Probe.Act(actions);
        public override void Heuristic(in ActionBuffers actionsOut) => Probe.Choose(actionsOut);
        protected override void OnEpisodeStart(Episode episode) => Probe.Begin();
        protected override void CollectEpisodeObservations(VectorSensor sensor) => Probe.Observe(sensor);

        protected override void OnDisable()
        {
            Probe.Note("disable");
            base.OnDisable();
        }
    }
}
