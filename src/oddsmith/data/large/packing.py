"""An object as a small pickle and its large arrays, which can then be weighed or stored without a copy."""

import io
import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np

from oddsmith.data.columns import Array

_SMALLEST = 256


class _Packer(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.arrays: list[Array] = []

    def persistent_id(self, part: Any) -> int | None:
        if type(part) is not np.ndarray or part.dtype.hasobject or part.nbytes < _SMALLEST:
            return None
        self.arrays.append(part)
        return len(self.arrays) - 1


def pack(item: object) -> tuple[bytes, list[Array]]:
    header = io.BytesIO()
    packer = _Packer(header)
    packer.dump(item)
    return header.getvalue(), packer.arrays


def unpack(header: bytes | Array, arrays: Sequence[Array]) -> Any:
    """The inverse of `pack`, for headers that this process wrote."""
    return _Unpacker(bytes(header), arrays).load()


class _Unpacker(pickle.Unpickler):
    def __init__(self, header: bytes, arrays: Sequence[Array]) -> None:
        super().__init__(io.BytesIO(header))
        self.arrays = arrays

    def persistent_load(self, place: int) -> Array:
        return self.arrays[place]


def runs(arrays: Sequence[Array]) -> list[tuple[Array, int]]:
    """For each array, the largest of them of which it is a plain run, and how many bytes into that it starts.

    A chunk's raw columns are such runs of its values, and take no room of their own.
    """
    starts = [array.ctypes.data for array in arrays]
    found = [(array, 0) for array in arrays]
    owner, reach = 0, 0
    for place in sorted(range(len(arrays)), key=lambda place: (starts[place], -arrays[place].nbytes)):
        if arrays[place].flags.c_contiguous:
            if starts[place] + arrays[place].nbytes > reach:
                owner, reach = place, starts[place] + arrays[place].nbytes
            found[place] = arrays[owner], starts[place] - starts[owner]
    return found


def size_of(item: object) -> int:
    """The bytes that an object takes."""
    header, arrays = pack(item)
    return len(header) + sum({id(owner): owner.nbytes for owner, _ in runs(arrays)}.values())
