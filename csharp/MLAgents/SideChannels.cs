using System;
using System.Collections.Generic;
using System.IO;
using UnityEngine;

namespace Unity.MLAgents.SideChannels
{
    public class IncomingMessage
    {
        internal byte[] Bytes;

        public byte[] GetRawBytes() => Bytes;
    }

    public sealed class OutgoingMessage : IDisposable
    {
        internal byte[] Bytes;

        public void SetRawBytes(byte[] data) => Bytes = data;

        public void Dispose() { }
    }

    public abstract class SideChannel
    {
        internal readonly Queue<byte[]> Outbox = new Queue<byte[]>();

        public Guid ChannelId { get; protected set; }

        internal void Deliver(byte[] bytes) => OnMessageReceived(new IncomingMessage { Bytes = bytes });

        protected abstract void OnMessageReceived(IncomingMessage msg);

        protected void QueueMessageToSend(OutgoingMessage msg) => Outbox.Enqueue(msg.Bytes);
    }

    /// <summary>Stricter than ML-Agents, which keeps a message for an unknown channel until the next exchange.</summary>
    public static class SideChannelManager
    {
        static readonly Dictionary<Guid, SideChannel> s_Channels = new Dictionary<Guid, SideChannel>();

        public static void RegisterSideChannel(SideChannel sideChannel) => s_Channels.Add(sideChannel.ChannelId, sideChannel);

        public static void UnregisterSideChannel(SideChannel sideChannel) => s_Channels.Remove(sideChannel.ChannelId);

        // From 4.0.3, ML-Agents also does this as the Editor enters Play mode.
        [RuntimeInitializeOnLoadMethod(RuntimeInitializeLoadType.SubsystemRegistration)]
        internal static void Clear() => s_Channels.Clear();

        internal static void Deliver(byte[] data)
        {
            for (var at = 0; at < data.Length;)
            {
                var id = new Guid(data[at..(at + 16)]);
                var end = at + 20 + BitConverter.ToInt32(data, at + 16);
                s_Channels.GetValueOrDefault(id)?.Deliver(data[(at + 20)..end]);
                at = end;
            }
        }

        internal static byte[] Collect()
        {
            var data = new MemoryStream();
            foreach (var channel in s_Channels.Values)
            {
                while (channel.Outbox.TryDequeue(out var message))
                {
                    data.Write(channel.ChannelId.ToByteArray());
                    data.Write(BitConverter.GetBytes(message.Length));
                    data.Write(message);
                }
            }
            return data.ToArray();
        }
    }
}
