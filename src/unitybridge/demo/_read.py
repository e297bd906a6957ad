"""From .demo files to transitions."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from unitybridge._assets import files
from unitybridge._assets.behavior import summary
from unitybridge._front import spaces
from unitybridge._protocol.describe import may_be_scrambled
from unitybridge._values.errors import UsageError
from unitybridge._values.options import Options
from unitybridge._values.specs import ActionSpec, BehaviorSpec, Layout
from unitybridge._values.steps import concatenate
from unitybridge._values.warn import warn
from unitybridge.demo import _action_sizes, _container, _records
from unitybridge.demo._container import Contents, FormatError
from unitybridge.demo._demo import ActionRecord, Demo, check_action_record
from unitybridge.demo._pair_records import pair


def read(
    path: files.PathLike,
    *,
    action_record: ActionRecord = "next",
    flatten_branches: bool = False,
    image_layout: Layout = "chw",
    raw_order: Literal["auto", "chw", "hwc"] = "auto",
    max_image_bytes: int = 2**31,
    discrete_branches: Sequence[int] | None = None,
) -> Demo:
    """Read a .demo file, or all those in a folder in the order of their names.

    A recording that was never closed, or was cut short, gives its whole records and a warning.

    The whole demo is held in memory.

    - A transition whose action is missing, out of range or not finite is left out, and a warning
      names the record.
    - A reward in an episode's first record is in no transition, so `returns` can differ from
      Unity's Mean Reward.
    - If the sizes of actuator components are uncertain, an error asks for `discrete_branches`,
      ordered by actuator name.
    - For an uncompressed image with several channels, `raw_order` is "hwc" from ML-Agents 3.0.0 to
      4.0.0, and "chw" after that.
    - In a file from 2020 or before, an episode's final `next_obs` may repeat the one before, or be
      the next episode's first. A file from before ML-Agents 0.12 is refused.

    Args:
        action_record: which record holds an observation's action. Unity's recorder puts it in the
            "next", and files that Unity converted in 2019 have it in the "same". A file from
            `write` says which it is, and is read that way whatever is passed.
        discrete_branches: each branch's size, for an agent with actuator components, whose sizes
            Unity does not record. By default they are worked out from the masks and the choices.
        flatten_branches, image_layout: as for `UnityEnv`.
        raw_order: the order of an uncompressed image's floats. Where that depends on the package's
            version, which Unity does not record, "auto" is refused.
        max_image_bytes: the most that one file's PNGs may take once decoded.

    Raises:
        UsageError: a file is no demonstration, or cannot be used. The message says what it is.
    """
    check_action_record(action_record)
    options = Options(
        image_layout=image_layout, raw_order=raw_order, max_image_bytes=max_image_bytes
    )
    reader = _DemoReader(
        action_record,
        _action_sizes.check_branches(discrete_branches),
        bool(flatten_branches),
        options,
    )
    path = files.as_path(path)
    paths = _files_in(path) if path.is_dir() else [path]
    demos = reader.read(paths)
    if not demos and path.is_dir():
        raise UsageError(
            f"The folder {path} has no .demo file{' with a record in it' if paths else ''}. "
            "Unity records into Assets/Demonstrations by default. Subfolders are not read."
        )
    if not demos:
        raise UsageError(
            f"{path} holds no whole record, so not even its spaces are known. Either no agent "
            "decided while it was recorded, or it was damaged, as by converting its line endings. "
            "Record it again, or copy it as a binary file."
        )
    demo = _join(demos)
    for message in dict.fromkeys(reader.warnings):
        warn(message)
    return demo


@dataclass
class _DemoReader:
    action_record: ActionRecord
    branches: tuple[int, ...] | None
    flattened: bool
    options: Options
    warnings: list[str] = field(default_factory=list)

    def read(self, paths: Sequence[Path]) -> dict[Path, Demo]:
        """A demo for each file that holds a record."""
        # Files with the same actions are sized together, since each may show only some choices.
        groups: dict[_action_sizes.Sizes, dict[Path, Contents]] = {}
        for path in paths:
            with _naming(path):
                # Unity makes the file at once, and fills it only when its buffer is full.
                unwritten = path.is_file() and not path.stat().st_size and len(paths) > 1
                contents = None if unwritten else _container.unpack(files.load(path, "demo"))
                if contents and contents.records:
                    groups.setdefault(_action_sizes.sizes_in(contents), {})[path] = contents
                else:
                    self.warnings.append(f"{path} holds no whole record, and is left out.")
        demos = {}
        for sizes, group in groups.items():
            actions = self._action_spec(sizes, group)
            for path, contents in group.items():
                with _naming(path):
                    demos[path] = self._demo(path, contents, actions)
        return {path: demos[path] for path in paths if path in demos}

    def _action_spec(self, sizes: _action_sizes.Sizes, group: dict[Path, Contents]) -> ActionSpec:
        path = next(iter(group))
        records = [record for contents in group.values() for record in contents.records]
        with _naming(path):
            actions = _action_sizes.find_spec(sizes, records, self.branches)
        spaces.action_space(actions, flattened=self.flattened)  # refuses too many combinations
        return actions

    def _demo(self, path: Path, contents: Contents, actions: ActionSpec) -> Demo:
        spec = _records.describe_behavior(contents, actions, self.options)
        self._check_contents(path, contents, spec)
        rows = _records.decode_infos(spec, contents, self.options)
        # What a file says of itself counts first, so a folder may mix ours with Unity's.
        action_record = contents.action_record or self.action_record
        demo, doubt = pair(spec, rows, contents.records, action_record, self.flattened)
        if doubt:
            self.warnings.append(f"{path} {doubt}")
        return demo

    def _check_contents(self, path: Path, contents: Contents, spec: BehaviorSpec) -> None:
        if contents.shortfall:
            count = len(contents.records)
            self.warnings.append(f"{path} {contents.shortfall}. Read {count:,} whole records.")
        if self.options.raw_order != "auto" or contents.raw_order:
            return
        for sensor in spec.sensors:
            if may_be_scrambled(sensor, None):
                raise UsageError(
                    f"In {path}, the sensor {sensor.key!r} holds uncompressed images, whose order "
                    "depends on the version of ML-Agents that recorded them, and a demo does not "
                    "say which. Pass raw_order='hwc' for 3.0.0 to 4.0.0, or raw_order='chw' for a "
                    "later version."
                )


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except FormatError as error:
        raise UsageError(f"{path} cannot be read: {error}") from error


def _files_in(folder: Path) -> list[Path]:
    try:
        # Hidden files are not Unity's: macOS leaves ._name.demo beside name.demo.
        names = sorted(each.name for each in folder.iterdir() if not each.name.startswith("."))
    except OSError as error:
        raise UsageError(f"{folder} cannot be read: {error.strerror}.") from error
    return [folder / name for name in names if name.lower().endswith(".demo")]


def _join(demos: dict[Path, Demo]) -> Demo:
    first_path, first = next(iter(demos.items()))
    for path, demo in demos.items():
        if (demo._spec.observed, demo._spec.actions) != (first._spec.observed, first._spec.actions):
            raise UsageError(
                f"{first_path} has {summary(first._spec)}, but {path} has {summary(demo._spec)}. "
                "They cannot form one set of transitions. Keep each behavior in its own folder."
            )
    return first if len(demos) == 1 else _concatenate(list(demos.values()))


def _concatenate(demos: Sequence[Demo]) -> Demo:
    offsets = np.cumsum([0, *(len(demo.returns) for demo in demos[:-1])])
    columns = dict(vars(demos[0]))
    for name in columns.keys() - {"flatten_branches", "_spec"}:
        columns[name] = concatenate([getattr(demo, name) for demo in demos])
    columns["episode"] += np.repeat(offsets, [len(demo) for demo in demos])
    return Demo(**columns)
