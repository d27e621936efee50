"""An object as a small pickle and the bytes of its large arrays (PEP 574), to weigh or store without a copy."""

import pickle
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from oddsmith.data.columns import Array

# A smaller array stays within the pickle, where it costs less than its own entry would.
_SMALLEST_BUFFER = 256


class Extent(NamedTuple):
    """Some bytes lie within the buffer with the index `container`, from `offset` on."""

    container: int
    offset: int


def pack(item: object) -> list[Array]:
    """The pickle, and then each buffer that it refers to, as arrays of bytes."""
    buffers = []

    def stays_within(buffer: pickle.PickleBuffer) -> bool:
        content = np.frombuffer(buffer.raw(), np.uint8)
        if len(content) >= _SMALLEST_BUFFER:
            buffers.append(content)
        return len(content) < _SMALLEST_BUFFER

    pickled = pickle.dumps(item, protocol=5, buffer_callback=stays_within)
    return [np.frombuffer(pickled, np.uint8), *buffers]


def unpack(packed: Sequence[Array]) -> object:
    """The inverse of `pack`, for what this process wrote. The object's arrays are views of the buffers."""
    pickled, *buffers = packed
    return pickle.loads(pickled.data, buffers=buffers)


def extents(buffers: Sequence[Array]) -> list[Extent]:
    """Where each buffer lies within the largest that contains it. Of equal ones, the first is the container.

    A chunk's raw columns are views of its encoded values, and pickle would store both. Finding them halves a
    streamed fit's temporary file: with 20 numeric columns, a value takes 7.6 bytes in place of 15.0.
    """
    bounds = [byte_bounds(buffer) for buffer in buffers]
    extent_of = {}
    container = None
    for index in sorted(range(len(buffers)), key=lambda index: (bounds[index][0], -bounds[index][1])):
        start, stop = bounds[index]
        if container is None or stop > bounds[container][1]:
            container = index
        extent_of[index] = Extent(container, start - bounds[container][0])
    return [extent_of[index] for index in range(len(buffers))]


def size_of(item: object) -> int:
    """The bytes that an object takes."""
    buffers = pack(item)
    containers = {extent.container for extent in extents(buffers)}
    return sum(len(buffers[index]) for index in containers)
