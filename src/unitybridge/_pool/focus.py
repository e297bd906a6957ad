"""Which behavior a single-behavior front end shows, and who answers for the others."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from unitybridge._values.errors import BridgeError, SceneError, UsageError
from unitybridge._values.steps import Steps

Policy: TypeAlias = Callable[[Steps], Any]


class Focus:
    """`name` is the shown behavior's full name, once it has spoken."""

    def __init__(self, behavior: str | None, others: Mapping[str, Policy] | None) -> None:
        others = {} if others is None else others
        if not isinstance(others, Mapping) or not all(map(callable, others.values())):
            raise UsageError(
                f"others={others!r} cannot be used. Pass a dict from each other behavior's name "
                "to a function that takes Steps and returns one action for each row."
            )
        self.name: str | None = None
        self._wanted = behavior
        self._others = others
        self._heard: list[str] = []

    @property
    def label(self) -> str | None:
        return self.name or self._wanted

    def hear(self, names: Iterable[str]) -> None:
        """Meet behaviors that speak for the first time."""
        self._heard += [name for name in names if name not in self._heard]
        if self.name is not None:
            return
        fitting = [name for name in self._heard if self._fits(name)]
        if len(fitting) > 1:
            error = SceneError if self._wanted is None else UsageError
            raise error(
                f"The scene has the behaviors {self._heard}, and this env serves one. Name it in "
                f"full, as in behavior={fitting[0]!r}, and give `others` a function for each of "
                "the rest. To train them all, use AgentPool or a PettingZoo env."
            )
        self.name = fitting[0] if fitting else None

    def policy(self, name: str) -> Policy:
        policy = self._others.get(name) or self._others.get(_without_team(name))
        if policy is None:
            raise self._unserved(name)
        return policy

    def _fits(self, name: str) -> bool:
        if self._wanted is None:
            return name not in self._others and _without_team(name) not in self._others
        if name in self._others:
            return name == self._wanted
        return self._wanted in (name, _without_team(name))

    def _unserved(self, name: str) -> BridgeError:
        if self.name is None:
            return UsageError(
                f"No behavior named {self._wanted!r} has spoken; the scene has {self._heard}. Pass "
                f"one of those as `behavior`. If {self._wanted!r} only appears later, give "
                "`others` a function for each of them."
            )
        return SceneError(
            f"This env serves {self.name!r}, but agents of {name!r} want actions too, and Unity "
            f"cannot go on without them. Pass others={{{name!r}: function}}, or use AgentPool."
        )


def _without_team(name: str) -> str:
    return name.partition("?team=")[0]
