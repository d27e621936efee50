"""What oddsmith tells its user: errors, warnings and notes, and the phrases they share."""

import difflib
import importlib
import inspect
import math
import traceback
import warnings
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from numbers import Integral
from types import ModuleType

from oddsmith import mention


class OddsmithError(ValueError):
    """Input that cannot be used. The message names the cause and the remedy."""


class UnknownNameError(OddsmithError):
    """A name that is not among the valid ones. `kind` says of what, such as "column"."""

    kind: str
    name: object


class OddsmithWarning(UserWarning):
    """A result that is valid but needs the reader's attention."""


def warn(message: str) -> None:
    """Issue an `OddsmithWarning` from the line that called into the package.

    Python shows a warning once for each line, so one from a line of ours would be silent in a second analysis.
    """
    stack = traceback.walk_stack(inspect.currentframe())
    modules = [str(frame.f_globals.get("__name__")) for frame, _ in stack]
    outermost = max(depth for depth, module in enumerate(modules) if module.startswith("oddsmith."))
    warnings.warn(message, OddsmithWarning, stacklevel=outermost + 2)


@dataclass(frozen=True)
class Note:
    """Something that a reader of a fit should know, with the terms or columns it concerns.

    `advice` is the end of the `message`, if that speaks only to the analyst. A paper's tables leave it out.
    """

    kind: str
    terms: tuple[str, ...]
    message: str
    advice: str = ""

    @classmethod
    def advising(cls, kind: str, terms: tuple[str, ...], finding: str, advice: str) -> "Note":
        return cls(kind, terms, f"{finding} {advice}".rstrip(), advice)

    @property
    def finding(self) -> str:
        """The message without its advice."""
        return self.message.removesuffix(self.advice).rstrip()


def listing(items: Iterable[object], most: int = 12) -> str:
    """The items separated by commas, cut short after `most`."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def amount(value: float) -> str:
    """A count or degrees of freedom, which weights or an approximation can make fractional."""
    return "." if math.isnan(value) else f"{value:,.2f}".removesuffix(".00")


def in_bytes(size: float) -> str:
    """A size such as "1.2 GB"."""
    power = next((power for power in range(4) if size < 999.5 * 1000**power), 4)
    return f"{size / 1000**power:.3g} {('bytes', 'kB', 'MB', 'GB', 'TB')[power]}"


def nearest(name: object, valid: Collection[object], closeness: float = 0.6) -> str:
    """A question that suggests the most similar valid name, if any is as close as this, from 0 to 1."""
    folded = {str(choice).casefold(): choice for choice in valid}
    matches = difflib.get_close_matches(str(name).casefold()[:200], folded, 1, closeness)
    return f"Did you mean {folded[matches[0]]!r}?" if matches else ""


def unknown(kind: str, name: object, valid: Collection[object], hint: str = "") -> OddsmithError:
    """The error for a name that is not among the valid ones.

    It gives the `hint`, or else our equivalent of another program's name, or else the nearest valid name.
    """
    from oddsmith.equivalents import advice

    hint = hint or advice(kind, name, valid) or nearest(name, valid)
    sentences = f"There is no {kind} {name!r}.", hint, f"The choices are: {listing(valid, 30)}."
    error = UnknownNameError(" ".join(filter(None, sentences)))
    error.kind = kind
    error.name = name
    return error


def require_choice(kind: str, name: object, valid: Collection[object]) -> None:
    if not any(name == choice for choice in valid):
        raise unknown(kind, name, valid)


def require_whole(name: str, value: object, least: int, most: int | None = None) -> int:
    """An option that counts something. True and False are taken for slips, though Python has them as numbers."""
    whole = int(value) if isinstance(value, Integral) and not isinstance(value, bool) else None
    if whole is None or whole < least or (most is not None and whole > most):
        span = "up" if most is None else f"to {most:,}"
        subject = mention.option(name) if name.isidentifier() else name
        raise OddsmithError(f"{subject} is a whole number from {least} {span}, not {value!r}.")
    return whole


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a module that comes with an optional extra."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise OddsmithError(
            f'This needs {module}. Install it with: pip install "oddsmith[{extra}]"'
        ) from error
