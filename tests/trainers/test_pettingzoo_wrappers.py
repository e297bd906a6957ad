"""Our PettingZoo envs inside the wrappers that TorchRL and RLlib have for PettingZoo."""

import pytest

import unitybridge
from support.extras import need_pettingzoo
from support.transcript import lengths, probes
from unitybridge.testing import FakePlayer, scenes

need_pettingzoo()
pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore:PettingZoo in TorchRL"
)
SIDES = ["TicTacToe_team0_0", "TicTacToe_team1_0"]
ARENAS = {
    "continuous": {},
    "package": {"level": 2},
    "one_branch": {"continuous": 0, "branches": [3], "masks": True},
    "branches": {"continuous": 0, "branches": [3, 2], "masks": True},
    "hybrid": {"branches": [3, 2], "masks": True},
}


def turns(player, **options):
    return unitybridge.UnityAECEnv(player, possible_agents=SIDES, **options)


@pytest.mark.parametrize("arena", ARENAS)
def test_torchrl_rolls_out_a_parallel_env(arena):
    envs = pytest.importorskip("torchrl.envs")
    player = probes(*lengths(3, 3), **ARENAS[arena])
    with unitybridge.UnityParallelEnv(player, episode_stats=True) as unity:
        env = envs.PettingZooWrapper(unity)
        env.set_seed(3)
        rows = env.rollout(6, break_when_any_done=False)["next", "Probe_team0"]

    assert {log.resets for log in player.logs} == {1}
    assert rows["done"].squeeze(-1).T.tolist() == [[False, False, True] * 2] * 2
    assert rows["info", "episode_l"].T.tolist() == [[0, 0, 3] * 2] * 2
    assert rows["info", "episode_r"].sum() == pytest.approx(rows["reward"].sum())
    if "branches" in ARENAS[arena]:
        mask = rows["info", "discrete_mask"] if arena == "hybrid" else rows["action_mask"]
        assert mask.shape == (6, 2, sum(ARENAS[arena]["branches"])) and not mask.all()


def test_torchrl_plays_turns_with_their_masks():
    envs = pytest.importorskip("torchrl.envs")
    player = FakePlayer(scenes.make("tictactoe"))
    with turns(player) as unity:
        rows = envs.PettingZooWrapper(unity, use_mask=True).rollout(30, break_when_any_done=False)

        assert rows["next", "done"].sum() * 2 == unity.stats.finished >= 6
    first, second = (rows["next", side, "reward"].flatten() for side in SIDES)
    assert first.equal(-second)
    assert (rows[SIDES[0], "mask"] != rows[SIDES[1], "mask"]).all()
    assert (rows[SIDES[0], "action_mask"] == 0).any()


def test_torchrl_plays_on_when_an_agent_drops_out_or_never_comes():
    envs = pytest.importorskip("torchrl.envs")
    names = [f"Probe_team0_{number}" for number in range(3)]
    with unitybridge.UnityAECEnv(probes(*lengths(1, 3), level=2), possible_agents=names) as unity:
        rows = envs.PettingZooWrapper(unity, use_mask=True).rollout(20)["next"]

        assert unity.stats.finished == 2
    assert rows["done"].flatten().tolist() == [False] * 4 + [True]


@pytest.mark.parametrize("kind", ["turns", "parallel"])
def test_rllibs_runner_samples_whole_games(kind):
    pytest.importorskip("ray.rllib")
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
    from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv, PettingZooEnv
    from ray.tune import register_env

    def make(_):
        if kind == "turns":
            return PettingZooEnv(turns(FakePlayer(scenes.make("tictactoe"))))
        return ParallelPettingZooEnv(unitybridge.UnityParallelEnv(probes(*lengths(2, 3), level=2)))

    register_env(kind, make)
    config = PPOConfig().environment(kind)
    config.multi_agent(policies={"all"}, policy_mapping_fn=lambda *_, **__: "all")
    runner = MultiAgentEnvRunner(config=config)
    with runner.env.envs[0].unwrapped.get_sub_environments as unity:
        unity.metrics()
        games = runner.sample(num_episodes=4)
        metrics = unity.metrics()

    agents = [each for game in games for each in game.agent_episodes.values()]
    assert len(agents) == 8 and all(each.is_terminated for each in agents)
    assert sum(map(len, agents)) == pytest.approx(8 * metrics["episode/length"])
    assert sum(each.get_return() for each in agents) == pytest.approx(8 * metrics["episode/return"])
