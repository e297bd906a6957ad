namespace UnityBridge
{
    /// <summary>For a component on an agent's or an arena's GameObject that wants to hear of each begin.</summary>
    public interface IEpisodeBeginHandler
    {
        /// <summary>Runs before the agent's own reset code and its first observation.</summary>
        void OnEpisodeBeginning(Episode episode);
    }

    /// <summary>For a component on an agent's or an arena's GameObject that wants to hear of each end.</summary>
    public interface IEpisodeEndHandler
    {
        /// <summary>Runs after the last observation and reward were taken, so it cannot change them.</summary>
        void OnEpisodeEnded(Episode episode);
    }
}
