"""A bar on standard error for work that takes long, where someone is watching."""

import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

Step = TypeVar("Step")

# Seconds of work before a bar appears, so that quick passes do not flicker.
PATIENCE = 0.3


def is_watched() -> bool:
    """Whether standard error goes to a person: a notebook or a terminal."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def tracked(steps: Iterable[Step], total: int | None, label: str) -> Iterator[Step]:
    """The steps, with a bar that goes when they end. With no `total` it shows only the time spent."""
    remaining = iter(steps)
    start = time.monotonic()
    for done, step in enumerate(remaining, 1):
        yield step
        if time.monotonic() - start >= PATIENCE and done != total and is_watched():
            yield from _with_bar(remaining, done, total, label)


@contextmanager
def announcing_compilation(message: str) -> Iterator[None]:
    """Say this once if Numba starts to compile meanwhile, as it does only what is not in its cache."""
    from numba.core import event

    class Announcer(event.Listener):
        is_due = is_watched()

        def on_start(self, _: event.Event) -> None:
            if self.is_due:
                self.is_due = False
                sys.stderr.write(f"{message}\n")

        def on_end(self, _: event.Event) -> None:
            return

    with event.install_listener("numba:compile", Announcer()):
        yield


def _with_bar(steps: Iterator[Step], done: int, total: int | None, label: str) -> Iterator[Step]:
    """The remaining steps, with a bar that starts at those `done`."""
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task(label, total=total, completed=done)
        for step in steps:
            yield step
            bar.advance(task)
