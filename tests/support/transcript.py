"""What a front end told its user about a scene of Probes, to be held against the game's log."""

import itertools
import signal
from dataclasses import dataclass, field

import numpy as np
import pytest

from support.package_probe import PackageScene, scene_of
from support.probe import scene_from
from unitybridge import StepKind
from unitybridge.testing import FakePlayer


def probes(*agents, level=0, timeline=(), fields=None, player=None, **shared):
    """A player of Probes. `shared` are their parameters, and `fields` the Scene's."""
    if level:
        scene = PackageScene(
            scene_of(*agents, timeline=timeline, level=level, **shared), **fields or {}
        )
    else:
        scene = scene_from(scene_of(*agents, timeline=timeline, **shared), **fields or {})
    return FakePlayer(scene, **player or {})


def lengths(*actions):
    """Agents whose episodes take so many actions."""
    return [{"end_after_actions": each} for each in actions]


def first_launch_fails(frame, fault="crash"):
    """Fields for `probes`."""
    return {"timeline": {frame: lambda scene: scene.launch or getattr(scene, fault)()}}


def ctrl_c_in(frames):
    """Fields for `probes`: an in-process game interrupts the Python that waits for it."""
    return {"timeline": dict.fromkeys(frames, lambda _: signal.raise_signal(signal.SIGINT))}


class Stubborn:
    """An env whose `step` is tried again after each Ctrl-C."""

    def __init__(self, env):
        self.env, self.interrupts = env, 0

    def __getattr__(self, name):
        return getattr(self.env, name)

    def step(self, actions):
        while True:
            try:
                return self.env.step(actions)
            except KeyboardInterrupt:
                self.interrupts += 1


@dataclass
class Told:
    """One episode. `ending` is terminated, truncated, aborted, or None if a reset cut it off."""

    player: int
    clean: bool
    observations: list
    rewards: list = field(default_factory=list)
    actions: list = field(default_factory=list)
    ending: str | None = None


class Transcript:
    """Episodes go by any key that is unique while they are open: a slot, a name, an id.

    Every action is a number of its own and never zero, so the log shows where each one landed.
    """

    def __init__(self, *, single_step=False, numbers=None):
        self.single_step = single_step
        self.episodes = []
        self.open = {}
        self._numbers = numbers or itertools.count(1)

    def begin(self, key, obs, info, player=0):
        assert key not in self.open
        self.open[key] = Told(player, bool(info["clean_start"]), [obs.tolist()])
        self.episodes.append(self.open[key])

    def act(self, key):
        self.open[key].actions.append(float(next(self._numbers)))
        return self.open[key].actions[-1:]

    def outcome(self, key, obs, reward, terminated, truncated, info):
        told = self.open[key]
        assert not (terminated and truncated)
        if info.get("aborted"):
            # With single_step the newest observation can be that of a repeat, in the same episode.
            same = slice(2 if self.single_step else None)
            assert (obs.tolist()[same], reward, truncated) == (told.observations[-1][same], 0, True)
            self.open.pop(key).ending = "aborted"
            return
        told.observations.append(obs.tolist())
        told.rewards.append(reward)
        assert len(told.rewards) == len(told.actions)
        if terminated or truncated:
            self.open.pop(key).ending = "terminated" if terminated else "truncated"

    def count(self, *endings):
        return sum(told.ending in endings for told in self.episodes)

    def check(self, players):
        """Each episode that was acted in is one of the game's, and the game played no other."""
        for index, player in enumerate(players):
            played = [each for log in player.logs for each in log.episodes()]
            for told in self.episodes:
                if told.player == index and told.actions:
                    _compare(told, played.pop(_find(told, played)), self.single_step)
            assert not [each for each in played if _ours(each)]


def _ours(played):
    """Its actions from its first row on. Before that, ML-Agents repeats zeros or stale ones."""
    actions = played.actions[int(played.observations[0][2]) :] if played.observations else []
    return [value for value, _ in itertools.groupby(action[0] for action in actions) if value]


def _find(told, played):
    alike = [at for at, each in enumerate(played) if each.observations[:1] == told.observations[:1]]
    assert alike, f"the game never showed {told}"
    # Launches repeat each other's first observations.
    return max(alike, key=lambda at: (told.actions[0] in _ours(played[at]), not _ours(played[at])))


def _compare(told, played, single_step):
    observations, rewards = list(played.observations), list(played.rewards)
    finished = told.ending in ("terminated", "truncated")
    if finished:
        assert played.reported
        assert (told.ending == "truncated") == (played.ended in ("interrupt", "max_step"))
        # A decision in its terminal's own message is folded into it, as are single_step's repeats.
        unanswered = len(observations) == len(told.observations) + 1
        if single_step or (unanswered and observations[-1][2] == observations[-2][2]):
            kept = len(told.observations) - 1
            observations[kept:], rewards[kept:] = observations[-1:], [sum(rewards[kept:])]
    else:
        del observations[len(told.observations) :], rewards[len(told.observations) :]
    assert told.observations == observations
    assert told.rewards == pytest.approx(rewards[1:], rel=1e-6)
    if told.clean:
        landed = _ours(played)
        assert landed == told.actions or (not finished and landed == told.actions[:-1])


