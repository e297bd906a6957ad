"""Probes in arenas, for `package_probe`. csharp/Player/SceneSpec.cs explains an arena's fields."""

from support.package_probe import CAUSES, REASONS, PackageScene, _probe, scene_of
from unitybridge.testing import EpisodeArena

ARENA = {"max_step": 0, "members": "revive", "fault": None, "fault_at": 0}


def arenas_of(arenas, *agents, **shared):
    """`scene_of`, with these arenas. They are named "Arena", "Arena (1)" and so on."""
    return {**scene_of(*agents, **shared), "arenas": [{**ARENA, **each} for each in arenas]}


class ArenaProbe(EpisodeArena):
    name = "Arena"

    def __init__(self, index, plan, members):
        super().__init__(*members, max_step=plan["max_step"])
        self.index, self.plan = index, plan

    def start(self):
        self.name = self.plan.get("renamed") or self.name

    def on_episode_beginning(self, game):
        cause, x = CAUSES.index(game.cause), game.options.get("x", -1)
        self.note("game_begin", seed=game.seed, cause=cause, draw=game.random.random(), x=x)
        if self.plan["members"] == "replace":
            self.disable_members()
        for member in self.members:
            member.set_active(True)
            self.scene.join_group(member)
        if self.is_due("begin_hook"):
            raise RuntimeError("The arena's begin_hook broke.")
        if self.is_due("end_in_begin"):
            self.end()

    def on_episode_ended(self, game):
        reason = REASONS.index(game.end_reason)
        self.note("game_end", reason=reason, label=game.end_label)
        game.report("game_reason", reason)
        if self.plan["members"] == "clear":
            self.disable_members()
        if self.is_due("end_hook"):
            raise RuntimeError("The arena's end_hook broke.")

    def disable_members(self):
        for member in self.members:
            member.set_active(False)

    def note(self, kind, **data):
        self.record(kind, arena=self.index, index=self.episode.index, **data)

    def is_due(self, fault):
        return (fault, self.episode.index) == (self.plan["fault"], self.plan["fault_at"])


class ArenaScene(PackageScene):
    def __init__(self, scene, **fields):
        super().__init__(scene, **fields)
        self.arenas = [
            ArenaProbe(
                n, plan, [p for i, p in self.probes.items() if self.plans[i].get("arena") == n]
            )
            for n, plan in enumerate(scene["arenas"])
        ]
        self.scripts = (*self.arenas, *self.scripts)

    def operate(self, op, entry):
        arena = self.arenas[entry.get("arena", 0)]
        match op:
            case "spawn" if (plan := self.plans[entry["agent"]]).get("arena") is not None:
                probe = self.probes[entry["agent"]] = self.arenas[plan["arena"]].spawn(_probe(plan))
                self.join_group(probe)
            case "end_arena":
                arena.end("won")
            case "interrupt_arena":
                arena.interrupt("stuck")
            case "arena_reward":
                arena.add_group_reward(self.group(entry["group"]), entry["value"])
            case "disable_arena" | "enable_arena":
                arena.set_active(op == "enable_arena")
            case "destroy_arena":
                arena.destroy()
            case _:
                super().operate(op, entry)
