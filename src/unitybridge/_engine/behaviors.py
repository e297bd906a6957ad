"""A scene's behaviors: which of them a front end serves, and who answers for the others."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from unitybridge._values.errors import SceneError, UsageError
from unitybridge._values.specs import BehaviorSpec, SensorSpec, alike, without_team
from unitybridge._values.steps import StepKind, Steps

Policy: TypeAlias = Callable[[Steps], Any]


class Behaviors:
    """Serves every behavior that is not in `others`, or with `single` the one that `wanted` names.

    With `teams`, all teams of a behavior count as one, even if their sensors have other names.

    Attributes:
        specs: the spec of each behavior that has spoken, by its full name.
        served: the full names of those whose rows go to the front end.
        began_with_zeros: those that have begun an episode with zeros for every sensor, which a
            recurrent model cannot tell from an episode's end.
    """

    def __init__(
        self,
        others: Mapping[str, Policy] | None = None,
        wanted: str | None = None,
        *,
        single: bool = False,
        teams: bool = False,
    ) -> None:
        others = {} if others is None else others
        if not isinstance(others, Mapping) or not all(map(callable, others.values())):
            raise UsageError(
                f"others={others!r:.200} cannot be used. Pass a dict from each other behavior's "
                "name to a function that takes Steps and returns one action for each row."
            )
        self.specs: dict[str, BehaviorSpec] = {}
        self.served: list[str] = []
        self.began_with_zeros: set[str] = set()
        self.wanted = wanted
        self._others = others
        self._single, self._teams = single, teams

    @property
    def label(self) -> str | None:
        """The name of the one behavior that is served, as far as that is known."""
        return self.served[0] if self._single and self.served else self.wanted

    def meet(self, specs: Sequence[BehaviorSpec]) -> None:
        """Take in behaviors that speak for the first time in some player."""
        for spec in specs:
            known = self.specs.setdefault(spec.name, spec)
            if known != spec:
                raise SceneError(
                    f"The behavior {spec.name!r} differs between players: {_outline(known)} in one "
                    f"and {_outline(spec)} in another. Use one build for all of them."
                )
        fitting = list(filter(self._fits, self.specs))
        if self._teams and (self.served or len({*map(without_team, fitting)}) == 1):
            self._serve_teams(fitting)
            if error := self.unmatched_others():
                raise error
        if self._single and self.served:
            return
        if self._single and len(fitting) > 1:
            one = len({*map(without_team, fitting)}) == 1
            teams = " Teams that play in groups can share a UnityGroupEnv." if one else ""
            raise (SceneError if self.wanted is None else UsageError)(
                f"The scene has the behaviors {list(self.specs)}, and this env serves one. Name it "
                f"in full, as in behavior={fitting[0]!r}, and give `others` a function for each of "
                "the rest. To train them all, or if agents switch between them, use AgentPool."
                f"{teams}"
            )
        self.served = fitting

    def unmatched_others(self) -> SceneError | None:
        """The error for names in `others` that none has had, while several behaviors are served."""
        if len(self.served) < 2:
            return None
        spoken = {*self.specs, *map(without_team, self.specs)}
        names = [name for name in self._others if name not in spoken]
        if self.wanted is not None:  # then a name that is unlike the served ones may join later
            names = [name for name in names if difflib.get_close_matches(str(name), self.served)]
        if not names:
            return None
        cure = "leave it out of others and answer its rows yourself"
        if self._teams:
            cure = f"pass behavior={without_team(self.served[0])!r}, or the full name of one team"
        return SceneError(
            f"others names {names!r:.200}, but no such behavior has spoken, so your own actions "
            f"would play all of {self.served}. Spell it as one of those. If it is another behavior "
            f"that joins later, {cure}."
        )

    def note_starts(self, name: str, steps: Steps) -> None:
        batches = steps.obs.values() if isinstance(steps.obs, dict) else [steps.obs]
        for row in steps.info_by_row:
            is_first = steps.kind.item(row) == StepKind.FIRST
            if is_first and not any(np.count_nonzero(batch[row]) for batch in batches):
                self.began_with_zeros.add(name)

    def with_served_keys(self, name: str, steps: Steps) -> Steps:
        """With `teams`, give a team's sensors the first served team's keys, in place."""
        if self._teams and self.served and isinstance(steps.obs, dict) and name != self.served[0]:
            first = self.specs[self.served[0]]
            if without_team(name) == without_team(first.name) and alike(self.specs[name], first):
                keys = (sensor.key for sensor in first.observed)
                steps.obs = dict(zip(keys, steps.obs.values(), strict=True))
        return steps

    def policy(self, name: str) -> Policy:
        if policy := self._others.get(name) or self._others.get(without_team(name)):
            return lambda steps: policy(self.with_served_keys(name, steps))
        if not self.served:
            raise UsageError(
                f"No behavior named {self.wanted!r:.200} has spoken; the scene has "
                f"{list(self.specs)}. Pass one of those as `behavior`. If yours only appears "
                "later, give `others` a function for each of them."
            )
        raise SceneError(
            f"This env serves {self.served[0]!r}, but agents of {name!r} want actions too, and "
            f"Unity cannot go on without them. Pass others={{{name!r}: function}}, or use "
            "AgentPool."
        )

    def _serve_teams(self, fitting: list[str]) -> None:
        first = self.specs[(self.served or fitting)[0]]
        teams = [name for name in fitting if without_team(name) == without_team(first.name)]
        for spec in map(self.specs.__getitem__, teams):
            if not alike(spec, first):
                raise SceneError(
                    f"{first.name!r} has {_outline(first)}, but {spec.name!r} has "
                    f"{_outline(spec)}, so they cannot share a batch. Pass "
                    f"behavior={first.name!r} and others={{{spec.name!r}: function}}."
                )
        self.served = teams

    def _fits(self, name: str) -> bool:
        if self.wanted is None:
            return name not in self._others and without_team(name) not in self._others
        if name in self._others:
            return name == self.wanted
        return self.wanted in (name, without_team(name))


def _outline(spec: BehaviorSpec) -> str:
    sensors = ", ".join(f"{each.key} {each.shape} {each.dtype}" for each in spec.sensors)
    return f"[{sensors}] with {spec.actions}"


def refuse_change(old: BehaviorSpec, new: BehaviorSpec) -> None:
    """Raise if a behavior is not as it was in an earlier launch of the same source."""
    if old == new:
        return
    before, after = ({each.key: each for each in spec.sensors} for spec in (old, new))
    changes = [
        f"the sensor {key!r} was {_shape(before.get(key))} and is {_shape(after.get(key))}"
        for key in before | after
        if before.get(key) != after.get(key)
    ]
    if old.actions != new.actions:
        changes.append(f"the actions were {old.actions} and are {new.actions}")
    raise SceneError(
        f"The behavior {new.name!r} has changed since the player last ran: "
        f"{', and '.join(changes) or 'its sensors have another order'}. This env's spaces, and a "
        "model made for them, no longer fit. Open a new env, after undoing the change if you want "
        "to keep the model."
    )


def _shape(sensor: SensorSpec | None) -> str:
    return "absent" if sensor is None else f"{sensor.shape} {sensor.dtype}"
