"""What a behavior observes and does."""

from __future__ import annotations

import operator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Final, Literal

Layout = Literal["chw", "hwc"]

_PLAIN: Final = 1  # ML-Agents' DimensionProperty.None
_VARIABLE_SIZE: Final = 4
_GOAL_SIGNAL: Final = 1  # ML-Agents' ObservationType


@dataclass(frozen=True)
class SensorSpec:
    """One sensor, as Unity declares it and as we hand it out.

    Attributes:
        key: its name, made non-empty and unique.
        shape, dtype: of one observation as handed out.
        layout: an image's layout as handed out. None for other sensors.
        raw_order: the order of an uncompressed image's floats on the wire.
    """

    key: str
    shape: tuple[int, ...]
    dtype: Literal["float32", "uint8"]
    layout: Layout | None
    # Players that differ in these alone can share one env.
    name: str = field(compare=False)
    declared_shape: tuple[int, ...] = field(compare=False)
    declared_layout: Layout | None = field(compare=False)
    raw_order: Layout | None = field(compare=False)
    dimension_properties: tuple[int, ...] = field(compare=False)
    observation_type: int = field(compare=False)
    compressed: bool = field(compare=False, default=False)

    @property
    def empty(self) -> bool:
        return not self.shape or 0 in self.shape

    @property
    def has_entities(self) -> bool:
        """Whether it is declared as a Buffer Sensor is: a variable number of plain rows."""
        return len(self.shape) == 2 and self.dimension_properties == (_VARIABLE_SIZE, _PLAIN)

    @property
    def is_goal(self) -> bool:
        return self.observation_type == _GOAL_SIGNAL

    @property
    def is_camera(self) -> bool:
        """Whether it is an image that Unity renders, as far as its name tells."""
        name = self.key.lower()
        computed = any(word in name for word in ("grid", "onehot", "match3"))
        return self.layout is not None and ("camera" in name or not computed)


@dataclass(frozen=True)
class ActionSpec:
    continuous: int
    branches: tuple[int, ...]


@dataclass(frozen=True)
class BehaviorSpec:
    """`sensors` holds all of them in wire order, which is also the order of a model's inputs."""

    name: str
    sensors: tuple[SensorSpec, ...]
    actions: ActionSpec

    @cached_property
    def observed(self) -> tuple[SensorSpec, ...]:
        """The sensors that are handed out: one as a bare array, several as a dict by key."""
        return tuple(sensor for sensor in self.sensors if not sensor.empty)


def alike(one: BehaviorSpec, other: BehaviorSpec) -> bool:
    """Whether one model can play both. It takes the sensors in order, whatever their names."""
    sensors = ([replace(each, key="") for each in spec.sensors] for spec in (one, other))
    return one.actions == other.actions and operator.eq(*sensors)


def without_team(behavior: str) -> str:
    """`Soccer` for `Soccer?team=1`."""
    return behavior.partition("?team=")[0]


def team_of(behavior: str) -> int:
    """1 for `Soccer?team=1`."""
    team = behavior.rpartition("?team=")[2]
    return int(team) if team.removeprefix("-").isdecimal() else 0
