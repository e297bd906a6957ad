namespace UnityBridge
{
    /// <summary>The first level: ML-Agents begins episodes as it always does, and this follows along.</summary>
    sealed class FollowingTracker : Tracker
    {
        BeginOrder m_Applying;
        bool m_Closing;

        public FollowingTracker(Session session, IAgentPort port, EpisodeSeries series)
            : base(Level.Hooks, session, port, series) { }

        public override void OnLateStart() => Begin();

        public override void BeginPhase(int academyStep)
        {
            if (Order == null || !IsOnTick(academyStep))
            {
                return;
            }
            m_Applying = TakeOrder();
            Port.DropLeftovers();
            Guard(Port.EpisodeInterrupted, "restarting");
            m_Applying = null;
            // Otherwise a requester would repeat a zero action until its next decision.
            Port.RequestDecision();
        }

        protected override void AfterAgentReset(EndReason reason, bool reported)
        {
            // An end hook that ends the agent's group ends this agent once more.
            if (m_Closing)
            {
                return;
            }
            if (IsRunning)
            {
                m_Closing = true;
                Close(m_Applying == null ? reason : EndReason.Restarted, reported);
                m_Closing = false;
            }
            if (!IsGone)
            {
                Begin();
            }
        }

        void Begin()
        {
            var order = m_Applying;
            m_Applying = null;
            Open(order);
            ReportBegin();
        }
    }
}
