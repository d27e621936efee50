"""Forest plots: each estimate with its interval, between a column of names and one of figures."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from oddsmith.diagnostics import OddsmithError
from oddsmith.present.effects import Effect, Line, outline
from oddsmith.present.fit_view import FitView
from oddsmith.present.interactions import is_at_origin
from oddsmith.present.measures import EffectOptions, crude_effects, effects_by_model
from oddsmith.present.plots.canvas import COLOURS, GREY, MARKERS, POINTS, WIDTH, Canvas, plain
from oddsmith.present.rounding import column_decimals, require_digits, with_interval, with_p_value
from oddsmith.present.standardised import how_standardised

# Past this many, a figure is several pages long.
MOST_LINES = 150
LINE_INCHES = 0.205
# In lines: the distance between the series of one line.
_SERIES_SPACING = 0.7
INDENT_POINTS = 10
GAP_POINTS = 8
# How far, as a factor, an interval may stretch the axis beyond the estimates before it gets an arrow.
_FARTHEST = 30.0
# The margins of the axis, as shares of its length: the usual one, and one with room for an arrow.
_MARGIN = 0.06
_ARROW_MARGIN = 0.25
# Matplotlib's logarithmic axes overflow not far past exp(±230), which is 1e±100.
LARGEST_LOG = 230
_MOST_TICKS = 7
_FINER_STEPS = (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 7, 8, 9)


# One model's effects, by key.
Series = Mapping[tuple[object, ...], Effect]
ViewedEffects = list[tuple[FitView, Effect]]


class Mark(NamedTuple):
    series: int
    effect: Effect
    y: float


def forest(
    view: FitView,
    canvas: Canvas,
    level: float,
    *,
    terms: str | Sequence[str] | None = None,
    measure: str | None = None,
    per: Mapping[str, float] | None = None,
    ci: str | None = None,
    crude: bool = False,
    digits: int | None = None,
) -> str:
    options = EffectOptions(ci, level, per, measure, terms)
    effects = effects_by_model({"Adjusted": view}, options)
    if crude:
        effects = {"Crude": list(crude_effects(view, options, effects["Adjusted"]).values()), **effects}
    return _forest(dict.fromkeys(effects, view), effects, canvas, level, require_digits(digits))


def forest_of_models(
    views: Mapping[str, FitView],
    canvas: Canvas,
    level: float,
    *,
    terms: str | Sequence[str] | None = None,
    measure: str | None = None,
    per: Mapping[str, float] | None = None,
    ci: str | None = None,
    digits: int | None = None,
) -> str:
    if len(views) > len(COLOURS):
        raise OddsmithError(f"A forest plot has room for {len(COLOURS)} models. Give fewer.")
    effects = effects_by_model(views, EffectOptions(ci, level, per, measure, terms))
    return _forest(views, effects, canvas, level, require_digits(digits))


def _fitting(pairs: ViewedEffects, canvas: Canvas) -> ViewedEffects:
    """The first effects that a figure has room for."""
    if not pairs:
        raise OddsmithError("The model has no predictor, so there is no ratio to show.")
    if any(is_at_origin(effect) for _, effect in pairs):
        canvas.remarks.append(
            "A term in an interaction (×) is shown where the others in it are 0 or the reference."
        )
    keys = list(dict.fromkeys(effect.key for _, effect in pairs))
    if len(keys) > MOST_LINES:
        canvas.remarks.append(f"Only the first {MOST_LINES} of {len(keys):,} estimates are shown.")
    kept = set(keys[:MOST_LINES])
    return [(view, effect) for view, effect in pairs if effect.key in kept]


def _forest(
    views: Mapping[str, FitView],
    by_model: Mapping[str, list[Effect]],
    canvas: Canvas,
    level: float,
    digits: int | None,
) -> str:
    # The fullest model sets the order of the lines.
    order = sorted(by_model, key=lambda name: -len(by_model[name]))
    pairs = [(views[name], effect) for name in order for effect in by_model[name]]
    pairs = _fitting(pairs, canvas)
    # Ratios and plain coefficients cannot share an axis, so each kind has a panel of lines and series.
    contents: list[tuple[list[Line], list[Series]]] = []
    for is_ratio in dict.fromkeys(effect.is_ratio for _, effect in pairs):
        lines = list(outline((view, effect) for view, effect in pairs if effect.is_ratio == is_ratio))
        series: list[Series] = [
            {effect.key: effect for effect in effects if effect.is_ratio == is_ratio}
            for effects in by_model.values()
        ]
        contents.append((lines, series))
    several = len(by_model) > 1
    heights = [
        sum(line_height(line, len(_present(line, series))) for line in lines) for lines, series in contents
    ]
    # Each panel has a heading and an axis, and several models have a legend.
    inches = LINE_INCHES * sum(heights) + 0.85 * len(contents) + 0.3 * several
    panels = canvas.grid(len(contents), 1, WIDTH, inches, [height + 1 for height in heights])
    interval = " or ".join(dict.fromkeys(view.interval(level) for view in views.values()))
    for axes, (lines, series) in zip(panels, contents, strict=True):
        _draw(axes, lines, series, interval, digits)
    if several:
        handles = [Line2D([], [], color=COLOURS[k], marker=MARKERS[k]) for k in range(len(by_model))]
        canvas.legend(list(zip(handles, by_model, strict=True)), headed=True)
    if remarks := [
        how_standardised(view, effect.standardised) for view, effect in pairs if effect.standardised
    ]:
        canvas.remarks.append(remarks[0])
    elif any(view.is_multilevel for view in views.values()):
        canvas.remarks.append("With group terms, the estimates are conditional on the group.")
    return _caption(pairs, interval)


def _caption(pairs: ViewedEffects, interval: str) -> str:
    measures = {effect.measure for _, effect in pairs}
    meanings = {effect.meaning(view) for view, effect in pairs}
    what = f"{measures.pop().lower()}s" if len(measures) == 1 else "estimates"
    about = f", which concern the {meanings.pop()}" if len(meanings) == 1 else ""
    return f"The {what}{about}, each with its {interval}. The dashed line marks no association."


def line_label(line: Line) -> str:
    """A section's heading runs across the plot on one line. Other labels wrap within their column."""
    return plain(line.label, 88, 1) if line.style == "section" else plain(line.label, 34, 3)


