"""Small agents for tests of the episode engine."""

from unitybridge.testing import Agent, Scene


class Countdown(Agent):
    """Ends after `steps` actions, and keeps its calls."""

    steps = 3
    observation_size = 1
    continuous_actions = 1
    take_actions_between_decisions = False

    def awake(self):
        self.calls = []

    def on_episode_begin(self):
        self.left = self.steps
        self.calls.append("begin")

    def collect_observations(self, sensor):
        sensor.add_observation(self.left)

    def on_action_received(self, actions):
        self.calls.append(("act", *actions.continuous, *actions.discrete))
        self.add_reward(1)
        self.left -= 1
        if not self.left:
            self.end_episode()


class Dice(Countdown):
    """Observes the game's generator."""

    steps = 5

    def collect_observations(self, sensor):
        sensor.add_observation(self.random.random())


class Vanishing(Scene):
    """Its one agent is disabled a frame after its end, and returns only on a RESET."""

    max_silent_frames = 50

    def __init__(self):
        super().__init__(Countdown(steps=1, decision_period=5))
        self.due = False

    def update(self):
        [agent] = self.agents
        if self.due:
            agent.set_active(False)
        self.due = agent.calls[-2:] == [("act", 1), "begin"]

    def on_environment_reset(self):
        self.due = False
        self.agents[0].set_active(True)


class VanishingOnAnyAction(Vanishing):
    def update(self):
        super().update()
        self.due = self.agents[0].active and self.agents[0].calls[-2:-1] not in ([], ["begin"])
