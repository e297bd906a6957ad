"""One way to step any env, which hands back only real transitions."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import Any, Final

import gymnasium
import numpy as np

from unitybridge._values.errors import BridgeError, UsageError
from unitybridge._values.steps import Array, Info, Steps
from unitybridge.torch import _readers, _unity_readers
from unitybridge.torch._memory import FrameStack, RecurrentState
from unitybridge.torch._pairing import Pairing, Policy
from unitybridge.torch._parts import Parts, describe, require_rows, whole_number
from unitybridge.torch._slots import Reader
from unitybridge.torch._table import Columns
from unitybridge.torch._transitions import Transitions, each_array

NO_VERSION: Final = -1  # marks an action that was given to `step`, and is no part of a rollout


class Collector:
    """Steps an env for your loop: it shows the agents that wait, and returns what they caused.

    It takes a Gymnasium env or vector env, an SB3 `VecEnv`, a PettingZoo env, an `AgentPool` or
    the result of `wrap`. All its agents share one pair of spaces. It begins each next episode as
    that env requires, and leaves closing the env to you. For a `UnityGroupEnv`, an agent here is
    a whole group.

    - A Gymnasium vector env may have any autoreset mode. In NEXT_STEP, a slot that is being reset
      has no row.
    - An SB3 env's masks come from `action_masks()`.
    - A PettingZoo env is reset once all its agents have ended.
    - A pool's batches vary in length.
    - Under `wrap` there is one behavior, an observation is a tuple of the sensors' arrays, and
      `clean_only` has no flag to go by.
    - A group's row has its members' masks end to end, and an empty group makes no transition.

    An action whose episode is aborted makes no transition. If the player fails just after an
    episode's end, that end is still returned and the next call raises.

    Args:
        frames: above 1, stack that many observations, as `FrameStack` does.
        state: one agent's initial recurrent state, as `RecurrentState` takes it.
        sarsa_policy, clean_only: see `Pairing`.
        share_policy: for a pool, serve all its behaviors as one. They need the same spaces.
        min_rows: for a pool, wait until this many agents need an action, or no more can. Larger
            batches cost the policy less, but the players that answer first then wait.
        group_reward_weight: for a pool or `wrap`, add this much of the group's reward to each
            member's. Other envs take this option themselves.

    Attributes:
        observation_space: one agent's, with frames stacked.
        action_space: one agent's.
    """

    def __init__(
        self,
        env: Any,
        *,
        frames: int = 1,
        state: Any = None,
        sarsa_policy: Policy | None = None,
        clean_only: bool = False,
        share_policy: bool = False,
        group_reward_weight: float | None = None,
        min_rows: int | None = None,
    ) -> None:
        stacked = whole_number("frames", frames) > 1
        self._memory = None if state is None else RecurrentState(state)
        self._reader = _reader_for(
            env,
            share_policy=share_policy or None,
            group_reward_weight=group_reward_weight,
            min_rows=min_rows,
        )
        self._stack = FrameStack(self._reader.observation_space, frames) if stacked else None
        source = self._reader if self._stack is None else self._stack
        self.observation_space = source.observation_space
        self.action_space = self._reader.action_space
        self._action = Parts(self.action_space, "actions")
        self._pairing = Pairing(
            self.observation_space,
            self.action_space,
            sarsa_policy=sarsa_policy,
            clean_only=clean_only,
        )
        self._steps: Steps | None = None
        self._failure: BridgeError | None = None
        self._barred_thread: int | None = None

    @property
    def steps(self) -> Steps:
        """Every row of the latest `reset` or `step`, ends included, for their ids and `info`."""
        self._require_free()
        if self._failure is not None:
            raise self._failure
        if self._steps is None:
            raise UsageError("No agent waits yet. Call the collector's reset() first.")
        return self._steps

    @property
    def obs(self) -> Any:
        """The observations of the agents that wait, as arrays with a batch axis."""
        return each_array(lambda batch: batch[self.steps.waiting], self.steps.obs)

    @property
    def action_mask(self) -> Array | None:
        """The waiting agents' masks, flat and true for allowed. None without discrete actions."""
        masks = self.steps.action_mask
        return None if masks is None else masks[self.steps.waiting]

    @property
    def state(self) -> Any:
        """The waiting agents' recurrent states, or None if the collector keeps none."""
        return None if self._memory is None else self._memory.read(self.steps)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> None:
        """Reset the env. Open episodes are abandoned, and their transitions so far stay valid."""
        self._require_free()
        self._reader.reset(seed, options)
        self._failure = None
        self._reader.read_on()
        self._take()

    def step(self, actions: Any, *, state: Any = None) -> Transitions:
        """Give each waiting agent its action, and go on until some agent waits again.

        Args:
            actions: one row for each row of `obs`.
            state: those agents' next recurrent states, if the collector keeps any.

        Returns:
            The transitions that were completed, as CPU tensors. Their number may differ from
            the number of actions, since agents need not move in step.
        """
        self._step(actions, state, {"version": np.full(self.steps.waiting.sum(), NO_VERSION)})
        return self._pairing._finished()

    def _step(self, actions: Any, state: Any, notes: Columns) -> None:
        """`notes` has a row for each action, and goes with it into its transition."""
        episodes = self.steps.episode[self.steps.waiting].tolist()
        batches = self._action.rows(actions)
        require_rows("actions", len(batches[0]), len(episodes), "one for each row of obs")
        self._keep(state)
        self._reader.send(batches)
        self._pairing._act(episodes, notes | {"action": self._action.build(batches)})
        try:
            self._reader.read_on()
        except BridgeError as error:
            # The next episode may never come. Deliver the ends first, and raise at the next call.
            self._failure = error
        if not self._take() and self._failure is not None:
            raise self._failure

    @contextlib.contextmanager
    def _kept_from_this_thread(self) -> Iterator[None]:
        """Keep this thread away from the env, for as long as another thread steps it."""
        self._require_free()
        self._barred_thread = threading.get_ident()
        try:
            yield
        finally:
            self._barred_thread = None

    def _require_free(self) -> None:
        if self._barred_thread == threading.get_ident():
            raise UsageError(
                "This collector is busy with a rollout in the background. Use it, and its env, "
                "only outside the in_background() block."
            )

    def _keep(self, state: Any) -> None:
        if (state is None) != (self._memory is None):
            raise UsageError(
                "A recurrent policy needs both Collector(env, state=initial) and, at every step, "
                "step(actions, state=next_state). One of the two is missing."
            )
        if self._memory is not None:
            self._memory.write(state)

    def _take(self) -> bool:
        steps = self._reader.take()
        if steps is None:
            return False
        if steps.action_mask is None and self._action.choices:
            steps.action_mask = np.ones((len(steps), self._action.choices), bool)
        self._steps = steps if self._stack is None else self._stack(steps)
        if self._memory is not None:
            self._memory.read(self._steps)
        self._pairing._note(self._steps)
        return True


