"""Reports: `contents` decides what one says, and this module writes it as a web page or for Word."""

import io
import os
import warnings
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from importlib.metadata import version
from importlib.resources import files
from itertools import count
from pathlib import Path
from typing import Any

from oddsmith.data.writing import require_writable, write_atomically
from oddsmith.diagnostics import OddsmithError, OddsmithWarning, import_extra
from oddsmith.present.plots import picture
from oddsmith.present.report.page import Picture, Points, Report, Text
from oddsmith.present.tables import formats
from oddsmith.present.tables.publication import REPORT_ENDINGS, require_ending
from oddsmith.present.tables.sheet import Sheet
from oddsmith.present.terminal import printable
from oddsmith.runtime import serial_blas

# In Word a figure is a little smaller than drawn, and leaves room on its page for the caption.
_FIGURE_SCALE = 0.88
_TALLEST_FIGURE_INCHES = 8


@dataclass(frozen=True)
class _Figure:
    kind: str
    image: bytes
    inches: float
    caption: str


def write_report(path: str | os.PathLike[str], make: Callable[[], Report], inputs: Iterable[Path]) -> None:
    """The path is checked before the work of `make` is done."""
    for_word = require_ending(path, REPORT_ENDINGS, "a report") == ".docx"
    require_writable(path, inputs)
    if for_word:
        import_extra("docx", "formats")
    with serial_blas():
        content = _word(make()) if for_word else _html(make()).encode()
    write_atomically(path, lambda draft: draft.write_bytes(content), inputs=inputs)


def _finished(report: Report, ending: str) -> Iterator[tuple[str, list[Any]]]:
    """Each section's title and blocks, with its pictures drawn, and its tables and figures numbered."""
    tables = count(1)
    figures = count(1)

    def finished(block: object) -> object:
        if isinstance(block, Sheet) and block.title and block.header:
            return replace(block, title=f"Table {next(tables)}. {block.title}")
        if not isinstance(block, Picture):
            return block
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", OddsmithWarning)
                image, inches, caption = picture(block.drawing, ending)
        except OddsmithError as error:
            return Text(printable(f"There is no {block.kind} plot: {error}"))
        sentences = dict.fromkeys([f"Figure {next(figures)}.", caption])
        for warning in caught:
            if warning.category is OddsmithWarning:
                sentences[printable(str(warning.message))] = None
            else:
                warnings.warn(warning.message, stacklevel=1)
        return _Figure(block.kind, image, inches, " ".join(sentences))

    for section in report.sections:
        if section.blocks:
            yield section.title, [finished(block) for block in section.blocks]


def _credit() -> str:
    return f"Made with oddsmith {version('oddsmith')}."


def _html(report: Report) -> str:
    from jinja2 import Environment, StrictUndefined

    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"base64": lambda raw: b64encode(raw).decode(), "table": formats.html}
    environment.tests["a"] = isinstance
    template = environment.from_string(files(__name__).joinpath("page.html").read_text("utf-8"))
    return template.render(
        report=report,
        sections=list(_finished(report, ".svg")),
        table_style=formats.TABLE_STYLE,
        credit=_credit(),
        Text=Text,
        Points=Points,
        Sheet=Sheet,
    )


def _word(report: Report) -> bytes:
    from oddsmith.present.tables.word import add_table, new_document

    document = new_document(report.title)
    document.add_heading(report.title, 0)
    document.add_paragraph(report.subtitle)
    for warning in report.warnings:
        document.add_paragraph().add_run(warning).bold = True
    for title, blocks in _finished(report, ".png"):
        document.add_heading(title, 1)
        for block in blocks:
            if isinstance(block, Text):
                document.add_paragraph(block.content)
            elif isinstance(block, Points):
                for item in block.items:
                    document.add_paragraph(item, "List Bullet")
            elif isinstance(block, Sheet):
                add_table(document, block)
            else:
                _add_figure(document, block)
    document.add_paragraph(_credit(), "Table text")
    out = io.BytesIO()
    document.save(out)
    return out.getvalue()


def _add_figure(document: Any, figure: _Figure) -> None:
    from docx.shared import Inches

    shape = document.add_picture(io.BytesIO(figure.image), Inches(_FIGURE_SCALE * figure.inches))
    tallest = Inches(_TALLEST_FIGURE_INCHES)
    if shape.height > tallest:
        shape.width = int(shape.width * tallest / shape.height)
        shape.height = tallest
    document.paragraphs[-1].paragraph_format.keep_with_next = True
    document.add_paragraph(figure.caption, "Caption")
