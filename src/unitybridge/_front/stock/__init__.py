"""The stock `UnityEnvironment` interface."""
