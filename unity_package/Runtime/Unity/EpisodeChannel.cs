using System;
using Unity.MLAgents;
using Unity.MLAgents.SideChannels;
using UnityEngine;

namespace UnityBridge
{
    /// <summary>Ties a <see cref="Session"/> to the side channel and the Academy. It registers itself.</summary>
    sealed class EpisodeChannel : SideChannel
    {
        static EpisodeChannel s_Current;

        readonly Session m_Session;
        Academy m_Academy;

        EpisodeChannel()
        {
            ChannelId = new Guid(Codec.ChannelId);
            m_Session = new Session(Send, text => Debug.LogError("unitybridge: " + text), AgentInternals.HasWireIds);
        }

        /// <summary>The Academy's session. Call it only from an Agent that is initializing, which has made the Academy.</summary>
        public static Session SessionOf(Academy academy)
        {
            // Academy.Dispose drops every channel, so a second Academy needs a new one.
            if (s_Current == null || (s_Current.m_Academy != null && s_Current.m_Academy != academy))
            {
                Register();
            }
            if (s_Current.m_Academy == null)
            {
                s_Current.m_Academy = academy;
                academy.AgentPreStep += s_Current.m_Session.PreStep;
            }
            return s_Current.m_Session;
        }

        protected override void OnMessageReceived(IncomingMessage message) => m_Session.Receive(message.GetRawBytes());

        // Statics survive leaving Play mode when domain reload is off.
        [RuntimeInitializeOnLoadMethod(RuntimeInitializeLoadType.SubsystemRegistration)]
        static void Forget() => s_Current = null;

        // This early, since HELLO comes with the handshake and agents may come much later. It must
        // not touch Academy.Instance, which blocks on that handshake.
        [RuntimeInitializeOnLoadMethod(RuntimeInitializeLoadType.BeforeSceneLoad)]
        static void Bootstrap()
        {
            if (s_Current == null)
            {
                Register();
            }
        }

        static void Register()
        {
            s_Current = new EpisodeChannel();
            // Unregistering goes by id, and registering an id twice throws.
            SideChannelManager.UnregisterSideChannel(s_Current);
            SideChannelManager.RegisterSideChannel(s_Current);
        }

        void Send(byte[] bytes)
        {
            using var message = new OutgoingMessage();
            message.SetRawBytes(bytes);
            QueueMessageToSend(message);
        }
    }
}
