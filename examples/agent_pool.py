"""AgentPool on a turn-based game: one team learns tic-tac-toe against a team that plays at random.

Two players run eight boards each. The games differ in length, so every batch holds another mix of
teams, first moves and endings. Whatever belongs to an episode is kept under that episode's id.
"""

import argparse
from collections import defaultdict

import numpy as np

from unitybridge import AgentPool, StepKind
from unitybridge.testing import FakePlayer, scenes

LEARNER = "TicTacToe?team=0"
EXPLORATION = 0.05
LEARNING_RATE = 0.2

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--games", type=int, default=20_000)
args = parser.parse_args()

rng = np.random.default_rng(0)
values = defaultdict(lambda: np.zeros(9))  # by board, what each move has led to
moves = defaultdict(list)  # by episode, the (board, move) pairs so far
results = []


def pick(scores, allowed):
    return np.where(allowed, scores, -np.inf).argmax(axis=1)


def learn(steps):
    for row in np.flatnonzero(~steps.waiting):
        played = moves.pop(steps.episode[row], [])
        if steps.kind[row] == StepKind.LAST:  # an ABORT is no outcome
            for board, move in played:
                values[board][move] += LEARNING_RATE * (steps.reward[row] - values[board][move])
            results.append(steps.reward[row])


def act(steps):
    boards = [obs.tobytes() for obs in steps.obs]
    noise = rng.random(steps.action_mask.shape)
    greedy = rng.random((len(steps), 1)) > EXPLORATION
    scores = greedy * np.array([values[board] for board in boards]) + 1e-3 * noise
    actions = pick(scores, steps.action_mask)
    for episode, board, move in zip(steps.episode, boards, actions, strict=True):
        moves[episode].append((board, move))
    return actions


sources = [FakePlayer(scenes.make("tictactoe", arenas=8))] * 2
with AgentPool(sources) as pool:
    pool.reset()
    while len(results) < args.games:
        for behavior, steps in pool.recv().items():
            if behavior == LEARNER:
                learn(steps)
            waiting = steps[steps.waiting]
            if len(waiting) and behavior == LEARNER:
                pool.send(waiting.episode, act(waiting))
            elif len(waiting):
                noise = rng.random(waiting.action_mask.shape)
                pool.send(waiting.episode, pick(noise, waiting.action_mask))

for number, part in enumerate(np.array_split(results, 10), start=1):
    print(f"tenth {number:2}: mean reward {part.mean():.2f}")
print(f"{pool.stats.resets} RESETs for {len(sources)} players")
