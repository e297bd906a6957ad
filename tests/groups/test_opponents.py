"""`others=` on every front end for several agents: an opponent is any function of `Steps`."""

import copy
import re

import numpy as np
import pytest

import unitybridge
from support.extras import need_pettingzoo
from support.outside import data_file
from support.unity_examples import GROUP_EXAMPLES, Member, Soccer
from unitybridge import AgentPool, SceneError, StepKind, UnityGroupEnv
from unitybridge.testing import FakePlayer, scenes

pytestmark = pytest.mark.filterwarnings("error::unitybridge.BridgeWarning")
STEPS = 40


def with_pool(player, others, act):
    with AgentPool(player, others=others) as pool:
        pool.reset()
        for _ in range(STEPS):
            [steps] = pool.recv().values()
            pool.send(steps.episode[steps.waiting], act(steps.obs[steps.waiting]))
        return pool.behaviors


def with_groups(player, others, act):
    with UnityGroupEnv(player, others=others) as env:
        obs, _ = env.reset()
        for _ in range(STEPS):
            obs, *_ = env.step(act(obs["members"]))
        return [env.behavior]


def with_parallel(player, others, act):
    need_pettingzoo()
    with unitybridge.UnityParallelEnv(player, others=others) as env:
        for _ in range(STEPS):
            if not env.agents:
                obs, _ = env.reset()
            obs, *_ = env.step({name: act(obs[name]) for name in env.agents})
        return behaviors_of(env.possible_agents)


def with_aec(player, others, act):
    need_pettingzoo()
    with unitybridge.UnityAECEnv(player, others=others) as env:
        names = set()
        for _ in range(2 * STEPS):
            if not env.agents:
                env.reset()
            names.add(env.agent_selection)
            obs, _, terminated, truncated, _ = env.last()
            env.step(None if terminated or truncated else act(obs))
        return behaviors_of(names)


def behaviors_of(names):
    return list({name.rpartition("_")[0].replace("_team", "?team=") for name in names})


every_front_end = pytest.mark.parametrize(
    "drive", [with_pool, with_groups, with_parallel, with_aec]
)


def moves(log, names):
    """Each observation of these agents that was acted on, and the action that followed it."""
    seen, pairs = {}, []
    for kind, _, agent, data in log.events:
        if kind == "disconnect":
            break
        if kind == "decision" and agent in names:
            seen[agent] = data["observation"]
        elif kind == "action" and agent in seen:
            pairs.append((seen.pop(agent), [*data["continuous"], *data["discrete"]]))
    assert len(pairs) >= STEPS
    return np.array([obs for obs, _ in pairs], np.float32), np.array([act for _, act in pairs])


def team(player, number):
    return {each.name for each in player.scene.scripts if getattr(each, "team_id", None) == number}


@every_front_end
def test_a_model_from_mlagents_learn_plays_the_other_team(drive, monkeypatch):
    runtime = pytest.importorskip("onnxruntime")
    path = data_file("3dball_continuous.onnx")
    monkeypatch.setattr(Soccer, "kind", Member)
    for name, value in {
        "observation_size": 8,
        "continuous_actions": 2,
        "discrete_branches": (),
    }.items():
        monkeypatch.setattr(Member, name, value)
    monkeypatch.setattr(
        Member,
        "collect_observations",
        lambda self, sensor: sensor.add_observation(self.random.normal(0, 0.1, 8)),
    )
    player = FakePlayer(GROUP_EXAMPLES["SoccerTwos"](1))
    others = {"SoccerTwos?team=1": unitybridge.onnx.Policy(path, deterministic=True)}

    assert drive(player, others, lambda obs: obs[..., :2]) == ["SoccerTwos?team=0"]

    obs, actions = moves(player.log, team(player, 1))
    [wanted] = runtime.InferenceSession(path).run(
        ["deterministic_continuous_actions"], {"obs_0": obs}
    )
    np.testing.assert_allclose(actions, wanted, atol=1e-5)
    obs, actions = moves(player.log, team(player, 0))
    assert actions.tolist() == obs[:, :2].tolist()


@every_front_end
def test_a_frozen_copy_of_the_learner_plays_on_while_the_learner_changes(drive):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    learner = torch.nn.Linear(3, 5).requires_grad_(False)
    frozen, player = copy.deepcopy(learner), FakePlayer(scenes.make("duel", arenas=1))

    def choose(network, obs):
        return network(torch.as_tensor(obs)).argmax(-1)

    def learn_and_act(obs):
        learner.weight.normal_()
        return choose(learner, obs)

    others = {"Runner?team=0": lambda steps: choose(frozen, steps.obs)}
    assert drive(player, others, learn_and_act) == ["Runner?team=1"]

    for number in (0, 1):
        obs, actions = moves(player.log, team(player, number))
        assert (choose(frozen, obs).tolist() == actions[:, 0].tolist()) == (number == 0)


@every_front_end
def test_an_opponent_can_change_at_each_episode(drive):
    styles = {}

    def opponent(steps):
        for episode in steps.episode[steps.kind == StepKind.FIRST].tolist():
            styles[episode] = 1 + len(styles) % 5
        return [styles[episode] for episode in steps.episode.tolist()]

    player = FakePlayer(GROUP_EXAMPLES["StrikersVsGoalie"](1))
    drive(player, {"Goalie": opponent}, lambda obs: np.ones(obs.shape[:-1], int))

    [goalie] = team(player, 1)
    played = [{a for [a] in each.actions} - {0} for each in player.log.episodes(goalie)]
    assert (
        len(played) > 3 and played[:-1] == [{each} for each in styles.values()][: len(played) - 1]
    )


@every_front_end
@pytest.mark.parametrize("name", ["Runer?team=1", "Runner?team=2", "opponent"])
def test_an_opponent_whose_name_matches_nothing_is_refused(drive, name):
    if drive is with_pool:
        drive = with_pool_of_several
    player = FakePlayer(scenes.make("duel", arenas=1))
    with pytest.raises(SceneError, match=rf"{re.escape(name)}.*Runner\?team=1.*Spell"):
        drive(player, {name: print}, lambda obs: np.zeros(obs.shape[:-1], int))


def with_pool_of_several(player, others, act):
    with AgentPool(player, others=others) as pool:
        pool.reset()
        for _ in range(STEPS):
            for steps in pool.recv().values():
                pool.send(steps.episode[steps.waiting], act(steps.obs[steps.waiting]))


def test_a_group_env_that_names_its_behavior_takes_a_stranger_but_no_misspelled_team():
    player = FakePlayer(scenes.make("duel", arenas=1))
    with pytest.raises(SceneError, match="Spell"):
        UnityGroupEnv(player, behavior="Runner", others={"Runer?team=1": print})
    with UnityGroupEnv(player, behavior="Runner", others={"Boss": print}) as env:
        env.reset()
        for _ in range(STEPS):
            env.step(np.zeros((2, 2), int))

        assert env.stats.finished


def test_others_that_take_every_team_are_named_as_the_cause():
    player = FakePlayer(scenes.make("duel", arenas=1), timeout=0.2)
    with pytest.raises(SceneError, match="All are in `others`"):
        AgentPool(player, others={"Runner": lambda steps: np.zeros(len(steps), int)})
