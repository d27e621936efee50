"""Plots of imputations. Each is a function of the imputed data and a canvas, which returns its caption."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from oddsmith.data.columns import Array, Level
from oddsmith.diagnostics import OddsmithError, require_choice
from oddsmith.imputation.imputed_data import ImputedData
from oddsmith.present.missing import chains_of, compared_levels, missing_masks, observed_and_imputed, patterns
from oddsmith.present.plots.canvas import (
    COLOURS,
    INK,
    PALE,
    WIDTH,
    Canvas,
    as_percent,
    date_ticks,
    name_ticks,
)

Item = TypeVar("Item")

_OBSERVED, _IMPUTED = COLOURS[:2]
_MOST_PATTERNS = 20
_MOST_PANELS = 12
# More lines than these would only darken a panel.
_MOST_LINES = 20
_QUANTILES = np.linspace(0, 1, 201)


def pattern(data: ImputedData, canvas: Canvas, columns: Sequence[str]) -> str:
    names, blanks, counts = patterns(data)
    if len(counts) > _MOST_PATTERNS:
        canvas.remarks.append(f"These are the {_MOST_PATTERNS} commonest of {len(counts):,} patterns.")
    shown = blanks[:_MOST_PATTERNS, [names.index(name) for name in columns]]
    axes = canvas.axes(min(2.6 + 0.7 * len(columns), WIDTH), 1.5 + 0.22 * len(shown))
    for row, is_blank in enumerate(shown):
        colours = [_IMPUTED if blank else PALE for blank in is_blank]
        axes.bar(range(len(columns)), 0.86, 0.92, row - 0.43, color=colours)
    axes.set_yticks(range(len(shown)), [f"{count:,}" for count in counts[: len(shown)]])
    axes.set_ylim(len(shown) - 0.5, -0.5)
    name_ticks(axes, [_label(data, name) for name in columns], canvas.panel_inches)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    canvas.label("", "Rows with the pattern")
    canvas.legend([(Patch(color=PALE), "Observed"), (Patch(color=_IMPUTED), "Missing")])
    return "The patterns of missing values, with the number of rows that have each."


def chains(data: ImputedData, canvas: Canvas, columns: Sequence[str]) -> str:
    history = chains_of(data)
    wanted = [f"{name}: {statistic}" for name in columns for statistic in ("mean", "sd")]
    names = _first([name for name in wanted if name in history.names], canvas)
    if not names:
        raise OddsmithError("No cell of these columns was drawn, so they have no chains.")
    rounds = np.arange(1, history.values.shape[1] + 1)
    for axes, name in zip(canvas.panels(names, share="x"), names, strict=True):
        values = history.values[:, :, history.names.index(name)]
        axes.plot(rounds, values[:_MOST_LINES].T, color=_IMPUTED, linewidth=0.6, alpha=0.5)
        axes.plot(rounds, values.mean(axis=0), color=INK)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    canvas.label("Round", "Imputed cells")
    canvas.legend([(_line(_IMPUTED, 0.8), "One chain"), (_line(INK), "Mean of the chains")])
    return (
        "The imputed values in each round. Chains that have mixed cross each other freely, and show no trend."
    )


def imputed(data: ImputedData, canvas: Canvas, columns: Sequence[str]) -> str:
    names = _first(columns, canvas)
    for axes, name in zip(
        canvas.panels([_label(data, name) for name in names], share="y"), names, strict=True
    ):
        observed, drawn = observed_and_imputed(data, name)
        if (levels := compared_levels(data, name)) is None:
            _cumulative_shares(axes, observed, drawn[:_MOST_LINES])
            if data.original.description(name).is_date:
                date_ticks(axes.xaxis)
        else:
            _level_shares(axes, observed, drawn[:_MOST_LINES], levels)
            name_ticks(axes, list(map(str, levels.values())), canvas.panel_inches)
        axes.set_ylim(-0.02, 1.02)
        as_percent(axes.yaxis)
    canvas.label("", "Share (cumulative for numbers)")
    canvas.legend([(_line(_OBSERVED), "Observed"), (_line(_IMPUTED, 0.8), "Each imputation")])
    return "The distribution of the observed values, and of the imputed ones in each imputation."


KINDS = {"pattern": pattern, "chains": chains, "imputed": imputed}


def missing_drawing(
    data: ImputedData, kind: str, columns: str | Sequence[str] | None = None
) -> Callable[[Canvas], str]:
    """One kind of plot of these columns, or of all the imputed ones, with all but its canvas."""
    require_choice("kind of plot", kind, KINDS)
    if not data.cells:
        raise OddsmithError("No cell was imputed, so there is nothing to plot.")
    names = [columns] if isinstance(columns, str) else list(columns or missing_masks(data))
    for name in names:
        require_choice("imputed column", name, data.cells)
    return partial(KINDS[kind], data, columns=names)


def _cumulative_shares(axes: Axes, observed: Array, drawn: Array) -> None:
    for values in drawn:
        _cumulative_share(axes, values, color=_IMPUTED, linewidth=0.6, alpha=0.5)
    _cumulative_share(axes, observed, color=_OBSERVED)


def _cumulative_share(axes: Axes, values: Array, **style: Any) -> None:
    if len(values := values[~np.isnan(values)]):
        axes.plot(np.quantile(values, _QUANTILES, method="inverted_cdf"), _QUANTILES, **style)


def _level_shares(axes: Axes, observed: Array, drawn: Array, levels: Mapping[float, Level]) -> None:
    for position, cell in enumerate(levels):
        shares = (drawn == cell).mean(axis=1)
        axes.hlines(shares, position - 0.2, position + 0.2, color=_IMPUTED, linewidth=0.6, alpha=0.5)
        if observed.size:
            axes.hlines(np.mean(observed == cell), position - 0.35, position + 0.35, color=_OBSERVED)


def _first(items: Sequence[Item], canvas: Canvas) -> Sequence[Item]:
    if len(items) > _MOST_PANELS:
        canvas.remarks.append(f"These are {_MOST_PANELS} of {len(items)} panels. Choose others with columns.")
    return items[:_MOST_PANELS]


def _label(data: ImputedData, name: str) -> str:
    return data.original.description(name).label or name


def _line(colour: str, width: float | None = None) -> Line2D:
    return Line2D([], [], color=colour, linewidth=width)
