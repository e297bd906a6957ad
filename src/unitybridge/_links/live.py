"""A link through a user's own `UnityEnvironment`.

It exchanges raw messages through that env's communicator, because the stock `step()` loses the
order of the rows and fails on the other package generation's PNGs. The stock class's private names
are the same in 0.28.0 and 1.1.0.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import threading
import weakref
from typing import Any, Final

import numpy as np
from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto
from mlagents_envs.environment import UnityEnvironment
from mlagents_envs.exception import UnityEnvironmentException, UnityTimeOutException

from unitybridge._links import logs
from unitybridge._links.assemblies import ml_agents_version, subscribes_to_reset
from unitybridge._links.bell import Bell
from unitybridge._links.connection_watch import ConnectionWatch
from unitybridge._links.link import Explained, Gone, Link, Stalled, Trouble
from unitybridge._links.player import Player, renders_with
from unitybridge._links.stock_pipe import replace_pipe
from unitybridge._links.watchdog import Watchdog
from unitybridge._protocol import replies, side
from unitybridge._values.errors import UsageError
from unitybridge._values.options import Options
from unitybridge._values.warn import warn

_QUIT_SECONDS: Final = 2
_OK: Final = {"status": 200}
_STOCK_LIMIT: Final = (
    "A player also quits when a message is over 4 MB, the stock library's limit. "
    "wrap(Player(path)) has a limit of its own, far higher."
)
_REAL_TIME: Final = (
    "This build was given no time scale, so it runs in real time, where mlagents-learn runs it 20 "
    "times as fast. Pass Player(path) in place of the UnityEnvironment, which does so too, or set "
    "time_scale on an EngineConfigurationChannel. A scale of 1 also ends this warning."
)
# The stock methods that this link does without. `wrap` calls the first kind itself.
_INTERFACE: Final = (
    "reset",
    "step",
    "get_steps",
    "set_actions",
    "set_action_for_agent",
    "behavior_specs",
)
_INTERNALS: Final = (
    "_generate_reset_input",
    "_generate_step_input",
    "_update_behavior_specs",
    "_update_state",
)
_in_use: weakref.WeakSet[Any] = weakref.WeakSet()
_close_at_exit: set[LiveLink] = set()


class LiveSource(Player):
    def __init__(self, env: Any, options: Options) -> None:
        if not env._loaded or env in _in_use:
            raise UsageError(
                "This UnityEnvironment is closed, or another env or pool drives it already. "
                "Create a new one."
            )
        channels = env._side_channel_manager._side_channels_dict.values()
        super().__init__(time_scale=None, timeout=env._timeout_wait, side_channels=channels)
        self._env = env
        self._as_stock = options.stock_images
        _refuse_overrides(env, _INTERNALS, "Do that in an override of set_actions or get_steps.")
        if not self._as_stock:
            cure = "Use wrap(env), which does. Or move that code into a wrapper around this env."
            _refuse_overrides(env, _INTERFACE, cure)

    @property
    def _renders(self) -> bool:
        return renders_with(getattr(self._env._process, "args", ()))

    @property
    def _can_reconnect(self) -> bool:
        return False

    def _subscribes(self) -> bool | None:
        if self._env._process is not None:
            return subscribes_to_reset(self._env._process.args[0])
        # A fake's communicator knows its scene. The stock one has the Editor, which nobody can ask.
        return getattr(self._env._communicator, "subscribes", None)

    def _open(self, bell: Bell, max_message_bytes: int) -> Link:
        _in_use.add(self._env)
        return LiveLink(self._env, self._as_stock)


class LiveLink(Link):
    """The stock constructor has done the handshake, so the link plays the player's part in it."""

    rings = False
    borrowed = True
    name = "The UnityEnvironment's player"

    def __init__(self, env: Any, as_stock: bool) -> None:
        self._env = env
        self._owner = os.getpid()
        self._trouble: Trouble | None = None
        self._unsent: Any = None
        # Stock names a log only when it is given `log_folder`.
        self._log = logs.LogFollower(logs.named_in(getattr(env._process, "args", ())))
        self._started = self.was_running = not env._is_first_message
        # The Editor has no process, and nothing tells what an earlier reset took from a channel.
        has_channel = side.ENGINE in env._side_channel_manager._side_channels_dict
        self._real_time = env._process is not None and not (self.was_running and has_channel)
        # Stock keeps neither an image's compression nor its order, so ours cannot be made from it.
        shapes = [o.shape for spec in env._env_specs.values() for o in spec.observation_specs]
        self.resumes = self.was_running and (as_stock or all(len(each) != 3 for each in shapes))
        self._brains = [_brain(name, spec) for name, spec in env._env_specs.items()]
        self._script = [UnityMessageProto(header=_OK)]
        if self.resumes:
            self._script.append(self._with_brains(_standing(env)))
        self.message = _greeting(env).SerializeToString()
        # Stock's `exchange` cannot be tried again after a timeout, so use the pipe beneath it.
        servicer = getattr(env._communicator, "unity_to_external", None)
        self._pipe = replace_pipe(env._communicator) if hasattr(servicer, "parent_conn") else None
        self.may_pause = self._pipe is not None and env._process is None
        self._watch = ConnectionWatch(env._port) if self.may_pause else None
        # Stock starts its player in a session of its own, so the pid names the group too.
        self._watchdog = Watchdog(env._process.pid) if self._pipe and env._process else None
        if self._pipe is not None:
            _close_at_exit.add(self)

    def answer(self, reply: bytes) -> None:
        self.message = None
        if self._script:
            self.message = self._script.pop(0).SerializeToString()
            return
        self._started = True
        message = UnityMessageProto.FromString(reply)
        if self._pipe is not None:
            self._pipe.send(message)
        elif reply != replies.GOODBYE:
            self._unsent = message.unity_input
        if self._real_time:
            self._watch_time_scale(message.unity_input.rl_input)

    def pump(self, seconds: float) -> None:
        if self._pipe is not None:
            if not self._pipe.closed and self._pipe.poll(seconds):
                self._receive(self._pipe.recv())
        elif self._unsent is not None:
            inputs, self._unsent = self._unsent, None
            self._exchange(inputs)

    def trouble(self) -> Trouble | None:
        if not self._env._loaded:
            return Explained("exited", "The wrapped UnityEnvironment was closed. Create a new one.")
        process = self._env._process
        if process is not None and process.poll() is not None:
            return Gone(process.returncode, "" if process.returncode else _STOCK_LIMIT)
        return Gone(None, _STOCK_LIMIT) if self._watch and self._watch.lost() else self._trouble

    def log_tail(self) -> str:
        return logs.read_tail(self._log.path)

    def read_log(self) -> str:
        return self._log.read()

    def close(self) -> None:
        # A player that was never reset misses the goodbye, and stock would wait its whole timeout.
        self._close(_QUIT_SECONDS if self._started else 0)

    def kill(self) -> None:
        self._close(0)

    def _watch_time_scale(self, sent: Any) -> None:
        """Warn at the first action, unless a time scale has gone out by then."""
        keys = map(side.setting_key, side.unpack(sent.side_channel))
        if side.setting_key(side.time_scale(1)) in keys:
            self._real_time = False
        elif any(each.value for each in sent.agent_actions.values()):
            self._real_time = False
            warn(_REAL_TIME)

    def _close(self, grace: int) -> None:
        if os.getpid() != self._owner:  # a forked child
            return
        _close_at_exit.discard(self)
        try:
            if self._env._loaded:
                process = self._env._process
                self._env._timeout_wait = grace
                self._env.close()  # which a subclass may extend
                if process is not None:
                    process.wait()
        finally:
            if self._watchdog is not None:
                self._watchdog.kill()

    def _exchange(self, inputs: Any) -> None:
        try:
            output = self._env._communicator.exchange(inputs, self._env._poll_process)
        except UnityTimeOutException:
            self._trouble = Stalled("its communicator timed out")
        except UnityEnvironmentException:
            self._trouble = Gone()
        else:
            if output is None:
                self._trouble = Gone()
            else:
                self._receive(UnityMessageProto(header=_OK, unity_output=output))

    def _receive(self, message: Any) -> None:
        self.message = (self._with_brains(message) if self._brains else message).SerializeToString()

    def _with_brains(self, message: Any) -> Any:
        """Unity sends each behavior's actions once, and stock may have had them already."""
        for brain in self._brains:
            message.unity_output.rl_initialization_output.brain_parameters.add(**brain)
        self._brains = []
        return message


