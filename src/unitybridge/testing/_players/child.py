"""The program of a fake build: it dials Python over gRPC and plays its scene."""

from __future__ import annotations

import base64
import itertools
import os
import pickle
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, Final, NoReturn

import grpc

from unitybridge._links.link import MAX_REPLY_BYTES
from unitybridge.testing._players.fake_build import VERSION, read_payload
from unitybridge.testing._players.journal import JournalWriter, journal_path, reserve_launch
from unitybridge.testing._unity.engine import Engine, Hung
from unitybridge.testing._unity.log import GameLog

_METHOD: Final = "/communicator_objects.UnityToExternalProto/Exchange"
_OPTIONS: Final = (
    ("grpc.max_send_message_length", -1),
    ("grpc.max_receive_message_length", MAX_REPLY_BYTES),
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 100),
)
# A real player that has no trainer, is silent or has hung runs for ever. A fake ends after this.
_LONELY_SECONDS: Final = 600.0
_LONELY_FRAME_SECONDS: Final = 0.02


def _option(args: list[str], flag: str) -> str | None:
    pairs = itertools.pairwise(args)
    return next((value for name, value in reversed(list(pairs)) if name.lower() == flag), None)


class _Trainer:
    """The connection to Python."""

    def __init__(self, port: int, *, keep_dialling: bool) -> None:
        self._channel = grpc.insecure_channel(f"127.0.0.1:{port}", options=_OPTIONS)
        self._call: Any = self._channel.unary_unary(_METHOD)
        self._keep_dialling = keep_dialling

    def exchange(self, message: bytes, say: Callable[[str], None]) -> bytes | None:
        wait, self._keep_dialling = self._keep_dialling, False
        try:
            timeout = _LONELY_SECONDS if wait else None
            return bytes(self._call(message, wait_for_ready=wait, timeout=timeout))
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.UNAVAILABLE:
                say(f"GRPC Exception: {error.details()}. Disconnecting from trainer.")
            return None


def _play(engine: Engine, trainer: _Trainer | None, save: Callable[[], None]) -> None:
    game = engine.play()
    reply, heard_at, heard_frame = None, time.monotonic(), 0
    while True:
        try:
            message, reply = game.send(reply), None
        except StopIteration:
            return
        if message is not None:
            save()
            reply = trainer.exchange(message, engine.say) if trainer else None
            heard_at, heard_frame = time.monotonic(), engine.frame
            continue
        stalled = engine.frame - heard_frame > engine.scene.max_silent_frames
        if stalled or not engine.academy.is_communicator_on:
            save()
            time.sleep(_LONELY_FRAME_SECONDS)
            if time.monotonic() > heard_at + _LONELY_SECONDS:
                return
        elif engine.frame % 256 == 0:
            save()


def _load(build: str) -> dict[str, Any]:
    payload = read_payload(build)
    if payload["version"] != VERSION:
        sys.exit(f"{build} was built by another version of unitybridge. Build it again.")
    sys.path[:] = dict.fromkeys([*payload["sys_path"], *sys.path])
    # This pickle is no data file. It is part of the program that the user has started.
    try:
        payload["scene"] = pickle.loads(base64.b64decode(payload["scene"]))
    except (ImportError, AttributeError) as error:
        sys.exit(
            f"{build} is a fake build, which imports its scene's code from where it was built, "
            f"and that failed: {error}. Build it again."
        )
    return payload


def _redirect_output(log_file: str | None) -> None:
    if log_file not in (None, "-"):
        Path(log_file).parent.mkdir(parents=True, exist_ok=True)
        sys.stdout = sys.stderr = open(log_file, "w", buffering=1, encoding="utf-8")  # noqa: SIM115


def main(build: str, args: list[str]) -> int:
    _redirect_output(_option(args, "-logfile"))
    payload = _load(build)
    folder, given = Path(payload["journals"]), _option(args, "--fake-launch")
    launch = int(given) if given else reserve_launch(folder) if folder.is_dir() else 0
    log = GameLog(payload["scene"].log_limit)
    log._facts.update(pid=os.getpid())
    engine = Engine(payload["scene"], log, launch=launch, write_line=_write_line)
    engine.record("launch", args=args)
    save = JournalWriter(log, journal_path(folder, launch)).flush
    port = _option(args, "--mlagents-port")
    trainer = _Trainer(int(port), keep_dialling="--fake-editor" in args) if port else None
    try:
        _play(engine, trainer, save)
    except Hung:
        save()
        time.sleep(_LONELY_SECONDS)
    except Exception:
        traceback.print_exc()
    save()
    return log.exit_code or 0


def _write_line(text: str) -> None:
    print(text, flush=True)


def run() -> NoReturn:
    """Play the build that the command line names, and exit as its game does."""
    exit_code = main(sys.argv[1], sys.argv[2:])
    sys.stdout.flush()
    if exit_code < 0:  # Popen's way to say that a signal ended it
        os.kill(os.getpid(), -exit_code)
    os._exit(exit_code)  # no slow teardown, and a crash closes no connection in good order


if __name__ == "__main__":
    run()
