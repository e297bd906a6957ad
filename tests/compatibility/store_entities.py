"""Writes checkpoints of a network that reads a Buffer Sensor: `python store_entities.py FILE`.

It uses whichever unitybridge is on the path, and stores what that made of them too.
"""

import copy
import sys

import torch
from torch import nn

import unitybridge
from support.sensing import play, sensing_env, stack
from unitybridge.testing import BufferSensor
from unitybridge.torch import Encoder, FrameStack

CASES = [(vectors, frames) for vectors in (0, 1) for frames in (1, 3)]


def make(vectors, frames):
    """A network, its optimizer, and a batch of observations."""
    env, _ = sensing_env([BufferSensor(4, 3), *[2] * vectors], continuous=1)
    with env:
        space, rows = env.observation_space, play(env, 1)["obs"]
    if frames > 1:
        space = FrameStack(space, frames).observation_space
        rows = [stack(rows[at : at + frames]) for at in range(5)]
    normalize = bool(vectors) or frames == 1
    network = nn.Sequential(Encoder(space, features=8, normalize=normalize), nn.Linear(8, 2))
    if normalize:
        network[0].update_statistics(stack(rows))
    return network, torch.optim.Adam(network.parameters(), 0.01), stack(rows)


def learn(network, optimizer, obs):
    optimizer.zero_grad()
    network(obs).square().sum().backward()
    optimizer.step()
    return network(obs).detach()


def main(path):
    torch.manual_seed(0)
    stored = {"source": unitybridge.__file__}
    for case in CASES:
        network, optimizer, obs = make(*case)
        output = learn(network, optimizer, obs)
        states = copy.deepcopy([network.state_dict(), optimizer.state_dict()])
        stored[case] = (*states, obs, output, learn(network, optimizer, obs))
    torch.save(stored, path)


if __name__ == "__main__":
    main(sys.argv[1])