def play_pool(pool, transcript, rounds, shuffle=None):
    """Answer everyone for so many batches. With a generator, in two parts and in any order."""
    for _ in range(rounds):
        for behavior, steps in pool.recv().items():
            _note_rows(transcript, steps)
            waiting = steps.episode[steps.waiting]
            parts = (
                [waiting] if shuffle is None else np.array_split(shuffle.permutation(waiting), 2)
            )
            for part in parts:
                assert pool.action_space(behavior).shape == (1,)
                pool.send(part, [transcript.act(episode) for episode in part])


def _note_rows(transcript, steps):
    assert len(set(steps.episode.tolist())) == len(steps)
    for row, (episode, kind) in enumerate(zip(steps.episode, steps.kind, strict=True)):
        obs, reward, info = steps.obs[row], steps.reward[row], steps.info[row]
        if kind == StepKind.FIRST:
            assert reward == 0
            transcript.begin(episode, obs, info, steps.player[row])
        else:
            cut = steps.truncated[row] or kind == StepKind.ABORT
            transcript.outcome(episode, obs, reward, kind == StepKind.LAST and not cut, cut, info)


def slot_info(info, slot):
    """One slot's share of a vector env's info."""
    return {key: info[key][slot] for key in info if key[0] != "_" and info[f"_{key}"][slot]}


class VectorDriver:
    """Uses a vector env as its autoreset mode asks. `players` holds each slot's player."""

    def __init__(self, env, transcript, players):
        self.env, self.transcript, self.players = env, transcript, players
        self.mode = env.metadata["autoreset_mode"].name

    def reset(self, mask=None, **arguments):
        slots = range(self.env.num_envs) if mask is None else np.flatnonzero(mask).tolist()
        options = None if mask is None else {"reset_mask": np.array(mask)}
        obs, info = self.env.reset(options=options, **arguments)
        for slot in slots:
            self.transcript.open.pop(slot, None)
            self.transcript.begin(slot, obs[slot], slot_info(info, slot), self.players[slot])
        for slot, told in self.transcript.open.items():
            assert obs[slot].tolist() == told.observations[-1]

    def step(self):
        transcript, slots = self.transcript, range(self.env.num_envs)
        actions = [transcript.act(slot) if slot in transcript.open else [-1.0] for slot in slots]
        obs, reward, terminated, truncated, info = self.env.step(actions)
        ended = terminated | truncated
        finals = info.pop("final_info", None)
        for slot in slots:
            own, flags = slot_info(info, slot), (terminated[slot], truncated[slot])
            if slot not in transcript.open:
                assert (self.mode, reward[slot], ended[slot]) == ("NEXT_STEP", 0, False)
                transcript.begin(slot, obs[slot], own, self.players[slot])
            elif ended[slot] and self.mode == "SAME_STEP":
                final = slot_info(finals, slot)
                transcript.outcome(slot, own["final_obs"], reward[slot], *flags, final)
                transcript.begin(slot, obs[slot], own, self.players[slot])
            else:
                assert not own.keys() & {"final_obs", "clean_start"}
                transcript.outcome(slot, obs[slot], reward[slot], *flags, own)
        if self.mode == "DISABLED" and ended.any():
            self.reset(ended)


def play_parallel(env, transcript, steps, **arguments):
    """Reset, and play until the game is over or so many steps are taken."""
    obs, infos = env.reset(**arguments)
    transcript.open.clear()
    for name in env.agents:
        transcript.begin(name, obs[name], infos[name])
    for _ in range(steps):
        if not env.agents:
            return
        outcome = env.step({name: transcript.act(name) for name in env.agents})
        for name in outcome[0]:
            obs, reward, terminated, truncated, info = (part[name] for part in outcome)
            if name in transcript.open:
                transcript.outcome(name, obs, reward, terminated, truncated, info)
            else:
                assert reward == 0
                transcript.begin(name, obs, info)
        assert set(env.agents) == transcript.open.keys()


def play_aec(env, transcript, steps, **arguments):
    """Reset, and play until the game is over or so many turns are taken."""
    env.reset(**arguments)
    transcript.open.clear()
    for name in env.agent_iter(steps):
        obs, reward, terminated, truncated, info = env.last()
        if name in transcript.open:
            transcript.outcome(name, obs, reward, terminated, truncated, info)
        else:
            assert reward == 0
            transcript.begin(name, obs, info)
        env.step(None if terminated or truncated else transcript.act(name))
    assert env.agents or not transcript.open
