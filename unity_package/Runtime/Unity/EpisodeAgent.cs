using Unity.MLAgents;
using Unity.MLAgents.Actuators;
using Unity.MLAgents.Policies;
using Unity.MLAgents.Sensors;

namespace UnityBridge
{
    /// <summary>
    /// An Agent whose reset code runs once for each episode that Python plays, with that episode's
    /// seed and options. Between episodes it is parked: it is not asked to observe or to act.
    /// Without unitybridge on the other end it begins by itself, at the next Academy step.
    /// </summary>
    public abstract class EpisodeAgent : Agent, IActionReceiver, IHeuristicProvider
    {
        EpisodeHooks m_Hooks;

        /// <summary>The running episode, or the last one. Never null.</summary>
        public Episode Episode => Hooks.Episode;

        internal EpisodeDecisionRequester Requester { get; set; }

        /// <summary>
        /// Whether a begin requests the first decision. Return false in a turn-based game, which
        /// has no decision requester and calls RequestDecision on the agent's turn.
        /// </summary>
        protected virtual bool DecidesAtStart => true;

        // RequireComponent would not reach an agent that was in the scene before its base class changed.
        EpisodeHooks Hooks => m_Hooks != null || TryGetComponent(out m_Hooks)
            ? m_Hooks
            : m_Hooks = gameObject.AddComponent<EpisodeHooks>();

        internal Tracker Tracker => Hooks.Tracker;

        internal bool IsRunning => Tracker?.IsRunning == true;

        /// <summary>EndEpisode, with a word for Python's <c>info["end_label"]</c>. Does nothing between episodes.</summary>
        public void End(string label = "") => Hooks.End(label);

        /// <summary>EpisodeInterrupted, with a word for Python's <c>info["end_label"]</c>.</summary>
        public void Interrupt(string label = "") => Hooks.Interrupt(label);

        /// <summary>Sealed: move its code to <see cref="OnEpisodeStart"/>.</summary>
        public sealed override void OnEpisodeBegin() { }

        /// <summary>Sealed: move its code to <see cref="CollectEpisodeObservations"/>.</summary>
        public sealed override void CollectObservations(VectorSensor sensor)
        {
            if (IsRunning)
            {
                CollectEpisodeObservations(sensor);
                return;
            }
            // Python drops these rows, but ML-Agents warns of each vector that is left short.
            Pad(sensor, GetComponent<BehaviorParameters>().BrainParameters.VectorObservationSize);
            foreach (var component in GetComponentsInChildren<VectorSensorComponent>())
            {
                if (component.GetComponentInParent<Agent>() == this)
                {
                    Pad(component.GetSensor(), component.ObservationSize);
                }
            }
        }

        // ML-Agents makes these three calls through the interfaces, so subclasses keep their overrides.
        void IActionReceiver.OnActionReceived(ActionBuffers actions)
        {
            if (Hooks.Tracker is ParkingTracker { TakesActions: true })
            {
                OnActionReceived(actions);
            }
        }

        void IActionReceiver.WriteDiscreteActionMask(IDiscreteActionMask actionMask)
        {
            if (IsRunning)
            {
                WriteDiscreteActionMask(actionMask);
            }
        }

        void IHeuristicProvider.Heuristic(in ActionBuffers actionsOut)
        {
            if (IsRunning)
            {
                Heuristic(actionsOut);
            }
        }

        internal void RunStart(Episode episode) => OnEpisodeStart(episode);

        internal void RequestWhatIsDue()
        {
            if (Requester != null ? StepCount % Requester.Period == 0 : StepCount == 0 && DecidesAtStart)
            {
                RequestDecision();
            }
            else if (Requester != null && Requester.TakeActionsBetweenDecisions)
            {
                RequestAction();
            }
        }

        /// <summary>Resets the scene for a new episode, in place of OnEpisodeBegin.</summary>
        protected abstract void OnEpisodeStart(Episode episode);

        /// <summary>Observes, in place of CollectObservations. It is called only within an episode.</summary>
        protected virtual void CollectEpisodeObservations(VectorSensor sensor) { }

        /// <summary>An override must call this, as with any Agent.</summary>
        protected override void OnEnable()
        {
            // The Agent collects its actuators as it initializes, so the hooks must be there by then.
            _ = Hooks;
            base.OnEnable();
            // Throws if it initialized earlier, without them, and so would never begin.
            _ = Hooks.AttachedTracker;
        }

        static void Pad(VectorSensor sensor, int size)
        {
            for (var i = 0; sensor != null && i < size; i++)
            {
                sensor.AddObservation(0f);
            }
        }
    }
}
