"""The values of a model file: strict JSON on the way out, and checked one by one on the way in."""

import base64
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from oddsmith.data.columns import Array, CodedLabel, Level
from oddsmith.data.labels import plain
from oddsmith.diagnostics import OddsmithError

# Larger arrays are written as bytes, which take half the room and a thirtieth of the time.
_MOST_DECIMALS = 2_500
_PLAIN = {str, int, float, bool}
_NOT_FINITE = ("inf", "-inf", "nan")


def number(value: float) -> float | str:
    """JSON has no infinity or NaN, so those become text. Python writes other floats exactly."""
    return float(value) if math.isfinite(value) else str(float(value))


def label(value: object) -> object:
    """A level with its type. A number that is not finite is wrapped, since text is a level too.

    A value label or a date comes with its code.
    """
    level = plain(value)
    if isinstance(level, CodedLabel):
        return {"label": str(level), "code": level.code}
    return {"number": number(level)} if isinstance(level, float) and not math.isfinite(level) else level


def labels(values: Iterable[object]) -> list[object]:
    return [label(value) for value in values]


def array(values: Any) -> Any:
    """Nested lists of numbers, or for a large array its shape and its doubles in base64."""
    if values is None:
        return None
    values = np.asarray(values, "<f8")
    if values.size > _MOST_DECIMALS:
        return {"shape": list(values.shape), "base64": base64.b64encode(values.tobytes()).decode()}
    return np.asarray(np.frompyfunc(number, 1, 1)(values), object).tolist()


@dataclass(frozen=True)
class Entry:
    """A value from a file, which nothing vouches for, and `where` in the file it stands.

    Most checks depend on what has been read before, as a matrix's shape does on the formula and the levels.
    A declared schema could not make those, so each value is checked as it is asked for.
    """

    value: Any
    where: str = ""

    def require(self, holds: object, what: str) -> None:
        if not holds:
            raise OddsmithError(f"{self.where or 'It'} must be {what}.")

    def __bool__(self) -> bool:
        """Whether it is there at all."""
        return self.value is not None

    def __getitem__(self, key: str) -> "Entry":
        self.require(type(self.value) is dict, "an object")
        return Entry(self.value.get(key), f"{self.where}.{key}".lstrip("."))

    def items(self, count: int | None = None) -> list["Entry"]:
        self.require(type(self.value) is list, "a list")
        self.require(count in (None, len(self.value)), f"a list of {count} for this model")
        return [Entry(item, f"{self.where}[{index}]") for index, item in enumerate(self.value)]

    def rename(self, old: str, new: str) -> None:
        """For migrations: give a key of this object another name, if it is there."""
        if self[old]:
            self.value[new] = self.value.pop(old)

    def put(self, key: str, value: object) -> None:
        """For migrations: set a key of this object."""
        self.require(type(self.value) is dict, "an object")
        self.value[key] = value

    def expect(self, value: object) -> None:
        """Refuse anything but what the rest of the file has led to."""
        self.require(self.value == value, "what the formula, the family and the levels give")

    def text(self) -> str:
        self.require(type(self.value) is str, "text")
        return self.value

    def flag(self) -> bool:
        self.require(type(self.value) is bool, "true or false")
        return self.value

    def whole(self, least: int = 0, most: int = 2**62) -> int:
        holds = type(self.value) is int and least <= self.value <= most
        self.require(holds, f"a whole number from {least} to {most}")
        return self.value

    def number(self, finite: bool = True) -> float:
        return float(self.array(finite=finite))

    def positive(self, finite: bool = True) -> float:
        value = self.number(finite)
        self.require(value > 0, "above zero")
        return value

    def label(self) -> Level:
        if type(self.value) is dict and self["label"]:
            code = self["code"]
            code.require(type(code.value) in (str, int, float), "text or a number")
            return CodedLabel(self["label"].text(), code.value)
        if type(self.value) is dict:
            return self["number"].number(finite=False)
        self.require(type(self.value) in _PLAIN, "text, a number, true or false")
        return self.value

    def labels(self) -> tuple[Level, ...]:
        if type(self.value) is list and {*map(type, self.value)} <= _PLAIN:
            return tuple(self.value)
        return tuple(item.label() for item in self.items())

    def levels(self) -> tuple[Level, ...]:
        levels = self.labels()
        distinct = {level for level in levels if level == level}
        self.require(0 < len(distinct) == len(levels), "one or more distinct levels")
        return levels

    def indices(self, size: int, count: int | None = None) -> Array:
        """Positions among `size` things."""
        values = self.array(count)
        holds = ((values >= 0) & (values < size) & (values == np.rint(values))).all()
        self.require(holds, f"whole numbers from 0 to {size - 1}")
        return values.astype(np.intp)

    def array(self, *shape: int | None, finite: bool = True) -> Array:
        """Doubles of this shape, in which None stands for any length."""
        wanted = " × ".join("n" if size is None else str(size) for size in shape)
        what = f"{wanted} numbers" if shape else "a number"
        if type(self.value) is dict:
            lengths = [item.whole() for item in self["shape"].items(len(shape))]
            values = self._bytes()
        else:
            lengths, values = self._decimals(shape, what)
        fits = all(size in (None, length) for size, length in zip(shape, lengths, strict=True))
        self.require(fits and math.prod(lengths) == len(values), what)
        self.require(not finite or np.isfinite(values).all(), "finite")
        return values.reshape(lengths)

    def _bytes(self) -> Array:
        text = self["base64"].text()
        try:
            # A copy, because the compiled loops would be compiled anew for an array that is read-only.
            values = np.frombuffer(base64.b64decode(text, validate=True), "<f8").astype(float)
        except ValueError:
            values = np.zeros(0)
        self.require(len(values), "doubles in base64")
        return values

    def _decimals(self, shape: tuple[int | None, ...], what: str) -> tuple[list[int], Array]:
        lengths = []
        flat = [self.value]
        for size in shape:
            self.require(all(type(row) is list and len(row) == len(flat[0]) for row in flat), what)
            lengths.append(len(flat[0]) if flat else size or 0)
            flat = [item for row in flat for item in row]
        holds = (type(x) is float or (type(x) is int and abs(x) < 1e308) or x in _NOT_FINITE for x in flat)
        self.require(all(holds), what)
        return lengths, np.array([float(x) for x in flat])
