"""One way to step any env, which hands back only real transitions."""

from __future__ import annotations

import threading
from numbers import Real
from typing import Any, Final

import numpy as np
from gymnasium import Space, spaces

from unitybridge._readers import reader_type
from unitybridge._readers.pool_reader import PoolReader, several_behaviors
from unitybridge._readers.reader import Batch, Reader
from unitybridge._values.errors import BridgeError, SceneError, UsageError
from unitybridge._values.steps import Array, Info, Steps, copy, join
from unitybridge.torch._memory import FrameStack, RecurrentState
from unitybridge.torch._observer import CheckedObserver
from unitybridge.torch._parts import Parts, describe, require_rows, whole_number
from unitybridge.torch._table import Columns
from unitybridge.torch._transition_pairing import Pairing, Policy
from unitybridge.torch._transitions import Transitions, each_array

NO_VERSION: Final = -1  # marks an action that was given to `step`, and is no part of a rollout
_CURES: Final = {
    "share_policy": "Use an AgentPool, or leave it out.",
    "min_rows": "Use an AgentPool, or leave it out.",
    "group_reward_weight": "Pass it to the Unity env where you make that.",
}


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
    episode's end, that end is still returned and the next call raises. Once anything else has
    stepped, reset or evaluated the env, `step` is refused until the collector's `reset`.

    Args:
        frames: above 1, stack that many observations, as `FrameStack` does.
        state: one agent's initial recurrent state, as `RecurrentState` takes it.
        sarsa_policy, clean_only: see `Pairing`.
        share_policy: for a pool, serve all its behaviors as one. They need the same spaces, but
            their sensors are matched by order, and get the first behavior's keys.
        min_rows: for a pool, wait until this many agents need an action, or no more can. Larger
            batches cost the policy less, but the players that answer first then wait.
        group_reward_weight: for a pool or `wrap`, add this much of the group's reward to each
            member's. It is 1 by default. Other envs take this option themselves.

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
        self._reader = reader = _reader_for(env, share_policy, group_reward_weight, min_rows)
        reader.observe = CheckedObserver(reader.observation_space, reader.action_space)
        self._share_policy = share_policy
        if group_reward_weight is None:  # an env has put the group's reward into its own already
            group_reward_weight = 1 if "group_reward_weight" in reader.options else 0
        self._group_weight = group_reward_weight
        self._behaviors: list[str] = []
        self._admit_behaviors()
        self._stack = FrameStack(reader.observation_space, frames) if stacked else None
        self.observation_space = (reader if self._stack is None else self._stack).observation_space
        self.action_space = reader.action_space
        self._action = Parts(self.action_space, "actions")
        self._pairing = Pairing(
            self.observation_space,
            self.action_space,
            sarsa_policy=sarsa_policy,
            clean_only=clean_only,
        )
        self._steps: Steps | None = None
        self._state: Any = None
        self._chosen: tuple[list[int], Columns] | None = None  # not yet given to the pairing
        self._unreturned = False  # Ctrl-C came between the end of a step and its return
        self._failure: BridgeError | None = None
        self._thread: threading.Thread | None = None  # of the latest rollout in the background
        self._in_background = False

    @property
    def steps(self) -> Steps:
        """Every row of the latest `reset` or `step`, ends included, for their ids and `info`."""
        self._require_free()
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure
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
        return self._state if self.steps.waiting.any() else None

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> None:
        """Reset the env. Open episodes are abandoned, and their transitions so far stay valid."""
        self._require_free()
        reader = self._reader
        with reader.guard:
            if self._steps is None or not reader.is_current:
                self._forget()
            if not reader.under_way:  # any actions that were chosen were refused
                self._chosen = None
            self._steps, self._failure, self._unreturned = None, None, False
            reader.reset(seed, options)
            reader.wait_until_ready()
            self._steps = self._observe(reader.take())

    def step(self, actions: Any, *, state: Any = None) -> Transitions:
        """Give each waiting agent its action, and go on until some agent waits again.

        After a timeout, Ctrl-C or an error in `others`, call it again. If the earlier actions had
        gone out, that call only finishes their step and sends nothing, so a transition always
        holds the action that the game got.

        Args:
            actions: one row for each row of `obs`.
            state: those agents' next recurrent states, if the collector keeps any.

        Returns:
            The transitions that were completed, as CPU tensors. Their number may differ from
            the number of actions, since agents need not move in step.
        """
        notes = {"version": np.full(np.count_nonzero(self.steps.waiting), NO_VERSION)}
        with self._reader.guard:
            if not self._unreturned:
                self._step(actions, state, notes)
                self._unreturned = True
            finished = self._pairing._finished()
        self._unreturned, self._pairing._ready = False, []
        return finished

    def _step(self, actions: Any, state: Any, notes: Columns) -> None:
        """`notes` has a row for each action, and goes with it into its transition."""
        reader, shown = self._reader, self.steps
        if not reader.under_way:
            actions = self._choose(shown, actions, state, notes)
        try:
            reader.step(actions)
        except BridgeError as error:
            # The next episode may never come. Deliver the ends first, and raise at the next call.
            if not reader.is_current or not (ends := reader.take()):
                raise
            self._steps = None
            self._observe(ends)
            self._steps, self._failure = shown, error
        else:
            self._steps = None  # until the rows are all taken in, only a reset can follow an error
            self._steps = self._observe(reader.take())

    def _choose(self, shown: Steps, actions: Any, state: Any, notes: Columns) -> Any:
        """Check the actions and keep them. Returns them as the env's space would sample them."""
        episodes, batches = shown.episode[shown.waiting].tolist(), self._action.rows(actions)
        require_rows("actions", len(batches[0]), len(episodes), "one for each row of obs")
        self._keep(state)
        self._chosen = episodes, notes | {"action": self._action.build(map(copy, batches))}
        pairs = zip(self._action.each, batches, strict=True)
        return self._action.build(batch.astype(part.space.dtype) for part, batch in pairs)

    def _keep(self, state: Any) -> None:
        if (state is None) != (self._memory is None):
            raise UsageError(
                "A recurrent policy needs both Collector(env, state=initial) and, at every step, "
                "step(actions, state=next_state). One of the two is missing."
            )
        if self._memory is not None:
            self._memory.write(state)

    def _observe(self, batch: Batch) -> Steps:
        """Give new rows to all the parts."""
        chosen, self._chosen = self._chosen, None
        if chosen is not None:
            self._pairing._act(*chosen)
        self._admit_behaviors()
        steps = self._with_group_reward(join([self._with_own_keys(steps) for _, steps in batch]))
        if steps.action_mask is None and self._action.choices:
            steps.action_mask = np.ones((len(steps), self._action.choices), bool)
        steps = steps if self._stack is None else self._stack(steps)
        state = None if self._memory is None else self._memory.read(steps)
        if steps.waiting.any():
            self._state = state
        self._pairing._note(steps)
        return steps

    def _forget(self) -> None:
        """Drop the open episodes, whose last rows will never come."""
        self._chosen = None
        self._reader.forget()
        for part in (self._stack, self._memory, self._pairing):
            if part is not None:
                part._forget()

    def _with_group_reward(self, steps: Steps) -> Steps:
        """The pool and `wrap` report a group's reward apart, and a transition has only one."""
        steps.reward = steps.reward.astype(np.float32, copy=False)
        if self._group_weight:
            steps.reward = steps.reward + np.float32(self._group_weight) * steps.group_reward
        return steps

    def _with_own_keys(self, steps: Steps) -> Steps:
        """Behaviors that share a policy may have other names for their sensors."""
        if self._share_policy and isinstance(steps.obs, dict):
            keys: Any = self._reader.observation_space  # a Dict
            steps.obs = dict(zip(keys, steps.obs.values(), strict=True))
        return steps

    def _admit_behaviors(self) -> None:
        """A pool can show a new behavior at any time."""
        reader, pool = self._reader, self._reader.env
        if not isinstance(reader, PoolReader) or (names := pool.behaviors) == self._behaviors:
            return
        if len(names) > 1 and not self._share_policy:
            raise several_behaviors(names)
        for name in names:
            found = _sensors(pool.observation_space(name)), pool.action_space(name)
            if found != (_sensors(reader.observation_space), reader.action_space):
                raise SceneError(
                    f"The behaviors {names[0]!r} and {name!r} have different spaces, so they "
                    "cannot share a policy. Drive the AgentPool with one Pairing for each."
                )
        self._behaviors = names

    def _require_free(self) -> None:
        """Ctrl-C can leave a rollout's thread in a step, which has to end first."""
        if self._thread is None or self._thread is threading.current_thread():
            return
        if self._in_background:
            raise UsageError(
                "This collector is busy with a rollout in the background. Use it, and its env, "
                "only outside the in_background() block."
            )
        join_thread(self._thread)
        self._thread = None


