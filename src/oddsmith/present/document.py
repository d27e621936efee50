"""A small document model, written once for the terminal and once for HTML."""

import html
import math
import re
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from numbers import Integral, Real

import numpy as np
import pandas as pd
from rich.cells import cell_len

from oddsmith.design.parts import Ratio
from oddsmith.diagnostics import Note
from oddsmith.diagnostics import amount as amount
from oddsmith.present.terminal import for_terminal
from oddsmith.present.terminal import printable as printable

WIDTH = 100
HEADINGS = {
    "std_error": "Std. error",
    "p_value": "p-value",
    "conf_low": "Lower",
    "conf_high": "Upper",
    "df": "df",
    "aic": "AIC",
    "bic": "BIC",
    "qaic": "QAIC",
    "qbic": "QBIC",
    "qic": "QIC",
    "den_df": "Den. df",
    "p_direction": "P(sign)",
    "rhat": "R-hat",
    "ess_bulk": "Bulk ESS",
    "ess_tail": "Tail ESS",
    "loglik": "Log-likelihood",
}
# Columns that are shown as whole numbers, and those that are whole unless weights or an approximation prevent it.
_SAMPLE_SIZES = ("ess_bulk", "ess_tail")
_AMOUNTS = ("df", "den_df", "n", "count")
# Our own column names, which become capitalised headings. Any other is a user's, and stays as it is.
_OWN_COLUMN = re.compile(
    r"[a-z]+(_[a-z]+)+|part|terms?|test|model|value|combination|difference|estimate|statistic"
    r"|contrast|outcome|parameters|dispersion|correlation|observed|expected|row|reference|measure|among"
)
# From here on, fixed decimals would make a column too wide.
_LARGEST_FIXED = 1e9
# From here on, the further digits of an odds ratio or the like are noise.
_LARGEST_FIXED_RATIO = 1e4
_LEAST_P_VALUE = 0.0001


def number(value: float, decimals: int = 4) -> str:
    """Fixed decimals where they show at least three digits, else an exponent."""
    if math.isnan(value):
        return "."
    if value == 0 or 10.0 ** (2 - decimals) <= abs(value) < _LARGEST_FIXED:
        return f"{value:.{decimals}f}"
    return f"{value:#.3g}"


def p_value(value: float) -> str:
    if math.isnan(value):
        return "."
    return f"<{_LEAST_P_VALUE}" if value < _LEAST_P_VALUE else f"{value:.4f}"


def _cell(column: str, value: object) -> str:
    """A value in the form that its column's name calls for."""
    if value is None or value is pd.NA:
        return ""
    if isinstance(value, str | bool) or not isinstance(value, Real):
        return str(value)
    if column in _SAMPLE_SIZES:
        return amount(round(float(value), 0))
    if isinstance(value, Integral) or column in _AMOUNTS:
        return amount(float(value))
    return p_value(float(value)) if column == "p_value" else number(float(value))


def _cells(name: str, column: pd.Series, are_ratios: bool) -> list[str]:
    """`_cell` of each value. A table can have a million rows, so plain numbers skip its tests."""
    if isinstance(column.dtype, pd.CategoricalDtype | pd.StringDtype):
        codes, distinct = pd.factorize(column, use_na_sentinel=False)
        return np.array([_cell(name, value) for value in distinct], object)[codes].tolist()
    values = column.tolist()
    kind = column.dtype.kind if isinstance(column.dtype, np.dtype) else "O"
    if kind in "iu":
        return [f"{value:,}" for value in values]
    if kind == "f" and are_ratios:
        return [f"{value:.2e}" if value >= _LARGEST_FIXED_RATIO else number(value) for value in values]
    if kind == "f" and name not in (*_SAMPLE_SIZES, *_AMOUNTS, "p_value"):
        return [f"{value:.4f}" if 0.01 <= abs(value) < _LARGEST_FIXED else number(value) for value in values]
    return [_cell(name, value) for value in values]


@dataclass(frozen=True)
class Paragraph:
    content: str

    def lines(self) -> Iterator[str]:
        yield from textwrap.wrap(for_terminal(self.content), WIDTH, break_on_hyphens=False)

    def html(self) -> str:
        return f"<p>{html.escape(self.content)}</p>"


@dataclass(frozen=True)
class Aside(Paragraph):
    """A paragraph that explains the table before it, and goes wherever that table does."""


@dataclass(frozen=True)
class NoteParagraph(Paragraph):
    """A note below a result. `content` is the message alone, for a report to list."""

    def _labelled(self) -> Paragraph:
        return Paragraph(f"Note: {self.content}")

    def lines(self) -> Iterator[str]:
        return self._labelled().lines()

    def html(self) -> str:
        return self._labelled().html()


def note_paragraphs(notes: Iterable[Note]) -> list[NoteParagraph]:
    return [NoteParagraph(note.message) for note in notes]


