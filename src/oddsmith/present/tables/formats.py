"""A sheet as Markdown, HTML, LaTeX and CSV. In each of them, text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from html import escape

from oddsmith.present.tables.sheet import Sheet

# A longer table cannot float, since it needs more than a page.
_PAGE_ROWS = 36
# With a longer label, the first column wraps.
_LONGEST_LABEL = 32
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # After a line break, these would be read as its options.
    **{character: f"{{{character}}}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"{\ttfamily\char34}",
    "-": "-{}",
    "–": "--",
    "−": "$-$",
    "×": r"$\times$",
    "∞": r"$\infty$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "χ": r"$\chi$",
    "²": r"\textsuperscript{2}",
}

TABLE_STYLE = """\
.oddsmith { margin: 1.4em 0; }
.oddsmith .scroll { overflow-x: auto; }
.oddsmith table { border-collapse: collapse; border-block: 1.5px solid; font-variant-numeric: tabular-nums; }
.oddsmith .title { font-weight: 600; margin: 0 0 .4em; }
.oddsmith th, .oddsmith td { padding: .2em .6em; text-align: left; font-weight: normal; vertical-align: top; }
.oddsmith thead th { font-weight: 600; vertical-align: bottom; border-bottom: 1px solid; }
.oddsmith thead small { display: block; font-weight: normal; font-size: 1em; white-space: nowrap; }
.oddsmith .right { text-align: right; white-space: nowrap; }
.oddsmith thead .right { white-space: normal; }
.oddsmith .section th { font-weight: 600; font-style: italic; padding-top: .6em; }
.oddsmith .level th { padding-left: 1.8em; }
.oddsmith .rule { border-top: 1px solid; }
.oddsmith .notes { font-size: .85em; margin: .5em 0 0; max-width: 52em; }
"""


def _markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|$&~^]", r"\\\g<0>", text)


def _markdown_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def markdown(sheet: Sheet) -> str:
    lines = [
        _markdown_row(map(_markdown_text, sheet.flat_header)),
        _markdown_row("--:" if right else ":--" for right in sheet.right),
    ]
    for row in sheet.rows:
        label, *figures = map(_markdown_text, sheet.padded(row))
        styled = {"section": f"**{label}**", "level": f"&emsp;{label}"}.get(row.style, label)
        lines.append(_markdown_row([styled, *figures]))
    title = [f"**{_markdown_text(sheet.title.strip())}**"] if sheet.title.strip() else []
    notes = [f"Notes: {_markdown_text(' '.join(sheet.notes))}"] if sheet.notes else []
    return "\n\n".join([*title, "\n".join(lines), *notes]) + "\n"


def html(sheet: Sheet) -> str:
    """A fragment, for `TABLE_STYLE`. Its class names keep MathJax from typesetting a label such as $x$."""
    alignments = [' class="right"' if right else "" for right in sheet.right]
    head = "".join(map(_html_heading, sheet.header, alignments))
    lines = [
        f'<div class="oddsmith{"" if head else " facts"} tex2jax_ignore mathjax_ignore">',
        f'<p class="title">{escape(sheet.title)}</p>' if sheet.title else "",
        '<div class="scroll"><table>',
        f"<thead><tr>{head}</tr></thead>" if head else "",
        "<tbody>",
        *_html_rows(sheet, alignments),
        "</tbody></table></div>",
        f'<p class="notes">{escape(" ".join(sheet.notes))}</p>' if sheet.notes else "",
        "</div>\n",
    ]
    return "\n".join(filter(None, lines))


def _html_heading(lines: Sequence[str], alignment: str) -> str:
    first, *others = map(escape, lines)
    below = "".join(f" <small>{line}</small>" for line in others)
    return f'<th scope="col"{alignment}>{first}{below}</th>'


def _html_rows(sheet: Sheet, alignments: Sequence[str]) -> Iterator[str]:
    for index, row in enumerate(sheet.rows):
        label, *figures = map(escape, sheet.padded(row))
        if len(row.cells) == 1:
            cells = f'<th colspan="{len(alignments)}">{label}</th>'
        else:
            cells = f'<th scope="row"{alignments[0]}>{label}</th>'
            cells += "".join(
                f"<td{side}>{cell}</td>" for cell, side in zip(figures, alignments[1:], strict=True)
            )
        style = "rule" if sheet.opens_totals(index) else row.style
        yield f'<tr class="{style}">{cells}</tr>'


def _tex(text: str) -> str:
    return text.translate(str.maketrans(_LATEX))


def _tex_row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _tex_head(sheet: Sheet) -> list[str]:
    """Two rows between rules. A heading of one line stands in the lower."""
    headings = (["", *map(_tex, lines)][-2:] for lines in sheet.header)
    return [r"\toprule", *map(_tex_row, zip(*headings, strict=True)), r"\midrule"]


def _tex_body(sheet: Sheet) -> Iterator[str]:
    for index, row in enumerate(sheet.rows):
        label, *figures = map(_tex, sheet.padded(row))
        if sheet.opens_totals(index):
            yield r"\midrule"
        if row.style == "section":
            yield rf"\addlinespace \multicolumn{{{len(sheet.right)}}}{{l}}{{\textit{{{label}}}}} \\"
        else:
            # The braces keep a leading bracket from being taken as an option of the rule above.
            indent = r"\hangindent=1em\quad " if row.style == "level" else "{}"
            yield _tex_row([indent + label, *figures])
    yield r"\bottomrule"


def latex(sheet: Sheet) -> str:
    """It needs the packages that its first line names. A table that is too wide is shrunk to fit."""
    columns = "".join("r" if right else "l" for right in sheet.right)
    if any(len(row.cells[0]) > _LONGEST_LABEL for row in sheet.rows if row.style != "section"):
        columns = r"p{14em}" + columns[1:]
    head = _tex_head(sheet)
    caption = rf"\caption{{{_tex(sheet.title)}}}"
    notes = rf"\begin{{flushleft}}\footnotesize {_tex(' '.join(sheet.notes))}\end{{flushleft}}"
    compact = r"\small\setlength{\tabcolsep}{4pt}"
    if len(sheet.rows) > _PAGE_ROWS:
        opening = [r"% \usepackage{booktabs,longtable}", "{" + compact, rf"\begin{{longtable}}{{{columns}}}"]
        heads = [caption + r" \\", *head, r"\endfirsthead", *head, r"\endhead"]
        return "\n".join([*opening, *heads, *_tex_body(sheet), r"\end{longtable}}", notes, ""])
    opening = [r"% \usepackage{booktabs,graphicx}", r"\begin{table}[htbp]", r"\centering" + compact]
    shrinking = r"\smallskip\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
    tabular = [rf"\begin{{tabular}}{{{columns}}}", *head, *_tex_body(sheet), r"\end{tabular}}"]
    return "\n".join([*opening, caption, shrinking, *tabular, notes, r"\end{table}", ""])


def delimited(sheet: Sheet) -> str:
    """A spreadsheet would run a cell that starts like a formula, so such a cell gets an apostrophe."""
    out = io.StringIO()
    rows = [sheet.flat_header, *map(sheet.padded, sheet.rows)]
    rows += [[note, *[""] * (len(sheet.right) - 1)] for note in sheet.notes]
    csv.writer(out, quoting=csv.QUOTE_ALL, lineterminator="\n").writerows(
        [f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell for cell in row]
        for row in rows
    )
    return out.getvalue()
