"""The decision boundary in two predictors, and cumulative shares by group."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.lines import Line2D

from oddsmith.data.columns import Array, Column, Factor, Level
from oddsmith.design.chunks import Chunk
from oddsmith.diagnostics import OddsmithError, listing, require_choice
from oddsmith.formula import as_factor
from oddsmith.inference.checks.tallies import compared, observed_counts
from oddsmith.inference.prediction.counterfactuals import FocalVariable, settings_of, with_values
from oddsmith.inference.prediction.predictions import mean_values, require_threshold
from oddsmith.inference.prediction.predictor import PredictionBlock, Predictor, Rows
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

# Points along each side of the grid, enough for smooth contours.
_GRID = 140
# More points would hide the shading, and more rows would not move a cumulative share.
_SCATTERED_ROWS = 1000
_COMPARED_ROWS = 100_000
_CONTOURS = (0.1, 0.25, 0.5, 0.75, 0.9)
_LOGIT_TICKS = (0.001, 0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99, 0.999)
# On the logit scale, shares this close to 0 or 1 are at infinity, and are left out.
_OBSERVED_ROUNDING = 1e-12
_FITTED_ROUNDING = 1e-9


def _typical(view: FitView, rows: Rows) -> dict[str, Level]:
    """Each column's commonest level, or for a number its median."""

    def typical(name: str, column: Column) -> Level:
        if isinstance(column, Factor) or (name in view.foci and view.foci[name].levels):
            factor = as_factor(column)
            return factor.levels[int(np.bincount(factor.codes).argmax())]
        return float(np.quantile(column, 0.5, method="inverted_cdf"))

    return {
        name: typical(name, rows.table.columns[name]) for name in view.problem.model.layout.schema.columns
    }


def _surface(view: FitView, row: Rows, grid: Mapping[str, Array], groups: str) -> Array:
    """The probabilities (levels, y, x) of this row with the two columns set to each point of the grid."""
    predictor = view.predictor(groups, draws=40)
    copies = row.table.take(np.zeros(_GRID**2, np.intp))
    varied = {name: values.ravel() for name, values in grid.items()}
    table = replace(copies, columns={**copies.columns, **varied})
    rows = Rows(table, view.problem.model.layout.schema.encode(table)[0])
    spans = predictor.spans(len(rows), len(view.outcome_levels))
    blocks = (PredictionBlock(predictor, rows.span(span)) for span in spans)
    probabilities = np.concatenate(
        [mean_values(block, view.distribution.responses) for block in blocks], axis=1
    )
    return probabilities.reshape(-1, _GRID, _GRID)


def _two_numbers(view: FitView, x: str | None, y: str | None) -> tuple[FocalVariable, FocalVariable]:
    named_upward = [] if y is None else [view.focus(str(y))]
    across = choices.predictor(view, x, True, named_upward)
    upward = named_upward[0] if named_upward else choices.predictor(view, None, True, [across])
    for focus in (across, upward):
        if focus.levels:
            raise OddsmithError(
                f'A decision boundary needs two numbers, and {focus.name!r} has levels. Use "curve".'
            )
    return across, upward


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
    if view.absorbed:
        raise OddsmithError('Each absorbed level has a decision boundary of its own. Use the kind "curve".')
    names = view.outcome_levels
    if len(names) > choices.MOST_SERIES:
        raise OddsmithError(
            f'A decision boundary has room for {choices.MOST_SERIES} levels. Use the kind "curve".'
        )
    foci = _two_numbers(view, x, y)
    cut = require_threshold(view.problem.model, threshold)
    excerpt = view.unweighted(_SCATTERED_ROWS).merged()
    (chunk,) = excerpt.rows.map(lambda chunk: chunk)
    held = _typical(view, rows_of(chunk)) | settings_of(view.problem, require_setting(at, foci))[0]
    typical_row = with_values(view.problem.model.layout.schema, rows_of(chunk).span(slice(1)), held)
    mesh = np.meshgrid(*(np.linspace(*focus.span, _GRID) for focus in foci))
    grid = {focus.name: values for focus, values in zip(foci, mesh, strict=True)}
    probabilities = _surface(view, typical_row, grid, "typical")

    axes = canvas.axes(5.6, 4.6)
    is_binary = len(view.distribution.outputs) == 1
    if is_binary:
        _shade_probability(view, axes, mesh, probabilities[1], cut)
        leads = np.array([cut - probabilities[1], probabilities[1] - cut])
    else:
        leads = _leads(probabilities)
    across, upward = (Split(focus).numbers(chunk) for focus in foci)
    # A row of grouped counts shows its commonest level.
    observed = observed_counts(chunk, slice(None), len(names)).argmax(axis=0)
    point_area = 20 if len(chunk) < 300 else 11
    style: dict[str, Any] = {"alpha": 0.8, "linewidths": 0, "clip_on": False, "zorder": 3}
    entries = []
    for code, colour in enumerate(palette(len(names), view.distribution.ordered)):
        lead = leads[code]
        if (lead > 0).any() and not is_binary:
            axes.contourf(*mesh, lead, [0, 2], colors=[colour], alpha=0.14)
        if (lead > 0).any() and (lead < 0).any():
            axes.contour(*mesh, lead, [0], colors=INK, linewidths=1.1)
        rows = observed == code
        axes.scatter(across[rows], upward[rows], point_area, color=colour, marker=MARKERS[code], **style)
        entries.append((Line2D([], [], color=colour, marker=MARKERS[code], linestyle=""), names[code]))
    for axis, focus in zip((axes.xaxis, axes.yaxis), foci, strict=True):
        if view.problem.columns.is_date(focus.name):
            date_ticks(axis)
    labels = [view.name(focus.name) for focus in foci]
    canvas.label(*labels)
    canvas.legend(entries, view.outcome)

    shading = "the likeliest level"
    if is_binary:
        shading = f"the {choices.response_name(view)}, with any solid line at {100 * cut:g}%"
    canvas.remarks.append(f"Points are observed. Shading shows {shading}.")
    if fixed := [_setting_text(view, name, value) for name, value in held.items() if name not in grid]:
        canvas.remarks.append(f"It is for {listing(fixed, 8)}.")
    choices.remark_on_groups(view, "typical", canvas)
    choices.remark_on_excerpt(view, excerpt, canvas)
    return f"The predicted level of {view.outcome} by {' and '.join(labels)}."