def join_thread(thread: threading.Thread) -> None:
    while thread.is_alive():
        thread.join(0.05)  # on Windows, Ctrl-C does not end a wait that has no timeout


def _sensors(space: Space[Any]) -> list[Space[Any]]:
    return list(space.values()) if isinstance(space, spaces.Dict) else [space]


def _reader_for(env: Any, share_policy: bool, weight: Any, min_rows: int | None) -> Reader:
    if (kind := reader_type(env)) is None:
        raise UsageError(
            f"env is {describe(env)}; expected a Gymnasium env or vector env, an SB3 VecEnv, a "
            "PettingZoo env, an AgentPool or the result of wrap()."
        )
    given = {
        "share_policy": share_policy or None,
        "group_reward_weight": weight,
        "min_rows": min_rows,
    }
    for name, value in given.items():
        if value is not None and name not in kind.options:
            raise UsageError(
                f"A Collector on a {type(env).__name__} takes no {name}. {_CURES[name]}"
            )
    if weight is not None and not (isinstance(weight, Real) and np.isfinite(float(weight))):
        raise UsageError(f"group_reward_weight is {describe(weight)}; expected a number.")
    if kind is PoolReader:
        return PoolReader(
            env, min_rows=whole_number("min_rows", 1 if min_rows is None else min_rows)
        )
    return kind(env)
