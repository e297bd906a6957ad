"""The promise, over random scenes and call orders, against the game's own log.

Each agent's rows read FIRST, MID..., then one LAST or ABORT. Each action lands once, in the episode
that it was chosen for. A reset begins an episode only if none is suitable. Nothing is invented.
"""

import itertools
from dataclasses import dataclass, field

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mlagents_envs.base_env import ActionTuple

from support.probe import scene_from
from unitybridge import AgentPool, StepKind, UnityEnv, wrap
from unitybridge.testing import FakePlayer, FakeUnityEnvironment

pytestmark = pytest.mark.filterwarnings("ignore::unitybridge.BridgeWarning")
seeded = settings(max_examples=120, derandomize=True, deadline=None, database=None)


@st.composite
def agents(draw):
    period = draw(st.sampled_from([0, 1, 1, 2, 5]))
    ends = draw(st.integers(1, 4))
    delay = draw(st.sampled_from([0, 0, 1, 3]))
    return {
        "period": period,
        "offset": draw(st.integers(0, max(period - 1, 0))),
        "act_between": draw(st.booleans()),
        "request_on_begin": period == 0,
        "request_on_action": period == 0,
        # With a limit in steps, an agent that a RESET has silenced comes back by itself.
        "max_step": draw(st.sampled_from([7, 12] if period == 0 else [0, 0, 7, 12])),
        "end_after_actions": ends,
        "end_kind": draw(st.sampled_from(["end", "interrupt"])),
        "end_delay_frames": delay,
        "end_calls": draw(st.sampled_from([1, 1, 3])),
        "end_reward": 1000,
    }


@st.composite
def scenes(draw, most_agents):
    plans = draw(st.lists(agents(), min_size=1, max_size=most_agents))
    timeline = []
    for _ in range(draw(st.integers(0, 2))):
        when = {"frame": draw(st.integers(2, 20)), "every": draw(st.sampled_from([11, 17]))}
        entry = {**when, "agent": draw(st.integers(0, len(plans) - 1))}
        what = draw(st.sampled_from(["end", "add_reward", "blink", "end_in_observe"]))
        if what == "blink":
            timeline += [{**entry, "op": "disable"}, {**entry, "op": "enable"}]
        elif what != "end_in_observe":
            timeline.append({**entry, "op": what, "value": 0.5})
        elif entry["agent"] < len(plans) - 1:
            timeline.append({**entry, "op": "end", "during_observe_of": len(plans) - 1})
    return {"agents": plans, "timeline": timeline}


@dataclass(eq=False)
class Seen:
    """One episode as Python was told it."""

    observations: list
    early_reward: float
    clean: bool | None
    run: int = 0
    rewards: list = field(default_factory=list)
    actions: list = field(default_factory=list)
    end: str | None = None


def check(seen, logs, *, single_step, quick):
    """Probes observe [index, begins, ...], which names the game's episode."""
    games = [{} for _ in logs]
    for game, log in zip(games, logs, strict=True):
        for episode in log.episodes():
            game.setdefault(int(episode.agent.split()[1]), []).append(episode)
    played = set()
    for ours in seen:
        index, begins = map(int, ours.observations[0][:2])
        theirs = games[ours.run][index][begins - 1]
        if ours.actions:
            assert id(theirs) not in played, "two of Python's episodes are one of the game's"
            played.add(id(theirs))
        assert quick or (ours.clean and logs[ours.run].resets == 1)
        played_out = ours.end in ("aborted", None) and not quick
        check_rows(ours, theirs, single_step, played_out)
        check_actions(ours, theirs, single_step, played_out)
    sent = {action for ours in seen for action in ours.actions}
    for theirs in (each for game in games for episodes in game.values() for each in episodes):
        if id(theirs) not in played and not inherits_actions(theirs):
            assert not sent & {a for [a] in theirs.actions}, "an action left its episode"


def inherits_actions(episode):
    """ML-Agents keeps a waiting agent's last action through a RESET. And until an agent has sent
    its first row, its RemotePolicy asks for the actions of agent 0."""
    return episode.cause in ("reset_command", "first_step", "enabled")


def check_rows(ours, theirs, single_step, played_out):
    assert ours.observations[0] == theirs.observations[0]
    assert ours.early_reward == theirs.rewards[0]
    if ours.end in ("terminated", "truncated"):
        assert theirs.reported, "a terminal was invented"
        assert (ours.end == "truncated") == (theirs.ended in ("interrupt", "max_step"))
        assert ours.observations[-1] == theirs.observations[-1]
        assert sum(ours.rewards) == pytest.approx(sum(theirs.rewards[1:]))
        # A decision in the terminal's own message is folded into it.
        assert single_step or len(theirs.observations) - len(ours.observations) in (0, 1)
    elif ours.end == "aborted" and not played_out:
        assert not theirs.reported, "a terminal was lost"
    middle = slice(1, len(ours.observations) - (ours.end in ("terminated", "truncated")))
    assert ours.observations[middle] == theirs.observations[middle]
    assert ours.rewards[: middle.stop - 1] == theirs.rewards[middle]
    assert not single_step or middle.stop == 1


def check_actions(ours, theirs, single_step, played_out):
    assert not single_step or (len(ours.actions) <= 1 and ours.clean is not False)
    if ours.clean is None and theirs.cause == "reset_command":
        return  # the stock interface has nowhere to flag these
    if ours.clean is not False:
        early = int(ours.observations[0][2])  # actions that ran before the first decision
        assert inherits_actions(theirs) or theirs.actions[:early] == [[0.0]] * early
        landed = [action for action, _ in itertools.groupby(a for [a] in theirs.actions[early:])]
        if played_out and landed[-1:] == [0]:
            del landed[-1]
        answered = len(ours.rewards)  # the last action may still be on its way
        assert landed in (ours.actions, ours.actions[:answered])


