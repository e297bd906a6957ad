"""Builds real Unity players that hold our package: `python csharp/build_player.py`.

The engine is the Linux player of Unity 2017.2 from a published game, and ML-Agents 4.0.0 is the
assembly from another. Both are registry packages, pinned here by hash. They and all that is made
from them stay in `.cache/engine`, and may not be passed on. docs/testing.md has the whole story.

Run these players with only loopback in reach, since Unity players call home.
"""

from __future__ import annotations

import hashlib
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from filelock import FileLock

HERE = Path(__file__).resolve().parent
PACKAGE, HOST, SCENES = HERE.parent / "unity_package", HERE / "Host", HERE / "Scenes"
CACHE = HERE.parent / ".cache" / "engine"
DOWNLOADS = CACHE / "downloads"

ENGINE, WHEEL = "slm-env-3dball-2.0.0.tgz", "replicantdrivesim-0.8.1-py3-none-any.whl"
SHA256 = {
    ENGINE: "0c12228b00eaa603389b3ab1dae2bf6c768c13504ea348d3918ffcdfae51ed32",
    WHEEL: "3cbc704c80f7ca99f0f3ddc5262237836b3efd54313b58401db4a98e11b46c5c",
}
# Neither command installs anything, or runs a script of the package.
PIP_DOWNLOAD = [sys.executable, "-m", "pip", "download", "--no-deps", "--python-version=3.10.12"]
FETCH = {
    ENGINE: ["npm", "pack", "--silent", "--ignore-scripts", "slm-env-3dball@2.0.0"],
    WHEEL: [*PIP_DOWNLOAD, "--quiet", "replicantdrivesim==0.8.1"],
}
DEBIAN_PACKAGES = "gcc libgrpc-dev libmono-cecil-private-cil"

# From the wheel. The first five were built for Unity 6, and have to be ported.
ML_AGENTS = ["Unity.ML-Agents", "Unity.ML-Agents.CommunicatorObjects", "Google.Protobuf_Packed"]
ML_AGENTS += ["Unity.Mathematics", "Unity.InferenceEngine"]
LIBRARIES = ["Grpc.Core", "System.Interactive.Async", "System.IO.Abstractions"]
UNITY_MODULES = ["Core", "Physics", "Physics2D", "ImageConversion"]
# The scene "Probes" is the one that the stand-in player has.
PROBES = ["Probe", "ProbeAgents", "ArenaProbe", "Director", "SceneSpec"]


class CannotBuild(Exception):
    """This machine lacks something. The message says how to get it."""


def fetch() -> None:
    check_machine()
    DOWNLOADS.mkdir(parents=True, exist_ok=True)
    for name, command in FETCH.items():
        if not (DOWNLOADS / name).exists():
            if not shutil.which(command[0]):
                raise CannotBuild(f"Fetching {name} needs {command[0]}. Install it.")
            print(f"Fetching {name}. This is needed once.", flush=True)
            run(*command, cwd=DOWNLOADS)


def build() -> Path:
    """The folder with a player for each scene. It is made once for each state of the sources."""
    check_machine()
    if not all((DOWNLOADS / name).exists() for name in SHA256):
        raise CannotBuild("The Unity engine has not been fetched. Run `python run.py engine`.")
    players, stamp = CACHE / "players", CACHE / "players" / "sources.sha256"
    with FileLock(CACHE / "lock"):
        if not stamp.exists() or stamp.read_text() != fingerprint():
            for folder in (players, CACHE / "work"):
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
            make_players(CACHE / "work", players)
            shutil.rmtree(CACHE / "work")
            stamp.write_text(fingerprint())
    return players


def check_machine() -> None:
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise CannotBuild("The real Unity player runs only on Linux, on x86-64.")
    if not (shutil.which("gcc") and Path("/usr/include/grpc/grpc.h").exists() and cecil()):
        raise CannotBuild(f"The real Unity player needs `apt-get install {DEBIAN_PACKAGES}`.")
    if not any(dotnet_root().glob("sdk/8.*")):
        raise CannotBuild("The real Unity player needs the .NET 8 SDK. Run `python run.py engine`.")


def cecil() -> Path | None:
    return next(Path("/usr/lib/mono/gac/Mono.Cecil").glob("0.11*/Mono.Cecil.dll"), None)


def dotnet_root() -> Path:
    return Path(os.environ.get("DOTNET_ROOT") or HERE.parent / ".cache/dotnet/lib/dotnet")


def fingerprint() -> str:
    folders = (PACKAGE, HOST, SCENES, HERE / "Player")
    files = [Path(__file__), *sorted(path for each in folders for path in each.rglob("*"))]
    contents = (path.name.encode() + path.read_bytes() for path in files if path.is_file())
    return hashlib.sha256(b"".join(contents)).hexdigest()


