"""Forest plots: each estimate with its interval, between a column of names and one of figures."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from oddsmith.diagnostics import OddsmithError, unknown
from oddsmith.present.effects import Effect, Line, columns_of, crude_effects, effects_by_model, outline
from oddsmith.present.fit_view import FitView, as_list
from oddsmith.present.plots.canvas import COLOURS, GREY, MARKERS, POINTS, WIDTH, Canvas, plain
from oddsmith.present.rounding import with_interval

MOST_LINES = 150
_LINE_INCHES = 0.205
_INDENT_POINTS, _GAP_POINTS = 10, 8
# How far, as a factor, an interval may stretch the axis beyond the estimates before it gets an arrow.
_FARTHEST = 30.0

# A name, and the effects by key.
Series = tuple[str, Mapping[tuple[object, ...], Effect]]


def forest(
    view: FitView,
    canvas: Canvas,
    level: float,
    *,
    terms: str | Sequence[str] | None = None,
    per: Mapping[str, float] | None = None,
    ci: str | None = None,
    crude: bool = False,
) -> str:
    found = effects_by_model({"Adjusted": view}, ci, level, per)
    if crude:
        found = {"Crude": list(crude_effects(view, ci, level, per).values()), **found}
    return _forest(dict.fromkeys(found, view), found, canvas, level, terms)


def forest_of_models(
    subjects: Mapping[str, FitView],
    canvas: Canvas,
    level: float,
    *,
    terms: str | Sequence[str] | None = None,
    per: Mapping[str, float] | None = None,
    ci: str | None = None,
) -> str:
    if len(subjects) > len(COLOURS):
        raise OddsmithError(f"A forest plot has room for {len(COLOURS)} models. Give fewer.")
    return _forest(subjects, effects_by_model(subjects, ci, level, per), canvas, level, terms)


def _chosen(
    pairs: list[tuple[FitView, Effect]], terms: list[str], canvas: Canvas
) -> list[tuple[FitView, Effect]]:
    """The effects of the terms named. By default all but those of splines, and the first that fit."""
    if not pairs:
        raise OddsmithError("The model has no predictor, so there is no ratio to show. Use table().")
    if terms:
        own = [{effect.term.label, effect.term.text} for _, effect in pairs]
        # A column's name stands for the terms that use it, unless it is a term itself.
        exact = set().union(*own)
        names = [
            named | (columns_of(effect.term) - exact) for named, (_, effect) in zip(own, pairs, strict=True)
        ]
        if strangers := [term for term in terms if term not in set().union(*names)]:
            raise unknown("term", strangers[0], dict.fromkeys(effect.term.label for _, effect in pairs))
        pairs = [pair for pair, named in zip(pairs, names, strict=True) if not named.isdisjoint(terms)]
    elif 0 < len(simple := [pair for pair in pairs if not pair[1].is_basis]) < len(pairs):
        canvas.remarks.append("The coefficients of splines and polynomials are left out.")
        pairs = simple
    if any(term != e.term and term.contains(e.term) for _, e in pairs for term in e.part.side.terms):
        canvas.remarks.append(
            "A term in an interaction (×) is shown where the others in it are 0 or the reference."
        )
    keys = list(dict.fromkeys(effect.key for _, effect in pairs))
    if len(keys) > MOST_LINES:
        canvas.remarks.append(f"Only the first {MOST_LINES} of {len(keys):,} estimates are shown.")
    kept = set(keys[:MOST_LINES])
    return [pair for pair in pairs if pair[1].key in kept]


def _forest(
    subjects: Mapping[str, FitView],
    found: Mapping[str, list[Effect]],
    canvas: Canvas,
    level: float,
    terms: Any,
) -> str:
    # The fullest model sets the order of the lines.
    order = sorted(found, key=lambda name: -len(found[name]))
    pairs = _chosen(
        [(subjects[name], effect) for name in order for effect in found[name]], as_list(terms), canvas
    )
    scales = list(dict.fromkeys(effect.is_ratio for _, effect in pairs))
    # Ratios and plain coefficients cannot share an axis.
    blocks = [list(outline(pair for pair in pairs if pair[1].is_ratio == ratio)) for ratio in scales]
    series = [
        [(name, {e.key: e for e in own if e.is_ratio == ratio}) for name, own in found.items()]
        for ratio in scales
    ]
    heights = [sum(_height(line, own) for line in lines) for lines, own in zip(blocks, series, strict=True)]
    inches = _LINE_INCHES * sum(heights) + 0.85 * len(blocks) + 0.3 * (len(found) > 1)
    panels = canvas.grid(len(blocks), 1, WIDTH, inches, [height + 1 for height in heights])
    interval = " or ".join(dict.fromkeys(view.interval(level) for view in subjects.values()))
    for axes, lines, own in zip(panels, blocks, series, strict=True):
        _draw(axes, lines, own, interval)
    if len(found) > 1:
        handles = [Line2D([], [], color=COLOURS[k], marker=MARKERS[k]) for k in range(len(found))]
        canvas.legend(list(zip(handles, found, strict=True)), headed=True)
    if any(view.is_multilevel for view in subjects.values()):
        canvas.remarks.append("With group terms, the estimates are conditional on the group.")
    measures, meanings = ({*own} for own in zip(*((e.measure, e.meaning(s)) for s, e in pairs), strict=True))
    what = f"{measures.pop().lower()}s" if len(measures) == 1 else "estimates"
    about = f", which concern the {meanings.pop()}" if len(meanings) == 1 else ""
    return f"The {what}{about}, each with its {interval}. The dashed line marks no association."


def _label(line: Line) -> str:
    return plain(line.label, 88, 1) if line.style == "section" else plain(line.label, 34, 3)


def _present(line: Line, series: Sequence[Series]) -> list[tuple[int, Effect]]:
    """The series that have this line, by place. A reference level that they all share is drawn once."""
    key = () if line.effect is None else line.effect.key
    found = [(place, effects[key]) for place, (_, effects) in enumerate(series) if key in effects]
    return found[:1] if all(effect.is_reference for _, effect in found) else found


def _height(line: Line, series: Sequence[Series]) -> float:
    count = max(len(_present(line, series)), _label(line).count("\n") + 1)
    return 0.3 + 0.7 * count + 0.35 * (line.style == "section" or count > 1)


def _points_wide(text: str) -> float:
    font = FontProperties(size=POINTS)
    lines = text.replace(r"\$", "$").split("\n")
    return max(text_to_path.get_text_width_height_descent(line, font, False)[0] for line in lines)


def _limits(effects: Sequence[Effect]) -> tuple[float, float]:
    """The ends of the axis, with room for the arrow of an estimate or limit that lies beyond them."""
    ratio, null = effects[0].is_ratio, effects[0].null
    with np.errstate(divide="ignore"):
        figures = np.array([(e.estimate, e.low, e.high) for e in effects] + [(null,) * 3])
        figures = np.log(figures) if ratio else figures
    finite, estimates = figures[np.isfinite(figures)], figures[np.isfinite(figures[:, 0]), 0]
    reach = math.log(_FARTHEST) if ratio else np.inf
    low, high = max(finite.min(), estimates.min() - reach), min(finite.max(), estimates.max() + reach)
    width = (high - low) or 4.0
    low -= width * (0.25 if (figures == -np.inf).any() or low == high else 0.06)
    high += width * (0.25 if (figures == np.inf).any() or not finite.any() else 0.06)
    return (math.exp(max(low, -230)), math.exp(min(high, 230))) if ratio else (low, high)


def _ratio_ticks(low: float, high: float) -> list[float]:
    """Round numbers that include 1, as many as leave room for their labels."""
    decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    stride = math.ceil(math.log10(high / low) / 5)
    choices = [
        [step * 10.0**power for power in decades for step in steps if power % stride == 0]
        for steps in ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,))
    ]
    if high / low < 3:
        choices.insert(0, list(MaxNLocator(7, steps=[1, 2, 5, 10]).tick_values(low, high)))
    inside = ([tick for tick in ticks if low <= tick <= high] for ticks in choices)
    return next(ticks for ticks in inside if len(ticks) <= 7)


def _draw(axes: Axes, lines: Sequence[Line], series: Sequence[Series], interval: str) -> None:
    effects = [effect for line in lines for _, effect in _present(line, series)]
    low, high = _limits(effects)
    labels = [_label(line) for line in lines]
    indents = [_INDENT_POINTS * (line.style == "level") for line in lines]
    margin = _GAP_POINTS + max(
        _points_wide(label) + indent
        for label, indent, line in zip(labels, indents, lines, strict=True)
        if line.style != "section"
    )

    def write(text: str, side: int, shift: float, y: float, **look: Any) -> Any:
        anchor = "axes fraction", "data"
        return axes.annotate(
            text, (side, y), (shift, 0), anchor, "offset points", va="center", annotation_clip=False, **look
        )

    top, marks = 0.0, []
    for line, label, indent in zip(lines, labels, indents, strict=True):
        height = _height(line, series)
        middle, top = top + height / 2, top + height
        if line.style == "section":
            backing = {"facecolor": axes.get_facecolor(), "edgecolor": "none", "pad": 1.5}
            write(label, 0, -margin, middle + 0.15, weight="bold", bbox=backing).set_in_layout(False)
            continue
        write(label, 0, indent - margin, middle, linespacing=1.05)
        present = _present(line, series)
        for rank, (place, effect) in enumerate(present):
            y = middle + 0.7 * (rank - (len(present) - 1) / 2)
            marks.append((place, effect, y))
            write(
                with_interval(effect), 1, _GAP_POINTS, y, **({"color": GREY} if effect.place is None else {})
            )
    _mark(axes, marks, low, high)
    measures = {effect.measure for effect in effects}
    measure = measures.pop() if len(measures) == 1 else "Ratio"
    write(f"{measure} ({interval})", 1, _GAP_POINTS, -0.6, weight="bold", size=POINTS - 0.5)
    axes.axvline(effects[0].null, color=GREY, linewidth=0.8, linestyle=(0, (4, 3)), zorder=1)
    if effects[0].is_ratio:
        axes.set_xscale("log")
        axes.set_xticks(_ratio_ticks(low, high))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    else:
        axes.locator_params("x", nbins=5)
    axes.set(xlim=(low, high), ylim=(top + 0.2, -0.1), yticks=[])
    axes.set_xlabel(measure + " (log scale)" * effects[0].is_ratio)
    axes.spines[["left", "top", "right"]].set_visible(False)


def _mark(axes: Axes, marks: Sequence[tuple[int, Effect, float]], low: float, high: float) -> None:
    """Points and intervals. An arrow stands for a value beyond the axis, such as an infinite one."""
    if references := [(effect.null, y) for _, effect, y in marks if effect.is_reference]:
        axes.plot(*zip(*references, strict=True), "o", color=GREY, markerfacecolor="white", markersize=4.5)
    for place in sorted({own for own, _, _ in marks}):
        rows = [(e.estimate, e.low, e.high, y) for own, e, y in marks if own == place and e.place is not None]
        figures, colour = np.array(rows).reshape(-1, 4).T, COLOURS[place]
        (estimates, lows, highs), y = figures[:3], figures[3]
        axes.hlines(y, np.clip(lows, low, high), np.clip(highs, low, high), colour, linewidth=1.5)
        inside = (estimates >= low) & (estimates <= high)
        axes.plot(estimates[inside], y[inside], MARKERS[place], color=colour, markersize=5.5)
        for edge, arrow, beyond in ((low, "<", figures[:3] < low), (high, ">", figures[:3] > high)):
            if len(indices := y[beyond.any(axis=0)]):
                axes.plot(np.full(len(indices), edge), indices, arrow, color=colour, clip_on=False)
