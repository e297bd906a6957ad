"""Runs an ML-Agents model against unitybridge's envs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Final

import numpy as np

from unitybridge._assets import files
from unitybridge._assets.behavior import (
    EnvBehavior,
    branch_mask,
    deciding_episodes,
    env_actions,
    find_behavior,
    numbers,
    sensor_batches,
)
from unitybridge._values.actions import CheckedActions, by_branch, mask_size
from unitybridge._values.errors import UsageError
from unitybridge._values.seeds import check_seed
from unitybridge._values.specs import BehaviorSpec, SensorSpec
from unitybridge._values.steps import Array, StepKind, Steps, take, view
from unitybridge.onnx import _contract
from unitybridge.onnx._contract import CONTINUOUS, DISCRETE, MASKS, MEMORY_IN, MEMORY_OUT, Head
from unitybridge.onnx._model import Model, ModelSession, RunError
from unitybridge.onnx._problems import misfits

# A policy in `others` sees no episode's end, so the oldest memories are dropped at this count.
_MOST_MEMORIES: Final = 2**16


class Policy:
    """A model's actions for an env, with masks honoured and a fresh memory for each episode.

    Call it as `policy(obs, info)` with what one of the Gymnasium envs last returned, or as
    `policy(steps)` with a behavior's `Steps`, for the actions of the waiting rows. With `wrap`,
    `policy(decision_steps)` gives the `ActionTuple` for `set_actions`. One `Policy` plays every
    team of a behavior, whatever the teams call their sensors.

    Each episode's memory starts from zeros, as in training. In Unity, a model from
    `mlagents-learn` may keep the memory that it made at the end of the episode before.

    With a pool, call `pool.send(steps.episode[steps.waiting], policy(steps))` for every batch. With
    a PettingZoo env, call `policy(obs[agent], infos[agent])`, and give each agent a `Policy` of its
    own if the model is recurrent. An `.onnx.data` file of weights must be within the model's
    folder. PyTorch is not needed.

    Args:
        path: a model from `mlagents-learn`, in either contract, or from `export`.
        env: the env, `AgentPool` or `Demo` that it will serve. It may be left out for `Steps` with
            channel-first images, as in `others`, where the env does not exist yet.
        behavior: which of the env's behaviors, if it has several.
        deterministic: as Deterministic Inference in Unity, but for models without such outputs too.
        seed: for the actions that the model draws.
    """

    def __init__(
        self,
        path: files.PathLike,
        env: Any = None,
        *,
        behavior: str | None = None,
        deterministic: bool = False,
        seed: int | None = None,
    ) -> None:
        self._path = path
        self._model = model = Model.load(path)
        self._deterministic = deterministic
        self._random = np.random.default_rng(None if seed is None else check_seed(seed))
        self._memories: dict[tuple[int, int], Array] = {}
        self._behavior: EnvBehavior | None = None
        self._takes_batches = True
        if model.unreadable:
            raise UsageError(f"{path} cannot be run: its {model.unreadable}.")
        if model.version not in (2, 3) or not (model.actions.continuous or model.actions.branches):
            raise self._unusable("it lacks the version_number or the actions of an ML-Agents model")
        try:
            self._session = ModelSession(model, seed=seed, greedy=deterministic)
            model.placeholders(1)
        except RunError as error:
            raise self._unusable(str(error)) from error
        if env is not None:
            self._adopt(find_behavior(env, behavior))

    def __call__(self, obs: Any, info: Mapping[str, Any] | None = None) -> Any:
        if isinstance(obs, Steps):
            return self._for_steps(obs)
        if hasattr(obs, "agent_id_to_index"):
            return self._for_decisions(obs)
        if self._behavior is None:
            raise UsageError("To call it as policy(obs, info), make it as Policy(path, env).")
        spec = self._behavior.team_with(obs)
        if not isinstance(info, Mapping) and (self._model.memory or spec.actions.branches):
            raise UsageError(
                "This model needs info, a dict with the masks and the starts of episodes. "
                "Call policy(obs, info) with both as a UnityEnv or a UnityVectorEnv returned them."
            )
        info = info if isinstance(info, Mapping) else {}
        if hasattr(self._behavior.source, "max_members"):
            return self._for_groups(self._behavior, obs, info)
        single = _is_single(spec, obs)
        batches = sensor_batches(spec, _with_batch_axis(obs) if single else obs, "obs")
        count = len(next(iter(batches.values()), [0]))
        starts = np.broadcast_to(info.get("_clean_start", "clean_start" in info), count)
        agents = [(-1, slot) for slot in range(count)]
        actions = self._act(spec, batches, self._mask(info, count), agents, starts)
        result = env_actions(spec.actions, actions, self._behavior.flattened)
        return take(result, 0) if single else result

    def _for_groups(self, env_behavior: EnvBehavior, obs: Any, info: Mapping[str, Any]) -> Any:
        """Only living members are run, and the other places get zeros."""
        if not (isinstance(obs, Mapping) and obs.keys() == {"members", "alive"}):
            raise UsageError("obs is not a UnityGroupEnv's. Pass its whole dict, with info.")
        spec, alive = env_behavior.spec, numbers(obs["alive"], "obs['alive']") != 0
        places, members = np.flatnonzero(alive), obs["members"]
        members = view(members, alive)
        masks = {key: info[key][alive] for key in info.keys() & {"action_mask"}}
        acted = self._act(
            spec,
            sensor_batches(spec, members, "obs['members']"),
            self._mask(masks, len(places)),
            [(-1, place) for place in places.tolist()],
            info.get("joined", alive)[alive],
        )
        actions = CheckedActions.zeros(spec.actions, alive.size)
        actions.put(places, acted)
        by_place = np.arange(alive.size).reshape(alive.shape)
        return take(env_actions(spec.actions, actions, env_behavior.flattened), by_place)

    def _for_steps(self, steps: Steps) -> Any:
        spec = (self._behavior or self._adopt(_guess(self._model, steps))).spec
        agents = list(zip(steps.player.tolist(), steps.agent.tolist(), strict=True))
        for row in np.flatnonzero(steps.kind >= StepKind.LAST):
            self._memories.pop(agents[row], None)
        rows = np.flatnonzero(steps.waiting)
        actions = CheckedActions.zeros(spec.actions, 0)
        if len(rows):
            obs = take(steps.obs, rows)
            batches = _by_order(spec, obs.values() if isinstance(obs, dict) else [obs])
            mask, starts = take(steps.action_mask, rows), steps.kind[rows] == StepKind.FIRST
            actions = self._act(spec, batches, mask, [agents[row] for row in rows], starts)
        return env_actions(spec.actions, actions, flattened=False)

    def _for_decisions(self, decisions: Any) -> Any:
        from mlagents_envs.base_env import ActionTuple  # the caller has loaded it already

        if self._behavior is None or (episodes := deciding_episodes(self._behavior.source)) is None:
            raise UsageError(
                "DecisionSteps do not say where an episode begins. Pass them from env = wrap(...), "
                "to Policy(path, env)."
            )
        spec, ids = self._behavior.spec, decisions.agent_id.tolist()
        if not episodes.keys() >= set(ids):
            raise UsageError("These agents are not deciding. Pass the env's latest DecisionSteps.")
        actions = CheckedActions.zeros(spec.actions, 0)
        if ids:
            batches = _by_order(spec, (batch for batch in decisions.obs if batch.size))
            mask = None if decisions.action_mask is None else ~np.hstack(decisions.action_mask)
            # Memories go by episode here, so a new one has none.
            owners = [(-1, episodes[agent]) for agent in ids]
            actions = self._act(spec, batches, mask, owners, np.zeros(len(ids), bool))
        return ActionTuple(actions.continuous, actions.discrete)

    def _adopt(self, env_behavior: EnvBehavior) -> EnvBehavior:
        env_behavior.refuse_wrappers("A model takes what Unity's sensors give")
        if found := list(misfits(self._model, env_behavior.spec)):
            raise UsageError(f"{self._path} was made for another behavior. {' '.join(found[:5])}")
        self._behavior = env_behavior
        return env_behavior

    def _mask(self, info: Mapping[str, Any], count: int) -> Array | None:
        assert self._behavior is not None
        branches, flattened = self._behavior.spec.actions.branches, self._behavior.flattened
        if not branches or info.get("action_mask") is None:
            return None
        given = info["action_mask"]
        # PettingZoo's are shaped for Space.sample.
        given = given.get("discrete") if isinstance(given, Mapping) else given
        given = np.hstack(given) if isinstance(given, tuple) else given
        mask = np.atleast_2d(numbers(given, "info['action_mask']")) != 0
        wanted = (count, mask_size(branches, flattened=flattened))
        if mask.shape != wanted:
            raise UsageError(f"info['action_mask'] has shape {mask.shape}, and not {wanted}.")
        return branch_mask(mask, branches) if flattened else mask

    def _act(
        self,
        spec: BehaviorSpec,
        batches: Mapping[str, Array],
        mask: Array | None,
        agents: Sequence[tuple[int, int]],
        starts: Array,
    ) -> CheckedActions:
        model, count = self._model, len(agents)
        inputs = observation_inputs(model, spec, batches, count)
        if mask is not None and MASKS in inputs:
            inputs[MASKS] = mask.astype(np.float32)
        if "epsilon" in inputs and not self._deterministic:
            inputs["epsilon"] = self._random.standard_normal(inputs["epsilon"].shape, np.float32)
        for row, agent in enumerate(agents if model.memory else ()):
            if not starts[row] and agent in self._memories:
                inputs[MEMORY_IN][row] = self._memories[agent]
        try:
            outputs = self._run(inputs, count)
            actions = self._actions(spec, outputs, mask, count)
            if model.memory:
                self._remember(agents, outputs[MEMORY_OUT].reshape(inputs[MEMORY_IN].shape))
        except (RunError, KeyError, ValueError) as error:
            raise self._unusable(f"it fails on a batch of {count} ({error})") from error
        return actions

    def _run(self, inputs: dict[str, Array], count: int) -> Mapping[str, Array]:
        """Some of the trainer's recurrent graphs run in onnxruntime for one agent only."""
        if self._takes_batches:
            try:
                return self._session(inputs)
            except RunError:
                self._takes_batches = False
        rows = [self._session(take(inputs, np.array([row]))) for row in range(count)]
        return {name: np.stack([row[name] for row in rows]) for name in rows[0]}

    def _actions(
        self, spec: BehaviorSpec, outputs: Mapping[str, Array], mask: Array | None, count: int
    ) -> CheckedActions:
        def output(head: Head) -> Array:
            names = (head.deterministic,) * self._deterministic + (head.plain, _contract.OLD_ACTION)
            name = next((name for name in names if name in outputs), head.plain)
            return outputs[name].reshape(count, -1)

        actions, branches = CheckedActions.zeros(spec.actions, count), spec.actions.branches
        if spec.actions.continuous:
            actions.continuous[:] = output(CONTINUOUS)
        if branches and self._model.version == 2:
            actions.discrete[:] = self._draw(output(DISCRETE), mask, branches)
        elif branches:
            actions.discrete[:] = output(DISCRETE)
        return actions

    def _draw(self, scores: Array, mask: Array | None, branches: tuple[int, ...]) -> Array:
        """Draw from log-probabilities by adding Gumbel noise. For an old model Unity draws too."""
        if not self._deterministic:
            scores = scores + self._random.gumbel(size=scores.shape)
        if mask is not None:
            scores = np.where(mask, scores, -np.inf)
        parts = by_branch(scores, branches)
        return np.stack([part.argmax(axis=1) for part in parts], axis=1)

    def _remember(self, agents: Sequence[tuple[int, int]], memories: Array) -> None:
        for agent, memory in zip(agents, memories, strict=True):
            self._memories.pop(agent, None)
            self._memories[agent] = memory.copy()
        while len(self._memories) > _MOST_MEMORIES:
            del self._memories[next(iter(self._memories))]

    def _unusable(self, why: str) -> UsageError:
        return UsageError(
            f"{self._path} cannot be run: {why}. See what `unitybridge inspect` says."
        )


