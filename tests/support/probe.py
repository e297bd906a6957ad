"""The scene that the traces were recorded with (see their FORMAT.md), rebuilt in the fake."""

import json
import uuid
from dataclasses import dataclass

import numpy as np
from mlagents_envs.base_env import ActionTuple
from mlagents_envs.side_channel import OutgoingMessage, SideChannel
from mlagents_envs.side_channel.stats_side_channel import StatsAggregationMethod

from unitybridge.testing import Agent, AgentGroup, BufferSensor, ImageSensor, Scene

ECHO = uuid.UUID("11111111-2222-3333-4444-555555555555")
DEFAULTS = {
    "behavior": "Probe",
    "team": 0,
    "continuous": 1,
    "branches": [],
    "period": 1,
    "offset": 0,
    "act_between": True,
    "request_on_begin": False,
    "request_on_action": False,
    "max_step": 0,
    "end_after_actions": 0,
    "end_kind": "end",
    "end_delay_frames": 0,
    "end_repeats": False,
    "end_calls": 1,
    "end_reward": 0,
    "stack": 1,
    "masks": False,
    "buffer": False,
    "images": [],
    "side_channels": False,
    "group": -1,
    "spawn_later": False,
}


def f32(value):
    return float(np.float32(value))


class Probe(Agent):
    """Observes [index, begins, steps, last]. The log names it "Probe <index>"."""

    def __init__(self, index=0, **parameters):
        if unknown := parameters.keys() - DEFAULTS.keys():
            raise TypeError(f"Probe has no parameters {sorted(unknown)}")
        self.p = p = {**DEFAULTS, **parameters}
        self.index = index
        self.begins, self.steps, self.last = 0, 0, -1.0
        self.p_at_begin = self.p_at_action = -1.0
        super().__init__(
            name=f"Probe {index}",
            behavior_name=p["behavior"],
            team_id=p["team"],
            observation_size=7 if p["side_channels"] else 4,
            stacked_vectors=p["stack"],
            continuous_actions=p["continuous"],
            discrete_branches=p["branches"],
            decision_period=p["period"],
            decision_step=p["offset"],
            take_actions_between_decisions=p["act_between"],
            max_step=p["max_step"],
        )
        self.buffer = BufferSensor(3, 2, name="Buffer") if p["buffer"] else None
        self.cameras = [
            ImageSensor(
                image["shape"],
                name=image["name"],
                png=image["png"],
                stack=image.get("stack", 1),
                mapping=image.get("mapping"),
            )
            for image in p["images"]
        ]

    def parameter(self):
        return self.academy.environment_parameters.get_with_default("p", -1.0)

    def on_episode_begin(self):
        self.begins, self.steps, self.last = self.begins + 1, 0, -1.0
        self.p_at_begin, self.p_at_action = self.parameter(), -1.0
        if self.p["request_on_begin"]:
            self.request_decision()

    def collect_observations(self, sensor):
        self.record("observe")
        sensor.add_observation([self.index, self.begins, self.steps, self.last])
        if self.p["side_channels"]:
            sensor.add_observation([self.p_at_begin, self.p_at_action, self.parameter()])
        for row in range(self.steps % 4 if self.buffer else 0):
            self.buffer.append_observation([row + 1, self.steps])
        for camera, image in zip(self.cameras, self.p["images"], strict=True):
            camera.image = self.picture(image)
        self.scene.run_timeline(during_observe_of=self.index)

    def picture(self, image):
        channels, height, width = image["shape"]
        if image["png"]:
            channels = image.get("png_planes") or channels + -channels % 3
        c, y, x = np.indices((channels, height, width))
        planes = (40 * c + 10 * y + 3 * x + self.steps) % 256
        return np.pad(planes, [(0, -channels % 3 if image["png"] else 0), (0, 0), (0, 0)])

    def write_discrete_action_mask(self, mask):
        for branch, size in enumerate(self.discrete_branches if self.p["masks"] else ()):
            mask.set_action_enabled(branch, (self.steps + branch) % size, False)

    def on_action_received(self, actions):
        self.steps += 1
        self.last = 0.0
        for value in (*actions.continuous, *actions.discrete):
            self.last = f32(self.last + value)
        self.add_reward(100 + self.last)
        if self.p["side_channels"]:
            self.p_at_action = self.parameter()
            self.academy.stats_recorder.add("probe/last", self.last)
            self.academy.stats_recorder.add("probe/steps", self.steps, StatsAggregationMethod.SUM)
        limit = self.p["end_after_actions"]
        if limit > 0 and (self.steps == limit or (self.steps > limit and self.p["end_repeats"])):
            self.start_coroutine(self.finish())
        elif self.p["request_on_action"]:
            self.request_decision()

    def finish(self):
        if self.p["end_delay_frames"]:
            yield self.p["end_delay_frames"]
        for _ in range(self.p["end_calls"]):
            self.add_reward(self.p["end_reward"])
            self.end(self.p["end_kind"])

    def end(self, kind):
        self.record(f"{kind}_call")
        if kind == "end":
            self.end_episode()
        else:
            self.episode_interrupted()


class Echo(SideChannel):
    """Replies with the bytes reversed."""

    def __init__(self, scene):
        super().__init__(ECHO)
        self.scene = scene

    def on_message_received(self, msg):
        data = bytes(msg.get_raw_bytes())
        self.scene.record("echo_received", text=data.decode(errors="replace"))
        reply = OutgoingMessage()
        reply.set_raw_bytes(bytearray(data[::-1]))
        self.queue_message_to_send(reply)