def _leads(probabilities: Array) -> Array:
    """How far each level's probability is above that of the likeliest other. It is predicted where positive."""
    rivals = [np.delete(probabilities, code, axis=0).max(axis=0) for code in range(len(probabilities))]
    return probabilities - np.array(rivals)


def _shade_probability(
    view: FitView, axes: Axes, mesh: Sequence[Array], probability: Array, cut: float
) -> None:
    shades = LinearSegmentedColormap.from_list("", [(0, "#b3d4e8"), (cut, "white"), (1, "#f2cfb3")])
    axes.contourf(*mesh, probability, np.linspace(0, 1, 21), cmap=shades)
    contours = [p for p in _CONTOURS if p != cut and probability.min() < p < probability.max()]
    # Under separation all the contours would lie on the boundary.
    if contours and view.predictor("typical").model.direction is None:
        lines = axes.contour(*mesh, probability, contours, colors=GREY, linewidths=0.9, linestyles=":")
        axes.clabel(lines, fmt=lambda p: f"{p:.0%}", fontsize=7.5)


def _setting_text(view: FitView, name: str, value: Any) -> str:
    shown = view.problem.columns.shown(name, value)
    return f"{view.name(name)} = {view.level(name, f'{shown:.6g}' if isinstance(shown, float) else shown)}"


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
    split = Split.of(view, focus, choices.require_bins(bins))
    excerpt = view.excerpt(view.affordable(_COMPARED_ROWS, 10))
    observed_totals, expected_totals = _counts_by_cell(excerpt, view.predictor(groups, draws=50), split)
    sizes = observed_totals.sum(axis=0)
    shown = choices.commonest(sizes, view.name(focus.name), canvas)
    names = view.outcome_levels
    labels = split.names(view)
    # The last cumulative share is 1, whose logit is infinite.
    cuts = np.arange(len(names) - 1 if scale == "logit" else len(names))
    axes = canvas.axes()
    entries = []
    for cell, colour, marker in zip(shown, palette(len(shown), not focus.levels), MARKERS, strict=False):
        observed = observed_totals[:, cell].cumsum()[cuts] / sizes[cell]
        fitted = expected_totals[:, cell].cumsum()[cuts] / sizes[cell]
        if scale == "logit":
            observed = np.where((observed > 0) & (observed < 1 - _OBSERVED_ROUNDING), observed, np.nan)
            fitted = np.where((fitted > _FITTED_ROUNDING) & (fitted < 1 - _FITTED_ROUNDING), fitted, np.nan)
        style: dict[str, Any] = {"color": colour, "marker": marker, "markerfacecolor": "white"}
        size = 5 if len(cuts) < 25 else 3
        axes.plot(cuts, fitted, color=colour)
        axes.plot(cuts, observed, linestyle="", clip_on=False, zorder=3, markersize=size, **style)
        entries.append((Line2D([], [], **style), labels[cell]))
    if scale == "logit":
        axes.set_yscale("logit")
        low, high = axes.get_ylim()
        ticks = [p for p in _LOGIT_TICKS if low <= p <= high]
        axes.set_yticks(ticks, [f"{100 * p:g}%" for p in ticks])
        axes.minorticks_off()
    else:
        axes.set_ylim(0, 1)
        as_percent(axes.yaxis)
    axes.grid(axis="y", color=PALE, linewidth=0.4)
    axes.set_xlim(-0.3, len(cuts) - 0.7)
    name_ticks(axes, names[: len(cuts)], canvas.panel_inches)
    canvas.label(view.outcome, "Share at or below the level" + (" (logit scale)" if scale == "logit" else ""))
    canvas.legend(entries, view.name(focus.name))
    canvas.remarks.append("Open points are observed. Lines are the fit for the same rows.")
    choices.remark_on_groups(view, groups, canvas)
    choices.remark_on_excerpt(view, excerpt, canvas)
    return f"Cumulative shares of {view.outcome} by {view.name(focus.name)}."


def _counts_by_cell(view: FitView, predictor: Predictor, split: Split) -> Sequence[Array]:
    """The observed and the expected counts of each level of the outcome, (levels, cells)."""

    def of_chunk(chunk: Chunk) -> list[Array]:
        blocks = [
            (counts, probabilities * counts.sum(axis=0))
            for _, counts, probabilities in compared(predictor, chunk)
        ]
        codes = split.codes(chunk)
        return [
            np.array([np.bincount(codes, of_level, split.count) for of_level in counts])
            for counts in np.concatenate(blocks, axis=-1)
        ]

    return view.rows.sum(of_chunk)
