"""The program of a `FaultyBuild`. It loads only grpcio, so that it starts quickly."""

import base64
import itertools
import json
import os
import subprocess
import sys
import time
from pathlib import Path

EXCHANGE = "/communicator_objects.UnityToExternalProto/Exchange"
GOODBYE = b"\n\x03\x08\x90\x03"
FOREVER = 120  # so that a failed test leaves nothing for long


class Process:
    def __init__(self, folder, args):
        self.folder, self.args, self.deaf, self.channel = folder, args, False, None
        for self.launch in itertools.count():
            try:
                self.journal = (folder / f"launch{self.launch}").open("x", buffering=1)
            except FileExistsError:
                continue
            print(os.getpid(), self.option("--mlagents-port"), file=self.journal)
            return

    def option(self, flag):
        return self.args[self.args.index(flag) + 1] if flag in self.args else None

    def send(self, message, compression=None):
        import grpc

        if self.channel is None:
            options = [("grpc.initial_reconnect_backoff_ms", 100), ("grpc.enable_http_proxy", 0)]
            self.channel = grpc.insecure_channel(
                f"localhost:{self.option('--mlagents-port')}", options
            )
        call = self.channel.unary_unary(EXCHANGE)
        try:
            reply = call(message, wait_for_ready="--editor" in self.args, compression=compression)
        except grpc.RpcError:
            reply = GOODBYE
        if reply != GOODBYE:
            print(base64.b64encode(reply).decode(), file=self.journal)
        elif self.deaf:
            self.hang()
        else:
            self.exit(0)

    def say(self, text):
        self.send(base64.b64decode(text))

    def flood(self, size, compressed):
        import grpc

        self.send(bytes(size), grpc.Compression.Gzip if compressed else None)

    def log(self, text):
        with open(self.option("-logFile"), "a", encoding="utf-8") as log:
            print(text, file=log)

    def wait(self, name):
        deadline = time.monotonic() + FOREVER
        while not (self.folder / name).exists() and time.monotonic() < deadline:
            time.sleep(0.005)

    def mark(self, name):
        (self.folder / name).touch()

    def spawn(self):
        child = subprocess.Popen([sys.executable, "-Ic", f"import time; time.sleep({FOREVER})"])
        (self.folder / "grandchild").write_text(str(child.pid))

    def ignore_goodbye(self):
        self.deaf = True

    def disconnect(self):
        self.channel.close()

    def hang(self):
        time.sleep(FOREVER)
        self.exit(1)

    def exit(self, code):
        if sys.platform == "win32":  # there, os._exit still runs the libraries' exit code
            import _winapi

            _winapi.TerminateProcess(_winapi.GetCurrentProcess(), code % 2**32)
        if code < 0:
            os.kill(os.getpid(), -code)
        os._exit(code)


if __name__ == "__main__":
    process = Process(Path(sys.argv[1]), sys.argv[2:])
    plans = json.loads((process.folder / "plans.json").read_text())
    for act, *values in plans[min(process.launch, len(plans) - 1)]:
        getattr(process, act)(*values)
    process.hang()
