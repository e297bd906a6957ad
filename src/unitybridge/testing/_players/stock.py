"""The stock `mlagents_envs` classes on a fake scene, with no socket between them."""

from __future__ import annotations

import atexit
from collections.abc import Callable
from typing import Any

from mlagents_envs.communicator import Communicator
from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto
from mlagents_envs.environment import UnityEnvironment
from mlagents_envs.exception import UnityEnvironmentException, UnityTimeOutException

from unitybridge._links.link import Gone, Stalled
from unitybridge._values.errors import UsageError
from unitybridge.testing._players.local_link import LocalLink, subscribes
from unitybridge.testing._unity.agent import Agent
from unitybridge.testing._unity.scene import Scene, as_scene


class FakeCommunicator(Communicator):  # type: ignore[misc]
    """An `mlagents_envs` communicator whose player is a scene in this process.

    Attributes:
        scene: the scene that is running.
        log: what the game saw.
        subscribes: whether any of its scripts has an `on_environment_reset`.
        package_version: the release of ML-Agents that the scene plays.
    """

    def __init__(self, scene: Scene | Agent, *, timeout_wait: float = 60.0) -> None:
        self._timeout = timeout_wait
        self._link = LocalLink(as_scene(scene))
        self.scene = self._link.scene
        self.log = self._link.log
        self.subscribes = subscribes(self.scene)
        self.package_version = self.scene.package_version

    def initialize(self, inputs: Any, poll_callback: Callable[[], None] | None = None) -> Any:
        """Start the scene, and do the handshake."""
        hello = self._receive()
        self.exchange(inputs)
        return hello.unity_output

    def exchange(self, inputs: Any, poll_callback: Callable[[], None] | None = None) -> Any:
        """Give the scene Python's reply, and run it until its next message."""
        reply = UnityMessageProto(header={"status": 200}, unity_input=inputs)
        self._link.answer(reply.SerializeToString())
        message = self._receive()
        return message.unity_output if message.header.status == 200 else None

    def close(self) -> None:
        """Stop the scene."""
        self._link.close()

    def _receive(self) -> Any:
        self._link.pump(self._timeout)
        trouble = self._link.trouble()
        if isinstance(trouble, Stalled):
            raise UnityTimeOutException(f"The fake player does not respond: {trouble.detail}.")
        if isinstance(trouble, Gone):
            raise UnityEnvironmentException(
                f"Environment shut down with return code {trouble.exit_code}."
            )
        if self._link.message is None:
            raise UnityTimeOutException(f"The fake player was silent for {self._timeout} s.")
        return UnityMessageProto.FromString(self._link.message)


class FakeUnityEnvironment(UnityEnvironment):  # type: ignore[misc]
    """The stock `UnityEnvironment` on a `FakeCommunicator`, bugs and all.

    It takes the stock options by name, such as `seed` and `side_channels`.

    Attributes:
        scene: the scene that is running.
        log: what the game saw.
    """

    def __init__(self, scene: Scene | Agent, **options: Any) -> None:
        if options.get("file_name") is not None:
            raise UsageError(
                "FakeUnityEnvironment launches nothing, so it takes no file_name. For a fake that "
                "UnityEnvironment can launch, use FakePlayer(scene).build(path)."
            )
        self._fake = FakeCommunicator(scene, timeout_wait=options.get("timeout_wait", 60))
        self.scene, self.log = self._fake.scene, self._fake.log
        # The stock class appends its analytics channel to the caller's list.
        options["side_channels"] = list(options.get("side_channels") or ())
        try:
            super().__init__(**options)
        except BaseException:
            self._fake.close()
            raise
        finally:
            atexit.unregister(self._close)  # or every scene would live until Python exits

    def _get_communicator(self, *_: object) -> FakeCommunicator:
        return self._fake

    def __enter__(self) -> FakeUnityEnvironment:
        return self

    def __exit__(self, *_: object) -> None:
        self._close()
