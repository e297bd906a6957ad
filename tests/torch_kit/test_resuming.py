"""A training example that is killed goes on from its last checkpoint."""

import itertools
import subprocess
import sys
import time

import pytest
import torch

from support.examples import EXAMPLES, run_example, wait_for_a_new_log_name
from support.extras import need_examples

need_examples()


@pytest.fixture
def run(tmp_path):
    return lambda *command: run_example(*command, "--out", tmp_path)


def checkpoint(folder):
    return torch.load(folder / "checkpoint.pt", weights_only=True)


def updates(state):
    return int(state["state"][0]["step"])


@pytest.mark.slow
def test_a_killed_process_goes_on_from_its_last_checkpoint(run, tmp_path, capsys):
    flags = ["--warmup", "160", "--steps", "10000000", "--save-every", "320", "--out", tmp_path]
    command = [sys.executable, EXAMPLES / "sarsa.py", *flags]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (tmp_path / "checkpoint.pt").exists():
            time.sleep(0.02)
        process.kill()
    saved = checkpoint(tmp_path)
    step, (_, _, returns) = saved["step"], saved["progress"]["episodes"]

    after = run(f"sarsa.py --warmup 160 --steps {step} --resume")

    assert f"resuming at step {step}" in capsys.readouterr().out
    assert step + 160 <= after["run"].steps < step + 200
    assert len(after["buffer"]) == min(after["run"].steps, 4000)
    assert after["run"].returns[: len(returns)] == returns != []
    more = updates(after["optimizer"].state_dict()) - updates(saved["parts"]["optimizer"])
    assert 10 <= more <= 12  # sixteen agents take ten steps for the 160 transitions


class Killed(BaseException):
    pass


@pytest.mark.parametrize(
    ("command", "step", "total"),
    [
        ("ppo.py --scene cue --recurrent --warmup 0 --steps 768 --save-every 256", 256, 768),
        ("dqn.py --warmup 32 --steps 160 --save-every 64", 64, 192),
        ("train_arm.py --episodes 30 --save-every 10", 10, 30),
    ],
)
@pytest.mark.slow
def test_a_kill_inside_a_save_leaves_the_checkpoint_before(
    run, tmp_path, monkeypatch, command, step, total
):
    calls, save = itertools.count(1), torch.save

    def dying_save(state, file):
        if next(calls) == 2:
            file.write(b"PK")
            raise Killed
        save(state, file)

    monkeypatch.setattr(torch, "save", dying_save)
    with pytest.raises(Killed):
        run(command)
    saved = checkpoint(tmp_path)
    assert saved["step"] == step

    # With nothing left to do, a resumed run holds just what was saved.
    done = f"--episodes {step}" if "--episodes" in command else f"--warmup 0 --steps {step}"
    after = run(f"{command} {done} --resume")
    for name, state in saved["parts"].items():
        found = after[name].state_dict()
        torch.testing.assert_close(found.get("state", found), state.get("state", state))

    run(f"{command} --resume")
    assert checkpoint(tmp_path)["step"] == total
    assert [path.name for path in tmp_path.glob("*.npz")] in ([], [f"buffer-{total}.npz"])


@pytest.mark.parametrize(
    "command",
    ["dqn.py --warmup 16 --steps {}", "clone_demo.py --steps {}", "train_arm.py --episodes {}"],
)
def test_running_an_example_again_keeps_all_of_the_last_run(run, tmp_path, command):
    def files_in(folder):
        return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}

    run(command.format(16))
    first = files_in(tmp_path)
    (tmp_path / "mine.png").write_text("the user's")
    run(command.format(32))

    assert len(first) >= 2 and files_in(tmp_path / "earlier-1") == first
    assert (tmp_path / "mine.png").exists()


def test_a_checkpoint_that_does_not_fit_is_named_and_kept(run, tmp_path, capsys):
    command = "ppo.py --scene cue --warmup 0 --steps 16 --rollout 16 --resume"
    run(command)
    assert "starting afresh, since there is no" in capsys.readouterr().out
    with pytest.raises(SystemExit, match=r"checkpoint\.pt is of another run"):
        run(f"{command} --frames 2")
    whole = (path := tmp_path / "checkpoint.pt").read_bytes()
    torch.save({"step": 1, "code": subprocess.SubprocessError()}, tmp_path / "pickled.pt")
    for content in (b"", b"notes", whole[:100], (tmp_path / "pickled.pt").read_bytes()):
        path.write_bytes(content)
        with pytest.raises(SystemExit, match="is no checkpoint"):
            run(command)
        assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("command", "more", "last"),
    [
        ("ppo.py --scene cue --warmup 0 --steps 256 --background", "--steps 768", 768),
        ("dqn.py --warmup 32 --steps 64", "--steps 160", 192),
        ("sarsa.py --warmup 800 --steps 16", "--steps 800", 1600),
        ("train_arm.py --episodes 10", "--episodes 30", 30),
    ],
)
@pytest.mark.slow
def test_the_log_has_the_envs_metrics_across_a_resume(run, tmp_path, command, more, last):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    run(command, "--logdir", str(tmp_path / "log"))
    first = checkpoint(tmp_path)["step"]
    wait_for_a_new_log_name()
    run(f"{command} {more} --resume", "--logdir", str(tmp_path / "log"))

    log = events.EventAccumulator(str(tmp_path / "log")).Reload()
    steps = [event.step for event in log.Scalars("episode/return")]
    assert steps == sorted(set(steps)) and steps[0] <= first < steps[-1] <= last + 16
    assert all(event.value >= 1 for event in log.Scalars("episode/length"))
