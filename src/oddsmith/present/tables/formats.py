"""A sheet as Markdown, HTML, LaTeX and CSV. In each of them, text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from html import escape

from oddsmith.present.tables.sheet import Sheet

# A longer table cannot float, since it needs more than a page.
_PAGE_ROWS = 36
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


def markdown(sheet: Sheet) -> str:
    def plain(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|$&~^]", r"\\\g<0>", text)

    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    lines = [line(map(plain, sheet.flat_header)), line("--:" if right else ":--" for right in sheet.right)]
    for row in sheet.rows:
        first, *others = map(plain, sheet.padded(row))
        lines.append(
            line([{"section": f"**{first}**", "level": f"&emsp;{first}"}.get(row.style, first), *others])
        )
    title = [f"**{plain(sheet.title.strip())}**"] if sheet.title.strip() else []
    notes = [f"Notes: {plain(' '.join(sheet.notes))}"] if sheet.notes else []
    return "\n\n".join([*title, "\n".join(lines), *notes]) + "\n"


def html(sheet: Sheet) -> str:
    """A fragment, for `TABLE_STYLE`. Its class names keep MathJax from typesetting a label such as $x$."""
    aligned = [' class="right"' if right else "" for right in sheet.right]
    head = "".join(
        f'<th scope="col"{side}>{escape(top)}{"".join(f" <small>{escape(more)}</small>" for more in rest)}</th>'
        for (top, *rest), side in zip(sheet.header, aligned, strict=False)
    )
    rows = []
    for place, row in enumerate(sheet.rows):
        first, *others = map(escape, sheet.padded(row))
        cells = "".join(f"<td{side}>{cell}</td>" for cell, side in zip(others, aligned[1:], strict=True))
        cells = f'<th scope="row"{aligned[0]}>{first}</th>{cells}'
        if len(row.cells) == 1:
            cells = f'<th colspan="{len(aligned)}">{first}</th>'
        rows.append(f'<tr class="{"rule" if sheet.opens_totals(place) else row.style}">{cells}</tr>')
    lines = [
        f'<div class="oddsmith{"" if head else " facts"} tex2jax_ignore mathjax_ignore">',
        f'<p class="title">{escape(sheet.title)}</p>' if sheet.title else "",
        '<div class="scroll"><table>',
        f"<thead><tr>{head}</tr></thead>" if head else "",
        "<tbody>",
        *rows,
        "</tbody></table></div>",
        f'<p class="notes">{escape(" ".join(sheet.notes))}</p>' if sheet.notes else "",
        "</div>\n",
    ]
    return "\n".join(filter(None, lines))


def _tex(text: str) -> str:
    return text.translate(str.maketrans(_LATEX))


def _tex_rows(sheet: Sheet) -> Iterator[str]:
    for place, row in enumerate(sheet.rows):
        first, *others = map(_tex, sheet.padded(row))
        if sheet.opens_totals(place):
            yield r"\midrule"
        if row.style == "section":
            yield rf"\addlinespace \multicolumn{{{len(sheet.right)}}}{{l}}{{\textit{{{first}}}}} \\"
        else:
            # The braces keep a leading bracket from being taken as an option of the rule above.
            yield (
                " & ".join([(r"\hangindent=1em\quad " if row.style == "level" else "{}") + first, *others])
                + r" \\"
            )


def latex(sheet: Sheet) -> str:
    """It needs the packages that its first line names. A table that is too wide is shrunk to fit."""
    columns = "".join("r" if right else "l" for right in sheet.right)
    if any(len(row.cells[0]) > _LONGEST_LABEL for row in sheet.rows if row.style != "section"):
        columns = r"p{14em}" + columns[1:]
    lines = (["", *map(_tex, own)][-2:] for own in sheet.header)
    head = [r"\toprule", *(" & ".join(cells) + r" \\" for cells in zip(*lines, strict=True)), r"\midrule"]
    caption, body = rf"\caption{{{_tex(sheet.title)}}}", [*_tex_rows(sheet), r"\bottomrule"]
    notes = rf"\begin{{flushleft}}\footnotesize {_tex(' '.join(sheet.notes))}\end{{flushleft}}"
    compact = r"\small\setlength{\tabcolsep}{4pt}"
    if len(sheet.rows) > _PAGE_ROWS:
        opening = [r"% \usepackage{booktabs,longtable}", "{" + compact, rf"\begin{{longtable}}{{{columns}}}"]
        heads = [caption + r" \\", *head, r"\endfirsthead", *head, r"\endhead"]
        return "\n".join([*opening, *heads, *body, r"\end{longtable}}", notes, ""])
    opening = [r"% \usepackage{booktabs,graphicx}", r"\begin{table}[htbp]", r"\centering" + compact]
    fitted = r"\smallskip\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
    tabular = [caption, fitted, rf"\begin{{tabular}}{{{columns}}}", *head, *body, r"\end{tabular}}"]
    return "\n".join([*opening, *tabular, notes, r"\end{table}", ""])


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
