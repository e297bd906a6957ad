"""`unitybridge check` on any source, and the line that it advises."""

import time

from gymnasium.vector.utils import batch_space

import unitybridge
from unitybridge._cli import _parser, check, check_text
from unitybridge.testing import Scene


class Capped(Scene):
    """Its frames wait for the display, unless Python sends one of these engine settings."""

    lifted_by = "quality_level"

    def update(self):
        sent = [
            each.data["key"] for each in self._engine.log.events if each.kind == "engine_config"
        ]
        self.is_lifted = self.lifted_by in sent
        time.sleep(0 if self.is_lifted else 1 / 60)


def report_on(source, *flags, steps=120):
    """A scene in this process saves the launches. Steps end a play, however slow the machine."""
    limits = "--steps", str(steps), "--seconds", "100"
    args = _parser().parse_args(["check", "SOURCE", *limits, *flags])
    _, report = check.examine(source, args)
    assert list(check_text.lines(report, None))[-1].strip() == report["advice"]["python"]
    return report


def codes(report):
    return {each["code"]: each["level"] for each in report["findings"]}


def text_of(code, report):
    [text] = [each["text"] for each in report["findings"] if each["code"] == code]
    return text


def results(report):
    return {code: each["result"] for code, each in report["experiments"].items()}


def follow(report, source):
    """Run the advised line, and take steps with what it makes."""
    line = report["advice"]["python"].replace("'SOURCE'", "source")
    with eval(line.partition(" = ")[2], {"unitybridge": unitybridge, "source": source}) as env:
        env.reset()
        for _ in range(40):
            STEP[type(env).__name__](env)
        return env.stats


def step_gym(env):
    if any(env.step(env.action_space.sample())[2:4]):
        env.reset()


def step_pool(pool):
    for name, steps in pool.recv().items():
        if count := int(steps.waiting.sum()):
            actions = batch_space(pool.action_space(name), count).sample()
            pool.send(steps.episode[steps.waiting], actions)


def step_parallel(env):
    env.step({name: env.action_space(name).sample() for name in env.agents})
    if not env.agents:
        env.reset()


def step_aec(env):
    _, _, terminated, truncated, info = env.last()
    space = env.action_space(env.agent_selection)
    env.step(None if terminated or truncated else space.sample(info["action_mask"]))
    if not env.agents:
        env.reset()


STEP = {
    "UnityEnv": step_gym,
    "UnityVectorEnv": lambda env: env.step(env.action_space.sample()),
    "UnityGroupEnv": lambda env: env.step(env.action_space.sample()),
    "AgentPool": step_pool,
    "UnityParallelEnv": step_parallel,
    "UnityAECEnv": step_aec,
}
