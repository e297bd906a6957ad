"""An agent whose episodes tell what they began with, for tests of parameters and evaluations."""

from unitybridge.testing import Agent, EpisodeAgent, EpisodeHooks, FakePlayer, Scene


class WindAgent(Agent):
    """Observes [tag, wind, luck, steps left]. Each action earns the wind, and its own value.

    It reads `wind` and draws `luck` as an episode begins, and logs both in a "start" event.
    """

    observation_size = 4
    continuous_actions = 1
    take_actions_between_decisions = False
    steps = 3
    tag = 0

    def conditions(self):
        return self.academy.environment_parameters.get_with_default("wind", 1), self.random.random()

    def on_episode_begin(self):
        (self.wind, self.luck), self.left = self.conditions(), self.steps
        self.record("start", wind=self.wind, luck=self.luck)
        if not self.decision_period:
            self.request_decision()

    def collect_observations(self, sensor):
        sensor.add_observation([self.tag, self.wind, self.luck, self.left])

    def on_action_received(self, actions):
        self.add_reward(self.wind + actions.continuous[0])
        self.left -= 1
        if not self.left:
            self.arrive()
        elif not self.decision_period:
            self.request_decision()

    def arrive(self):
        self.end_episode()


class HookedWindAgent(EpisodeHooks, WindAgent):
    """It takes its luck from the episode's generator, and an option before the parameter."""

    def conditions(self):
        wind = self.episode.options.get("wind", super().conditions()[0])
        return wind, self.episode.random.random()

    def arrive(self):
        self.episode.report("luck", self.luck)
        self.end(self.episode.options.get("port", "home"))


class ParkingWindAgent(EpisodeAgent, HookedWindAgent):
    pass


LEVELS = (WindAgent, HookedWindAgent, ParkingWindAgent)


def wind_player(*steps, level=0, crash=None, launch=None, **fields):
    """A player with one agent for each length. Its first launch crashes at the frame `crash`."""
    agents = [LEVELS[level](steps=each, tag=tag, **fields) for tag, each in enumerate(steps)]
    timeline = {crash: lambda scene: scene.launch or scene.crash(1)} if crash else {}
    return FakePlayer(Scene(*agents, timeline=timeline), **launch or {})


def finished(*players):
    """The episodes that the games have played to a terminal, over all their launches."""
    logs = [log for player in players for log in player.logs]
    return [each for log in logs for each in log.episodes() if each.reported and each.actions]
