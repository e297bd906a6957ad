using System;
using System.Buffers.Binary;
using System.Net;
using System.Net.Http;

namespace Probes
{
    /// <summary>ML-Agents' one unary call, framed by hand over HTTP/2, since gRPC itself is a NuGet package.</summary>
    sealed class GrpcClient
    {
        const int k_Prefix = 5;

        readonly HttpClient m_Http = new HttpClient(new SocketsHttpHandler { UseProxy = false })
        {
            DefaultRequestVersion = HttpVersion.Version20,
            DefaultVersionPolicy = HttpVersionPolicy.RequestVersionExact,
            Timeout = System.Threading.Timeout.InfiniteTimeSpan,
        };
        readonly string m_Address;

        public GrpcClient(int port)
        {
            m_Address = $"http://127.0.0.1:{port}/communicator_objects.UnityToExternalProto/Exchange";
            m_Http.DefaultRequestHeaders.Add("te", "trailers");
        }

        /// <summary>The reply, or null if Python has gone.</summary>
        public byte[] Exchange(byte[] message)
        {
            var framed = new byte[k_Prefix + message.Length];
            BinaryPrimitives.WriteInt32BigEndian(framed.AsSpan(1), message.Length);
            message.CopyTo(framed, k_Prefix);
            var content = new ByteArrayContent(framed) { Headers = { { "content-type", "application/grpc" } } };
            try
            {
                using var response = m_Http.PostAsync(m_Address, content).GetAwaiter().GetResult();
                var reply = response.Content.ReadAsByteArrayAsync().GetAwaiter().GetResult();
                return reply.Length < k_Prefix ? null : reply[k_Prefix..];
            }
            catch (HttpRequestException)
            {
                return null;
            }
        }
    }
}
