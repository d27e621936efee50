"""What a report is made of, whatever its format."""

from collections.abc import Sequence
from dataclasses import dataclass

from oddsmith.present.plots import Drawing
from oddsmith.present.tables.sheet import Sheet


@dataclass(frozen=True)
class Text:
    content: str


@dataclass(frozen=True)
class Points:
    items: Sequence[str]


@dataclass(frozen=True)
class Picture:
    """A plot that is drawn when the report is written, in the form that its format needs."""

    kind: str
    drawing: Drawing


Block = Text | Points | Picture | Sheet


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Report:
    """The `warnings` come before everything else."""

    title: str
    subtitle: str
    warnings: Sequence[str]
    sections: Sequence[Section]
