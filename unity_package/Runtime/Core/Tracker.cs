using System;
using System.Collections.Generic;

namespace UnityBridge
{
    /// <summary>
    /// One agent's episodes from an enable to the next disable: what the two levels share. It runs
    /// the hooks, and tells Python if Python drives this agent.
    /// </summary>
    abstract class Tracker
    {
        readonly Level m_Level;
        (EndReason Reason, string Label)? m_Stated;
        (Episode Episode, bool Reported)? m_Ending;
        bool m_Beginning;
        bool m_PythonSawBegin;

        protected Tracker(Level level, Session session, IAgentPort port, EpisodeSeries series)
        {
            m_Level = level;
            Series = series;
            Session = session;
            Port = port;
        }

        public int WireId => Port.WireId;
        public bool IsJoined { get; private set; }
        public bool IsGone { get; private set; }
        public bool IsRunning => !IsGone && Series.Current.State == EpisodeState.Running;

        /// <summary>The BEGIN that waits for the next AgentPreStep, if there is one.</summary>
        public BeginOrder Order { get; set; }

        protected Session Session { get; }
        protected IAgentPort Port { get; }
        protected EpisodeSeries Series { get; }
        /// <summary>Empty outside an arena, and null until its arena has a name.</summary>
        protected virtual string ArenaName => "";
        protected BeginCause NextCause { get; set; } = BeginCause.First;

        /// <summary>ML-Agents is about to run the first OnEpisodeBegin of an agent enabled in mid-run.</summary>
        public virtual void OnLateStart() { }

        public virtual void EndPhase() { }
        public abstract void BeginPhase(int academyStep);
        public virtual void RequestPhase(int academyStep) { }

        /// <summary>ML-Agents is about to run OnEpisodeBegin. <paramref name="reported"/>: it sent a terminal.</summary>
        public void OnAgentReset(EndReason reason, bool reported)
        {
            if (IsGone)
            {
                return;
            }
            if (m_Beginning)
            {
                throw new InvalidOperationException(
                    "An episode was ended while it was still beginning. End it from an action or a later frame.");
            }
            AfterAgentReset(reason, reported);
        }

        /// <summary>Ends the running episode, if there is one, for a reason that ML-Agents cannot tell us.</summary>
        public void Stop(EndReason reason, string label)
        {
            if (!IsRunning)
            {
                return;
            }
            m_Stated = (reason, label ?? "");
            try
            {
                if (reason == EndReason.Ended)
                {
                    Port.EndEpisode();
                }
                else
                {
                    Port.EpisodeInterrupted();
                }
            }
            finally
            {
                m_Stated = null;
            }
        }

        public void Leave(bool reported)
        {
            if (IsGone)
            {
                return;
            }
            var wasRunning = IsRunning;
            IsGone = true;
            Session.Remove(this);
            m_Stated = null;
            if (wasRunning)
            {
                Close(EndReason.Disabled, reported);
            }
            Withdraw();
        }

        /// <summary>Catches up with a disable that nobody reported, a late HELLO or a new Behavior Type.</summary>
        public void Refresh()
        {
            if (Port.LeftUnheard)
            {
                Leave(reported: true);
                return;
            }
            Port.RememberHandlers();
            Announce();
        }

        public void Announce()
        {
            if (!Session.HasClient || !Port.IsRemote)
            {
                Withdraw();
            }
            else if (!IsJoined && ArenaName != null)
            {
                IsJoined = true;
                Session.Send(Codec.Joined(WireId, Port.Name, m_Level, ArenaName));
            }
        }

        public void ForgetClient()
        {
            IsJoined = m_PythonSawBegin = false;
            Order = null;
        }

        protected abstract void AfterAgentReset(EndReason reason, bool reported);

        public bool IsOnTick(int academyStep) =>
            !IsJoined || !Session.Pace.Lockstep || academyStep % Port.DecisionPeriod == 0;

        protected BeginOrder TakeOrder()
        {
            var order = Order;
            Order = null;
            return order;
        }

        protected virtual Episode NextEpisode(BeginOrder order) =>
            Series.Next(order == null ? NextCause : BeginCause.Requested, order);

        /// <summary>Makes the next episode and runs its begin hooks. False if one of them threw.</summary>
        protected bool Open(BeginOrder order)
        {
            var episode = NextEpisode(order);
            m_Beginning = true;
            var succeeded = RunHooks(Port.BeginHooks, episode, "beginning");
            m_Beginning = false;
            return succeeded;
        }

        protected void ReportBegin()
        {
            if (IsJoined && IsRunning)
            {
                m_PythonSawBegin = true;
                Session.Send(Codec.Began(WireId, Port.Name, Series.Current));
            }
        }

        protected virtual void Close(EndReason reason, bool reported)
        {
            var episode = Series.Current;
            (episode.EndReason, episode.EndLabel) = m_Stated ?? (reason, "");
            m_Stated = null;
            NextCause = reason == EndReason.Reset ? BeginCause.Reset : BeginCause.AfterEnd;
            m_Ending = (episode, reported);
            RunHooks(Port.EndHooks, episode, "ending");
            ReportEnd();
        }

        protected virtual void AnswerOrderOnLeaving() => Refuse(WireId, "left before it could begin.");

        /// <summary>Runs the scene's code, whose exception would otherwise cut the step short for every agent.</summary>
        public bool Guard(Action action, string doing)
        {
            var wasJoined = IsJoined;
            try
            {
                action();
                return true;
            }
            catch (Exception error)
            {
                Port.LogException(error);
                if (wasJoined)
                {
                    // The action may have disabled the agent, and Python ignores a refusal from one that left.
                    Refuse(IsJoined ? WireId : Codec.NoAgent, $"threw while {doing} an episode. {error}");
                }
                return false;
            }
        }

        bool RunHooks(IEnumerable<Action<Episode>> hooks, Episode episode, string doing)
        {
            var succeeded = true;
            foreach (var hook in hooks)
            {
                succeeded &= Guard(() => hook(episode), doing);
            }
            return succeeded;
        }

        // After the end hooks, which may report results, but before a LEFT that one of them causes.
        void ReportEnd()
        {
            if (m_Ending == null)
            {
                return;
            }
            var (episode, reported) = m_Ending.Value;
            m_Ending = null;
            episode.IsClosed = true;
            if (m_PythonSawBegin)
            {
                m_PythonSawBegin = false;
                Session.Send(Codec.Ended(WireId, episode, reported, ArenaName));
            }
        }

        void Withdraw()
        {
            ReportEnd();
            if (!IsJoined)
            {
                return;
            }
            if (Order != null)
            {
                AnswerOrderOnLeaving();
            }
            Session.Send(Codec.Left(WireId));
            ForgetClient();
        }

        void Refuse(int agent, string what) => Session.Send(Codec.Refused(agent, $"Agent \"{Port.Name}\" {what}"));
    }
}
