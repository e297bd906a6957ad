"""The loops that are timed. Each imports its own library, since stock's Python has no other.

`step` is all that is timed. `seen` turns the latest step's result into frames, to be checked.
"""

import threading
import time

import numpy as np

from load.script import ACTION_CYCLE, GROUP_REWARD, Frame


class Loop:
    players = 1
    replies_per_step = 1

    def __init__(self, script, ports):
        self.script = script
        self.steps = 0
        self.env = self.open(ports)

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

    def open(self, ports):
        from mlagents_envs.base_env import ActionTuple

        part = "discrete" if self.script.scene.masks else "continuous"
        self.actions = [ActionTuple(**{part: each}) for each in self.script.actions]
        env = self.connect(ports[0])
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

    def open(self, ports):
        import unitybridge

        self.actions = [np.tile(each, (self.players, 1)) for each in self.script.actions]
        players = [unitybridge.Player(port=port) for port in ports]
        env = unitybridge.UnityVectorEnv(players, single_step=self.single_step)
        env.reset()
        return env

    def step(self, turn):
        self.result = self.env.step(self.actions[turn])

    def seen(self):
        obs, reward, terminated, _, info = self.result
        for own in np.arange(len(obs)).reshape(self.players, -1):
            forbidden = ~info["action_mask"][own] if "action_mask" in info else None
            yield Frame([obs[own]], reward[own], terminated[own], forbidden)


class SingleStep(Vector):
    single_step = True


class TwoPlayers(Vector):
    players = 2


class Groups(Vector):
    def open(self, ports):
        import unitybridge

        env = unitybridge.UnityGroupEnv(unitybridge.Player(port=ports[0]))
        self.actions = [each.reshape(env.action_space.shape) for each in self.script.actions]
        env.reset()
        return env

    def seen(self):
        obs, _, terminated, _, info = self.result
        np.testing.assert_equal(info["group_reward"], GROUP_REWARD)
        ended = terminated.repeat(self.script.scene.members)
        yield Frame([np.concatenate(obs["members"])], info["member_reward"].ravel(), ended, None)


class Pool(Loop):
    def open(self, ports):
        import unitybridge

        pool = unitybridge.AgentPool(unitybridge.Player(port=ports[0]))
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
    def open(self, ports):
        import unitybridge

        self.actions = [each[0] for each in self.script.actions]
        return unitybridge.UnityEnv(unitybridge.Player(port=ports[0]), single_step=True)

    def step(self, turn):
        self.env.reset()
        self.result = self.env.step(self.actions[turn])

    def seen(self):
        obs, reward, terminated, _, _ = self.result
        yield Frame([obs[None]], np.array([reward]), np.array([terminated]), None)


class Echo(Loop):
    """The limit: grpcio's own thread sends a prepared reply, and nothing is decoded."""

    def open(self, ports):
        from unitybridge._links.bell import Bell
        from unitybridge._links.server import Server
        from unitybridge._protocol import replies
        from unitybridge._values.actions import Actions

        def reply(actions):
            parts = (
                (actions[:, :0], actions)
                if actions.dtype == np.int32
                else (actions, actions[:, :0])
            )
            return replies.step(dict.fromkeys(self.script.names, Actions(*parts)), b"")

        self.replies = [reply(each) for each in self.script.actions]
        self.deadline, self.held = 0.0, threading.Semaphore(0)
        server = Server(ports[0], 2**28, self.heard, Bell())
        for answer in (replies.greeting(0, 1), replies.reset(b"")):
            self.held.acquire()
            server.answer(answer)
        self.held.acquire()
        return server

    def heard(self, message):
        if time.perf_counter() < self.deadline:
            self.answer()
        else:
            self.held.release()

    def answer(self):
        self.steps += 1
        self.env.answer(self.replies[(self.steps - 1) % ACTION_CYCLE])

    def run(self, seconds):
        self.deadline = time.perf_counter() + seconds
        self.answer()
        self.held.acquire()

    def seen(self):
        return None

    def close(self):
        self.env.stop()


LOOPS = {
    "stock": Stock,
    "stock_episodes": StockEpisodes,
    "unwrapped": Stock,
    "wrap": Wrap,
    "wrap_player": WrapPlayer,
    "vector": Vector,
    "single_step": SingleStep,
    "two_players": TwoPlayers,
    "groups": Groups,
    "pool": Pool,
    "episodes": Episodes,
    "echo": Echo,
}
