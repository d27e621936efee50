"""Each group's effects, and the draws of a sampled fit."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D
from scipy.ndimage import gaussian_filter1d

from oddsmith.data.columns import Array
from oddsmith.diagnostics import OddsmithError, require_choice, unknown
from oddsmith.present.document import printable
from oddsmith.present.fit_view import FitView, as_list
from oddsmith.present.plots.canvas import COLOURS, GREY, INK, Canvas, palette, plain
from oddsmith.uncertainty.draws import equal_tails

_MOST_NAMED, _MOST_DRAWN = 40, 300
_USUAL_PANELS, _MOST_PANELS = 12, 36
_TRACED_DRAWS = 500


def _first(names: Sequence[object], most: int, what: str, canvas: Canvas) -> slice:
    if len(names) > most:
        canvas.remarks.append(f"Only the first {most} of {len(names):,} {what} are shown.")
    return slice(most)


def group_effects(
    view: FitView,
    canvas: Canvas,
    level: float,
    *,
    group: str | None = None,
    terms: str | Sequence[str] | None = None,
) -> str:
    """A caterpillar plot for each effect of each grouping."""
    if not view.is_multilevel:
        raise OddsmithError("The model has no group terms. Add one, such as (1 | clinic), to the formula.")
    table = view.result.group_effects(level=level)
    for column, wanted in (("group", as_list(group)), ("term", as_list(terms))):
        for name in wanted:
            require_choice(column, name, table[column].unique())
        table = table[table[column].isin(wanted)] if wanted else table
    sets = list(table.groupby(["group", "term"], sort=False))
    sets = sets[_first(sets, 6, "sets of effects", canvas)]
    named = max((len(own) for _, own in sets if len(own) <= _MOST_NAMED), default=0)
    titles = [f"{view.name(term)} by {view.name(label)}" for (label, term), _ in sets]
    panels = canvas.panels(titles, share="", height=max(1.0 + 0.16 * named, 3.0), most=2)
    for axes, ((label, _), own) in zip(panels, sets, strict=True):
        count, ranked = len(own), own.sort_values("estimate", kind="stable")
        ranks = np.unique(np.linspace(0, count - 1, _MOST_DRAWN).round().astype(np.intp))
        ranked, few = ranked.iloc[ranks], count <= _MOST_NAMED
        look: dict[str, Any] = {"linewidth": 1.3, "alpha": 1.0} if few else {"linewidth": 0.8, "alpha": 0.35}
        axes.hlines(ranks + 1, ranked["conf_low"], ranked["conf_high"], COLOURS[0], **look)
        axes.plot(ranked["estimate"], ranks + 1, "o", color=COLOURS[0], markersize=4 if few else 1.8)
        axes.axvline(0, color=GREY, linewidth=0.8, linestyle=(0, (4, 3)), zorder=1)
        axes.set_xlabel("Effect on the linear predictor")
        if few:
            axes.set_yticks(ranks + 1, [plain(view.level(label, name), 24, 1) for name in ranked["level"]])
            axes.set_ylim(0.3, count + 0.7)
        else:
            axes.set_ylabel(f"Rank among {count:,}")
        if len(ranks) < count:
            canvas.remarks.append(f"Of {count:,} groups, {len(ranks)} at evenly spaced ranks are shown.")
    canvas.remarks[:] = dict.fromkeys(canvas.remarks)
    return f"Each group's departure from the average, in rank order, with its {100 * level:g}% interval."


def _draws(view: FitView, terms: object, canvas: Canvas) -> tuple[pd.DataFrame, Array]:
    """The chosen parameters' draws, and each draw's chain. A factor's name covers its levels."""
    if not view.has_draws:
        raise OddsmithError("This plot shows posterior draws. Fit the model with sample.")
    frame = view.result.draws()
    chains, frame = frame.iloc[:, 0].to_numpy(), frame.iloc[:, 2:]
    names = list(frame.columns)

    def covers(term: str, name: str) -> bool:
        return any(own == term or own.startswith(f"{term}[") for own in (name, name.partition("/")[2]))

    if not (wanted := as_list(terms)):
        # The variances come last and are the hardest to sample, so they are never the ones left out.
        variances = names[len(view.result.coef) :][: _USUAL_PANELS // 2]
        if len(names) > _USUAL_PANELS:
            canvas.remarks.append(f"Only {_USUAL_PANELS} of the {len(names):,} parameters are shown.")
            names = names[: _USUAL_PANELS - len(variances)] + variances
        return frame[names], chains
    if strangers := [term for term in wanted if not any(covers(term, name) for name in names)]:
        raise unknown("parameter", strangers[0], names)
    chosen = [name for name in names if any(covers(term, name) for term in wanted)]
    return frame[chosen[_first(chosen, _MOST_PANELS, "parameters", canvas)]], chains


def _titles(view: FitView, draws: pd.DataFrame) -> list[str]:
    def title(name: str) -> str:
        term, bracket, level = name.removesuffix("]").partition("[")
        if bracket and name.endswith("]") and (term in view.labels or name in view.labels):
            return f"{view.name(term)}: {view.level(term, level)}"
        return view.name(name)

    return [title(printable(name)) for name in draws.columns]


def trace(view: FitView, canvas: Canvas, level: float, *, terms: str | Sequence[str] | None = None) -> str:
    draws, chains = _draws(view, terms, canvas)
    numbers = np.unique(chains)
    colours, panels = palette(len(numbers)), canvas.panels(_titles(view, draws), share="x", height=1.5)
    for axes, (_, values) in zip(panels, draws.items(), strict=True):
        for number, colour in zip(numbers, colours, strict=True):
            own = values.to_numpy()[chains == number]
            kept = np.arange(0, len(own), -(-len(own) // _TRACED_DRAWS))
            axes.plot(kept + 1, own[kept], color=colour, linewidth=0.4, alpha=0.7)
        axes.margins(x=0)
    canvas.label("Draw", "")
    if len(numbers) <= len(COLOURS):
        canvas.legend(
            [(Line2D([], [], color=own), f"Chain {k}") for k, own in zip(numbers, colours, strict=True)]
        )
    return "The draws of each chain in order. The chains should overlap, and neither drift nor stick."


def _smoothed(values: Array) -> tuple[Array, Array]:
    """A Gaussian kernel density with Silverman's width. Reflection at the extremes keeps it true at a bound."""
    low, lower, upper, high = np.quantile(values, [0.0005, 0.25, 0.75, 0.9995])
    heights, edges = np.histogram(values, 256, (low, high), density=True)
    width = 0.9 * min(values.std(), (upper - lower) / 1.34) * len(values) ** -0.2
    return (edges[1:] + edges[:-1]) / 2, gaussian_filter1d(
        heights, max(1.3 * width / (edges[1] - edges[0]), 1)
    )


def density(view: FitView, canvas: Canvas, level: float, *, terms: str | Sequence[str] | None = None) -> str:
    draws, _ = _draws(view, terms, canvas)
    panels = canvas.panels(_titles(view, draws), share="", height=1.4 if draws.shape[1] > 1 else 3.0)
    for axes, (_, column) in zip(panels, draws.items(), strict=True):
        values = column.to_numpy()
        (x, heights), (low, high), median = _smoothed(values), equal_tails(values, level), np.median(values)
        axes.fill_between(
            x, heights, where=(x >= low) & (x <= high), color=COLOURS[0], alpha=0.2, linewidth=0
        )
        axes.plot(x, heights, color=COLOURS[0], linewidth=1.3)
        axes.vlines(median, 0, np.interp(median, x, heights), INK, linewidth=1)
        if x[0] < 0 < x[-1]:
            axes.axvline(0, color=GREY, linewidth=0.8, linestyle=(0, (4, 3)))
        axes.set(yticks=[], ylim=(0, None))
        axes.spines["left"].set_visible(False)
    canvas.remarks.append(
        f"The solid line is the median, and the shading the central {100 * level:g}% of the draws."
    )
    return "The posterior density of each parameter."
