"""The C# package, built with the SDK alone, and the stand-in player that runs it."""

import base64
import functools
import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

from support.outside import ROOT, missing

CACHE = ROOT / ".cache" / "csharp"
QUIET = {
    "DOTNET_CLI_TELEMETRY_OPTOUT": "1",
    "DOTNET_CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE": "1",
    "DOTNET_GENERATE_ASPNET_CERTIFICATE": "0",
    "DOTNET_ADD_GLOBAL_TOOLS_TO_PATH": "0",
    "DOTNET_NOLOGO": "1",
    "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1",
    "DOTNET_EnableDiagnostics": "0",
    # These processes are short, so optimizing, spinning and parallel collection only cost time.
    "DOTNET_TC_CallCountThreshold": "7FFF",
    "DOTNET_ThreadPool_UnfairSemaphoreSpinLimit": "0",
    "DOTNET_TieredPGO": "0",
    "DOTNET_gcServer": "0",
}


@functools.cache
def _find_dotnet():
    for folder in filter(None, (os.environ.get("DOTNET_ROOT"), os.environ.get("PATH"))):
        if found := shutil.which("dotnet", path=folder):
            dotnet = Path(found).resolve()
            # Later SDKs fetch the netstandard2.1 reference pack from NuGet.
            if any(dotnet.parent.glob("sdk/8.*")):
                return dotnet
    return None


def _fingerprint(dotnet):
    digest = hashlib.sha256(str(dotnet).encode())
    for path in sorted([*(ROOT / "csharp").rglob("*"), *(ROOT / "unity_package").rglob("*.cs")]):
        if path.is_file() and not {"bin", "obj"} & set(path.relative_to(ROOT).parts):
            digest.update(path.relative_to(ROOT).as_posix().encode() + path.read_bytes())
    return digest.hexdigest()[:16]


def _compile(dotnet, out):
    for stale in CACHE.iterdir():
        if stale != out:
            shutil.rmtree(stale, ignore_errors=True)
    command = [dotnet, "build", "Tests", "--artifacts-path", out, "-c", "Release"]
    done = subprocess.run(
        [*command, "--disable-build-servers", "-m:1"],
        cwd=ROOT / "csharp",
        env={**os.environ, "DOTNET_CLI_HOME": str(out / "home")},
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode == 0 and sys.platform == "linux":  # the suffix that launchers look for
        player = out / "bin" / "Player" / "release" / "Player"
        shutil.copy(player, player.with_suffix(".x86_64"))
    (out / "partial").write_text(json.dumps([done.returncode, done.stdout + done.stderr]))
    (out / "partial").replace(out / "result")


@functools.cache
def build():
    """The folder of built projects. One process builds, once for each state of the sources."""
    dotnet = _find_dotnet()
    if dotnet is None:
        missing("the C# tests need the .NET 8 SDK: put dotnet on PATH, or set DOTNET_ROOT")
    os.environ.update(QUIET, DOTNET_ROOT=str(dotnet.parent))  # for the players that tests launch
    out = CACHE / _fingerprint(dotnet)
    out.mkdir(parents=True, exist_ok=True)
    with FileLock(out / "lock"):
        if not (out / "result").exists():
            _compile(dotnet, out)
    code, output = json.loads((out / "result").read_text())
    assert code == 0, f"{output}\nTo build the same sources again, delete {CACHE}."
    return out / "bin"


def program(project, name):
    suffix = {"win32": ".exe", "linux": ".x86_64" if name == "Player" else ""}.get(sys.platform, "")
    return build() / project / "release" / (name + suffix)


def player_path():
    return program("Player", "Player")


def read_events(path):
    lines = path.read_text(encoding="utf-8").split("\n")[:-1]  # the last may be half written
    return [json.loads(line) for line in lines]


def replay(recordings, folder):
    """Play each (scene, Python's replies, frames) in one process, and give each play's events.

    A `sent` event holds a `message` for Python. With no replies there is no Python.
    """
    plays = [
        {"scene": scene, "replies": [base64.b64encode(r).decode() for r in replies], "frames": most}
        for scene, replies, most in recordings
    ]
    (folder / "plays.json").write_text(json.dumps(plays))
    arguments = ["--replay", folder / "plays.json", "--events", folder / "events.jsonl"]
    done = subprocess.run([player_path(), *arguments], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    results = []
    for event in read_events(folder / "events.jsonl"):
        if event["e"] == "play":
            results.append([])
            continue
        if event["e"] == "sent":
            event["message"] = base64.b64decode(event["message"])
        results[-1].append(event)
    return results
