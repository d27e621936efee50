"""How often each outcome occurs, in the data and under the model."""

from dataclasses import replace

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk
from oddsmith.diagnostics import OddsmithError
from oddsmith.families import Counts
from oddsmith.inference.prediction.predictor import PredictionBlock
from oddsmith.inference.prediction.simulation import generator
from oddsmith.inference.prediction.sources import rows_of
from oddsmith.present.fit_view import FitView
from oddsmith.present.observed import Split, cell_codes
from oddsmith.present.plots import choices
from oddsmith.present.plots.canvas import COLOURS, GREY, Canvas, name_ticks
from oddsmith.uncertainty.draws import equal_tails

_BAR = "#b9d5e8"
# More rows or replicates would not move a bar visibly.
_ROWS = 10_000
_REPLICATES = 200
# How many bars and panels have room for their names.
_MOST_LEVELS = 60
_MOST_PANELS = 6
# Counts above this quantile share the last, open bin.
_OPEN_QUANTILE = 0.99


def _count_bins(counts: Array, most: int) -> tuple[Array, list[str]]:
    """The highest count in each bin but the last, which is open, and the bins' names. Zero has its own."""
    top = max(np.quantile(counts, _OPEN_QUANTILE, method="inverted_cdf"), 2)
    # Counts that are all far from zero get no empty bins below them.
    lowest = counts.min() if counts.min() > top / 3 else 0
    width = max(np.ceil((top - lowest) / most), 1)
    edges = lowest + width * np.arange(np.ceil((top - lowest) / width) + 1)
    starts = [0, *edges[:-1] + 1]
    names = [f"{a:,.0f}" if a == b else f"{a:,.0f}–{b:,.0f}" for a, b in zip(starts, edges, strict=True)]
    return edges, [*names, f"{edges[-1] + 1:,.0f}+"]


def rootogram(view: FitView, canvas: Canvas, level: float, *, bins: int = 25, groups: str = "known") -> str:
    """Bars hang from the expected frequencies, on a square-root scale (Kleiber and Zeileis, 2016)."""
    distribution = view.distribution
    if not isinstance(distribution, Counts):
        raise OddsmithError('A rootogram is for counts. Use the kind "calibration" or "residuals".')
    choices.require_distribution(view, "A rootogram")
    predictor = view.predictor(groups, draws=20)
    excerpt = view.excerpt(view.affordable(_ROWS, 4))
    counts, weights = excerpt.gathered(lambda chunk: np.array([chunk.y[0], chunk.frequencies]))
    edges, names = _count_bins(counts, choices.require_bins(bins))

    def at_most(chunk: Chunk) -> list[Array]:
        """The expected number of rows at or below each edge."""
        block = PredictionBlock(predictor, rows_of(chunk))
        repeats = chunk.frequencies
        totals = np.zeros(len(edges))
        with np.errstate(all="ignore"):
            for eta, node in (pair for point in predictor.points for pair in block.mixture(point)):
                weighted = repeats * (1 if node is None else node.weight)
                totals += [distribution.cdf(np.full(len(repeats), edge), eta) @ weighted for edge in edges]
        return [totals / len(predictor.points)]

    (cumulative,) = excerpt.rows.sum(at_most)
    expected = np.sqrt(np.maximum(np.diff([0, *cumulative, weights.sum()]), 0))
    observed = np.sqrt(np.bincount(np.searchsorted(edges, counts), weights, len(names)))
    axes = canvas.axes()
    indices = np.arange(len(names))
    bars = axes.bar(
        indices, observed, 0.85, expected - observed, color=_BAR, edgecolor=COLOURS[0], linewidth=0.5
    )
    (drawn,) = axes.plot(indices, expected, "o-", color=COLOURS[1], markersize=3.5, linewidth=1.3)
    axes.axhline(0, color=GREY, linewidth=0.8)
    axes.use_sticky_edges = False
    axes.margins(0.02, 0.04)
    name_ticks(axes, names, canvas.panel_inches, sequence=True)
    canvas.label(view.outcome, "Square root of the frequency")
    canvas.legend([(bars, "Observed"), (drawn, "Expected")])
    choices.remark_on_groups(view, groups, canvas)
    choices.remark_on_excerpt(view, excerpt, canvas)
    return (
        "Rootogram. Each bar hangs from the expected frequency: one that ends below zero is a count that "
        "occurs more often than the model expects, and one that ends above it less often."
    )


