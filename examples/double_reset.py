"""The double reset and its fix: one loop, on the stock library and then wrapped.

The scene is a fake arm whose episode is one action, ended by EndEpisode() from a coroutine. The
fake logs what the game saw, so the tallies are Unity's side of the story.
"""

import numpy as np
from mlagents_envs.base_env import ActionTuple

import unitybridge
from unitybridge.testing import FakeUnityEnvironment  # the stock class, on a fake game
from unitybridge.testing.scenes.arm import arm_scene

EPISODES = 8


def train(env):
    """The loop that people write. Returns the actions that it sent."""
    env.reset()
    [behavior] = env.behavior_specs
    sent = []
    for episode in range(EPISODES):
        env.reset()
        decision_steps, _ = env.get_steps(behavior)
        action = np.full((len(decision_steps), 2), (episode + 1) / EPISODES, np.float32)
        env.set_actions(behavior, ActionTuple(continuous=action))
        env.step()
        _, terminal_steps = env.get_steps(behavior)
        print(f"  action {action[0, 0]:.3f} -> reward {terminal_steps.reward[0]:.3f}")
        sent.append(action[0].tolist())
    return sent


def tally(name, sent, log):
    played = [episode.actions for episode in log.episodes() if episode.reported]
    exact = sum([action] in played for action in sent)
    return f"{name:<9}{f'{exact} of {EPISODES}':>26}{log.begins:>8}{log.resets:>8}"


print("Stock: every reward looks plausible, but each reset ran a zero action in place of ours.")
stock = FakeUnityEnvironment(arm_scene())
stock_tally = tally("stock", train(stock), stock.log)
stock.close()

print("Wrapped: the same loop.")
game = FakeUnityEnvironment(arm_scene())
env = unitybridge.wrap(game, single_step=True)  # the one changed line
wrapped_tally = tally("wrapped", train(env), game.log)
env.close()

print(f"\n{'':<9}{'episodes our action played':>26}{'begins':>8}{'RESETs':>8}")
print(stock_tally)
print(wrapped_tally)
print(
    f"\n{EPISODES} episodes show {EPISODES + 1} begins: EndEpisode() starts the next one at once."
)
