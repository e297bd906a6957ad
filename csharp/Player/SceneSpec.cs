namespace Probes
{
    /// <summary>A scene as tests/traces/FORMAT.md describes one, with what the package adds.</summary>
    sealed class SceneSpec
    {
        public string Stepping { get; set; }
        /// <summary>Whether it listens to OnEnvironmentReset. Otherwise it logs each reset a step late.</summary>
        public bool Subscribes { get; set; }
        public AgentSpec[] Agents { get; set; } = { };
        public Operation[] Timeline { get; set; } = { };
        /// <summary>How many of the sample's arms to add.</summary>
        public int Arms { get; set; }
        /// <summary>How many of the sample's dungeons to add.</summary>
        public int Dungeons { get; set; }
        public ArenaSpec[] Arenas { get; set; } = { };
    }

    sealed class ArenaSpec
    {
        public int MaxStep { get; set; }
        /// <summary>The name that it gets once its members are enabled, as a copy does after Instantiate.</summary>
        public string Renamed { get; set; }
        /// <summary>"revive": each begin enables every member. "replace": it disables them first. "clear": each end does.</summary>
        public string Members { get; set; }
        /// <summary>What goes wrong in the game whose index is <see cref="FaultAt"/>.</summary>
        public string Fault { get; set; }
        public int FaultAt { get; set; }
    }

    sealed class Operation
    {
        public string Op { get; set; }
        public int Frame { get; set; }
        public int Every { get; set; }
        public int Agent { get; set; }
        public int Group { get; set; }
        public int Arena { get; set; }
        public float Value { get; set; }
        public int? DuringObserveOf { get; set; }
    }

    sealed class AgentSpec
    {
        public int Index { get; set; }
        public string Behavior { get; set; }
        public int Team { get; set; }
        public int Continuous { get; set; }
        public int[] Branches { get; set; }
        public int Period { get; set; }
        public int Offset { get; set; }
        public bool ActBetween { get; set; }
        public bool RequestOnBegin { get; set; }
        public bool RequestOnAction { get; set; }
        public int MaxStep { get; set; }
        public int EndAfterActions { get; set; }
        public string EndKind { get; set; }
        public int EndDelayFrames { get; set; }
        public bool EndRepeats { get; set; }
        public int EndCalls { get; set; }
        public float EndReward { get; set; }
        public int Stack { get; set; }
        public bool Masks { get; set; }
        public int Group { get; set; }
        public bool SpawnLater { get; set; }

        /// <summary>0: a plain Agent. 1: with EpisodeHooks. 2: an EpisodeAgent.</summary>
        public int Level { get; set; }
        public string Name { get; set; }
        /// <summary>The vector gains the episode's first draw and its option "x".</summary>
        public bool ShowsEpisode { get; set; }
        /// <summary>Ends carry a label: the string option of this name, or else the name.</summary>
        public string Label { get; set; }
        /// <summary>What goes wrong in the episode whose index is <see cref="FaultAt"/>.</summary>
        public string Fault { get; set; }
        public int FaultAt { get; set; }
        /// <summary>Its end hook ends its whole group.</summary>
        public bool EndsGroup { get; set; }
        public bool WaitsForTurn { get; set; }
        /// <summary>The index of the arena that it is under.</summary>
        public int? Arena { get; set; }
        /// <summary>It reports its count of actions as it acts, and its reason from its end hook.</summary>
        public bool Reports { get; set; }
        /// <summary>What its end hook does after a plain end: "end_arena" or "drop_out".</summary>
        public string AtEnd { get; set; }

        // The rest has no counterpart in the Python fake.
        public bool StockRequester { get; set; }
        public bool Heuristic { get; set; }
        public bool SeedUnityRandom { get; set; }
        public bool GoalSensor { get; set; }
        public int? Parent { get; set; }
        /// <summary>Its EpisodeHooks are added only once it is running.</summary>
        public bool LateHooks { get; set; }
    }
}
