"""Unity's side of the conversation, in Python, so that tests need no Unity.

Write a scene as you would in C#. The fake runs it through a model of ML-Agents' Academy, quirks
included, and logs what the game saw. It knows the protocol, and nothing of the code that it tests.
"""

import importlib
from typing import TYPE_CHECKING

from unitybridge.testing._academy import Academy
from unitybridge.testing._agent import Agent
from unitybridge.testing._behaviour import MonoBehaviour
from unitybridge.testing._episode import Episode
from unitybridge.testing._episode_agents import EpisodeAgent, EpisodeHooks, EpisodePackage
from unitybridge.testing._group import AgentGroup
from unitybridge.testing._life import ActionMask
from unitybridge.testing._log import Event, GameEpisode, GameLog
from unitybridge.testing._scene import Scene
from unitybridge.testing._sensors import BufferSensor, ImageSensor, VectorSensor
from unitybridge.testing._wire import Actions

if TYPE_CHECKING:
    from unitybridge.testing._player import FakePlayer
    from unitybridge.testing._recorder import RecordingPlayer
    from unitybridge.testing._replay import ReplayPlayer
    from unitybridge.testing._stock import FakeCommunicator, FakeUnityEnvironment
else:
    # Loaded on first use: a child process needs none of them, and would start twice as slowly.
    _LAZY = {
        "FakePlayer": "_player",
        "RecordingPlayer": "_recorder",
        "ReplayPlayer": "_replay",
        "FakeCommunicator": "_stock",
        "FakeUnityEnvironment": "_stock",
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