def options(single_step, quick):
    """The checks allow for the zeros that ML-Agents runs before an episode's first decision."""
    return {"single_step": single_step, "quick_reset": quick, "actions_between_decisions": False}


calls = st.lists(st.sampled_from(["step"] * 6 + ["reset", "seed", "options"]), max_size=40)


@seeded
@given(scenes(1), calls, st.booleans(), st.booleans(), st.booleans())
def test_unity_env_keeps_the_promise(scene, calls, single_step, new_ids, quick):
    player = FakePlayer(scene_from(scene, new_id_each_episode=new_ids))
    actions, seen = itertools.count(1.0), []
    with UnityEnv(player, **options(single_step, quick)) as env:
        for number, call in enumerate(["reset", *calls]):
            if call == "step" and not seen[-1].end:
                seen[-1].actions.append(next(actions))
                obs, reward, terminated, truncated, _ = env.step([seen[-1].actions[-1]])
                seen[-1].observations.append(obs.tolist())
                seen[-1].rewards.append(reward)
                seen[-1].end = "terminated" if terminated else "truncated" if truncated else None
                continue
            resets, suitable = player.log.resets, not seen or seen[-1].end
            obs, info = env.reset(
                seed=number if call == "seed" else None,
                options={"p": number} if call == "options" else None,
            )
            if quick and call != "seed":
                assert player.log.resets - resets == (call == "options" or not suitable)
            if seen and not seen[-1].end:
                seen[-1].end = "aborted"
            run = len(player.logs) - 1
            seen.append(Seen([obs.tolist()], info["reward_before_start"], info["clean_start"], run))
        check(seen, player.logs, single_step=single_step, quick=quick)


@seeded
@given(scenes(3), st.lists(st.integers(0, 15), max_size=40), st.booleans(), st.booleans())
def test_the_pool_keeps_the_promise(scene, calls, single_step, quick):
    player = FakePlayer(scene_from(scene))
    actions, seen, waiting = itertools.count(1.0), {}, set()

    def receive():
        for steps in pool.recv().values():
            assert len(set(steps.episode)) == len(steps)
            for row, episode in enumerate(steps.episode.tolist()):
                note(steps, row, episode)
            waiting.difference_update(steps.episode.tolist())
            waiting.update(steps.episode[steps.waiting].tolist())

    def note(steps, row, episode):
        obs, info, kind = steps.obs[row].tolist(), steps.info[row], steps.kind[row]
        assert (episode not in seen) == (kind == StepKind.FIRST)
        if kind == StepKind.FIRST:
            assert steps.reward[row] == 0
            seen[episode] = Seen([obs], info["reward_before_start"], info["clean_start"])
            seen[episode].run = len(player.logs) - 1
            return
        assert not seen[episode].end
        if kind == StepKind.ABORT:
            seen[episode].end = "aborted"
            return
        seen[episode].observations.append(obs)
        seen[episode].rewards.append(float(steps.reward[row]))
        assert len(seen[episode].rewards) == len(seen[episode].actions)
        if kind == StepKind.LAST:
            seen[episode].end = "truncated" if steps.truncated[row] else "terminated"

    with AgentPool(player, **options(single_step, quick)) as pool:
        pool.reset()
        for call in calls:
            if call == 0:
                pool.reset()
                waiting.clear()
            elif waiting:
                chosen = sorted(waiting, reverse=call % 2)[: 1 + call % 3]
                for episode in chosen:
                    seen[episode].actions.append(next(actions))
                pool.send(chosen, [seen[episode].actions[-1:] for episode in chosen])
                waiting.difference_update(chosen)
            else:
                receive()
        check(seen.values(), player.logs, single_step=single_step, quick=quick)
        assert player.log.resets <= 1 + calls.count(0)


@seeded
@given(scenes(3), st.lists(st.sampled_from(["step"] * 5 + ["reset"]), max_size=30), st.booleans())
def test_wrap_keeps_the_promise(scene, calls, single_step):
    stock = FakeUnityEnvironment(scene_from(scene))
    actions, seen, current = itertools.count(1.0), [], {}
    with wrap(stock, **options(single_step, quick=True)) as env:
        for call in ["reset", *calls]:
            if call == "reset":
                resets, acted = stock.log.resets, any(each.actions for each in current.values())
                env.reset()
                assert stock.log.resets - resets == (acted or not seen)
                for each in current.values():
                    each.end = "aborted"
                    if not acted:
                        seen.remove(each)  # it is shown again
                current.clear()
            else:
                for agent in env.get_steps("Probe?team=0")[0]:
                    current[agent].actions.append(next(actions))
                    action = ActionTuple(np.array([current[agent].actions[-1:]]))
                    env.set_action_for_agent("Probe?team=0", agent, action)
                env.step()
            decisions, terminals = env.get_steps("Probe?team=0")
            assert len(decisions) > 0
            assert call == "step" or len(terminals) == 0
            for steps, agent in [(each, a) for each in (terminals, decisions) for a in each]:
                obs, reward = steps[agent].obs[0].tolist(), float(steps[agent].reward)
                if agent not in current and steps is decisions:
                    seen.append(current.setdefault(agent, Seen([obs], reward, None)))
                    continue
                current[agent].observations.append(obs)
                current[agent].rewards.append(reward)
                if steps is terminals:
                    current.pop(agent).end = (
                        "truncated" if steps[agent].interrupted else "terminated"
                    )
        check(seen, [stock.log], single_step=single_step, quick=True)
