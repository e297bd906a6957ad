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
        bool m_SaidSubscribed;

        EpisodeChannel()
        {
            ChannelId = new Guid(Codec.ChannelId);
            m_Session = new Session(Send, text => Debug.LogError("unitybridge: " + text), AgentInternals.HasWireIds);
        }

        /// <summary>The Academy's session. Call it only from a scene's scripts, once they have made the Academy.</summary>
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
                academy.AgentPreStep += s_Current.PreStep;
            }
            return s_Current.m_Session;
        }

        /// <summary>A seed for a run without our Python. It leaves the scene's own draws as they would have been.</summary>
        public static int PeekUnityRandom()
        {
            var state = UnityEngine.Random.state;
            var seed = UnityEngine.Random.Range(0, int.MaxValue);
            UnityEngine.Random.state = state;
            return seed;
        }

        protected override void OnMessageReceived(IncomingMessage message)
        {
            m_Session.Receive(message.GetRawBytes());
            VSyncSwitch.Install();
        }

        // Statics survive leaving Play mode when domain reload is off.
        [RuntimeInitializeOnLoadMethod(RuntimeInitializeLoadType.SubsystemRegistration)]
        static void Forget() => s_Current = null;

        // HELLO comes with the handshake and agents may come much later, so the channel is registered
        // now. Any earlier, ML-Agents 4.0.3 could drop it, as it clears its channels at
        // SubsystemRegistration. This must not touch Academy.Instance, which blocks on the handshake.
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

        void PreStep(int academyStep)
        {
            if (m_Session.HasClient && !m_SaidSubscribed && AgentInternals.MayListenForResets(m_Academy))
            {
                m_SaidSubscribed = true;
                Send(Codec.Subscribed());
            }
            m_Session.PreStep(academyStep);
        }

        void Send(byte[] bytes)
        {
            using var message = new OutgoingMessage();
            message.SetRawBytes(bytes);
            QueueMessageToSend(message);
        }
    }
}
