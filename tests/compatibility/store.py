"""Writes what users keep, with whichever unitybridge is on the path: `python store.py FOLDER`.

Beside each file goes what that unitybridge made of it, in `expected.pt`.
"""

import pickle
import sys
from pathlib import Path

import torch
from torch import nn

import unitybridge
from support.sensing import play, sensing_env, stack
from unitybridge import demo, onnx
from unitybridge.testing import ImageSensor
from unitybridge.torch import Encoder, ReplayBuffer

PAIRINGS = ("next", "same")
COLUMNS = "obs action reward next_obs terminated truncated action_mask next_action_mask episode"


def make_env():
    sensors = [
        3,
        ImageSensor((1, 8, 9), name="grey"),
        ImageSensor((5, 8, 9), name="many"),
        ImageSensor((2, 3, 4), name="raw", png=False),
    ]
    return sensing_env(sensors, continuous=2, branches=(2, 3))[0]


def make_encoder(env):
    return Encoder(env.observation_space, features=8, normalize=True)


def columns(transitions):
    return {name: getattr(transitions, name) for name in COLUMNS.split()}


def go_on(buffer, recording):
    """A draw, and another after rows have been overwritten."""
    first = columns(buffer.sample(20))
    buffer.extend(recording)
    return [first, columns(buffer.sample(20))]


def actions(path, env, recording):
    policy, found = onnx.Policy(path, env, deterministic=True), []
    for row in range(len(recording)):
        obs = {key: part[row] for key, part in recording.obs.items()}
        starts = row == 0 or recording.episode[row] != recording.episode[row - 1]
        info = {"action_mask": recording.action_mask[row]} | (
            {"clean_start": True} if starts else {}
        )
        found.append(policy(obs, info))
    return stack(found)


def main(folder):
    torch.manual_seed(0)
    expected = {"source": unitybridge.__file__}
    with make_env() as env:
        played = play(env, 2)
    for pairing in PAIRINGS:
        demo.write(folder / f"{pairing}.demo", played, env, action_record=pairing)
        recording = demo.read(folder / f"{pairing}.demo", action_record=pairing)
        expected[f"{pairing}.demo"] = columns(recording)

    encoder, cell = make_encoder(env), nn.GRUCell(8, 7)
    encoder.update_statistics(recording.obs)
    torch.save(encoder.state_dict(), folder / "weights.pt")
    torch.save(encoder, folder / "encoder.pt")
    expected["features"] = encoder(recording.obs).detach()

    def split(values):
        return {"continuous": values[:, :2], "discrete": values[:, 2:7]}

    def remembering(obs, state):
        state = cell(encoder(obs), state)
        return split(state), state

    onnx.export(lambda obs: split(encoder(obs)), env, folder / "plain.onnx")
    onnx.export(remembering, env, folder / "recurrent.onnx", state=torch.zeros(7))
    for name in ("plain.onnx", "recurrent.onnx"):
        expected[name] = actions(folder / name, env, recording)

    for name, capacity in (("partly.pickle", 30), ("wrapped.pickle", 15)):
        buffer = ReplayBuffer(capacity, env.observation_space, env.action_space, masks=True, seed=1)
        buffer.extend(recording)
        buffer.sample(3)
        (folder / name).write_bytes(pickle.dumps(buffer))
        expected[name] = go_on(buffer, recording)
    torch.save(expected, folder / "expected.pt")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
