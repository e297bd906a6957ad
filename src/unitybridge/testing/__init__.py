"""Unity's side of the conversation, in Python, so that tests need no Unity.

Write a scene as you would in C#. The fake runs it through a model of ML-Agents' Academy, quirks
included, and logs what the game saw. It knows the protocol, and nothing of the code that it tests.
"""

from unitybridge.testing._academy import Academy
from unitybridge.testing._agent import Agent
from unitybridge.testing._behaviour import MonoBehaviour
from unitybridge.testing._group import AgentGroup
from unitybridge.testing._life import ActionMask
from unitybridge.testing._log import Event, GameEpisode, GameLog
from unitybridge.testing._player import FakePlayer
from unitybridge.testing._scene import Scene
from unitybridge.testing._sensors import BufferSensor, ImageSensor, VectorSensor
from unitybridge.testing._stock import FakeCommunicator, FakeUnityEnvironment
from unitybridge.testing._wire import Actions

__all__ = [
    "Academy",
    "ActionMask",
    "Actions",
    "Agent",
    "AgentGroup",
    "BufferSensor",
    "Event",
    "FakeCommunicator",
    "FakePlayer",
    "FakeUnityEnvironment",
    "GameEpisode",
    "GameLog",
    "ImageSensor",
    "MonoBehaviour",
    "Scene",
    "VectorSensor",
]
