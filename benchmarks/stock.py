"""Sets up the stock library as its makers pin it."""

import os
import shutil
import subprocess
import sys

PYTHON, RELEASE = "3.10.12", "1.1.0"
PROBE = """
import importlib.metadata as metadata, platform, sysconfig
libraries = "mlagents-envs", "grpcio", "protobuf", "numpy", "pillow"
facts = [f"Python {platform.python_version()}", *(f"{n} {metadata.version(n)}" for n in libraries)]
if flags := sysconfig.get_config_var("CONFIG_ARGS"):  # Windows keeps none.
    facts.append(f"built {'with' if '--enable-optimizations' in flags else 'without'} PGO")
print(*facts, sep=", ")
"""


def describe(python):
    """The versions that matter, or nothing if this interpreter lacks one of the libraries.

    Profile-guided optimization (PGO) is named, since two sides should have it or lack it alike.
    """
    return _output(python, "-c", PROBE)


def is_stock(python):
    return describe(python).startswith(f"Python {PYTHON}, mlagents-envs {RELEASE},")


def set_up(cache):
    """The interpreter of an environment under `cache`, which is made if it is not there."""
    folder = cache / "stock"
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not is_stock(python):
        print(f"Installing mlagents-envs {RELEASE} on Python {PYTHON} in {folder}", flush=True)
        _run(_base_python(cache / f"python-{PYTHON}"), "-m", "venv", "--clear", folder)
        _run(python, "-m", "pip", "install", "--quiet", f"mlagents-envs=={RELEASE}")
    return python


def _base_python(prefix):
    own = prefix / ("python.exe" if os.name == "nt" else "bin/python")
    for python in (own, sys.executable, f"python{PYTHON}", "python3.10", "python3", "python"):
        if _output(python, "--version") == f"Python {PYTHON}":
            return python
    if conda := next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None):
        channel = "--override-channels", "-c", "conda-forge"
        _run(conda, "create", "-qy", "--prefix", prefix, *channel, f"python={PYTHON}")
        return own
    if uv := shutil.which("uv"):
        _run(uv, "python", "install", PYTHON)
        return _output(uv, "python", "find", PYTHON)
    sys.exit(
        f"mlagents-envs {RELEASE} needs Python {PYTHON}, and none was found. Put that, micromamba, "
        "conda or uv on the PATH, or name a ready interpreter with --stock-python."
    )


def _output(*command):
    try:
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()
    except OSError:
        return ""


def _run(*command):
    if subprocess.run(command, check=False).returncode:
        sys.exit(f"This failed: {' '.join(map(str, command))}")
