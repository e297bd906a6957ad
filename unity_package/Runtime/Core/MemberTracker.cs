namespace UnityBridge
{
    /// <summary>An EpisodeAgent in an arena. It can begin only while a game runs, and takes that game's seed and options.</summary>
    sealed class MemberTracker : ParkingTracker
    {
        Episode m_InvitedTo;

        public MemberTracker(Session session, IAgentPort port, EpisodeSeries series, ArenaTracker arena)
            : base(session, port, series) => Arena = arena;

        public ArenaTracker Arena { get; }

        protected override string ArenaName => Arena.Name;

        protected override bool MayBegin => Arena.IsRunning && (m_InvitedTo == Arena.Game || base.MayBegin);

        protected override bool BeginFailed => base.BeginFailed || Arena.BeginFailed;

        /// <summary>It was there as this game began, so it begins without an order of its own.</summary>
        public void Invite() => m_InvitedTo = Arena.Game;

        /// <summary>Does nothing, since the arena restarts its members.</summary>
        public override void EndPhase() { }

        protected override Episode NextEpisode(BeginOrder order)
        {
            var cause = order != null ? BeginCause.Requested : m_InvitedTo == Arena.Game ? Arena.Game.Cause : NextCause;
            m_InvitedTo = null;
            return Series.NextIn(Arena.Game, cause, Arena.CountBegin());
        }

        protected override void AfterAgentReset(EndReason reason, bool reported)
        {
            base.AfterAgentReset(reason, reported);
            if (reason == EndReason.Reset)
            {
                Arena.OnSceneReset();
            }
        }

        protected override void Close(EndReason reason, bool reported)
        {
            Arena.LastMemberReason = reason;
            base.Close(reason, reported);
        }

        // The arena still carries out the order. After a refusal Python would send the seed again to
        // the agent's successor, and an arena that replaces its members in each game would never start.
        protected override void AnswerOrderOnLeaving()
        {
            var unplayed = new Episode(-1, 0, BeginCause.Requested, EpisodeOptions.None) { EndReason = EndReason.Disabled };
            Session.Send(Codec.Began(WireId, Port.Name, unplayed));
            Session.Send(Codec.Ended(WireId, unplayed, reported: false, ArenaName));
        }
    }
}
