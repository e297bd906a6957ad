"""A player that says fixed messages over real gRPC and keeps the replies. It is no fake: it shares
no code with unitybridge, so that real recordings reach the bridge byte for byte."""

import base64
import json
import sys
from pathlib import Path

EXCHANGE = "/communicator_objects.UnityToExternalProto/Exchange"
GOODBYE = b"\n\x03\x08\x90\x03"


def write_build(folder, messages):
    """Returns an executable that says `messages`, the handshake's two included."""
    script = folder / "messages.json"
    script.write_text(json.dumps([base64.b64encode(each).decode() for each in messages]))
    from support.programs import write_launcher  # here, since the player itself runs this file

    return write_launcher(folder / "Scripted", __file__, script)


def replies(build):
    return [base64.b64decode(line) for line in (build.parent / "replies.txt").read_text().split()]


def main(script, *args):
    import grpc

    port = args[args.index("--mlagents-port") + 1]
    exchange = grpc.insecure_channel(f"localhost:{port}").unary_unary(EXCHANGE)
    with (Path(script).parent / "replies.txt").open("w") as log:
        for message in json.loads(Path(script).read_text()):
            try:
                reply = exchange(base64.b64decode(message))
            except grpc.RpcError:
                return
            if reply == GOODBYE:
                return
            print(base64.b64encode(reply).decode(), file=log, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
