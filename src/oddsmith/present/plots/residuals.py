"""Residuals against the fit or a predictor, and against the normal distribution."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.special import betaincinv, ndtri

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk
from oddsmith.diagnostics import OddsmithError, require_choice
from oddsmith.inference.checks.residuals import KINDS, of_chunk, randomised, why_no_quantiles
from oddsmith.inference.checks.tallies import compared
from oddsmith.inference.prediction.predictions import mean_values
from oddsmith.inference.prediction.predictor import PredictionBlock
from oddsmith.inference.prediction.simulation import generator
from oddsmith.inference.prediction.sources import rows_of
from oddsmith.present.fit_view import FitView
from oddsmith.present.observed import Split
from oddsmith.present.plots import choices
from oddsmith.present.plots.canvas import COLOURS, GREY, PALE, Canvas, as_percent, date_ticks, name_ticks
from oddsmith.uncertainty.wald import critical_value

_SCATTERED_ROWS = 1500
_BINNED_ROWS = 20_000
_DRAWS = 100


def has_quantiles(view: FitView) -> bool:
    return why_no_quantiles(view.problem) is None


def _values(view: FitView, kind: str, groups: str, seed: int) -> Array:
    """One residual for each row of an excerpt."""
    if kind == "quantile" and not has_quantiles(view):
        raise OddsmithError('This fit has no quantile residuals. Use the kind "residuals" with its defaults.')
    found = view.gathered(partial(of_chunk, view.predictor(groups, _DRAWS), [kind]))
    if kind == "quantile":
        return randomised(found[0], found[1], generator(seed, "residuals"))
    if len(found) > 1:
        raise OddsmithError(f'Each level has its own {kind} residual. Use residual="binned" or "quantile".')
    return found[0]


def _bins(x: Array, count: int) -> Array:
    """Codes of bins of about equal size, in which equal values stay together."""
    distinct, indices, sizes = np.unique(x, return_inverse=True, return_counts=True)
    if len(distinct) <= count:
        return indices
    return np.unique(((sizes.cumsum() - sizes / 2) / len(x) * count).astype(np.intp), return_inverse=True)[1][
        indices
    ]


def _predictor(view: FitView, part: FitView, x: str) -> tuple[Array, str, list[str]]:
    """Each row's place along the axis, the axis's name, and the names of a factor's levels."""
    focus = view.focus(str(x))
    if not focus.levels:
        return part.gathered(Split(focus).numbers), view.name(focus.name), []
    split = Split.of(view, focus)
    return part.gathered(split.codes) * 1.0, view.name(focus.name), split.names(view)


def _zero_line(axes: Axes) -> None:
    axes.axhline(0, color=GREY, linewidth=0.8, linestyle=(0, (4, 3)), zorder=1)


