"""Trains a model for your scene: it looks at the scene, picks the example that fits, and runs it.

    python run.py train --build PATH
    python run.py train --build PATH --config trainer.yaml --players 4
    python run.py train --editor
    python run.py train                  # a fake arm, without Unity

Other flags, such as --seed, --device, --logdir and --export, go to that example.
"""

import argparse
import json
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

from trainer_config import Config, load, without_team

from unitybridge import BridgeError

WHY = {
    "train_arm.py": "One agent takes one continuous action in each episode",
    "ppo.py": "Each agent learns from its own rewards",
    "mappo.py": "The agents play in groups",
    "self_play.py": "Two teams play in groups",
}


def read_flags():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--build", metavar="PATH", help="train on this Unity build")
    where.add_argument("--editor", action="store_true", help="train in the Unity Editor")
    add = parser.add_argument
    add("--config", metavar="YAML", type=Path, help="mlagents-learn's own file")
    add("--steps", type=int, help="how many to train for (default: the file's, or 500000)")
    add("--out", metavar="DIR", help="for the model and the checkpoint (default: runs/EXAMPLE)")
    add("--players", type=int, help="run this many copies of the build")
    add("--resume", action="store_true", help="go on from the checkpoint in --out")
    add("--arg", action="append", default=[], help="for the build: --arg=-name")
    add("--port", type=int, help="to listen on (the Editor's default: 5004)")
    add("--episodes", type=int, help="one action is one episode; train for this many")
    return parser.parse_known_args()[0]


def look(args, config):
    """The report of `unitybridge check`, which plays at random for a few seconds."""
    command = [sys.executable, "-m", "unitybridge", "check", "--quick", "--json", "--seconds=3"]
    command += [f"--port={args.port}"] if args.port else []
    if args.editor:
        print("First a short look at the scene. Training then asks you to press Play again.")
        command += ["--editor"]
    else:
        command += [f"--arg={each}" for each in (*config.player.get("args", []), *args.arg)]
        command += [f"--timeout={config.player.get('timeout', 60)}", "--no-graphics"]
        command += ["--", args.build]
    done = subprocess.run(command, stdout=subprocess.PIPE)
    if done.returncode not in (0, 1):  # it has said why
        sys.exit(done.returncode)
    return json.loads(done.stdout)


def pick(report, args, config):
    """The example for this scene, and the flags that the scene calls for."""
    behaviors, advice = report["behaviors"], report["advice"]
    options, (name, first) = advice["options"], next(iter(behaviors.items()))
    sensors = [sensor for each in behaviors.values() for sensor in each["observations"]]
    flags = [] if args.editor or any(each["image"] for each in sensors) else ["--no-graphics"]
    is_arm = advice["front_end"] == "UnityEnv" and options == {"single_step": True}
    if is_arm and not (first["actions"]["branches"] or args.config or args.players):
        return "train_arm.py", flags
    if options.get("scene_reset"):
        flags += ["--scene-reset"]
    wants_ppo = args.config and config.settings(name).trainer_type == "ppo"
    if advice["front_end"] != "UnityGroupEnv" or "others" in options or wants_ppo:
        return "ppo.py", flags
    if "max_members" in options:
        flags += [f"--max-members={options['max_members']}"]
    behavior = without_team(name)
    if behaviors.keys() == {f"{behavior}?team=0", f"{behavior}?team=1"} and not args.config:
        return "self_play.py", [*flags, f"--behavior={behavior}"]
    return "mappo.py", flags


def main():
    args = read_flags()
    config = load(args.config) if args.config else Config()  # refused before any game starts
    args.build = args.build or config.build
    if args.config and not (args.build or args.editor):
        sys.exit(f"{args.config} names no env_path. Add --build PATH, or --editor.")
    if args.players and not (args.build or args.editor):
        sys.exit("--players runs copies of a build. Add --build PATH.")
    script, flags = "train_arm.py", []
    if (args.build or args.editor) and args.episodes is None:
        report = look(args, config)
        for finding in report["findings"]:
            if finding["level"] == "problem":
                print("The scene has a problem.", "".join(filter(str.isprintable, finding["text"])))
        script, flags = pick(report, args, config)
        print(f"{WHY[script]}, so this trains with examples/{script}.")
    path = Path(__file__).with_name(script)
    sys.argv = [str(path), "--export", *flags, *sys.argv[1:]]
    print(f"python {shlex.join(sys.argv)}", flush=True)
    runpy.run_path(str(path), run_name="__main__")


if __name__ == "__main__":
    try:
        main()
    except BridgeError as error:
        sys.exit(str(error))
