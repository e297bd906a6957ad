namespace UnityBridge
{
    /// <summary>
    /// The second level: whatever makes ML-Agents reset the agent only parks it, and an episode
    /// begins at the start of an Academy step, when Python asks or there is no Python to wait for.
    /// </summary>
    class ParkingTracker : Tracker
    {
        bool m_HasStepped;
        bool m_BeginFailed;

        public ParkingTracker(Session session, IAgentPort port, EpisodeSeries series)
            : base(Level.EpisodeAgent, session, port, series) { }

        /// <summary>The reply that orders a restart also carries a filler action.</summary>
        public bool TakesActions => IsRunning && Order == null;

        /// <summary>Whether it cannot begin until Python has asked.</summary>
        public bool AwaitsOrder => Order == null && WaitsForPython;

        protected virtual bool MayBegin => !AwaitsOrder;

        protected virtual bool BeginFailed => m_BeginFailed;

        bool WaitsForPython => IsJoined && !Session.Pace.Ahead;

        public override void EndPhase()
        {
            if (Order != null && IsRunning)
            {
                Guard(() => Stop(EndReason.Restarted, ""), "restarting");
            }
        }

        public override void BeginPhase(int academyStep)
        {
            if (IsRunning || !MayBegin || !IsOnTick(academyStep))
            {
                return;
            }
            // The only public way to clear stacked frames and StepCount. It sends a terminal if the
            // agent has decided since its last, so an agent with nothing to clear is spared it.
            if (m_HasStepped || Port.StepCount != 0)
            {
                Guard(Port.EpisodeInterrupted, "beginning");
            }
            Port.DropLeftovers();
            // Without Python there is nobody to hand the failure to, so the episode runs, as any Agent's does.
            m_BeginFailed = !Open(TakeOrder()) && IsJoined;
            if (m_BeginFailed && IsRunning)
            {
                Close(EndReason.Interrupted, reported: false);
            }
            ReportBegin();
        }

        public override void RequestPhase(int academyStep)
        {
            m_HasStepped = true;
            if (IsRunning)
            {
                Port.RequestWhatIsDue();
            }
            else if ((WaitsForPython || BeginFailed) && IsOnTick(academyStep))
            {
                // Unity sends nothing, and so hears nothing, in a step without a row.
                Port.RequestDecision();
            }
        }

        protected override void AfterAgentReset(EndReason reason, bool reported)
        {
            if (IsRunning)
            {
                Close(reason, reported);
            }
            else if (reason == EndReason.Reset && NextCause != BeginCause.First)
            {
                NextCause = BeginCause.Reset;
            }
        }
    }
}
