"""From .demo files to transitions."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from unitybridge._assets import files
from unitybridge._assets.behavior import env_actions, summary
from unitybridge._pool import spaces
from unitybridge._protocol.describe import may_be_scrambled
from unitybridge._protocol.rows import Rows
from unitybridge._values.actions import Actions, flatten_mask
from unitybridge._values.errors import BridgeWarning, UsageError
from unitybridge._values.options import Options
from unitybridge._values.specs import BehaviorSpec, Layout
from unitybridge._values.steps import Array, concatenate, take
from unitybridge.demo import _container, _records
from unitybridge.demo._container import Contents, FormatError
from unitybridge.demo._demo import ActionRecord, Demo, check_action_record


def read(
    path: files.PathLike,
    *,
    action_record: ActionRecord = "next",
    flatten_branches: bool = False,
    image_layout: Layout = "chw",
    raw_order: Literal["auto", "chw", "hwc"] = "auto",
    max_image_bytes: int = 2**31,
) -> Demo:
    """Read a .demo file, or all those in a folder in the order of their names.

    A recording that was never closed, or was cut short, gives its whole records and a warning.

    Args:
        action_record: which record holds an observation's action. Unity's recorder puts it in the
            "next". Files that Unity converted in 2019, and those written for its trainer, have it
            in the "same".
        flatten_branches, image_layout: as for `UnityEnv`.
        raw_order: the order of an uncompressed image's floats. Where that depends on the package's
            version, which Unity does not record, "auto" takes "hwc" and warns.
        max_image_bytes: the most that one file's PNGs may take once decoded.

    Raises:
        UsageError: a file is no demonstration, or cannot be used. The message says what it is.
    """
    check_action_record(action_record)
    options = Options(
        image_layout=image_layout, raw_order=raw_order, max_image_bytes=max_image_bytes
    )
    reader = _Reader(action_record, bool(flatten_branches), options)
    path = files.as_path(path)
    if path.is_dir():
        demo = _join(path, {file: reader.read(file) for file in _files_in(path)})
    elif (found := reader.read(path)) is not None:
        demo = found
    else:
        raise UsageError(
            f"{path} holds no whole record, so not even its spaces are known. Either no agent "
            "decided while it was recorded, or it was damaged, as by converting its line endings. "
            "Record it again, or copy it as a binary file."
        )
    for message in dict.fromkeys(reader.warnings):
        warnings.warn(message, BridgeWarning, stacklevel=2)
    return demo


class _Reader:
    def __init__(self, action_record: ActionRecord, flattened: bool, options: Options) -> None:
        self.warnings: list[str] = []
        self._action_record = action_record
        self._flattened = flattened
        self._options = options

    def read(self, path: Path) -> Demo | None:
        """None if the file holds no record."""
        data = files.load(path, "demo")
        try:
            contents = _container.unpack(data)
            if not contents.records:
                self.warnings.append(f"{path} holds no whole record, and is left out.")
                return None
            spec = _records.describe_behavior(contents, self._options)
            spaces.action_space(spec.actions, flattened=self._flattened)  # refuses too many
            self._note_doubts(path, contents, spec)
            rows = _records.decode_infos(spec, contents, len(data), self._options)
            return self._transitions(path, spec, rows, contents.records)
        except FormatError as error:
            raise UsageError(f"{path} cannot be read: {error}") from error

    def _note_doubts(self, path: Path, contents: Contents, spec: BehaviorSpec) -> None:
        if contents.shortfall:
            count = len(contents.records)
            self.warnings.append(f"{path} {contents.shortfall}. Read {count:,} whole records.")
        if contents.action_record not in (None, self._action_record):
            self.warnings.append(
                f"{path} was written with action_record={contents.action_record!r}. Read it with "
                "the same, or each action is one step off its observation."
            )
        if self._options.raw_order != "auto" or contents.raw_order:
            return
        for sensor in spec.sensors:
            if may_be_scrambled(sensor, None):
                self.warnings.append(
                    f"The sensor {sensor.key!r} holds uncompressed images, whose order depends on "
                    "the version of ML-Agents that recorded them, and a demo does not say which. "
                    "They were read as raw_order='hwc', which is right for 3.0.0 to 4.0.0. Pass "
                    "that to confirm it, or raw_order='chw' for a later version."
                )

    def _transitions(self, path: Path, spec: BehaviorSpec, rows: Rows, records: list[Any]) -> Demo:
        actions, action_of = _records.decode_actions(spec.actions, records)
        start, end, episode = _pairs(rows)
        holders = {"next": end, "same": start}
        faults = {
            name: _faults(spec, rows, start, actions, action_of[holder])
            for name, holder in holders.items()
        }
        holder = holders[self._action_record]
        kept = action_of[holder] >= 0
        self._note_faults(path, faults, len(kept))
        start, end = start[kept], end[kept]
        done, masks = rows.done[end], rows.allowed
        if masks is not None and self._flattened:
            masks = flatten_mask(masks, spec.actions.branches)
        chosen = actions.take(action_of[holder[kept]])
        return Demo(
            obs=take(rows.obs, start),
            action=env_actions(spec.actions, chosen, self._flattened),
            reward=rows.reward[end],
            next_obs=take(rows.obs, end),
            terminated=done & ~rows.interrupted[end],
            truncated=done & rows.interrupted[end],
            action_mask=take(masks, start),
            next_action_mask=take(masks, end),
            group_reward=rows.group_reward[end],
            episode=np.unique(episode[kept], return_inverse=True)[1],
            flatten_branches=self._flattened,
            _spec=spec,
            _other_rewards=np.delete(rows.reward, end),
        )

    def _note_faults(self, path: Path, faults: dict[str, _Faults], count: int) -> None:
        """No field says how a file is paired, but its masks and its last record can."""
        unusable, forbidden = faults[self._action_record]
        if count and unusable == count:
            raise FormatError(
                "none of its actions fits the behavior's sizes. Check the agent's Heuristic "
                "against its Behavior Parameters, and record again."
            )
        other = "same" if self._action_record == "next" else "next"
        said = []
        if unusable:
            said.append(
                f"{unusable:,} with a missing, out-of-range or non-finite action (left out)"
            )
        if forbidden and not any(faults[other]):
            said.append(f"{forbidden:,} with an action that the mask forbids")
        if said:
            cure = f" With action_record={other!r} it has none, so it probably needs that."
            self.warnings.append(
                f"Among its {count:,} transitions, {path} has {' and '.join(said)}."
                + ("" if any(faults[other]) else cure)
            )


class _Faults(NamedTuple):
    unusable: int
    forbidden: int


def _faults(
    spec: BehaviorSpec, rows: Rows, start: Array, actions: Actions, paired: Array
) -> _Faults:
    usable = paired >= 0
    allowed = np.ones(0, bool)
    if rows.allowed is not None:
        columns = actions.discrete[paired[usable]] + np.cumsum([0, *spec.actions.branches[:-1]])
        allowed = np.all(rows.allowed[start[usable, None], columns], axis=1)
    return _Faults(int(np.sum(~usable)), int(np.sum(~allowed)))


def _pairs(rows: Rows) -> tuple[Array, Array, Array]:
    """Each transition's two records and its episode, with an episode's transitions together.

    Records are linked by agent id, since a new id can start an episode with no done record.
    """
    running: dict[int, tuple[int, int]] = {}
    pairs = []
    for index, (agent, done) in enumerate(
        zip(rows.agent.tolist(), rows.done.tolist(), strict=True)
    ):
        first, latest = running.pop(agent, (index, index))
        if latest != index:
            pairs.append((first, latest, index))
        if not done:
            running[agent] = (first, index)
    episode, start, end = np.array(sorted(pairs), np.int64).reshape(-1, 3).T
    return start, end, episode


def _files_in(folder: Path) -> list[Path]:
    try:
        # Hidden files are not Unity's: macOS leaves ._name.demo beside name.demo.
        names = sorted(each.name for each in folder.iterdir() if not each.name.startswith("."))
    except OSError as error:
        raise UsageError(f"{folder} cannot be read: {error.strerror}.") from error
    return [folder / name for name in names if name.lower().endswith(".demo")]


def _join(folder: Path, found: dict[Path, Demo | None]) -> Demo:
    demos = {path: demo for path, demo in found.items() if demo is not None}
    if not demos:
        raise UsageError(
            f"The folder {folder} has no .demo file{' with a record in it' if found else ''}. "
            "Unity records into Assets/Demonstrations by default. Subfolders are not read."
        )
    first_path, first = next(iter(demos.items()))
    for path, demo in demos.items():
        if (demo._spec.observed, demo._spec.actions) != (first._spec.observed, first._spec.actions):
            raise UsageError(
                f"{first_path} has {summary(first._spec)}, but {path} has {summary(demo._spec)}. "
                "They cannot form one set of transitions. Keep each behavior in its own folder."
            )
    return _concatenate(list(demos.values()))


def _concatenate(demos: Sequence[Demo]) -> Demo:
    offsets = np.cumsum([0, *(len(demo.returns) for demo in demos[:-1])])
    columns = dict(vars(demos[0]))
    for name in columns.keys() - {"flatten_branches", "_spec"}:
        columns[name] = concatenate([getattr(demo, name) for demo in demos])
    columns["episode"] += np.repeat(offsets, [len(demo) for demo in demos])
    return Demo(**columns)
