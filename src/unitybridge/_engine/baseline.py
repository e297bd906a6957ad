"""The environment parameters as they were before an evaluation's cases changed them.

ML-Agents can change a parameter, but never unset one. Only a new launch does that.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from unitybridge._engine.context import Context
from unitybridge._engine.reset_options import ResetOptions
from unitybridge._engine.resets import has_package
from unitybridge._engine.supervisor import Supervisor
from unitybridge._values.errors import UsageError
from unitybridge._values.seeds import fold_seed


class Baseline:
    """One player's parameters at one moment, and what that player can do with a case.

    Attributes:
        values: the parameters that it has been sent, or is about to be.
        package: whether all its served agents have the Unity package.
        arenas: whether any is in an `EpisodeArena`.
        population: its number of slots, where those are agents.
        seed, time_scale: those of its launch. The time scale is None if Python has sent none.
        has_samplers: whether `set_parameters` has given any parameter a sampler.
    """

    def __init__(self, player: Supervisor, context: Context) -> None:
        self._player, self._context = player, context
        self._settings = player.channels.parameter_settings()
        self._launches = player.history.launches
        self.values = {name: each.shown() for name, each in self._settings.items()}
        self.package, self.population = has_package(player.connection), player.population
        self.arenas = any(each.arena for each in player.connection.package.hooked.values())
        self.seed, self.time_scale = player.connection.seed, player.channels.time_scale()
        self.time_scale = self.time_scale or player.source.time_scale
        self.has_samplers = any(each.is_sampler for each in self._settings.values())
        self._samplers_seeded = False

    def units(self, slots: Sequence[tuple[str, int]], count: int) -> list[list[int]]:
        """The `count` slots, divided into those that can only begin together.

        `slots` is as in `Pool.reset`. Outside arenas, nothing says who plays with whom.
        """
        connection = self._player.connection
        listed = (connection.served_agent(*each) for each in slots)
        agents = list(filter(None, listed)) if slots else connection.served_agents()
        arenas = [connection.package.arena_of(agent) for agent in agents]
        alone = len(connection.trackers) == 1 and not any(agent.traits.group for agent in agents)
        if not (self.package and len(agents) == count and (alone or all(arenas))):
            return [list(range(count))]
        units: dict[str | int, list[int]] = {}
        for slot, arena in enumerate(arenas):
            units.setdefault(arena or slot, []).append(slot)
        return list(units.values())

    def check(self, options: Mapping[str, Any]) -> list[str]:
        """Refuse what a reset would. Returns the names that are parameters."""
        parsed = ResetOptions(options)
        if self.package:
            parsed.for_package()
        elif parsed.left_out:
            raise UsageError(parsed.why_left_out())
        return parsed.numbers

    def restore(self, options: Mapping[str, Any] | None, seed: int | None) -> list[str]:
        """Put the parameters back, but for those that a reset with these options will set.

        With a seed, the samplers' next draws depend on that alone. Returns the names that had no
        value before, and that the player has to keep.
        """
        player, history = self._player, self._player.history
        coming = ResetOptions(options, player.index).numbers
        history.outdated |= player.channels.restore_parameters(self._settings, coming)
        if seed is not None:
            player.channels.restart_samplers(fold_seed(seed))
        elif self._samplers_seeded:  # or what follows would draw the same after each evaluation
            player.channels.restart_samplers(player.next_seed() + self._context.stats.begun)
        self._samplers_seeded = seed is not None
        history.launches = self._launches  # an evaluation's launches lead to no warning
        left = sorted(player.channels.parameters.keys() - self.values.keys() - {*coming})
        if not left:
            return []
        if not player.source._launches:
            self._context.warn(
                f"The parameters {left} had no value before a case gave them one, and ML-Agents "
                "cannot unset a parameter, so they keep that value. Give them their usual values "
                "with set_parameters() before evaluate().",
                once="unset parameters",
            )
            return left
        history.needs_launch = True
        return []
