"""The traces' probe with the Unity package, played by the fake or by the compiled C#.

A scene is a trace's `scene`. Its agents may have the further parameters in `EXTRAS`, which
csharp/Player/SceneSpec.cs explains.
"""

import json

from support.probe import DEFAULTS, Probe, ProbeScene, load_trace
from unitybridge import Player
from unitybridge.testing import EpisodeAgent, EpisodeHooks, EpisodePackage, FakePlayer

# The C# probe logs its enums as numbers, which are the places in these lists.
CAUSES = ["first", "after_end", "reset", "requested"]
REASONS = ["ended", "interrupted", "max_step", "disabled", "restarted", "reset"]

EXTRAS = {
    "level": 0,
    "name": None,
    "shows_episode": False,
    "label": None,
    "fault": None,
    "fault_at": 0,
    "ends_group": False,
    "waits_for_turn": False,
    "arena": None,
    "reports": False,
    "at_end": None,
}
SHARED_EVENTS = ("begin", "action", "hook_begin", "hook_end", "game_begin", "game_end")


def scene_of(*agents, timeline=(), **shared):
    """A scene of these agents, or of one. `shared` are parameters for them all."""
    plans = [{**DEFAULTS, "index": i, **shared, **own} for i, own in enumerate(agents or [{}])]
    return {"stepping": "fixed_update", "agents": plans, "timeline": list(timeline)}


def traced_scene(prefix, **shared):
    scene = load_trace(prefix)["scene"]
    return {**scene, "agents": [{**agent, **shared} for agent in scene["agents"]]}


class _Hooked(Probe):
    draw = x = 0.0

    def __init__(self, extras, **plan):
        super().__init__(**plan)
        self.extras = extras
        self.name = extras["name"] or self.name
        self.observation_size += 2 * extras["shows_episode"]
        self.decides_at_start = not extras["waits_for_turn"]

    def on_episode_beginning(self, episode):
        self.draw = episode.random.random()
        cause = CAUSES.index(episode.cause)
        self.record("hook_begin", index=episode.index, seed=episode.seed, cause=cause)
        self.x = float(episode.options.get("x", -1))
        self.misbehave("begin_hook")

    def on_episode_ended(self, episode):
        reason = REASONS.index(episode.end_reason)
        self.record("hook_end", index=episode.index, reason=reason, label=episode.end_label)
        if self.extras["ends_group"] and episode.end_reason == "ended":
            self.scene.group(self.p["group"]).end_group_episode()
        if self.extras["reports"]:
            episode.report("reason", reason)
        if self.extras["at_end"] == "end_arena" and episode.end_reason == "ended":
            self.scene.arenas[self.extras["arena"]].end("by a member")
        if self.extras["at_end"] == "drop_out" and episode.end_reason == "ended":
            self.set_active(False)
        self.misbehave("end_hook")

    def on_action_received(self, actions):
        if self.extras["reports"]:
            self.episode.report("actions", self.steps + 1)
        super().on_action_received(actions)

    def on_episode_begin(self):
        super().on_episode_begin()
        self.misbehave("begin")
        if self.is_due("end_in_begin"):
            self.end_episode()

    def collect_observations(self, sensor):
        super().collect_observations(sensor)
        if self.extras["shows_episode"]:
            sensor.add_observation([self.draw, self.x])

    def end(self, kind):
        if (label := self.extras["label"]) is None:
            super().end(kind)
            return
        stop = EpisodeHooks.end if kind == "end" else EpisodeHooks.interrupt
        stop(self, self.episode.options.get(label, label))

    def is_due(self, fault):
        return (fault, self.episode.index) == (self.extras["fault"], self.extras["fault_at"])

    def misbehave(self, fault):
        if self.is_due(fault):
            raise RuntimeError(f"The {fault} broke.")


class _Following(_Hooked, EpisodeHooks):
    pass


class _Parking(_Hooked, EpisodeAgent):
    pass


def _without_extras(plan):
    return {key: value for key, value in plan.items() if key not in EXTRAS}


def _probe(plan):
    extras = {key: plan.get(key, default) for key, default in EXTRAS.items()}
    if extras["level"] == 0:
        return Probe(**_without_extras(plan))
    return (_Following, _Parking)[extras["level"] - 1](extras, **_without_extras(plan))


class PackageScene(ProbeScene):
    def __init__(self, scene, **fields):
        super().__init__({**scene, "agents": list(map(_without_extras, scene["agents"]))}, **fields)
        self.plans = scene["agents"]
        if scene.get("subscribes"):
            self.on_environment_reset = lambda: None
        self.probes = {index: _probe(self.plans[index]) for index in self.probes}
        self.scripts = (EpisodePackage(), *self.probes.values())

    def operate(self, op, entry):
        if op == "spawn":
            self.probes[entry["agent"]] = self.spawn(_probe(self.plans[entry["agent"]]))
            self.join_group(self.probes[entry["agent"]])
        elif op == "request":
            self.probes[entry["agent"]].request_decision()
        elif op == "end":
            Probe.end(self.probes[entry["agent"]], "end")
        else:
            super().operate(op, entry)


class Game:
    """A source, and what the game saw up to its latest message. Read that before closing."""

    def events(self, kind, agent=None):
        return [e for e in self.all_events() if e["e"] == kind and agent in (None, e.get("agent"))]

    def episodes(self, agent=0):
        """For each run of the agent's reset code, the first value of each action that followed."""
        episodes = []
        for event in self.all_events():
            if event["e"] == "begin" and event["agent"] == agent:
                episodes.append([])
            elif event["e"] == "action" and event["agent"] == agent:
                episodes[-1].append([*event["continuous"], *event["discrete"]][0])
        return episodes


class FakeGame(Game):
    def __init__(self, scene, folder=None, **options):
        kind = PackageScene
        if "arenas" in scene:  # here, so that the first release can import this module
            from support.arena_probe import ArenaScene as kind
        self.source = FakePlayer(kind(scene), **options)
        self._index = {a.get("name") or f"Probe {a['index']}": a["index"] for a in scene["agents"]}

    def all_events(self):
        return [
            {"e": kind, "frame": frame, "agent": self._index.get(name), **data}
            for kind, frame, name, data in self.source.log.events
        ]

    def complaints(self):
        return [event["text"] for event in self.events("print")]


class CSharpGame(Game):
    """The compiled package, on the stand-ins."""

    def __init__(self, scene, folder, **options):
        from support import dotnet  # here, so that a child process need not load pytest

        folder.mkdir(exist_ok=True)
        (folder / "scene.json").write_text(json.dumps(scene))
        self.arguments = ["--scene", str(folder / "scene.json"), "--events", str(folder / "events")]
        self.source = self.player(**options)
        self.all_events = lambda: dotnet.read_events(folder / "events")

    def player(self, **options):
        from support import dotnet

        return Player(dotnet.player_path(), args=self.arguments, **options)

    def complaints(self):
        return [event["text"] for event in self.events("log") if event["level"] != "info"]


class EngineGame(CSharpGame):
    """The compiled package, on the real Unity engine and ML-Agents."""

    def player(self, **options):
        from support import engine

        self.arguments += engine.HEADLESS
        return engine.player("Probes", *self.arguments, **options)
