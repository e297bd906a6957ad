"""What the PPO examples share: mlagents-learn's settings going in, and a model coming out."""

import contextlib
import dataclasses
import itertools
import random
import tempfile
from pathlib import Path

import numpy as np
from checkpoints import add_flags
from trainer_config import Config, Settings, load, without_team
from training_run import Run, flags

from unitybridge import Curriculum, PlayerError, SceneError, UsageError, evaluate, onnx

DECAYS_TO = {"learning_rate": 1e-10, "epsilon": 0.1, "beta": 1e-5}  # as in mlagents-learn
MOST_SCORING_STEPS = 100_000  # for one evaluation, since a scene's episodes may never end


def ppo_flags(doc):
    parser = add_flags(flags(doc, steps=None, warmup=0), every=None)
    add = parser.add_argument
    add("--config", type=Path, metavar="YAML", help="mlagents-learn's file; flags override it")
    add("--players", type=int, default=1, help="run this many copies of the scene")
    add("--rollout", type=int, help="transitions for each update")
    add("--scene-reset", action="store_true", help="the scene needs a RESET between episodes")
    add("--export", nargs="?", type=Path, metavar="ONNX", help="default: model.onnx in --out")
    return parser


def parse(parser, *, fake_steps):
    """The flags and the file that `--config` names, which supplies their defaults."""
    args = parser.parse_args()
    try:
        config = load(args.config) if args.config else Config()
    except UsageError as error:
        raise SystemExit(str(error)) from None
    if args.config:
        seed = random.randrange(10_000) if config.seed is None else config.seed
        parser.set_defaults(players=config.players, seed=seed, device=config.device or "cpu")
        args = parser.parse_args()
        print(f"the seed is {args.seed}")
    args.build = None if args.editor else args.build or config.build
    args.export = args.export or args.out / "model.onnx"
    for flag in ("steps", "players", "rollout"):
        if vars(args)[flag] is not None and vars(args)[flag] < 1:
            parser.error(f"--{flag} must be at least 1")
    if args.editor and args.players > 1:
        parser.error("the Editor is one player, so pass --players 1, or train on a build")
    if not args.config:
        args.steps = args.steps or (500_000 if args.build or args.editor else fake_steps)
    return args, config


class NeverEnds(Exception):
    pass


class PPORun(Run):
    def __init__(self, args, config):
        super().__init__(args)
        self.config = config
        self.env_options = {"scene_reset": args.scene_reset, "relaunch": config.relaunch}

    def players(self, scene):
        return [self.player(scene, **self.config.player)] * self.args.players

    def configure(self, env, behaviors, *, slots, members=1):
        """The settings for an env with `slots` agents, or that many groups of `members`."""
        args, self.env, self.behaviors = self.args, env, behaviors
        if args.config:
            settings = self._from_file(members)
        else:  # short runs get short rollouts, so that they still make some dozens of updates
            rollout = args.rollout or max(16 * slots, min(2048, args.steps // 32))
            sizes = {"buffer_size": rollout, "batch_size": max(1, min(256, rollout // 4))}
            rates = {"learning_rate": 1e-3, "num_epoch": 4, "time_horizon": rollout}
            settings = Settings(normalize=True, checkpoint_interval=20_000, **sizes, **rates)
        args.steps = args.steps or settings.max_steps
        self.checkpoints.every = args.save_every or settings.checkpoint_interval
        settings = dataclasses.replace(settings, buffer_size=args.rollout or settings.buffer_size)
        self.random_steps = max(args.warmup, settings.buffer_size)
        return settings

    def _from_file(self, members):
        self.config.check(self.env)
        each = [self.config.settings(name) for name in set(map(without_team, self.behaviors))]
        total = sum(settings.max_steps for settings in each)
        settings, *others = {dataclasses.replace(own, max_steps=total) for own in each}
        if others:
            raise UsageError(
                f"One policy plays {self.behaviors}, but {self.args.config} has different settings "
                "for them. Give them the same ones."
            )
        # The file counts agents' steps, and a group's step is one for each of its members.
        counts = ("max_steps", "buffer_size", "batch_size", "checkpoint_interval")
        shares = {name: max(1, getattr(settings, name) // members) for name in counts}
        return dataclasses.replace(settings, **shares)

    def decayed(self, settings):
        """The settings with what their schedules give at this point."""
        now = {
            name: float(np.interp(self.progress, [0, 1], [getattr(settings, name), last]))
            for name, last in DECAYS_TO.items()
            if getattr(settings, f"{name}_schedule") == "linear"
        }
        return dataclasses.replace(settings, **now)

    def record(self, env):
        if self.curriculum.update(progress=min(max(self.progress, 0), 1)):
            self.collector.reset()
        super().record(env)

    @contextlib.contextmanager
    def training(self, collector, policy, state=None, **parts):
        """Resets and resumes. After the block it exports the policy and scores the model.

        If Ctrl-C or the game ends the block, the checkpoint and the model are saved all the same.
        """
        self.collector = collector
        self.curriculum = Curriculum(self.env, self.config.environment_parameters)
        if self.config.environment_parameters:
            self.checkpoints.keep(curriculum=self.curriculum)
        collector.reset()
        if path := self.args.export:
            # This shows before the training, and not after it, if the policy cannot be exported.
            with tempfile.TemporaryDirectory() as scratch:
                untrained = self._export(policy, state, Path(scratch, path.name))
        self.checkpoints.keep(**parts)
        try:
            yield
        except (KeyboardInterrupt, PlayerError, SceneError) as error:
            self.save()
            print(f"\nstopped at step {self.steps:,}; --resume goes on from there")
            raise SystemExit(str(error) or 130) from None
        finally:
            self.close()
            if path and self.checkpoints.step == self.steps:
                trained = self._export(policy, state, path)
                print(f"saved {path}; in Unity, drop it on the agent's Behavior Parameters")
        behaviors = getattr(self.env, "behaviors", self.behaviors)  # a pool may have met more
        if path and len(set(map(without_team, behaviors))) == 1:
            self.report(*self._score(at_random(untrained, self.args.seed), trained))
        else:  # `evaluate` takes one behavior
            print("the scores are those of the first rollout, and of the last tenth of training")
            self.report()

    def _export(self, policy, state, path):
        behavior = self.behaviors[0]
        onnx.export(policy, self.env, path, behavior=behavior, state=state, clip=True)
        return onnx.Policy(path, self.env, behavior=behavior, seed=self.args.seed)

    def _score(self, *models):
        episodes = int(np.clip(len(self.returns) // 10, 20, 100))
        print(f"playing {episodes} episodes at random, and {episodes} with that model")
        returns = []
        for model in models:
            try:
                returns.append(evaluate(self.env, limited(model), episodes).returns)
            except NeverEnds:
                print("The episodes go on for too long to be scored. Give the agent a Max Step.")
                returns.append(np.array([]))
        return returns


def at_random(untrained, seed):
    """An untrained model draws its choices evenly, under their masks. This draws values so too."""
    generator = np.random.default_rng(seed)

    def policy(*seen):
        actions = untrained(*seen)
        values = actions["continuous"] if isinstance(actions, dict) else actions
        if values.dtype.kind == "f":
            values[:] = generator.uniform(-1, 1, values.shape)
        return actions

    return policy


def limited(model):
    calls = itertools.count()

    def policy(*seen):
        if next(calls) == MOST_SCORING_STEPS:
            raise NeverEnds
        return model(*seen)

    return policy