@dataclass(frozen=True)
class Facts:
    """Labelled values, one to a line. Those whose labels are in `run_on` share the line before, to save room."""

    pairs: Sequence[tuple[str, str]]
    run_on: Collection[str] = ()

    def _joined(self) -> list[tuple[str, str]]:
        joined: list[tuple[str, str]] = []
        for label, value in self.pairs:
            if joined and label in self.run_on:
                first_label, values = joined.pop()
                joined.append((first_label, f"{values}   {label} {value}"))
            else:
                joined.append((label, value))
        return joined

    def lines(self) -> Iterator[str]:
        pairs = [(for_terminal(label), for_terminal(value)) for label, value in self._joined()]
        width = max((cell_len(label) for label, _ in pairs), default=0) + 2
        for label, value in pairs:
            first = _pad(label, width, right=False)
            yield from textwrap.wrap(value, WIDTH, initial_indent=first, subsequent_indent=" " * width)

    def html(self) -> str:
        rows = "".join(
            f"<tr>{_tag('th', label, right=False)}{_tag('td', value, right=False)}</tr>"
            for label, value in self._joined()
        )
        return f'<table class="facts">{rows}</table>'


@dataclass(frozen=True, eq=False)
class Grid:
    """A DataFrame without its index. Plain column names such as `std_error` become headings.

    `interval_of` names the column that the interval belongs to, if that is not the estimate.
    """

    frame: pd.DataFrame
    title: str = ""
    interval_of: str = ""

    def _holds_ratios(self, name: str) -> bool:
        measure = self.interval_of if name.endswith(("% low", "% high")) else name
        return bool(measure) and measure in tuple(Ratio)

    def columns(self) -> list[tuple[list[str], bool]]:
        """Each column's heading and cells, and whether it is aligned to the right."""
        return [
            (
                [_heading(str(name)), *_cells(str(name), column, self._holds_ratios(str(name)))],
                pd.api.types.is_numeric_dtype(column),
            )
            for name, column in self.frame.items()
        ]

    def lines(self) -> Iterator[str]:
        padded = [_aligned(cells, right) for cells, right in self.columns()]
        header, *rows = ["  ".join(row) for row in zip(*padded, strict=True)]
        if self.title:
            yield for_terminal(self.title)
        yield from (line.rstrip() for line in (header, "-" * cell_len(header), *rows))

    def html(self) -> str:
        tagged = [
            [_tag("td" if row else "th", cell, right) for row, cell in enumerate(cells)]
            for cells, right in self.columns()
        ]
        header, *rows = [f"<tr>{''.join(row)}</tr>" for row in zip(*tagged, strict=True)]
        caption = _tag("caption", self.title, right=False) if self.title else ""
        return f"<table>{caption}<thead>{header}</thead><tbody>{''.join(rows)}</tbody></table>"


@dataclass(frozen=True)
class Document:
    title: str
    blocks: Sequence[Paragraph | Facts | Grid]

    def text(self) -> str:
        return "\n\n".join([for_terminal(self.title), *("\n".join(block.lines()) for block in self.blocks)])

    def html(self) -> str:
        # The two class names keep a notebook's MathJax from typesetting a label such as $x$.
        body = "".join(block.html() for block in self.blocks)
        return f'<div class="tex2jax_ignore mathjax_ignore"><h4>{html.escape(self.title)}</h4>{body}</div>'


class Printable(ABC):
    """Gives terminal and notebook output to a result that can lay itself out as a `Document`."""

    @abstractmethod
    def document(self) -> Document: ...

    def __str__(self) -> str:
        return self.document().text()

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self.document().html()


def _heading(name: str) -> str:
    if name in HEADINGS:
        return HEADINGS[name]
    return name.replace("_", " ").capitalize() if _OWN_COLUMN.fullmatch(name) else name


def _aligned(cells: list[str], right: bool) -> list[str]:
    """The cells, printable and equally wide in a terminal."""
    if (joined := "".join(cells)).isascii() and joined.isprintable():
        width = max(map(len, cells))
        return list(map(str.rjust if right else str.ljust, cells, repeat(width)))
    shown = [for_terminal(cell) for cell in cells]
    width = max(map(cell_len, shown))
    return [_pad(cell, width, right) for cell in shown]


def _pad(text: str, width: int, right: bool) -> str:
    space = " " * (width - cell_len(text))
    return space + text if right else text + space


def _tag(tag: str, text: str, right: bool) -> str:
    return f'<{tag} style="text-align:{"right" if right else "left"}">{html.escape(text)}</{tag}>'


def notes_frame(notes: tuple[Note, ...]) -> pd.DataFrame:
    return pd.DataFrame([(note.kind, note.message) for note in notes], columns=["kind", "message"])
