"""The dose-response curve, over a histogram of the dose."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from oddsmith.data.columns import Array
from oddsmith.present.dose_response import Curves, DoseResponse
from oddsmith.present.effects import COEFFICIENT, MAIN, capitalised
from oddsmith.present.fit_view import FitView
from oddsmith.present.plots import choices
from oddsmith.present.plots.canvas import DASHES, GREY, PALE, POINTS, Canvas, date_ticks, palette
from oddsmith.present.plots.forest import LARGEST_LOG, label_ratios
from oddsmith.present.tables.footnotes import adjustment_notes

# The share of the rows that is left out at each end, where a curve rests on next to nothing.
_TAIL = 0.01
_CURVE_POINTS = 60
_MOST_BINS = 40
_SHORT_PHRASE = 20
# As shares of the axes' height: the histogram's tallest bar, the gap above it, and the room for the tests.
_HISTOGRAM_HEIGHT = 0.13
_CLEARANCE = 0.04
_TESTS_HEIGHT = 0.14
# How far, as a factor, a band may stretch the axis beyond the curve.
_FARTHEST = 10.0


def ratio(
    view: FitView,
    canvas: Canvas,
    level: float,
    *,
    x: str | None = None,
    reference: Any = None,
    by: str | None = None,
    at: Mapping[str, Any] | None = None,
    measure: str | None = None,
) -> str:
    response = DoseResponse.of(view, x, reference, by, at, measure)
    values = _plotted_values(response)
    all_curves = response.curves(values, level, exact=False)
    effect = all_curves[0].effect
    is_plain = len(all_curves) == 1 and effect.section == MAIN
    panels = canvas.panels(
        ["" if is_plain else capitalised(curves.effect.meaning(view)) for curves in all_curves]
    )
    colours = palette(len(response.series), response.by is not None and not response.by.levels)
    styles: list[Any] = ["-", *DASHES, "-", "--"]
    for axes, curves in zip(panels, all_curves, strict=True):
        for figures, colour, style in zip(_shown(curves), colours, styles, strict=False):
            estimate, low, high = figures.T
            axes.fill_between(values, low, high, color=colour, alpha=0.18, linewidth=0)
            axes.plot(values, estimate, color=colour, linestyle=style)
        axes.axhline(effect.null, color=GREY, linewidth=0.8, linestyle=(0, (4, 3)), zorder=1)
        axes.plot(response.reference, effect.null, "o", color=GREY, markerfacecolor="white", zorder=3)
        _draw_histogram(axes, response.observed, values)
        if view.problem.columns.is_date(response.focus.name):
            date_ticks(axes.xaxis)
    _scale(panels, all_curves, values)
    if tests := response.shape.lines():
        where = {"xy": (0.03, 0.99), "xycoords": "axes fraction", "va": "top"}
        panels[0].annotate("\n".join(tests), size=POINTS - 0.5, linespacing=1.35, **where)  # type: ignore[arg-type]
    if response.by is not None:
        entries = [
            (Line2D([], [], color=colour, linestyle=style), series.label)
            for series, colour, style in zip(response.series, colours, styles, strict=False)
        ]
        canvas.legend(entries, view.name(response.by.name))
    what = "Difference in the linear predictor" if effect.measure == COEFFICIENT else effect.shown_measure
    if effect.measure == COEFFICIENT and view.distribution.linear_model is not None:
        what = "Difference in means"
    scale = f"({view.interval(level)}{', log scale' * effect.is_ratio})"
    canvas.label(response.name, f"{what} for {_unbroken(view.outcome)} {_unbroken(scale)}")
    against = view.number(response.focus.name, response.reference)
    canvas.remarks.append(f"The reference is {against}. Bars show how the observations are distributed.")
    if values[0] > response.focus.span[0] or values[-1] < response.focus.span[1]:
        canvas.remarks.append(f"Up to {_TAIL:.0%} of them lie beyond each end.")
    canvas.remarks += [*adjustment_notes(view, [effect]), *response.remarks()]
    if response.measure:
        choices.remark_on_excerpt(view, view.averaged, canvas)
    return f"{what} by {response.name}, against {against}, with its {view.interval(level)}."


def _unbroken(phrase: str) -> str:
    """A short phrase stays on one line of a label."""
    return phrase.replace(" ", "\N{NO-BREAK SPACE}") if len(phrase) <= _SHORT_PHRASE else phrase


def _plotted_values(response: DoseResponse) -> Array:
    """Even steps, with quantiles to add points where a skewed dose has its rows."""
    shares = np.linspace(_TAIL, 1 - _TAIL, _CURVE_POINTS // 3)
    values = np.append(np.quantile(response.observed, shares, method="inverted_cdf"), response.reference)
    low, high = (values.min(), values.max()) if np.ptp(values) else response.focus.span
    return np.unique([*values, *np.linspace(low, high, _CURVE_POINTS)])


def _shown(curves: Curves) -> Array:
    """The estimates and limits, (series, values, 3), in the reader's unit."""
    return curves.figures[..., :3] * curves.effect.unit


def _draw_histogram(axes: Axes, observed: Array, values: Array) -> None:
    inside = observed[(observed >= values[0]) & (observed <= values[-1])]
    width = np.ptp(values) / _MOST_BINS
    # Rounded values fill the bars evenly only if each bar holds the same number of their steps.
    step = np.diff(np.unique(inside)).min(initial=np.ptp(values))
    width = step * math.ceil(width / step)
    edges = np.arange(values[0] - step / 2, values[-1] + width, width)
    counts, _ = np.histogram(inside, edges)
    heights = _HISTOGRAM_HEIGHT * counts / max(counts.max(), 1)
    axes.stairs(heights, edges, fill=True, color=PALE, transform=axes.get_xaxis_transform(), zorder=0)


def _scale(panels: Sequence[Axes], all_curves: Sequence[Curves], values: Array) -> None:
    """The axes that the panels share, with room for the histogram below the curves and the tests above."""
    is_ratio = all_curves[0].effect.is_ratio
    figures = np.concatenate([_shown(curves).reshape(-1, 3) for curves in all_curves])
    with np.errstate(all="ignore"):
        figures = np.log(figures) if is_ratio else figures
    estimates = figures[np.isfinite(figures[:, 0]), 0]
    finite = figures[np.isfinite(figures)]
    farthest = math.log(_FARTHEST) if is_ratio else np.inf
    low = max(finite.min(), estimates.min() - farthest)
    high = min(finite.max(), estimates.max() + farthest)
    below = _HISTOGRAM_HEIGHT + _CLEARANCE
    length = ((high - low) or 1.0) / (1 - below - _TESTS_HEIGHT)
    limits = np.array([low - below * length, high + _TESTS_HEIGHT * length])
    limits = np.exp(np.clip(limits, -LARGEST_LOG, LARGEST_LOG)) if is_ratio else limits
    for axes in panels:
        if is_ratio:
            axes.set_yscale("log")
        axes.set(xlim=(values[0], values[-1]), ylim=limits)
    if is_ratio:
        label_ratios(panels[0].yaxis, *limits)
