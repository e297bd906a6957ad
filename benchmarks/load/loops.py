"""The loops that are timed. Each imports its own library, since stock's Python has no other.

`step` is all that is timed. `seen` turns the latest step's result into frames, to be checked.
"""

import time

import numpy as np

from load.script import ACTION_CYCLE, GROUP_REWARD, Frame


class Loop:
    replies_per_step = 1

    def __init__(self, script, port):
        self.script = script
        self.steps = 0
        self.env = self.open(port)

    def run(self, seconds):
        step, clock = self.step, time.perf_counter
        deadline = clock() + seconds
        while True:
            step(self.steps % ACTION_CYCLE)
            self.steps += 1
            if clock() >= deadline:
                return

    def close(self):
        self.env.close()


class Stock(Loop):
    """The least that a loop over the stock library can do."""

    def open(self, port):
        from mlagents_envs.base_env import ActionTuple

        part = "discrete" if self.script.scene.masks else "continuous"
        self.actions = [ActionTuple(**{part: each}) for each in self.script.actions]
        env = self.connect(port)
        env.reset()
        return env

    def connect(self, port):
        from mlagents_envs.environment import UnityEnvironment

        return UnityEnvironment(base_port=port)

    def step(self, turn):
        env, names = self.env, self.script.names
        for name in names:
            env.set_actions(name, self.actions[turn])
        env.step()
        self.result = [env.get_steps(name) for name in names]

    def seen(self):
        for decisions, terminals in self.result:
            ended = np.isin(decisions.agent_id, terminals.agent_id)
            reward = decisions.reward.copy()
            reward[ended] = terminals.reward
            obs = [np.rint(each * 255) if each.ndim == 4 else each for each in decisions.obs]
            masks = decisions.action_mask
            yield Frame(obs, reward, ended, np.concatenate(masks, axis=1) if masks else None)


class StockEpisodes(Stock):
    """A reset for each episode, as people write it."""

    replies_per_step = 2

    def step(self, turn):
        self.env.reset()
        self.env.get_steps(self.script.names[0])
        super().step(turn)


class Wrap(Stock):
    def connect(self, port):
        import unitybridge

        return unitybridge.wrap(super().connect(port))


class WrapPlayer(Stock):
    def connect(self, port):
        import unitybridge

        return unitybridge.wrap(unitybridge.Player(port=port))


class Vector(Loop):
    single_step = False

    def open(self, port):
        import unitybridge

        self.actions = self.script.actions
        player = unitybridge.Player(port=port)
        env = unitybridge.UnityVectorEnv(player, single_step=self.single_step)
        env.reset()
        return env

    def step(self, turn):
        self.result = self.env.step(self.actions[turn])

    def seen(self):
        obs, reward, terminated, _, info = self.result
        forbidden = ~info["action_mask"] if "action_mask" in info else None
        yield Frame([obs], reward, terminated, forbidden)


class SingleStep(Vector):
    single_step = True


class Groups(Vector):
    def open(self, port):
        import unitybridge

        env = unitybridge.UnityGroupEnv(unitybridge.Player(port=port))
        self.actions = [each.reshape(env.action_space.shape) for each in self.script.actions]
        env.reset()
        return env

    def seen(self):
        obs, _, terminated, _, info = self.result
        np.testing.assert_equal(info["group_reward"], GROUP_REWARD)
        ended = terminated.repeat(self.script.scene.members)
        yield Frame([np.concatenate(obs["members"])], info["member_reward"].ravel(), ended, None)


class Pool(Loop):
    def open(self, port):
        import unitybridge

        pool = unitybridge.AgentPool(unitybridge.Player(port=port))
        pool.reset()
        self.result = pool.recv()
        return pool

    def step(self, turn):
        for steps in self.result.values():
            self.env.send(steps.episode[steps.waiting], self.script.actions[turn])
        self.result = self.env.recv()

    def seen(self):
        for steps in self.result.values():
            decisions, terminals = steps[steps.waiting], steps[~steps.waiting]
            ended = np.isin(decisions.agent, terminals.agent)
            decisions.reward[ended] = terminals.reward
            obs = decisions.obs
            obs = list(obs.values()) if isinstance(obs, dict) else [obs]
            yield Frame(obs, decisions.reward, ended, None)


class Episodes(Loop):
    def open(self, port):
        import unitybridge

        self.actions = [each[0] for each in self.script.actions]
        return unitybridge.UnityEnv(unitybridge.Player(port=port), single_step=True)

    def step(self, turn):
        self.env.reset()
        self.result = self.env.step(self.actions[turn])

    def seen(self):
        obs, reward, terminated, _, _ = self.result
        yield Frame([obs[None]], np.array([reward]), np.array([terminated]), None)


LOOPS = {
    "stock": Stock,
    "stock_episodes": StockEpisodes,
    "unwrapped": Stock,
    "wrap": Wrap,
    "wrap_player": WrapPlayer,
    "vector": Vector,
    "single_step": SingleStep,
    "groups": Groups,
    "pool": Pool,
    "episodes": Episodes,
}
