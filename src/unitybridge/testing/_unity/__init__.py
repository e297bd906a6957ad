"""A model of the Unity engine and of ML-Agents' C# runtime. It does no I/O."""