def _present(line: Line, series: Sequence[Series]) -> list[tuple[int, Effect]]:
    """The series that have this line, by number. A reference level that they all share is drawn once."""
    key = () if line.effect is None else line.effect.key
    present = [(number, effects[key]) for number, effects in enumerate(series) if key in effects]
    return present[:1] if all(effect.is_reference for _, effect in present) else present


def line_height(line: Line, estimates: int) -> float:
    """In lines. A heading, and a line of several rows, has some space around it."""
    rows = max(estimates, line_label(line).count("\n") + 1)
    return 0.3 + _SERIES_SPACING * rows + 0.35 * (line.style == "section" or rows > 1)


def points_wide(text: str) -> float:
    font = FontProperties(size=POINTS)
    lines = text.replace(r"\$", "$").split("\n")
    return max(text_to_path.get_text_width_height_descent(line, font, False)[0] for line in lines)


def _limits(effects: Sequence[Effect]) -> tuple[float, float]:
    """The ends of the axis, with room for the arrow of an estimate or limit that lies beyond them."""
    is_ratio = effects[0].is_ratio
    figures = np.array([*(effect.shown_figures for effect in effects), [effects[0].null] * 3])
    if is_ratio:
        with np.errstate(divide="ignore"):
            figures = np.log(figures)
    finite = figures[np.isfinite(figures)]
    estimates = figures[np.isfinite(figures[:, 0]), 0]
    farthest = math.log(_FARTHEST) if is_ratio else np.inf
    low = max(finite.min(), estimates.min() - farthest)
    high = min(finite.max(), estimates.max() + farthest)
    # Where every estimate is infinite, the axis has only the null value, and any length will do.
    length = (high - low) or 4.0
    low -= length * (_ARROW_MARGIN if (figures == -np.inf).any() or low == high else _MARGIN)
    high += length * (_ARROW_MARGIN if (figures == np.inf).any() or not finite.any() else _MARGIN)
    if is_ratio:
        return math.exp(max(low, -LARGEST_LOG)), math.exp(min(high, LARGEST_LOG))
    return low, high


def _ratio_ticks(low: float, high: float) -> list[float]:
    """Round numbers that include 1, as many as leave room for their labels."""
    decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    stride = math.ceil(math.log10(high / low) / 5)
    choices = [
        [step * 10.0**power for power in decades for step in steps if power % stride == 0]
        for steps in ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,))
    ]
    if high / low < 3:
        choices.insert(0, list(MaxNLocator(_MOST_TICKS, steps=[1, 2, 5, 10]).tick_values(low, high)))
    inside = ([tick for tick in ticks if low <= tick <= high] for ticks in choices)
    ticks = next(ticks for ticks in inside if len(ticks) <= _MOST_TICKS)
    if not ticks or stride > 1:
        return ticks
    # An end of the axis that has room for a further tick gets the outermost that is fairly round.
    spacing = (high / low) ** (1 / (_MOST_TICKS + 1))
    finer = [step * 10.0**power for power in decades for step in _FINER_STEPS]
    below = [tick for tick in finer if low <= tick <= ticks[0] / spacing]
    above = [tick for tick in finer if ticks[-1] * spacing <= tick <= high]
    return [*below[:1], *ticks, *above[-1:]]


def _draw(
    axes: Axes, lines: Sequence[Line], series: Sequence[Series], interval: str, digits: int | None
) -> None:
    marks, bottom = _write_lines(axes, lines, series, digits)
    measure = draw_estimates(axes, marks, bottom)
    write(axes, f"{measure} ({interval})", 1, GAP_POINTS, -0.6, weight="bold", size=POINTS - 0.5)


