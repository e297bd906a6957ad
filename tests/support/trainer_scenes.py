"""Random scenes of Probes, and small agents, for the tests of the trainers' front ends."""

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

from support.agents import Countdown
from support.transcript import first_launch_fails, probes
from unitybridge.testing import ImageSensor

few = settings(derandomize=True, deadline=None, database=None, max_examples=40)
PICTURE = np.arange(3 * 36 * 40).reshape(3, 36, 40) % 256


class Watcher(Countdown):
    """Shows PICTURE to a camera for each name, as a PNG where the name's value is true."""

    def __init__(self, cameras, *, gain=1, **fields):
        super().__init__(**fields)
        self.cameras = [ImageSensor(PICTURE.shape, name=n, png=png) for n, png in cameras.items()]
        for camera in self.cameras:
            camera.image = PICTURE * gain / 255

    def collect_observations(self, sensor):
        if self.observation_size:
            super().collect_observations(sensor)


@st.composite
def players(draw, *, in_step):
    """One to four agents, with or without the Unity package, in a player that may crash."""
    agents, period = [], draw(st.sampled_from([1, 2, 5]))
    for _ in range(draw(st.integers(1, 4))):
        agent = {"period": period, "act_between": draw(st.booleans())}
        agent["end_after_actions"] = draw(st.integers(1, 6))
        agent["end_kind"] = draw(st.sampled_from(["end", "interrupt"]))
        agent["end_delay_frames"] = draw(st.sampled_from([0, 0, 3]))
        if not in_step:
            agent["period"] = own = draw(st.integers(0, 3))
            agent["offset"] = draw(st.integers(0, max(own - 1, 0)))
            agent["request_on_begin"] = agent["request_on_action"] = not own
        agents.append(agent)
    fields = first_launch_fails(draw(st.integers(8, 20))) if draw(st.booleans()) else {}
    level = draw(st.sampled_from([0, 0, 1, 2]))
    fields["new_id_each_episode"] = not level and draw(st.booleans())
    return probes(*agents, level=level, fields=fields)