def observation_inputs(
    model: Model, spec: BehaviorSpec, batches: Mapping[str, Array], count: int
) -> dict[str, Array]:
    """The observations as Unity gives them to a model, and placeholders for its other inputs."""
    inputs = model.placeholders(count)
    shapes = [_contract.input_shape(sensor) for sensor in spec.sensors]
    for name, indices in _contract.sensor_inputs(shapes, model.version).items():
        sensors = [spec.sensors[index] for index in indices if not spec.sensors[index].empty]
        if sensors:
            parts = [as_in_unity(sensor, batches[sensor.key]) for sensor in sensors]
            inputs[name] = np.ascontiguousarray(np.concatenate(parts, axis=1))
    for name in model.barracuda_buffers:
        rows, columns = model.row_shape(name)
        inputs[name] = inputs[name].reshape(count, columns, rows).transpose(0, 2, 1).copy()
    return inputs


def as_in_unity(sensor: SensorSpec, batch: Array) -> Array:
    if sensor.dtype == "uint8":
        batch = batch.astype(np.float32) / np.float32(255)
    return batch.transpose(0, 3, 1, 2) if sensor.layout == "hwc" else batch


def _by_order(spec: BehaviorSpec, batches: Iterable[Array]) -> dict[str, Array]:
    """Unity feeds a model by the sensors' order, so another team may have other names for them."""
    given, keys = list(batches), [sensor.key for sensor in spec.observed]
    if len(given) != len(keys):
        raise UsageError(f"These steps have {len(given)} sensors, and the model takes {len(keys)}.")
    obs = dict(zip(keys, given, strict=True)) if len(keys) != 1 else given[0]
    return sensor_batches(spec, obs, "steps.obs")


def _is_single(spec: BehaviorSpec, obs: Any) -> bool:
    if not spec.observed:
        return True
    first = spec.observed[0]
    value = obs.get(first.key, ()) if isinstance(obs, Mapping) else obs
    return numbers(value, "obs").shape == first.shape


def _with_batch_axis(obs: Any) -> Any:
    return {key: [value] for key, value in obs.items()} if isinstance(obs, Mapping) else [obs]


def _guess(model: Model, steps: Steps) -> EnvBehavior:
    """The behavior of these rows. They omit empty sensors, so the model supplies those."""
    batches = steps.obs if isinstance(steps.obs, dict) else {"obs": steps.obs}
    seen = [(key, batch.shape[1:], batch.dtype.name) for key, batch in batches.items()]
    for index in range(len(model.inputs)):
        if (name := f"obs_{index}") in model.inputs and 0 in model.row_shape(name):
            seen.insert(index, (name, model.row_shape(name), "float32"))
    sensors = tuple(
        SensorSpec(key, shape, dtype, None, key, shape, None, None, (), 0)
        for key, shape, dtype in seen
    )
    return EnvBehavior(BehaviorSpec("these steps", sensors, model.actions), False, (), None)
