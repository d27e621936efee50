"""The forest plot of subgroups: their counts on the left, and their figures and p for interaction on the right."""

from collections.abc import Sequence

from matplotlib.axes import Axes

from oddsmith.present.effects import capitalised
from oddsmith.present.plots.canvas import POINTS, Canvas, plain
from oddsmith.present.plots.forest import (
    GAP_POINTS,
    INDENT_POINTS,
    LINE_INCHES,
    Mark,
    draw_estimates,
    line_height,
    line_label,
    points_wide,
    write,
    write_section,
)
from oddsmith.present.tables.footnotes import adjustment_notes
from oddsmith.present.tables.sheet import TextColumn
from oddsmith.present.tables.subgroups import SubgroupTable

_POINTS_PER_INCH = 72
# The width of the axis, and the height that the headings and the axis's label take.
_AXIS_INCHES = 2.3
_FRAME_INCHES = 1.05
_COLUMN_GAP_POINTS = 12
# Bold type is wider by about this factor.
_BOLD = 1.1
# In lines: where the last line of the columns' headings is.
_HEADING_Y = -0.35


def subgroup_forest(table: SubgroupTable, canvas: Canvas) -> str:
    lines = [line for line, _ in table.lines]
    heights = [line_height(line, 1) for line in lines]
    middles = [sum(heights[:index]) + height / 2 for index, height in enumerate(heights)]
    left = table.count_columns()
    right = table.estimate_columns()
    names = [line for line in lines if line.style != "section"]
    for_names = max(points_wide(line_label(line)) + INDENT_POINTS * (line.style == "level") for line in names)
    margin = max(for_names, _BOLD * points_wide("Subgroup")) + sum(map(_width, left)) + GAP_POINTS
    width = (margin + sum(map(_width, right))) / _POINTS_PER_INCH + _AXIS_INCHES
    axes = canvas.axes(width, LINE_INCHES * sum(heights) + _FRAME_INCHES)
    _heading(axes, ["Subgroup"], 0, -margin, "left")
    for line, y in zip(lines, middles, strict=True):
        if line.style == "section":
            write_section(axes, line, margin, y)
        else:
            write(axes, line_label(line), 0, INDENT_POINTS * (line.style == "level") - margin, y)
    _write_columns(axes, left, middles, 0, -GAP_POINTS - sum(map(_width, left)))
    _write_columns(axes, right, middles, 1, 0)
    marks = [Mark(0, line.effect, y) for line, y in zip(lines, middles, strict=True) if line.effect]
    draw_estimates(axes, marks, sum(heights))
    canvas.remarks.append(
        f"{capitalised(table.effects[0].measure)}s for {table.view.outcome} by {table.subject}."
    )
    canvas.remarks += [*adjustment_notes(table.view, table.effects), *table.remarks()]
    return f"The effect of {table.subject} in each subgroup. The dashed line marks no association."


def _width(column: TextColumn) -> float:
    """In points, with the gap before it."""
    headings = (_BOLD * points_wide(_wrapped(line)) for line in column.header)
    return _COLUMN_GAP_POINTS + max(*headings, *(points_wide(cell) for cell in column.cells if cell))


def _wrapped(heading: str) -> str:
    return plain(heading, 22, 2)


def _heading(axes: Axes, lines: Sequence[str], side: int, shift: float, alignment: str) -> None:
    text = "\n".join(map(_wrapped, lines))
    write(axes, text, side, shift, _HEADING_Y, va="bottom", ha=alignment, weight="bold", size=POINTS - 0.5)


def _write_columns(
    axes: Axes, columns: Sequence[TextColumn], ys: Sequence[float], side: int, start: float
) -> None:
    """Aligned to the right, from `start` points beyond that side of the axes."""
    edge = start
    for column in columns:
        edge += _width(column)
        _heading(axes, column.header, side, edge, "right")
        for cell, y in zip(column.cells, ys, strict=True):
            if cell:
                write(axes, cell, side, edge, y, ha="right")
