"""For tests that compare one way of decoding with another."""

import dataclasses

import numpy as np

from unitybridge._protocol.decoder import Decoder


class CountingDecoder(Decoder):
    """Counts the messages that the fast paths left to the plain decoder."""

    plain_reads = 0

    def read_plainly(self, data, known):
        self.plain_reads += 1
        return super().read_plainly(data, known)


def assert_same(ours, theirs, note=None):
    """Equal in types, order and every bit."""
    assert _exactly(ours) == _exactly(theirs), note


def _exactly(value):
    if dataclasses.is_dataclass(value):
        return [_exactly(getattr(value, field.name)) for field in dataclasses.fields(value)]
    if isinstance(value, dict):
        return [(key, _exactly(part)) for key, part in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [_exactly(part) for part in value]
    if isinstance(value, np.ndarray):
        return value.dtype.name, value.shape, value.tobytes()
    return repr(value)
