using System;
using System.Collections.Generic;
using System.Linq;

namespace UnityBridge
{
    /// <summary>
    /// One arena's games. A game begins at the start of an Academy step, before its members do. It
    /// ends when it is told to, at its Max Step, or once no member has a running episode.
    /// </summary>
    sealed class ArenaTracker
    {
        readonly List<MemberTracker> m_Members = new List<MemberTracker>();
        readonly Session m_Session;
        readonly IArenaPort m_Port;
        readonly EpisodeSeries m_Series;
        BeginCause m_NextCause = BeginCause.First;
        int m_MemberBegins;
        bool m_HadMembers;
        bool m_Beginning;
        bool m_Stopping;

        public ArenaTracker(Session session, IArenaPort port, EpisodeSeries series)
        {
            m_Session = session;
            m_Port = port;
            m_Series = series;
        }

        /// <summary>Null until its first Academy step, since Instantiate's caller names a copy only after its Awake.</summary>
        public string Name { get; private set; }

        public Episode Game => m_Series.Current;
        public bool IsRunning => Game.State == EpisodeState.Running;
        public bool IsDestroyed => m_Port.IsDestroyed;
        public bool BeginFailed { get; private set; }
        public int StepCount { get; private set; }

        /// <summary>Python's request for a new game, which waits for the next AgentPreStep.</summary>
        public BeginOrder Order { get; set; }

        /// <summary>Why a member last ended. A game that runs out of members ends for the same reason.</summary>
        public EndReason LastMemberReason { get; set; }

        public MemberTracker NewMember(IAgentPort port, EpisodeSeries series)
        {
            var member = new MemberTracker(m_Session, port, series, this);
            m_Members.Add(member);
            m_HadMembers = true;
            return member;
        }

        /// <summary>How many episodes its members had begun in this game, before the one that is beginning.</summary>
        public int CountBegin() => m_MemberBegins++;

        /// <summary>Takes its members' shares of one BEGIN. A bare order for a parked member asks for no new game.</summary>
        public void Store((MemberTracker Member, BeginOrder Order)[] shares)
        {
            var asking = Array.FindAll(shares, each => each.Member.IsRunning || each.Order.HasSeedOrOptions);
            // An order for a latecomer alone does not replace the one that is waiting.
            if (asking.Length > 0 && (Order == null || asking.Any(each => each.Member.Order != null)))
            {
                Order = asking[Math.Max(0, Array.FindIndex(asking, each => each.Order.Seed >= 0))].Order;
            }
        }

        public void OnSceneReset()
        {
            if (m_NextCause != BeginCause.First)
            {
                m_NextCause = BeginCause.Reset;
            }
        }

        public void Refresh()
        {
            if (!IsDestroyed)
            {
                Name ??= m_Session.UniqueArenaName(m_Port.Name);
                m_Port.RememberHandlers();
            }
        }

        public void EndPhase()
        {
            m_Members.RemoveAll(member => member.IsGone);
            if (!IsRunning)
            {
                return;
            }
            StepCount += m_MemberBegins > 0 ? 1 : 0;
            if (!m_Port.IsActive)
            {
                Stop(EndReason.Disabled, "");
            }
            else if (m_MemberBegins > 0 && !m_Members.Exists(member => member.IsRunning))
            {
                Stop(LastMemberReason, "");
            }
            else if (m_HadMembers && m_Members.Count == 0)
            {
                // They all left before they could begin. A game that has had none waits for its first.
                Stop(EndReason.Disabled, "");
            }
            else if (Order != null)
            {
                Stop(EndReason.Restarted, "");
            }
            else if (m_Port.MaxStep > 0 && StepCount >= m_Port.MaxStep)
            {
                Stop(EndReason.MaxStep, "");
            }
        }

        public void BeginPhase(int academyStep)
        {
            m_Members.RemoveAll(member => member.IsGone);
            if (IsRunning || Name == null || !m_Port.IsActive || !IsDue(academyStep))
            {
                return;
            }
            var asked = Order != null || m_Members.Exists(member => member.Order != null);
            m_Series.Next(asked ? BeginCause.Requested : m_NextCause, Order);
            (Order, StepCount, m_MemberBegins) = (null, 0, 0);
            m_Beginning = true;
            // Without Python there is nobody to hand a failure to, so the game runs, as any Agent's episode does.
            BeginFailed = !RunHooks(m_Port.BeginHooks, "beginning") && m_Session.HasClient;
            m_HadMembers = m_Members.Exists(member => !member.IsGone);
            foreach (var member in m_Port.Members)
            {
                m_Session.StepToo(member);
                if (BeginFailed)
                {
                    member.Order = null;
                }
                else if (!member.IsGone)
                {
                    member.Invite();
                    member.BeginPhase(academyStep);
                }
            }
            m_Beginning = false;
            if (BeginFailed)
            {
                Stop(EndReason.Interrupted, "");
            }
        }

        /// <summary>Ends the running game, if there is one: first its members' episodes, and then its own.</summary>
        public void Stop(EndReason reason, string label)
        {
            if (m_Beginning)
            {
                throw new InvalidOperationException(
                    "A game was ended while it was still beginning. End it from an action or a later frame.");
            }
            // A member's end hook may well end the game.
            if (!IsRunning || m_Stopping)
            {
                return;
            }
            m_Stopping = true;
            foreach (var member in m_Members.ToArray())
            {
                member.Guard(() => member.Stop(reason, label), "ending");
            }
            m_Stopping = false;
            var game = Game;
            (game.EndReason, game.EndLabel) = (reason, label ?? "");
            m_NextCause = reason == EndReason.Reset ? BeginCause.Reset : BeginCause.AfterEnd;
            RunHooks(m_Port.EndHooks, "ending");
            game.IsClosed = true;
            if (m_Session.HasClient && (game.EndLabel != "" || game.Results.Count > 0))
            {
                m_Session.Send(Codec.GameEnded(Name, game));
            }
        }

        /// <summary>Keeps a group reward that no member could take. Between games it belongs to none.</summary>
        public void AddUnclaimed(int group, float reward)
        {
            if (Game.State != EpisodeState.Waiting && !Game.IsClosed)
            {
                var name = $"unclaimed_group_reward/{group}";
                Game.Report(name, Game.Results.GetValueOrDefault(name) + reward);
            }
        }

        // With no member there is no row to hear Python by, so such an arena waits for nothing.
        bool IsDue(int academyStep) =>
            (Order != null || !m_Members.Exists(member => member.AwaitsOrder)) &&
            m_Members.TrueForAll(member => member.IsOnTick(academyStep));

        bool RunHooks(IEnumerable<Action<Episode>> hooks, string doing)
        {
            var succeeded = true;
            foreach (var hook in hooks)
            {
                try
                {
                    hook(Game);
                }
                catch (Exception error)
                {
                    succeeded = false;
                    m_Port.LogException(error);
                    Refuse($"Arena \"{Name}\" threw while {doing} a game. {error}");
                }
            }
            return succeeded;
        }

        void Refuse(string text)
        {
            if (!m_Session.HasClient)
            {
                return;
            }
            var joined = m_Members.Where(member => member.IsJoined).Select(member => member.WireId);
            foreach (var agent in joined.DefaultIfEmpty(Codec.NoAgent))
            {
                m_Session.Send(Codec.Refused(agent, text));
            }
        }
    }
}