class ProbeScene(Scene):
    """The probes and their manager."""

    def __init__(self, parameters, **fields):
        self.plans = [{"index": i, **plan} for i, plan in enumerate(parameters["agents"])]
        if fields.get("package_version", "").startswith("2.0."):  # it has no DecisionStep
            self.plans = [{**plan, "offset": 0} for plan in self.plans]
        self.entries = parameters.get("timeline", [])
        self.probes = {p["index"]: Probe(**p) for p in self.plans if not p.get("spawn_later")}
        self.groups = {}
        recorded = {
            "automatic_stepping": parameters.get("stepping", "fixed_update") == "fixed_update",
            "fixed_updates_per_frame": parameters.get("fixed_updates_per_frame", 1),
        }
        super().__init__(*self.probes.values(), **{**recorded, **fields})

    def awake(self):
        if any(plan.get("side_channels") for plan in self.plans):
            self.academy.register_side_channel(Echo(self))
            self.academy.environment_parameters.register_callback(
                "p", lambda value: self.record("parameter_callback", key="p", value=value)
            )

    def start(self):
        for probe in self.probes.values():
            self.join_group(probe)

    def update(self):
        if not self.automatic_stepping:
            yield self.academy.environment_step()
        self.run_timeline(during_observe_of=None)

    def group(self, number):
        if number not in self.groups:
            self.groups[number] = AgentGroup(self.academy)
        return self.groups[number]

    def join_group(self, probe):
        if probe.p["group"] >= 0:
            self.group(probe.p["group"]).register_agent(probe)

    def run_timeline(self, during_observe_of):
        for entry in self.entries:
            since, every = self.frame - entry["frame"], entry.get("every")
            due = since == 0 or (every and since > 0 and since % every == 0)
            if due and entry.get("during_observe_of") == during_observe_of:
                self.record("timeline", op=entry["op"])
                self.operate(entry["op"], entry)

    def operate(self, op, entry):
        probe, value = self.probes.get(entry.get("agent")), entry.get("value", 0)
        if probe is None and "agent" in entry and op != "spawn":
            return
        match op:
            case "spawn":
                plan = next(plan for plan in self.plans if plan["index"] == entry["agent"])
                probe = self.probes[entry["agent"]] = self.spawn(Probe(**plan))
                self.join_group(probe)
            case "destroy":
                probe.destroy()
            case "disable" | "enable":
                probe.set_active(op == "enable")
            case "disable_component" | "enable_component":
                probe.enabled = op == "enable_component"
            case "end":
                probe.end("end")
            case "add_reward":
                probe.add_reward(value)
            case "group_reward":
                self.group(entry["group"]).add_group_reward(value)
            case "end_group":
                self.group(entry["group"]).end_group_episode()
            case "interrupt_group":
                self.group(entry["group"]).group_episode_interrupted()
            case "quit":
                self.quit()
            case "crash":
                self.crash(int(value))
            case "hang":  # in no trace
                self.hang()
            case _:
                raise ValueError(f"FORMAT.md has no operation {op!r}")


def scene_from(parameters, **fields):
    """From a trace's `scene`; whatever is left out of it has a default. `fields` are Scene's."""
    return ProbeScene(parameters, **fields)


def load_trace(prefix, driver="*"):
    """One of the repository's own traces, by a prefix such as "c2" or "v2_k3"."""
    from support.outside import ROOT  # here, so that a child process need not load pytest

    folder = ROOT / "tests" / "traces"
    paths = [*folder.glob(f"{prefix}__{driver}.json"), *folder.glob(f"{prefix}_*__{driver}.json")]
    if len({path.name.split("__")[0] for path in paths}) != 1:
        raise ValueError(f"{prefix!r} fits no trace's scene, or several")
    return json.loads(min(paths).read_text(encoding="utf-8"))


def probe_scene(prefix, **overrides):
    """A trace's scene by its prefix, as in `probe_scene("c2", end_delay_frames=5)`.

    An override is a parameter for all agents, one of the trace's `scene` (`agents`, `stepping`,
    `timeline`), or a field of Scene.
    """
    trace = load_trace(prefix)
    parameters = trace["scene"]
    for key in ("agents", "stepping", "timeline"):
        parameters[key] = overrides.pop(key, parameters[key])
    shared = {key: overrides.pop(key) for key in DEFAULTS if key in overrides}
    parameters["agents"] = [{**agent, **shared} for agent in parameters["agents"]]
    version = trace["versions"]["com.unity.ml-agents"]
    return scene_from(parameters, **{"package_version": version, **overrides})


@dataclass(frozen=True)
class Tally:
    """Iterations that read a terminal whose episode saw their action and no other, and begins."""

    exact: int
    begins: int


def forum_loop(env, log, *, reset, before_reset=None, iterations=8):
    """The loop that started this project, on a stock or a wrapped env of one Probe.

    Args:
        log: the game's log.
        reset: whether each iteration starts with `env.reset()`.
        before_reset: called with the iteration's number before that reset.
    """
    env.reset()
    [behavior] = env.behavior_specs
    read = []
    for iteration in range(iterations):
        if before_reset is not None:
            before_reset(iteration)
        if reset:
            env.reset()
        decisions, _ = env.get_steps(behavior)
        action = iteration + 1.0
        env.set_actions(behavior, ActionTuple(np.full((len(decisions), 1), action, np.float32)))
        env.step()
        _, terminals = env.get_steps(behavior)
        if len(terminals):
            read.append((action, int(terminals.obs[0][0, 1])))  # the Probe's count of its begins
    episodes = log.episodes()
    exact = sum({a for [a] in episodes[n - 1].actions} == {action} for action, n in read)
    return Tally(exact, log.begins)
