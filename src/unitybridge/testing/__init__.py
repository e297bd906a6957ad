"""Unity's side of the conversation, in Python, so that tests need no Unity.

Write a scene as you would in C#. The fake runs it through a model of ML-Agents' Academy, quirks
included, and logs what the game saw. It knows the protocol, and nothing of the code that it tests.
"""

import importlib
from typing import TYPE_CHECKING

from unitybridge.testing._package.agents import EpisodeAgent, EpisodeHooks, EpisodePackage
from unitybridge.testing._package.arena import EpisodeArena
from unitybridge.testing._package.episode import Episode
from unitybridge.testing._unity.academy import Academy
from unitybridge.testing._unity.agent import Agent
from unitybridge.testing._unity.agent_script import ActionMask
from unitybridge.testing._unity.behaviour import MonoBehaviour
from unitybridge.testing._unity.communicator import Actions
from unitybridge.testing._unity.group import AgentGroup
from unitybridge.testing._unity.log import Event, GameEpisode, GameLog
from unitybridge.testing._unity.scene import Scene
from unitybridge.testing._unity.sensors import BufferSensor, ImageSensor, VectorSensor

if TYPE_CHECKING:
    from unitybridge.testing._players.fake_player import FakePlayer
    from unitybridge.testing._players.stock import FakeCommunicator, FakeUnityEnvironment
    from unitybridge.testing._recordings.recorder import RecordingPlayer
    from unitybridge.testing._recordings.replay import ReplayPlayer
else:
    # Loaded on first use: a child process needs none of them, and would start twice as slowly.
    _LAZY = {
        "FakePlayer": "_players.fake_player",
        "RecordingPlayer": "_recordings.recorder",
        "ReplayPlayer": "_recordings.replay",
        "FakeCommunicator": "_players.stock",
        "FakeUnityEnvironment": "_players.stock",
    }

    def __getattr__(name):
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)


__all__ = [
    "Academy",
    "ActionMask",
    "Actions",
    "Agent",
    "AgentGroup",
    "BufferSensor",
    "Episode",
    "EpisodeAgent",
    "EpisodeArena",
    "EpisodeHooks",
    "EpisodePackage",
    "Event",
    "FakeCommunicator",
    "FakePlayer",
    "FakeUnityEnvironment",
    "GameEpisode",
    "GameLog",
    "ImageSensor",
    "MonoBehaviour",
    "RecordingPlayer",
    "ReplayPlayer",
    "Scene",
    "VectorSensor",
]