def _refuse_overrides(env: Any, names: tuple[str, ...], cure: str) -> None:
    def is_overridden(name: str) -> bool:
        return name in vars(env) or getattr(type(env), name) is not getattr(UnityEnvironment, name)

    if skipped := list(filter(is_overridden, names)):
        raise UsageError(
            f"This {type(env).__name__} overrides {', '.join(skipped)}. unitybridge talks to the "
            f"player itself here, so it would never run that code. {cure}"
        )


def _close_open_links() -> None:
    for link in list(_close_at_exit):
        link.close()


def _disown_inherited_links() -> None:
    """Stock's own exit handler would stop the parent's server, whose sockets a child shares."""
    for link in _close_at_exit:
        atexit.unregister(link._env._close)


# Python joins stock's gRPC threads before it runs `atexit`, and they wait for this close.
with contextlib.suppress(AttributeError, RuntimeError):
    threading._register_atexit(_close_open_links)  # type: ignore[attr-defined]
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_inherited_links)


def _greeting(env: Any) -> Any:
    hello = {
        "communication_version": replies.PROTOCOL_VERSION,
        "package_version": _package_version(env),
        "capabilities": env.academy_capabilities,
    }
    return UnityMessageProto(header=_OK, unity_output={"rl_initialization_output": hello})


def _package_version(env: Any) -> str:
    """Stock has not kept it. A build's assembly tells, and so does a fake, but not the Editor."""
    if env._process is not None:
        return ml_agents_version(env._process.args[0])
    return getattr(env._communicator, "package_version", "")


def _brain(name: str, spec: Any) -> dict[str, Any]:
    actions = {
        "num_continuous_actions": spec.action_spec.continuous_size,
        "discrete_branch_sizes": spec.action_spec.discrete_branches,
    }
    return {"brain_name": name, "action_spec": actions}


def _standing(env: Any) -> Any:
    """The decisions that the env holds, as the message that they came in."""
    message = UnityMessageProto(header=_OK)
    for name, (decisions, _) in env._env_state.items():
        for agent in decisions:
            step = decisions[agent]
            record = message.unity_output.rl_output.agentInfos[name].value.add(
                id=int(agent),
                reward=float(step.reward),
                group_id=int(step.group_id),
                group_reward=float(step.group_reward),
                action_mask=np.concatenate(step.action_mask).tolist() if step.action_mask else [],
            )
            for spec, values in zip(env._env_specs[name].observation_specs, step.obs, strict=True):
                record.observations.add(
                    name=spec.name,
                    shape=spec.shape,
                    dimension_properties=[int(each) for each in spec.dimension_property],
                    observation_type=spec.observation_type.value,
                    float_data={"data": values.ravel().tolist()},
                )
    return message
