"""A worker that is forked after the stock server has run."""

import multiprocessing

from support.agents import Countdown
from support.programs import needs_fork
from support.stock import stock_env
from unitybridge.testing import FakePlayer


@needs_fork
def test_a_worker_starts_when_only_an_exit_handler_holds_a_closed_stock_env(tmp_path):
    env = stock_env(FakePlayer(Countdown(steps=1)).build(tmp_path / "Countdown"))
    env.reset()
    env.close()
    del env

    worker = multiprocessing.get_context("fork").Process(target=int)
    worker.start()
    worker.join(30)
    exit_code = worker.exitcode
    worker.kill()

    assert exit_code == 0
