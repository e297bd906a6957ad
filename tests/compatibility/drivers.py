"""For each front end, how to make the calls of a case. Only the released API is used."""

from unittest import mock

import numpy as np
from mlagents_envs.base_env import ActionTuple

import unitybridge


def opponent(steps):
    return steps.obs[:, 2:3] + 0.5


class Driver:
    """Each call returns what the front end returned."""

    def __init__(self, case, sources, rng):
        self.case, self.rng, self.over = case, rng, False
        self.options = dict(case["options"])
        if case["opponent"]:
            self.options |= {"behavior": "Probe", "others": {"Opponent": opponent}}
        self.env = self.open(sources)

    def action(self, *batch):
        branches = self.case["players"][0]["agents"][0]["branches"]
        if not branches:
            return self.rng.integers(-8, 8, (*batch, 1)).astype(np.float32) / 8
        values = self.rng.integers(0, branches, (*batch, len(branches)))
        return values[..., 0] if len(branches) == 1 else values

    def call(self, name):
        match name:
            case "step" if not self.over:
                return self.step()
            case "seed":
                return self.reset(seed=int(self.rng.integers(0, 3)))
            case "options":
                return self.reset(options={"x": int(self.rng.integers(1, 9))})
            case "bad_action":
                return self.bad_action()
            case "special":
                return self.special()
        return self.reset()

    def reset(self, **arguments):
        self.over = False
        return self.env.reset(**arguments)

    def bad_action(self):
        return self.env.step("left")

    def special(self):
        """A call that only this front end has. By default a step, even after the end."""
        return self.step()


class Env(Driver):
    def open(self, sources):
        return unitybridge.UnityEnv(sources[0], **self.options)

    def step(self):
        outcome = self.env.step(self.action())
        self.over = outcome[2] or outcome[3]
        return outcome


class Vector(Driver):
    def open(self, sources):
        return unitybridge.UnityVectorEnv(sources, autoreset_mode=self.case["mode"], **self.options)

    def step(self):
        outcome = self.env.step(self.action(self.env.num_envs))
        ended = outcome[2] | outcome[3]
        if self.case["mode"] == "DISABLED" and ended.any():
            return outcome, self.env.reset(options={"reset_mask": ended})
        return outcome

    def special(self):
        count = self.env.num_envs
        if self.rng.random() < 0.5:
            return self.reset(seed=self.rng.integers(0, 50, count).tolist())
        return self.reset(options={"reset_mask": self.rng.random(count) < 0.7})


class Pool(Driver):
    def open(self, sources):
        self.waiting, self.latest = {}, []
        return unitybridge.AgentPool(sources, **self.options)

    def reset(self, **arguments):
        self.waiting = {}
        return super().reset(**arguments)

    def step(self):
        """Answers in parts and in any order, and now and then leaves some waiting."""
        for name, episodes in self.waiting.items():
            order = self.rng.permutation(episodes) if self.rng.random() < 0.5 else episodes
            keep = int(self.rng.random() < 0.1)
            self.waiting[name] = list(order[:keep])
            for part in np.array_split(order[keep:], self.rng.integers(1, 3)):
                self.env.send(part, self.action(len(part)))
        batch = self.env.recv()
        self.latest = [episode for steps in batch.values() for episode in steps.episode.tolist()]
        for name, steps in batch.items():
            earlier = [each for each in self.waiting.get(name, ()) if each not in self.latest]
            self.waiting[name] = earlier + steps.episode[steps.waiting].tolist()
        return batch

    def bad_action(self):
        return self.env.send([10**6], self.action(1))

    def special(self):
        chosen = self.latest[-1:]
        self.env.restart(chosen, seed=7, options={"x": 2})
        self.waiting = {
            name: [each for each in episodes if each not in chosen]
            for name, episodes in self.waiting.items()
        }


class Wrap(Driver):
    def open(self, sources):
        return unitybridge.wrap(sources[0], **self.options)

    def shown(self):
        return {name: self.env.get_steps(name) for name in self.env.behavior_specs}

    def reset(self, **arguments):
        self.env.reset(force=bool(arguments))
        return self.shown()

    def step(self):
        for name, (decisions, _) in self.shown().items():
            action = self.action(len(decisions))
            part = "continuous" if action.dtype == np.float32 else "discrete"
            action = action[:, None] if action.ndim == 1 else action
            self.env.set_actions(name, ActionTuple(**{part: action}))
        return self.special()

    def bad_action(self):
        return self.env.set_actions("Nobody", None)

    def special(self):
        self.env.step()
        return self.shown()


class Parallel(Driver):
    def open(self, sources):
        return unitybridge.UnityParallelEnv(sources[0], **self.options)

    def step(self):
        outcome = self.env.step({name: self.action() for name in self.env.agents})
        self.over = not self.env.agents
        return outcome, self.env.agents


class Aec(Driver):
    def open(self, sources):
        return unitybridge.UnityAECEnv(sources[0], **self.options)

    def shown(self):
        env = self.env
        self.over = not env.agents
        turn = None if self.over else (env.agent_selection, env.last())
        return turn, env.agents, env.rewards, env.terminations, env.truncations, env.infos

    def reset(self, **arguments):
        super().reset(**arguments)
        return self.shown()

    def step(self):
        ended = self.over or any(self.env.last()[2:4])
        self.env.step(None if ended else self.action())
        return self.shown()


class Sb3(Driver):
    def open(self, sources):
        from unitybridge.sb3 import UnityVecEnv

        return UnityVecEnv(sources, **self.options)

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.env.seed(seed)
        self.env.set_options(options)
        return self.env.reset(), self.env.reset_infos

    def step(self):
        return self.env.step(self.action(self.env.num_envs)), self.env.reset_infos


class TorchRL(Driver):
    def open(self, sources):
        from unitybridge.torchrl import UnityTorchRLEnv

        return UnityTorchRLEnv(sources, **self.options)

    def reset(self, seed=None, **arguments):
        if seed is not None:
            self.env.set_seed(seed)
        self.rows = self.env.reset(**arguments)
        return self.rows.to_dict()

    def step(self):
        self.rows["action"] = self.action(*self.env.batch_size)
        stepped, self.rows = self.env.step_and_maybe_reset(self.rows)
        return stepped.to_dict(), self.rows.to_dict()

    bad_action = step


class RLlib(Driver):
    def open(self, sources):
        from unitybridge.rllib import UnityMultiAgentEnv

        config = {"source": sources[0], "horizon": 7, "lossy_cuts": True, **self.options}
        if self.case["number"] % 2:
            config["group_reward_weight"] = 0.5
        with mock.patch("secrets.randbits", return_value=5):  # each env draws its player's seed
            return UnityMultiAgentEnv(config)

    def reset(self, **arguments):
        outcome = super().reset(**arguments)
        self.asked = list(outcome[0])
        return outcome

    def step(self):
        outcome = self.env.step({name: self.action() for name in self.asked})
        obs, _, terminated, truncated, _ = outcome
        self.asked = [name for name in obs if not (terminated[name] or truncated[name])]
        self.over = terminated["__all__"] or truncated["__all__"]
        return outcome, self.env.agents


DRIVERS = {
    each.__name__.lower(): each
    for each in (Env, Vector, Pool, Wrap, Parallel, Aec, Sb3, TorchRL, RLlib)
}