def draw_estimates(axes: Axes, marks: Sequence[Mark], bottom: float) -> str:
    """The marks on their axis, for lines that end at `bottom`. Gives the name of their measure."""
    effects = [mark.effect for mark in marks]
    low, high = _limits(effects)
    _draw_marks(axes, marks, low, high)
    measures = {effect.shown_measure for effect in effects}
    measure = measures.pop() if len(measures) == 1 else "Ratio"
    axes.axvline(effects[0].null, color=GREY, linewidth=0.8, linestyle=(0, (4, 3)), zorder=1)
    if effects[0].is_ratio:
        axes.set_xscale("log")
        label_ratios(axes.xaxis, low, high)
        axes.set_xlabel(f"{measure} (log scale)")
    else:
        axes.locator_params("x", nbins=5)
        axes.set_xlabel(measure)
    axes.set(xlim=(low, high), ylim=(bottom + 0.2, -0.1), yticks=[])
    axes.spines[["left", "top", "right"]].set_visible(False)
    return measure


def label_ratios(axis: Axis, low: float, high: float) -> None:
    """Plain round numbers along a logarithmic axis with these ends."""
    axis.set_ticks(_ratio_ticks(low, high))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))


def write(axes: Axes, text: str, side: int, shift: float, y: float, **style: Any) -> Any:
    """Text that starts `shift` points from the left (`side` 0) or right (1) edge of the axes."""
    anchor = "axes fraction", "data"
    style.setdefault("va", "center")
    return axes.annotate(text, (side, y), (shift, 0), anchor, "offset points", annotation_clip=False, **style)


def write_section(axes: Axes, line: Line, margin: float, y: float) -> None:
    """A heading that starts `margin` points to the left of the axes, and may run across them."""
    backing = {"facecolor": axes.get_facecolor(), "edgecolor": "none", "pad": 1.5}
    write(axes, line_label(line), 0, -margin, y + 0.15, weight="bold", bbox=backing).set_in_layout(False)


def _write_lines(
    axes: Axes, lines: Sequence[Line], series: Sequence[Series], digits: int | None
) -> tuple[list[Mark], float]:
    """Write the names and the figures. Gives where each effect's mark goes, and where the last line ends."""

    def indent(line: Line) -> int:
        return INDENT_POINTS if line.style == "level" else 0

    widest = max(points_wide(line_label(line)) + indent(line) for line in lines if line.style != "section")
    margin = GAP_POINTS + widest
    if digits is None:
        digits = column_decimals(effect for line in lines for _, effect in _present(line, series))
    marks = []
    bottom = 0.0
    for line in lines:
        height = line_height(line, len(_present(line, series)))
        middle = bottom + height / 2
        bottom += height
        if line.style == "section":
            write_section(axes, line, margin, middle)
            continue
        write(axes, line_label(line), 0, indent(line) - margin, middle, linespacing=1.05)
        present = _present(line, series)
        for rank, (number, effect) in enumerate(present):
            y = middle + _SERIES_SPACING * (rank - (len(present) - 1) / 2)
            marks.append(Mark(number, effect, y))
            style = {} if effect.has_estimate else {"color": GREY}
            write(axes, with_interval(effect, digits) + with_p_value(effect), 1, GAP_POINTS, y, **style)
    return marks, bottom


def _is_reference(effect: Effect) -> bool:
    """A factor with no estimates has nothing to compare with its first level."""
    return effect.is_reference and not effect.is_adjusted_for


def _draw_marks(axes: Axes, marks: Sequence[Mark], low: float, high: float) -> None:
    """Points and intervals. An arrow stands for a value beyond the axis, such as an infinite one."""
    if references := [(mark.effect.null, mark.y) for mark in marks if _is_reference(mark.effect)]:
        axes.plot(*zip(*references, strict=True), "o", color=GREY, markerfacecolor="white", markersize=4.5)
    for series in sorted({mark.series for mark in marks}):
        estimated = [mark for mark in marks if mark.series == series and mark.effect.has_estimate]
        y = np.array([mark.y for mark in estimated])
        rows = [effect.shown_figures for _, effect, _ in estimated]
        figures = np.array(rows).reshape(-1, 3).T
        estimates, lows, highs = figures
        colour = COLOURS[series]
        axes.hlines(y, np.clip(lows, low, high), np.clip(highs, low, high), colour, linewidth=1.5)
        inside = (estimates >= low) & (estimates <= high)
        axes.plot(estimates[inside], y[inside], MARKERS[series], color=colour, markersize=5.5)
        for edge, arrow, is_beyond in ((low, "<", figures < low), (high, ">", figures > high)):
            if len(arrows := y[is_beyond.any(axis=0)]):
                axes.plot(np.full(len(arrows), edge), arrows, arrow, color=colour, clip_on=False)
