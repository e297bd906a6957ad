"""The space of a Buffer Sensor, which a shape alone cannot tell from any other matrix."""

from __future__ import annotations

import copy
from typing import Final

from gymnasium import spaces
from gymnasium.vector.utils import batch_space

# Added to a standardized entity, so that one which equals the mean does not become padding.
NOT_PADDING: Final = 1e-12


class Entities(spaces.Box):
    """A `Box` whose rows are entities in any order. A row of zeros is padding.

    A Buffer Sensor has this space, and `Encoder` pools it. The last two axes are the rows and
    their values, and any before them are stacked frames. It equals a `Box` of the same bounds.
    """


@batch_space.register(Entities)
def _batch_entities(space: Entities, n: int = 1) -> Entities:
    """Gymnasium stacks frames with `batch_space` too."""
    box = batch_space.dispatch(spaces.Box)(space, n)
    assert isinstance(box, spaces.Box)
    return Entities(box.low, box.high, dtype=box.low.dtype.type, seed=copy.deepcopy(box.np_random))
