"""Sets everything up in `.venv` and runs one job. It needs only Python 3.10 or later.

python run.py train [--build PATH | --editor] [...]   train a model for your scene; try --help
python run.py test [pytest's arguments]               run the Python and C# tests
python run.py engine [pytest's arguments]             build a real Unity player, and test on it
"""

from __future__ import annotations

import hashlib
import os
import shutil
import signal
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
TORCH = "torch==2.13.0"  # the release that the examples' figures were measured with


def install(extra: str) -> None:
    stamps = [VENV / f"installed-{name}" for name in (extra, "all")]
    wanted = hashlib.sha256(bytes(ROOT) + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    if any(stamp.exists() and stamp.read_text() == wanted for stamp in stamps):
        return
    print(f"Installing unitybridge[{extra}] in {VENV}. This is needed once.", flush=True)
    if not (PYTHON.exists() and succeeds(PYTHON, "-m", "pip", "--version")):
        venv.create(VENV, clear=True, with_pip=True)
    pip = [PYTHON, "-m", "pip", "install", "--quiet"]
    succeeds(*pip, TORCH)  # where that has no wheel, as on an Intel Mac, the next line finds one
    if subprocess.call([*pip, "--editable", f".[{extra}]"], cwd=ROOT):
        sys.exit("pip failed; its reason is above. Run the same command again to retry.")
    stamps[0].write_text(wanted)


def succeeds(*command: str | Path) -> bool:
    return subprocess.run(command, capture_output=True).returncode == 0


def has_sdk(folder: Path) -> bool:
    """SDK 8 bundles the netstandard2.1 reference pack, which later ones fetch from NuGet."""
    return any(folder.glob("sdk/8.*")) and (folder / "packs/NETStandard.Library.Ref").is_dir()


def dotnet_root() -> Path | None:
    """The .NET 8 SDK: one that is installed, or else conda-forge's, in `.cache`."""
    prefix = ROOT / ".cache" / "dotnet"
    folders = [prefix / "lib" / "dotnet", prefix / "dotnet"]
    if on_path := shutil.which("dotnet"):
        folders.insert(0, Path(on_path).resolve().parent)
    if named := os.environ.get("DOTNET_ROOT"):
        folders.insert(0, Path(named))
    conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if conda and not any(map(has_sdk, folders)):
        print(f"Installing the .NET 8 SDK in {prefix}. This is needed once.", flush=True)
        channel = ["--override-channels", "--channel", "conda-forge"]
        subprocess.call([conda, "create", "-qy", "--prefix", prefix, *channel, "dotnet-sdk=8"])
    return next(filter(has_sdk, folders), None)


def train(args: list[str]) -> int:
    install("examples")
    with subprocess.Popen([PYTHON, ROOT / "examples" / "train.py", *args]) as training:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # it gets Ctrl-C too, and needs time to save
    return training.returncode


def test(args: list[str]) -> int:
    install("all")
    environment = dict(os.environ)
    if dotnet := dotnet_root():
        environment["DOTNET_ROOT"] = str(dotnet)
    workers = str(min((os.cpu_count() or 1) + 1, 4))  # one more, since many tests wait for a player
    code = subprocess.call(
        [PYTHON, "-m", "pytest", "-n", workers, *args], cwd=ROOT, env=environment
    )
    if not dotnet:
        print(
            "The C# tests need the .NET 8 SDK, which was not found. Install it, or install "
            "micromamba or conda, with which this command gets it by itself."
        )
    return code


def engine(args: list[str]) -> int:
    install("all")
    environment = {**os.environ, "DOTNET_ROOT": str(dotnet_root() or "")}
    # If this machine cannot build the player, that is said here, and again as the tests skip.
    subprocess.call([PYTHON, ROOT / "csharp" / "build_player.py"], env=environment)
    return test(["-m", "engine", *args])


if __name__ == "__main__":
    jobs = {"train": train, "test": test, "engine": engine}
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit(f"unitybridge needs Python 3.10 or later, and this is {sys.version.split()[0]}.")
    if len(sys.argv) < 2 or sys.argv[1] not in jobs:
        sys.exit(__doc__)
    try:
        sys.exit(jobs[sys.argv[1]](sys.argv[2:]))
    except KeyboardInterrupt:
        sys.exit(130)
