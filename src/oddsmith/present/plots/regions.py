"""The decision boundary in two predictors, and cumulative shares by group."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.lines import Line2D

from oddsmith.data.columns import Array, Column, Factor, Level
from oddsmith.design.chunks import Chunk
from oddsmith.diagnostics import OddsmithError, listing, require_choice
from oddsmith.formula import as_factor
from oddsmith.inference.checks.tallies import compared, observed_counts
from oddsmith.inference.prediction.counterfactuals import settings_of, with_values
from oddsmith.inference.prediction.predictions import mean_values, require_threshold
from oddsmith.inference.prediction.predictor import PredictionBlock, Rows
from oddsmith.inference.prediction.sources import rows_of
from oddsmith.present.fit_view import FitView
from oddsmith.present.observed import Split
from oddsmith.present.plots import choices
from oddsmith.present.plots.canvas import (
    GREY,
    INK,
    MARKERS,
    PALE,
    Canvas,
    as_percent,
    date_ticks,
    name_ticks,
    palette,
)
from oddsmith.present.plots.curves import require_setting

_GRID = 140
_SCATTERED_ROWS = 1000
_COMPARED_ROWS = 100_000


def _typical(view: FitView, rows: Rows) -> dict[str, Level]:
    """Each column's commonest level, or for a number its median."""

    def of(name: str, column: Column) -> Level:
        if isinstance(column, Factor) or (name in view.foci and view.foci[name].levels):
            factor = as_factor(column)
            return factor.levels[int(np.bincount(factor.codes).argmax())]
        return float(np.quantile(column, 0.5, method="inverted_cdf"))

    return {name: of(name, rows.table.columns[name]) for name in view.problem.model.layout.schema.columns}


def _surface(view: FitView, row: Rows, grid: Mapping[str, Array], groups: str) -> Array:
    """The probabilities (levels, y, x) of this row with the two columns set to each point of the grid."""
    schema, predictor = view.problem.model.layout.schema, view.predictor(groups, draws=40)
    copies = row.table.take(np.zeros(_GRID**2, np.intp))
    table = replace(copies, columns={**copies.columns, **{name: own.ravel() for name, own in grid.items()}})
    rows, distribution = Rows(table, schema.encode(table)[0]), view.distribution
    spans = predictor.spans(len(rows), len(view.outcome_levels))
    pieces = [
        mean_values(PredictionBlock(predictor, rows.span(span)), distribution.responses) for span in spans
    ]
    return np.concatenate(pieces, axis=1).reshape(-1, _GRID, _GRID)


def boundary(
    view: FitView,
    canvas: Canvas,
    level: float,
    *,
    x: str | None = None,
    y: str | None = None,
    at: Mapping[str, Any] | None = None,
    threshold: float | None = None,
) -> str:
    choices.require_levels(view, "A decision boundary")
    names, count = view.outcome_levels, len(view.outcome_levels)
    if count > choices.MOST_SERIES:
        raise OddsmithError(
            f'A decision boundary has room for {choices.MOST_SERIES} levels. Use the kind "curve".'
        )
    upward = [] if y is None else [view.focus(str(y))]
    across = choices.predictor(view, x, True, upward)
    foci = across, upward[0] if upward else choices.predictor(view, None, True, [across])
    if factors := [focus.name for focus in foci if focus.levels]:
        raise OddsmithError(
            f'A decision boundary needs two numbers, and {factors[0]!r} has levels. Use "curve".'
        )
    schema, cut = view.problem.model.layout.schema, require_threshold(view.problem.model, threshold)
    shown = view.unweighted(_SCATTERED_ROWS).merged()
    (chunk,) = shown.rows.map(lambda chunk: chunk)
    held = _typical(view, rows_of(chunk)) | settings_of(view.problem, require_setting(at, foci))[0]
    lines = np.meshgrid(*(np.linspace(*focus.span, _GRID) for focus in foci))
    grid = {focus.name: own for focus, own in zip(foci, lines, strict=True)}
    chances = _surface(view, with_values(schema, rows_of(chunk).span(slice(1)), held), grid, "typical")

    axes, colours = canvas.axes(5.6, 4.6), palette(count, view.distribution.ordered)
    binary = len(view.distribution.outputs) == 1
    if binary:
        leads = np.array([cut - chances[1], chances[1] - cut])
        shades = LinearSegmentedColormap.from_list("", [(0, "#b3d4e8"), (cut, "white"), (1, "#f2cfb3")])
        axes.contourf(*lines, chances[1], np.linspace(0, 1, 21), cmap=shades)
        contours = [
            p for p in (0.1, 0.25, 0.5, 0.75, 0.9) if p != cut and chances[1].min() < p < chances[1].max()
        ]
        if contours and view.predictor("typical").model.direction is None:
            drawn = axes.contour(*lines, chances[1], contours, colors=GREY, linewidths=0.9, linestyles=":")
            axes.clabel(drawn, fmt=lambda p: f"{p:.0%}", fontsize=7.5)
    else:
        leads = np.array([own - np.delete(chances, j, axis=0).max(axis=0) for j, own in enumerate(chances)])
    indices = [Split(focus).numbers(chunk) for focus in foci]
    # A row of grouped counts shows its commonest level.
    seen, entries = observed_counts(chunk, slice(None), count).argmax(axis=0), []
    for j, (lead, colour) in enumerate(zip(leads, colours, strict=True)):
        if (lead > 0).any() and not binary:
            axes.contourf(*lines, lead, [0, 2], colors=[colour], alpha=0.14)
        if (lead > 0).any() and (lead < 0).any():
            axes.contour(*lines, lead, [0], colors=INK, linewidths=1.1)
        own, areas = seen == j, 20 if len(chunk) < 300 else 11
        look: dict[str, Any] = {
            "marker": MARKERS[j],
            "alpha": 0.8,
            "linewidths": 0,
            "clip_on": False,
            "zorder": 3,
        }
        axes.scatter(indices[0][own], indices[1][own], areas, color=colour, **look)
        entries.append((Line2D([], [], color=colour, marker=MARKERS[j], linestyle=""), names[j]))
    for axis, focus in zip((axes.xaxis, axes.yaxis), foci, strict=True):
        if view.problem.columns.is_date(focus.name):
            date_ticks(axis)
    canvas.label(*(view.name(focus.name) for focus in foci))
    canvas.legend(entries, view.outcome)
    rule = f"the {choices.response_name(view)}, with any solid line at {100 * cut:g}%"
    canvas.remarks.append(f"Points are observed. Shading shows {rule if binary else 'the likeliest level'}.")
    fixed = [
        f"{view.name(name)} = {view.level(name, f'{value:.6g}' if isinstance(value, float) else value)}"
        for name, value in ((name, view.problem.columns.shown(name, value)) for name, value in held.items())
        if name not in grid
    ]
    if fixed:
        canvas.remarks.append(f"It is for {listing(fixed, 8)}.")
    choices.remark_on_groups(view, "typical", canvas)
    choices.remark_on_excerpt(view, shown, canvas)
    return f"The predicted level of {view.outcome} by {' and '.join(view.name(f.name) for f in foci)}."


