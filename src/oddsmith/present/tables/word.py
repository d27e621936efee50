"""Word documents, and a sheet as a native table with three rules."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from oddsmith.diagnostics import import_extra
from oddsmith.present.tables.sheet import Sheet

TEXT_INCHES = 6.5
_POINTS = 9
# Roughly, for type of that size, and for the margins of a cell.
_CHARACTER_INCHES, _CELL_INCHES = 0.062, 0.2
_LONGEST_LINE = 70


def new_document(title: str) -> Any:
    docx = import_extra("docx", "formats")
    document = docx.Document()
    properties = document.core_properties
    properties.title, properties.author, properties.comments = title[:255], "", ""
    properties.created = properties.modified = datetime.now(UTC)
    page, normal = document.sections[0], document.styles["Normal"]
    page.left_margin = page.right_margin = (page.page_width - docx.shared.Inches(TEXT_INCHES)) // 2
    normal.font.name, normal.font.size = "Calibri", docx.shared.Pt(10.5)
    caption = document.styles["Caption"].font
    caption.bold, caption.color.rgb = False, docx.shared.RGBColor(0, 0, 0)
    small = document.styles.add_style("Table text", docx.enum.style.WD_STYLE_TYPE.PARAGRAPH)
    small.base_style, small.font.size = normal, docx.shared.Pt(_POINTS)
    small.paragraph_format.line_spacing = 1
    small.paragraph_format.space_before = small.paragraph_format.space_after = docx.shared.Pt(1.5)
    return document


def _widths(sheet: Sheet) -> list[float]:
    """Columns of figures keep their width, and those of text share what is left."""
    rows = [sheet.padded(row) for row in sheet.rows if row.style != "section"]
    lines = sheet.header or [()] * len(sheet.right)
    longest = [max(map(len, ["", *own, *(row[k] for row in rows)])) for k, own in enumerate(lines)]
    wanted = [
        _CELL_INCHES + _CHARACTER_INCHES * (min(n, _LONGEST_LINE) + 2 * (k == 0))
        for k, n in enumerate(longest)
    ]
    text = sum(width for width, right in zip(wanted, sheet.right, strict=True) if not right)
    squeeze = min(max((TEXT_INCHES - sum(wanted) + text) / text, 0.4), 1.0) if text else 1.0
    widths = [
        width if right else max(width * squeeze, min(width, 1.3))
        for width, right in zip(wanted, sheet.right, strict=True)
    ]
    return [width * min(TEXT_INCHES / sum(widths), 1.0) for width in widths]


def _rule(cell: Any, sides: list[str]) -> None:
    from docx.oxml import parse_xml
    from docx.oxml.ns import nsdecls

    lines = "".join(f'<w:{side} w:val="single" w:sz="6" w:color="auto"/>' for side in sides)
    cell._tc.get_or_add_tcPr().append(parse_xml(f"<w:tcBorders {nsdecls('w')}>{lines}</w:tcBorders>"))


def add_table(document: Any, sheet: Sheet) -> None:
    from docx.enum.text import WD_ALIGN_PARAGRAPH
    from docx.oxml import OxmlElement
    from docx.shared import Inches, Pt

    if sheet.title:
        title = document.add_paragraph()
        title.add_run(sheet.title).bold = True
        title.paragraph_format.keep_with_next, title.paragraph_format.space_after = True, Pt(4)
    table, small = document.add_table(0, len(sheet.right)), document.styles["Table text"].style_id
    table.autofit = False
    for column, width in zip(table.columns, _widths(sheet), strict=True):
        column.width = Inches(width)
    lines: list[tuple[str, Sequence[str], bool]] = (
        [("header", ["\n".join(own) for own in sheet.header], True)] if sheet.header else []
    )
    lines += [(row.style, row.cells, sheet.opens_totals(k)) for k, row in enumerate(sheet.rows)]
    for place, (style, texts, ruled) in enumerate(lines):
        row, last = table.add_row(), place == len(lines) - 1
        cells = [row.cells[0].merge(row.cells[-1])] if style == "section" else row.cells
        if style == "header":
            row._tr.get_or_add_trPr().append(OxmlElement("w:tblHeader"))
        sides = ["top"] * (ruled or not place) + ["bottom"] * (last or style == "header")
        for k, cell in enumerate(cells):
            (paragraph,) = cell.paragraphs
            # By its id: the public setter searches all the styles, for every cell.
            paragraph._p.style = small
            run = paragraph.add_run(texts[k] if k < len(texts) else "")
            if style in ("header", "section"):
                run.bold, run.italic = True, style == "section"
            if sheet.right[k]:
                paragraph.alignment = WD_ALIGN_PARAGRAPH.RIGHT
            if not k:
                paragraph.paragraph_format.left_indent = Inches(0.15 * (style == "level"))
                paragraph.paragraph_format.keep_with_next = not last and (len(lines) < 25 or place < 2)
            if sides:
                _rule(cell, sides)
    document.add_paragraph(" ".join(sheet.notes), "Table text").paragraph_format.space_after = Pt(10)
