"""Short runs of the trainers' examples, one of them on a Ray cluster, and the missing extras."""

import os
import re
import subprocess
import sys
import tempfile

import psutil
import pytest

from support import loopback
from support.examples import EXAMPLES, run_example
from support.extras import need_examples
from support.outside import missing
from unitybridge.testing import FakePlayer, scenes

LIBRARIES = {"sb3": "stable_baselines3", "rllib": "ray", "torchrl": "torchrl"}


@pytest.mark.parametrize("extra", LIBRARIES)
def test_a_missing_library_names_the_extra(extra):
    script = f"import sys; sys.modules[{LIBRARIES[extra]!r}] = sys.modules['torch'] = None\n"
    command = [sys.executable, "-c", f"{script}import unitybridge.{extra}"]

    assert f"unitybridge[{extra}]" in subprocess.run(command, capture_output=True, text=True).stderr


@pytest.fixture
def returns_of(tmp_path, monkeypatch, capsys):
    """Runs an example here, and gives the returns that it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*command):
        run_example(*command)
        found = re.findall(r"(?:return:|untrained,) (\S+)", capsys.readouterr().out)
        return [float(each) for each in found]

    return run


def logged_steps():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    return [event.step for event in EventAccumulator("log").Reload().Scalars("episode/return")]


@pytest.mark.slow
def test_sb3s_ppo_improves_over_a_resumed_run(returns_of):
    need_examples("sb3_contrib")
    returns_of("sb3_ppo.py", "--steps=4000", "--logdir=log")
    untrained, trained = returns_of("sb3_ppo.py", "--steps=6000", "--logdir=log", "--resume")

    assert trained > untrained + 1
    assert logged_steps() == [2048, 4096, 6144]


@pytest.mark.slow
def test_torchrls_ppo_improves_over_a_resumed_run(returns_of):
    need_examples("torchrl")
    first, _ = returns_of("torchrl_ppo.py", "--steps=4000", "--logdir=log")
    [last] = returns_of("torchrl_ppo.py", "--steps=6000", "--logdir=log", "--resume")

    assert last > first + 1
    assert logged_steps() == [2048, 4096, 6144]


@pytest.mark.timeout(600)  # four processes each import RLlib and torch
@pytest.mark.slow
def test_rllib_trains_on_two_nodes_and_survives_the_loss_of_a_runner(tmp_path):
    need_examples("ray")
    if not loopback.is_isolated():
        missing("Ray probes a public address, and this system gives no loopback-only network")
    player = FakePlayer(scenes.make("balance"))
    flags = ["--steps=4000", "--build", player.build(tmp_path / "Balance")]

    # Ray's sockets need a short path, and it writes a token into the home folder.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        settings = {"RAY_TMPDIR": folder, "HOME": folder, "RAY_USAGE_STATS_ENABLED": "0"}
        result = subprocess.run(
            [sys.executable, EXAMPLES / "rllib_two_nodes.py", *flags],
            cwd=tmp_path,
            env=os.environ | settings,
            capture_output=True,
            text=True,
        )

    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    pids, nodes = zip(*re.findall(r"runner (\d+) is on node (\w+)", result.stdout), strict=True)
    assert (len(pids), len(set(pids)), len(set(nodes))) == (4, 3, 2)
    assert re.search(
        r"killed.*2 runners, mean return: Balancer_team0 -?\d", result.stdout, re.DOTALL
    )
    _, *of_runners = player.logs  # the first launch is that of make_config
    played = [log for log in of_runners if log.count("action") > 100]
    assert len({log.seed for log in played}) == 2 <= len(played)
    assert {log.resets for log in player.logs} == {1}
    left = [psutil.Process(log.pid) for log in player.logs if psutil.pid_exists(log.pid)]
    assert not [each for each in left if each.status() != psutil.STATUS_ZOMBIE]