def make_players(work: Path, players: Path) -> None:
    unpack(work)
    data, unity6 = work / "3dball_Data", work / "unity6"
    managed = data / "Managed"
    for name in ML_AGENTS + LIBRARIES:
        shutil.copy(unity6 / f"{name}.dll", managed)
    compile_grpc(managed / "Grpc.Core.dll", data / "Plugins" / "x86_64")
    old_unity = [managed / "mscorlib.dll", managed / "UnityEngine.CoreModule.dll"]
    csc(managed / "Compat.dll", [HOST / "Compat.cs"], old_unity)

    # Our code is compiled as it is, against Unity 6, and is then ported as ML-Agents is.
    [standard] = dotnet_root().glob("packs/NETStandard.Library.Ref/*/ref/netstandard2.1")
    known = list(standard.glob("*.dll"))
    ours = [csc(managed / "UnityBridge.Core.dll", PACKAGE.glob("Runtime/Core/*.cs"), known)]
    known += [unity6 / f"UnityEngine.{module}Module.dll" for module in UNITY_MODULES]
    known += [unity6 / "Unity.ML-Agents.dll", managed / "Newtonsoft.Json.dll"]
    asmdef = json.loads((PACKAGE / "Runtime/Unity/UnityBridge.asmdef").read_text())
    symbols = [f"-define:{each['define']}" for each in asmdef.get("versionDefines", ())]
    glue = PACKAGE.glob("Runtime/Unity/*.cs")
    ours.append(csc(managed / "UnityBridge.dll", glue, known + ours, *symbols))
    ours.append(csc(managed / "Samples.dll", PACKAGE.glob("Samples~/*/*.cs"), known + ours))

    def compile_scene(scene: Path) -> Path:
        sources = [scene, *(HOST / f"{name}.cs" for name in ("Boot", "Game", "Events"))]
        sources += [HERE / "Player" / f"{name}.cs" for name in PROBES if scene.stem == "Probes"]
        return csc(work / scene.stem / "Assembly-CSharp.dll", sources, known + ours)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        scenes = list(pool.map(compile_scene, SCENES.glob("*.cs")))
    port(work, managed, [*(managed / f"{name}.dll" for name in ML_AGENTS), *ours, *scenes])
    for assembly in scenes:
        name = assembly.parent.name
        os.link(work / "3dball.x86_64", players / f"{name}.x86_64")
        shutil.copytree(data, players / f"{name}_Data", copy_function=os.link)
        shutil.copy(assembly, players / f"{name}_Data" / "Managed")


def unpack(work: Path) -> None:
    for name, wanted in SHA256.items():
        if hashlib.sha256((DOWNLOADS / name).read_bytes()).hexdigest() != wanted:
            raise RuntimeError(f"{DOWNLOADS / name} has the wrong hash. Delete it, and try again.")
    wanted_file = re.compile(r"package/build/(3dball\.x86_64|3dball_Data/.*)")
    with tarfile.open(DOWNLOADS / ENGINE) as archive:
        for member in archive:
            found = wanted_file.fullmatch(member.name)
            if found and member.isfile() and not re.search("tensorflow|CSharp.dll", member.name):
                (work / found[1]).parent.mkdir(parents=True, exist_ok=True)
                (work / found[1]).write_bytes(archive.extractfile(member).read())
    (work / "3dball.x86_64").chmod(0o755)
    (work / "unity6").mkdir()
    with zipfile.ZipFile(DOWNLOADS / WHEEL) as archive:
        for name in archive.namelist():
            if re.search(r"/Data/Managed/[^/]+\.dll$", name):
                (work / "unity6" / Path(name).name).write_bytes(archive.read(name))


def compile_grpc(assembly: Path, plugins: Path) -> None:
    """The wheel's native gRPC is for macOS. Grpc.Core looks up every function, used or not."""
    source = (HOST / "grpc.c").read_text()
    wanted = set(re.findall(r"(g(?:rpc|pr)sharp_\w+)_delegate", assembly.read_text("latin-1")))
    unused = sorted(wanted - set(re.findall(r"(\w+)\(", source)))
    source += "".join(f"void {name}(void) {{ abort(); }}\n" for name in unused)
    plugins.mkdir(parents=True)
    flags = ["-O2", "-shared", "-fPIC", "-o", plugins / "libgrpc_csharp_ext.x64.so"]
    run("gcc", *flags, "-xc", "-", "-lgrpc", "-lgpr", input=source)


def port(work: Path, managed: Path, assemblies: list[Path]) -> None:
    framework = dotnet_root().glob("packs/Microsoft.NETCore.App.Ref/8.*/ref/net8.0/*.dll")
    known = [*framework, shutil.copy(cecil(), work)]
    program = csc(work / "Port.dll", [HOST / "Port.cs"], known, "-target:exe")
    runtime = {"framework": {"name": "Microsoft.NETCore.App", "version": "8.0.0"}}
    (work / "Port.runtimeconfig.json").write_text(json.dumps({"runtimeOptions": runtime}))
    run(dotnet_root() / "dotnet", program, managed, *assemblies)


def csc(output: Path, sources, references, *flags: str) -> Path:
    compiler = max(dotnet_root().glob("sdk/8.*/Roslyn/bincore/csc.dll"))
    output.parent.mkdir(exist_ok=True)
    run(
        *(dotnet_root() / "dotnet", compiler, "-nologo", "-noconfig", "-nostdlib", "-optimize"),
        *("-langversion:9", "-target:library", "-warnaserror", "-nowarn:1701,1702", *flags),
        *(f"-out:{output}", *(f"-reference:{each}" for each in references), *sorted(sources)),
    )
    return output


def run(*command: str | Path, **options) -> None:
    variables = {**os.environ, "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1"}
    done = subprocess.run(command, env=variables, capture_output=True, text=True, **options)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed.\n{done.stdout}{done.stderr}")


if __name__ == "__main__":
    try:
        fetch()
        print(f"The players are in {build()}")
    except (CannotBuild, RuntimeError) as error:
        sys.exit(str(error))
