using System;
using System.Collections.Generic;

namespace UnityBridge
{
    /// <summary>What the episode logic needs of one EpisodeArena, with no engine type in it.</summary>
    interface IArenaPort
    {
        string Name { get; }
        bool IsDestroyed { get; }
        bool IsActive { get; }
        int MaxStep { get; }
        /// <summary>Its enabled members, in the order of the hierarchy.</summary>
        MemberTracker[] Members { get; }
        IEnumerable<Action<Episode>> BeginHooks { get; }
        IEnumerable<Action<Episode>> EndHooks { get; }

        /// <summary>Notes which handlers are enabled, which can no longer be told as it is destroyed.</summary>
        void RememberHandlers();
        void LogException(Exception exception);
    }
}