def cumulative(
    view: FitView,
    canvas: Canvas,
    level: float,
    *,
    by: str | None = None,
    bins: int = 4,
    scale: str = "probability",
    groups: str = "population",
) -> str:
    require_choice("scale", scale, ("probability", "logit"))
    if not view.distribution.ordered:
        raise OddsmithError('Cumulative shares are for ordinal models. Use the kind "curve".')
    focus = choices.predictor(view, by, False)
    split, names = Split.of(view, focus, choices.require_bins(bins)), view.outcome_levels
    part = view.excerpt(view.affordable(_COMPARED_ROWS, 10))
    predictor = view.predictor(groups, draws=50)

    def of_chunk(chunk: Chunk) -> list[Array]:
        pairs = [(counts, chances * counts.sum(axis=0)) for _, counts, chances in compared(predictor, chunk)]
        codes, both = split.codes(chunk), np.concatenate(pairs, axis=-1)
        return [np.array([np.bincount(codes, row, split.count) for row in rows]) for rows in both]

    seen, expected = part.rows.sum(of_chunk)
    shown = choices.commonest(seen.sum(axis=0), view.name(focus.name), canvas)
    axes, entries, labels = canvas.axes(), [], split.names(view)
    cuts = np.arange(len(names) - (scale == "logit"))
    for place, colour, marker in zip(shown, palette(len(shown), not focus.levels), MARKERS, strict=False):
        observed, fitted = (own[:, place].cumsum()[cuts] / seen[:, place].sum() for own in (seen, expected))
        if scale == "logit":
            observed = np.where((observed > 0) & (observed < 1 - 1e-12), observed, np.nan)
            fitted = np.where((fitted > 1e-9) & (fitted < 1 - 1e-9), fitted, np.nan)
        look: dict[str, Any] = {"color": colour, "marker": marker, "markerfacecolor": "white"}
        axes.plot(cuts, fitted, color=colour)
        axes.plot(
            cuts,
            observed,
            linestyle="",
            clip_on=False,
            zorder=3,
            markersize=5 if len(cuts) < 25 else 3,
            **look,
        )
        entries.append((Line2D([], [], **look), labels[place]))
    if scale == "logit":
        axes.set_yscale("logit")
        low, high = axes.get_ylim()
        ticks = [
            p for p in (0.001, 0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99, 0.999) if low <= p <= high
        ]
        axes.set_yticks(ticks, [f"{100 * p:g}%" for p in ticks])
        axes.minorticks_off()
    else:
        axes.set_ylim(0, 1)
        as_percent(axes.yaxis)
    axes.grid(axis="y", color=PALE, linewidth=0.4)
    axes.set_xlim(-0.3, len(cuts) - 0.7)
    name_ticks(axes, names[: len(cuts)], canvas.panel_inches)
    canvas.label(view.outcome, "Share at or below the level" + " (logit scale)" * (scale == "logit"))
    canvas.legend(entries, view.name(focus.name))
    canvas.remarks.append("Open points are observed. Lines are the fit for the same rows.")
    choices.remark_on_groups(view, groups, canvas)
    choices.remark_on_excerpt(view, part, canvas)
    return f"Cumulative shares of {view.outcome} by {view.name(focus.name)}."