def residuals(
    view: FitView,
    canvas: Canvas,
    level: float,
    *,
    x: str | None = None,
    residual: str | None = None,
    outcomes: Any = None,
    groups: str | None = None,
    seed: int = 0,
) -> str:
    distribution = view.distribution
    if residual is None:
        # One row of a level says too little to be plotted alone.
        single = distribution.outcome.grouped and len(distribution.outputs) == 1
        scattered = "quantile" if has_quantiles(view) and not distribution.estimated_scale else "pearson"
        residual = "binned" if view.outcome_levels and not single else scattered
    require_choice("residual", residual, ("binned", *KINDS))
    if residual == "binned":
        # Estimated group effects are shrunk, which would put a slope in the bins of a correct model.
        return _binned(view, canvas, level, x, outcomes, groups or "population")
    part, groups = view.unweighted(_SCATTERED_ROWS), groups or "known"
    values, predictor = _values(part, residual, groups, seed), view.predictor(groups, _DRAWS)

    def fitted(chunk: Chunk) -> Array:
        means = mean_values(PredictionBlock(predictor, rows_of(chunk)), distribution.predicted)
        return means[0] if len(means) == 1 else np.arange(1, len(means) + 1) @ means

    several = len(distribution.outputs) > 1
    along = (
        part.gathered(fitted),
        f"Fitted {'mean rank' if several else choices.response_name(view)}",
        list[str](),
    )
    indices, name, levels = along if x is None else _predictor(view, part, x)
    finite = np.isfinite(values) & np.isfinite(indices)
    indices, values, axes = indices[finite], values[finite], canvas.axes()
    jitter = generator(seed, "jitter").uniform(-0.2, 0.2, len(indices)) * bool(levels)
    few = len(values) < 400
    look: dict[str, Any] = {
        "markersize": 3.8 if few else 2.6,
        "alpha": 0.55 if few else 0.4,
        "markeredgewidth": 0,
    }
    (dots,) = axes.plot(indices + jitter, values, "o", color=COLOURS[0], **look)
    codes = _bins(indices, len(levels) or int(np.clip(len(values) // 25, 2, 12)))
    centres, means = (np.bincount(codes, own) / np.bincount(codes) for own in (indices, values))
    (trend,) = axes.plot(
        centres, means, "s" if levels else "s-", color=COLOURS[1], markersize=4, linewidth=1.3
    )
    _zero_line(axes)
    if levels:
        name_ticks(axes, levels, canvas.panel_inches)
    elif view.problem.columns.is_date(str(x)):
        date_ticks(axes.xaxis)
    canvas.label(name, f"{residual.capitalize()} residual")
    canvas.legend([(dots, "Rows"), (trend, "Mean in each level" if levels else "Means in bins")])
    choices.remark_on_groups(view, groups, canvas)
    choices.remark_on_excerpt(view, part, canvas)
    return f"{residual.capitalize()} residuals. If the model holds they show no trend, and an even spread."


def _binned(view: FitView, canvas: Canvas, level: float, x: str | None, outcomes: Any, groups: str) -> str:
    """Observed minus fitted shares in bins, within the bounds that chance alone would give."""
    choices.require_levels(view, "A plot of binned residuals")
    part = view.unweighted(view.affordable(_BINNED_ROWS, 5))
    shown, names = choices.shown_outputs(view, outcomes, canvas), choices.output_names(view)
    predictor, outputs = view.predictor(groups, _DRAWS), view.distribution.outputs
    counts, chances = part.gathered(
        lambda chunk: np.concatenate([pair for _, *pair in compared(predictor, chunk)], axis=-1)
    )
    sizes, several = counts.sum(axis=0), len(outputs) > 1
    indices, name, levels = (None, "Fitted probability", []) if x is None else _predictor(view, part, x)
    panels = canvas.panels(
        [view.worded.outcome.at(names[j]) * several for j in shown], share="y" if x is None else "xy"
    )
    for axes, j in zip(panels, shown, strict=True):
        chance = chances[outputs[j]]
        along = chance if indices is None else indices
        codes = _bins(along, len(levels) or int(np.clip(np.sqrt(sizes.sum()), 3, 20 if several else 40)))
        summed = sizes, sizes * along, counts[outputs[j]] - sizes * chance, sizes * chance * (1 - chance)
        totals, centres, gaps, variances = (np.bincount(codes, own) for own in summed)
        if view.is_independent:
            reach = float(critical_value(level)) * np.sqrt(np.maximum(variances, 0)) / totals
            if levels or len(totals) < 5:
                axes.vlines(centres / totals, -reach, reach, PALE, linewidth=7)
            else:
                axes.fill_between(centres / totals, -reach, reach, color=PALE, alpha=0.6, linewidth=0)
        axes.plot(centres / totals, gaps / totals, "o", color=COLOURS[0], markersize=3.5 if several else 4.5)
        _zero_line(axes)
        as_percent(axes.yaxis)
        if levels:
            name_ticks(axes, levels, canvas.panel_inches)
        elif indices is None:
            as_percent(axes.xaxis)
        elif view.problem.columns.is_date(str(x)):
            date_ticks(axes.xaxis)
    canvas.label(name, "Observed − fitted share")
    if view.is_independent:
        canvas.remarks.append(
            f"If the model holds, about {100 * level:g}% of the bins lie within the grey bounds."
        )
    choices.remark_on_groups(view, groups, canvas)
    choices.remark_on_excerpt(view, part, canvas)
    return "Binned residuals. A trend or a bend suggests a missing term."


def qq(view: FitView, canvas: Canvas, level: float, *, groups: str = "known", seed: int = 0) -> str:
    part = view.unweighted(view.affordable(_BINNED_ROWS, 5))
    values = _values(part, "quantile", groups, seed)
    values = np.sort(values[np.isfinite(values)])
    normal = ndtri((np.arange(len(values)) + 0.5) / len(values))
    # All of both tails, and as many between as can be told apart.
    kept = np.unique(np.floor(normal * 100), return_index=True)[1]
    axes, tails = canvas.axes(4.2, 4.1), np.array([[1 - level], [1 + level]]) / 2
    if view.is_independent:
        limits = ndtri(betaincinv(kept + 1, len(values) - kept, tails))
        axes.fill_between(normal[kept], *limits, color=PALE, alpha=0.6, linewidth=0)
        canvas.remarks.append(f"The grey band holds each point with probability {100 * level:g}%.")
    axes.axline((0, 0), slope=1, color=GREY, linewidth=0.8, linestyle=(0, (4, 3)))
    axes.plot(normal[kept], values[kept], "o", color=COLOURS[0], markersize=3.2, markeredgewidth=0, alpha=0.8)
    axes.set_box_aspect(1)
    canvas.label("Normal quantile", "Quantile residual")
    choices.remark_on_groups(view, groups, canvas)
    choices.remark_on_excerpt(view, part, canvas)
    return "Quantile residuals against the normal distribution. If the model holds they follow the line."