def _reader_for(env: Any, **options: Any) -> Reader:
    """`options` are those that only some readers take. None means that one was not given."""
    reader = _reader_type(env)
    given = {name: value for name, value in options.items() if value is not None}
    for name in given.keys() - reader.options:
        raise UsageError(f"A Collector on a {type(env).__name__} takes no {name}. {_CURES[name]}")
    return reader(env, **given)


def _reader_type(env: Any) -> type[Reader]:
    if isinstance(env, gymnasium.Env):
        return _readers.SingleReader
    if isinstance(env, gymnasium.vector.VectorEnv):
        in_groups = hasattr(env.unwrapped, "max_members")
        return _readers.GroupReader if in_groups else _readers.VectorReader
    # Each other kind is known by one of its methods, so that no optional library is imported.
    for method, reader in _BY_METHOD.items():
        if hasattr(env, method):
            return reader
    raise UsageError(
        f"env is {describe(env)}; expected a Gymnasium env or vector env, an SB3 VecEnv, a "
        "PettingZoo env, an AgentPool or the result of wrap()."
    )


_BY_METHOD: Final[dict[str, type[Reader]]] = {
    "step_wait": _readers.SB3Reader,
    "get_steps": _unity_readers.WrapReader,
    "recv": _unity_readers.PoolReader,
    "agent_iter": _readers.AECReader,
    "observation_space": _readers.ParallelReader,
}
_CURES: Final = {
    "share_policy": "Use an AgentPool, or leave it out.",
    "min_rows": "Use an AgentPool, or leave it out.",
    "group_reward_weight": "Pass it to the Unity env where you make that.",
}
