"""The games of `tape`, as agents of a fake scene."""

from hypothesis import strategies as st

from torch_kit.tape import ACTIONS, Tape, mask_at
from unitybridge.testing import Agent

PERIODS = st.lists(st.integers(1, 3), min_size=3, max_size=3)
LONG = [(9, False)]


class Log(list):
    def __deepcopy__(self, memo):
        return self  # one log for every launch of the scene


class TapeAgent(Agent):
    observation_size = 3
    discrete_branches = (ACTIONS,)
    take_actions_between_decisions = False
    tape: Tape

    def on_episode_begin(self):
        self.tape.begin()
        self.asked = False

    def collect_observations(self, sensor):
        sensor.add_observation(self.tape.obs)

    def write_discrete_action_mask(self, mask):
        self.asked = True
        mask.set_action_enabled(0, int(mask_at(self.tape.obs).argmin()), False)

    def on_action_received(self, actions):
        if self.asked:  # otherwise it is the zero action that follows a RESET
            played = self.tape.act(actions.discrete[0])
            self.add_reward(played.reward)
            if played.terminated:
                self.end_episode()
            elif played.truncated:
                self.episode_interrupted()


def agents(plans, log, periods=(1, 1, 1)):
    return [
        TapeAgent(tape=Tape(i, plan, log), decision_period=periods[i])
        for i, plan in enumerate(plans)
    ]
