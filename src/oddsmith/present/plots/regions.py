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
from oddsmith.inference.prediction.forecast import Rows, Scene
from oddsmith.inference.prediction.predictions import mean_values, require_threshold
from oddsmith.inference.prediction.sources import rows_of
from oddsmith.present.observed import Split
from oddsmith.present.plots import choices
from oddsmith.present.plots.canvas import GREY, INK, MARKERS, PALE, Canvas, as_percent, name_ticks, palette
from oddsmith.present.plots.curves import require_setting
from oddsmith.present.subject import Subject

_GRID = 140
_SCATTERED_ROWS = 1000
_COMPARED_ROWS = 100_000


def _typical(subject: Subject, rows: Rows) -> dict[str, Level]:
    """Each column's commonest level, or for a number its median."""

    def of(name: str, column: Column) -> Level:
        if isinstance(column, Factor) or (name in subject.foci and subject.foci[name].levels):
            factor = as_factor(column)
            return factor.levels[int(np.bincount(factor.codes).argmax())]
        return float(np.quantile(column, 0.5, method="inverted_cdf"))

    return {name: of(name, rows.table.columns[name]) for name in subject.problem.model.layout.schema.columns}


def _surface(subject: Subject, row: Rows, grid: Mapping[str, Array], groups: str) -> Array:
    """The probabilities (levels, y, x) of this row with the two columns set to each point of the grid."""
    schema, forecast = subject.problem.model.layout.schema, subject.forecast(groups, draws=40)
    copies = row.table.take(np.zeros(_GRID**2, np.intp))
    table = replace(copies, columns={**copies.columns, **{name: own.ravel() for name, own in grid.items()}})
    rows, distribution = Rows(table, schema.encode(table)[0]), subject.distribution
    spans = forecast.spans(len(rows), len(subject.outcome_levels))
    pieces = [mean_values(Scene(forecast, rows.span(span)), distribution.responses) for span in spans]
    return np.concatenate(pieces, axis=1).reshape(-1, _GRID, _GRID)


def boundary(
    subject: Subject,
    canvas: Canvas,
    level: float,
    *,
    x: str | None = None,
    y: str | None = None,
    at: Mapping[str, Any] | None = None,
    threshold: float | None = None,
) -> str:
    choices.require_levels(subject, "A decision boundary")
    names, count = subject.outcome_levels, len(subject.outcome_levels)
    if count > choices.MOST_SERIES:
        raise OddsmithError(
            f'A decision boundary has room for {choices.MOST_SERIES} levels. Use the kind "curve".'
        )
    upward = [] if y is None else [subject.focus(str(y))]
    across = choices.predictor(subject, x, True, upward)
    foci = across, upward[0] if upward else choices.predictor(subject, None, True, [across])
    if factors := [focus.name for focus in foci if focus.levels]:
        raise OddsmithError(
            f'A decision boundary needs two numbers, and {factors[0]!r} has levels. Use "curve".'
        )
    schema, cut = subject.problem.model.layout.schema, require_threshold(subject.problem.model, threshold)
    shown = subject.unweighted(_SCATTERED_ROWS).merged()
    (chunk,) = shown.rows.map(lambda chunk: chunk)
    held = _typical(subject, rows_of(chunk)) | settings_of(schema, require_setting(at, foci))[0]
    lines = np.meshgrid(*(np.linspace(*focus.span, _GRID) for focus in foci))
    grid = {focus.name: own for focus, own in zip(foci, lines, strict=True)}
    chances = _surface(subject, with_values(schema, rows_of(chunk).span(slice(1)), held), grid, "typical")

    axes, colours = canvas.axes(5.6, 4.6), palette(count, subject.distribution.ordered)
    binary = len(subject.distribution.outputs) == 1
    if binary:
        leads = np.array([cut - chances[1], chances[1] - cut])
        shades = LinearSegmentedColormap.from_list("", [(0, "#b3d4e8"), (cut, "white"), (1, "#f2cfb3")])
        axes.contourf(*lines, chances[1], np.linspace(0, 1, 21), cmap=shades)
        contours = [
            p for p in (0.1, 0.25, 0.5, 0.75, 0.9) if p != cut and chances[1].min() < p < chances[1].max()
        ]
        if contours and subject.forecast("typical").model.direction is None:
            drawn = axes.contour(*lines, chances[1], contours, colors=GREY, linewidths=0.9, linestyles=":")
            axes.clabel(drawn, fmt=lambda p: f"{p:.0%}", fontsize=7.5)
    else:
        leads = np.array([own - np.delete(chances, j, axis=0).max(axis=0) for j, own in enumerate(chances)])
    places = [Split(focus).numbers(chunk) for focus in foci]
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
        axes.scatter(places[0][own], places[1][own], areas, color=colour, **look)
        entries.append((Line2D([], [], color=colour, marker=MARKERS[j], linestyle=""), names[j]))
    canvas.label(*(subject.name(focus.name) for focus in foci))
    canvas.legend(entries, subject.outcome)
    rule = f"the {choices.response_name(subject)}, with any solid line at {100 * cut:g}%"
    canvas.remarks.append(f"Points are observed. Shading shows {rule if binary else 'the likeliest level'}.")
    fixed = [
        f"{subject.name(name)} = {subject.level(name, f'{value:.6g}' if isinstance(value, float) else value)}"
        for name, value in held.items()
        if name not in grid
    ]
    if fixed:
        canvas.remarks.append(f"It is for {listing(fixed, 8)}.")
    choices.remark_on_groups(subject, "typical", canvas)
    choices.remark_on_excerpt(subject, shown, canvas)
    return f"The predicted level of {subject.outcome} by {' and '.join(subject.name(f.name) for f in foci)}."


def cumulative(
    subject: Subject,
    canvas: Canvas,
    level: float,
    *,
    by: str | None = None,
    bins: int = 4,
    scale: str = "probability",
    groups: str = "population",
) -> str:
    require_choice("scale", scale, ("probability", "logit"))
    if not subject.distribution.ordered:
        raise OddsmithError('Cumulative shares are for ordinal models. Use the kind "curve".')
    focus = choices.predictor(subject, by, False)
    split, names = Split.of(subject, focus, choices.require_bins(bins)), subject.outcome_levels
    part = subject.excerpt(_COMPARED_ROWS // (10 if subject.is_sampled else 1))
    forecast = subject.forecast(groups, draws=50)

    def of_chunk(chunk: Chunk) -> list[Array]:
        pairs = [(counts, chances * counts.sum(axis=0)) for _, counts, chances in compared(forecast, chunk)]
        codes, both = split.codes(chunk), np.concatenate(pairs, axis=-1)
        return [np.array([np.bincount(codes, row, split.count) for row in rows]) for rows in both]

    seen, expected = part.rows.sum(of_chunk)
    shown = choices.commonest(seen.sum(axis=0), subject.name(focus.name), canvas)
    axes, entries, labels = canvas.axes(), [], split.names(subject)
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
    canvas.label(subject.outcome, "Share at or below the level" + " (logit scale)" * (scale == "logit"))
    canvas.legend(entries, subject.name(focus.name))
    canvas.remarks.append("Open points are observed. Lines are the fit for the same rows.")
    choices.remark_on_groups(subject, groups, canvas)
    choices.remark_on_excerpt(subject, part, canvas)
    return f"Cumulative shares of {subject.outcome} by {subject.name(focus.name)}."
