"""What a workload is: data, the contenders that work on it, and the target that oddsmith must meet."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

EXAMPLES = Path(__file__).parent.parent / "examples"
FEWEST_ROWS = 2_000


@dataclass(frozen=True)
class Settings:
    seed: int
    scale: float
    repeats: int
    budget: float  # Seconds after which a contender is not repeated again.


@dataclass(frozen=True)
class Recipe:
    """What a workload makes its data from. Files go into `folder`, which is removed afterwards."""

    random: np.random.Generator
    scale: float
    folder: Path

    def rows(self, full: float) -> int:
        return max(round(full * self.scale), FEWEST_ROWS)


@dataclass(frozen=True)
class Measurement:
    """The best time, the figure that contenders must agree on, and peak extra memory in bytes."""

    seconds: float
    figure: float | None = None
    memory: int | None = None
    data_bytes: int | None = None


@dataclass(frozen=True, kw_only=True)
class Contender(ABC):
    """One way to do a workload's job.

    A `slow` peer runs only on request. `tolerance` is how far its figure may lie from oddsmith's.
    """

    name: str
    slow: bool = False
    tolerance: float = 0.002

    @abstractmethod
    def measure(self, warm_up: Any, data: Any, settings: Settings) -> Measurement: ...


@dataclass(frozen=True)
class Workload:
    """A job, with oddsmith `speedup` times as fast as the peer named `against`, or else the fastest.

    `memory` limits oddsmith's peak extra memory, as a multiple of the size of the data frame,
    which therefore holds only the used columns.
    """

    name: str
    data: Callable[[Recipe], Any]
    ours: Contender
    peers: tuple[Contender, ...]
    speedup: float
    against: str | None = None
    memory: float | None = None