def _classes(view: FitView, outcomes: Array, trials: Array | None, bins: int) -> tuple[Array, list[str]]:
    """The upper ends of all the classes but the last, and the classes' names."""
    if view.is_count:
        return _count_bins(outcomes, bins)
    if trials is not None:
        steps = int(np.clip(np.median(trials), 1, bins))
        return (np.arange(steps) + 0.5) / steps, [f"{k / steps:.0%}" for k in range(steps + 1)]
    if view.outcome_levels:
        if len(view.outcome_levels) > _MOST_LEVELS:
            raise OddsmithError(
                f'A predictive check has room for {_MOST_LEVELS} levels. Use the kind "curve".'
            )
        return np.arange(len(view.outcome_levels) - 1) + 0.5, view.outcome_levels
    round_numbers = MaxNLocator(bins, steps=[1, 2, 5, 10]).tick_values(outcomes.min(), outcomes.max())
    edges = np.asarray(round_numbers)[1:-1]
    names = [f"≤ {edges[0]:g}", *(f"{edge:g}" for edge in (edges[1:] + edges[:-1]) / 2), f"> {edges[-1]:g}"]
    return edges, [name.replace("-", "−") for name in names]


def predictive(
    view: FitView,
    canvas: Canvas,
    level: float,
    *,
    by: str | None = None,
    bins: int = 20,
    groups: str = "known",
    seed: int = 0,
) -> str:
    """The observed frequencies against those of data sets simulated from the fit (Gelman et al., 1996)."""
    choices.require_distribution(view, "A predictive check")
    distribution = view.distribution
    grouped = distribution.outcome.grouped
    excerpt = view.unweighted(_ROWS).merged()
    (chunk,) = excerpt.rows.map(lambda chunk: chunk)
    random = generator(seed, "predictive")
    predictor = view.predictor(groups, _REPLICATES)
    trials = chunk.trials if grouped else None
    event = distribution.outputs[-1]

    def statistic(outcomes: Array) -> Array:
        """Grouped counts are judged by each row's share of one level."""
        return outcomes[event] / trials if grouped else outcomes.ravel()

    def replicate(point: Array) -> Array:
        drawn = replace(predictor, groups=predictor.groups.drawn(point, random))
        return statistic(
            distribution.draw(PredictionBlock(drawn, rows_of(chunk)).linear(point), random, trials)
        )

    edges, names = _classes(view, statistic(chunk.y), trials, choices.require_bins(bins))
    splits = [] if by is None else [Split.of(view, view.focus(str(by)), 4)]
    cells = splits[0].count if splits else 1
    codes = cell_codes(splits, chunk)

    def tally(values: Array) -> Array:
        """The number of rows in each class, (cells, classes)."""
        indices = codes * len(names) + np.searchsorted(edges, values)
        return np.bincount(indices, ~np.isnan(values), cells * len(names)).reshape(cells, -1)

    observed = tally(statistic(chunk.y))
    points = predictor.points[np.arange(_REPLICATES) % len(predictor.points)]
    replicates = np.array([tally(replicate(point)) for point in points])
    low, high = equal_tails(replicates, level)
    median = np.median(replicates, axis=0)
    name = view.name(splits[0].focus.name) if splits else ""
    shown = choices.commonest(observed.sum(axis=1), name, canvas, _MOST_PANELS)
    titles = [f"{name}: {splits[0].names(view)[cell]}" for cell in shown] if splits else [""]
    for axes, cell in zip(canvas.panels(titles, share="y"), shown, strict=True):
        indices = np.arange(len(names))
        axes.bar(indices, observed[cell], 0.85, color=_BAR)
        axes.vlines(indices, low[cell], high[cell], COLOURS[1], linewidth=1.4)
        axes.plot(indices, median[cell], "o", color=COLOURS[1], markersize=4, clip_on=False)
        name_ticks(axes, names, canvas.panel_inches, sequence=grouped or not view.outcome_levels)
    canvas.label(f"Share of {view.outcome_levels[event]} in a row" if grouped else view.outcome, "Rows")
    simulated = Line2D([], [], color=COLOURS[1], marker="o", markersize=4)
    canvas.legend(
        [(Patch(color=_BAR), "Observed"), (simulated, f"Simulated: median, {100 * level:g}% range")]
    )
    choices.remark_on_groups(view, groups, canvas)
    choices.remark_on_excerpt(view, excerpt, canvas)
    source = view.conventions.source
    return f"Predictive check: the data against {_REPLICATES} data sets simulated from the {source}."
