"""`wrap` around a live `UnityEnvironment`, whose class may have methods of its own.

A call goes to that env first, so that its overrides run. Their `super()` then reaches `WrappedEnv`
in place of the stock class.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NoReturn

from mlagents_envs.environment import UnityEnvironment

from unitybridge._front.stock.wrapped_env import WrappedEnv
from unitybridge._values.errors import UsageError
from unitybridge._values.options import Options
from unitybridge._values.specs import Layout


class WrappedLiveEnv(WrappedEnv):
    """Takes the arguments of the env's own methods, and returns what they return."""

    def __init__(self, env: Any, options: Options, *, layout: Layout | None) -> None:
        super().__init__(env, options, layout=layout)
        self._force = False
        env._wrapped, env._env_state, env._env_specs = self, self._env_state, self._env_specs
        own = type(env)
        bases = (_ExactBase,) if own is UnityEnvironment else (own, _ExactBase)
        env.__class__ = type(own.__name__, bases, {"__module__": own.__module__})

    def __setattr__(self, name: str, value: Any) -> None:
        """The env's own attributes are set on it, where its overrides read them."""
        is_envs = not name.startswith("_") and not hasattr(type(self), name)
        if is_envs and hasattr(self._source, name):
            setattr(self._source, name, value)
        else:
            super().__setattr__(name, value)

    @property
    def behavior_specs(self) -> Mapping[str, Any]:
        specs: Mapping[str, Any] = self._source.behavior_specs
        return specs

    def reset(self, *args: Any, force: bool = False, **kwargs: Any) -> Any:
        self._force = force
        try:
            return self._source.reset(*args, **kwargs)
        finally:
            self._force = False

    def step(self, *args: Any, **kwargs: Any) -> Any:
        return self._source.step(*args, **kwargs)

    def get_steps(self, *args: Any, **kwargs: Any) -> Any:
        return self._source.get_steps(*args, **kwargs)

    def set_actions(self, *args: Any, **kwargs: Any) -> Any:
        return self._source.set_actions(*args, **kwargs)

    def set_action_for_agent(self, *args: Any, **kwargs: Any) -> Any:
        return self._source.set_action_for_agent(*args, **kwargs)


class _ExactBase(UnityEnvironment):  # type: ignore[misc]
    """Comes between the env's own classes and the stock one."""

    _wrapped: WrappedLiveEnv

    def reset(self) -> None:
        WrappedEnv.reset(self._wrapped, force=self._wrapped._force)
        self._is_first_message = False
        self._env_actions.clear()

    def step(self) -> None:
        while self._env_actions:  # those that were given to the stock class by name
            WrappedEnv.set_actions(self._wrapped, *self._env_actions.popitem())
        WrappedEnv.step(self._wrapped)

    def get_steps(self, behavior_name: str) -> tuple[Any, Any]:
        return WrappedEnv.get_steps(self._wrapped, behavior_name)

    def set_actions(self, behavior_name: str, action: Any) -> None:
        WrappedEnv.set_actions(self._wrapped, behavior_name, action)

    def set_action_for_agent(self, behavior_name: str, agent_id: int, action: Any) -> None:
        WrappedEnv.set_action_for_agent(self._wrapped, behavior_name, agent_id, action)

    def _generate_reset_input(self) -> NoReturn:
        raise self._bypassed("reset")

    def _generate_step_input(self, vector_action: Any) -> NoReturn:
        self._env_actions.clear()  # stock has just filled it with zeros
        raise self._bypassed("step")

    def _bypassed(self, method: str) -> UsageError:
        return UsageError(
            f"UnityEnvironment.{method} was called directly on a wrapped {type(self).__name__}, "
            f"which would lose track of its episodes. In a subclass, call super().{method}(). "
            "Nothing was sent."
        )
