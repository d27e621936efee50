"""The fitted probabilities or mean against a predictor, beside what was observed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk
from oddsmith.diagnostics import OddsmithError
from oddsmith.families.alternatives import with_other_links
from oddsmith.inference.checks.tallies import observed_counts
from oddsmith.inference.prediction.focal_variables import FocalVariable
from oddsmith.inference.prediction.sources import frequencies
from oddsmith.inference.testing.variants import variant
from oddsmith.present.effects import capitalised
from oddsmith.present.fit_view import FitView, as_list
from oddsmith.present.observed import Split, cell_codes, observe
from oddsmith.present.plots import choices
from oddsmith.present.plots.canvas import (
    COLOURS,
    DASHES,
    GREY,
    MARKERS,
    PALE,
    Canvas,
    as_percent,
    date_ticks,
    palette,
    plain,
)

_MOST_LEVELS = 40
_SURVEYED_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class _Sweep:
    """The values that a predictor takes in turn: those of a number, or places among a factor's levels."""

    focus: FocalVariable
    values: Sequence[Any]

    @property
    def settings(self) -> list[Any]:
        return [self.focus.levels[k] for k in self.values] if self.focus.levels else list(self.values)

    def names(self, view: FitView) -> list[str]:
        if self.focus.levels or view.problem.columns.is_date(self.focus.name):
            return [view.level(self.focus.name, level) for level in self.settings]
        return [f"{value:.3g}" if abs(value) < 100 else f"{value:,.0f}" for value in self.values]


def _sweep(view: FitView, focus: FocalVariable, canvas: Canvas, along: bool) -> _Sweep:
    """A number runs over its range `along` the axis, and otherwise takes its quartiles."""
    if focus.levels:
        sizes = observe(view, [Split.of(view, focus)]).sizes
        most = _MOST_LEVELS if along else choices.MOST_SERIES
        return _Sweep(focus, choices.commonest(sizes, view.name(focus.name), canvas, most))
    values = view.unweighted(_SURVEYED_ROWS).gathered(Split(focus).numbers)
    if not along:
        return _Sweep(
            focus, np.unique(np.quantile(values, [0.25, 0.5, 0.75], method="inverted_cdf")).tolist()
        )
    count = view.affordable(40, 2.5)
    # Quantiles add points where a skewed number, such as a dose, has its rows.
    dense = np.quantile(values, np.linspace(0, 1, count // 2)[1:-1])
    return _Sweep(focus, np.unique([*np.linspace(*focus.span, count), *dense]).tolist())


def _fitted(
    view: FitView, sweeps: Sequence[_Sweep], at: Mapping[str, Any], level: float, groups: str
) -> Array:
    """The estimates and limits, (3, x, by, outputs), averaged over the rows."""
    # A factor such as I(age > 30) is no column, so it can only be varied as a term.
    derived = [sweep for sweep in sweeps if sweep.focus.derived]
    if len(derived) > 1:
        raise OddsmithError("x and by cannot both be expressions. Add one of them to the data as a column.")
    columns = [sweep for sweep in sweeps if sweep not in derived]
    settings = {**at, **{sweep.focus.name: sweep.settings for sweep in columns}}
    table = view.margins([sweep.focus.name for sweep in derived], settings, "mean", level, groups)
    shape = [len(sweep.values) for sweep in columns] + [len(sweep.focus.levels) for sweep in derived]
    figures = table[["estimate", "conf_low", "conf_high"]].to_numpy(float).T.reshape(3, *shape, -1)
    if derived:
        figures = np.moveaxis(figures[..., derived[0].values, :], -2, 1 + sweeps.index(derived[0]))
    return figures if len(sweeps) > 1 else figures[:, :, None]


def require_setting(at: object, varied: Sequence[FocalVariable]) -> Mapping[str, Any]:
    if not isinstance(at, Mapping | None) or any(np.ndim(value) for value in (at or {}).values()):
        raise OddsmithError('In a plot, at gives columns one value each, as in at={"age": 30}.')
    if both := [focus.name for focus in varied if focus.name in (at or {})]:
        raise OddsmithError(f"{both[0]!r} varies in this plot, so leave it out of at.")
    return at or {}


def _with_links(view: FitView, links: Any) -> dict[str, FitView]:
    """The model fitted again with each of these links, or for True with all the others."""
    if not links:
        return {}
    others = with_other_links(view.problem.family, None if links is True else as_list(links))
    if view.refit is None or others is None:
        raise OddsmithError("links is for a binomial or ordinal fit by maximum likelihood, on its own rows.")
    return {name: view.refit(variant(view.problem, family)) for name, family in others.items()}


def _straight(view: FitView, sweeps: Sequence[_Sweep]) -> Array:
    """The least-squares line of the outcome on x alone, (x, by, outputs)."""
    along, splits = sweeps[0], [Split.of(view, sweep.focus) for sweep in sweeps[1:]]
    centre, levels = np.mean(along.focus.span), len(view.outcome_levels)
    cells, outputs = splits[0].count if splits else 1, list(view.distribution.outputs)
    numbers = Split(along.focus).numbers

    def of_chunk(chunk: Chunk) -> list[Array]:
        x, sizes, codes = numbers(chunk) - centre, frequencies(chunk), cell_codes(splits, chunk)
        y = observed_counts(chunk, slice(None), levels)[outputs] if levels else chunk.y
        y = y if chunk.weights is None else y * chunk.weights
        summed = ([sizes, sizes * x, sizes * x * x], y, y * x)
        return [np.array([np.bincount(codes, row, cells) for row in rows]) for rows in summed]

    (size, first, second), totals, products = view.rows.sum(of_chunk)
    with np.errstate(all="ignore"):
        slopes = (size * products - first * totals) / (size * second - first**2)
        lines = (totals - slopes * first) / size + slopes * (np.array(along.values) - centre)[:, None, None]
    return lines.transpose(0, 2, 1)[:, sweeps[1].values if splits else [0]]


def _averages_exposure(view: FitView, sweeps: Sequence[_Sweep]) -> bool:
    """Whether the curve is that of the mean exposure, so that observed counts must be brought to it too."""
    columns = {name for offset in view.exposure for name in offset.columns}
    return bool(columns) and columns.isdisjoint(sweep.focus.name for sweep in sweeps)


def _seen(view: FitView, sweeps: Sequence[_Sweep], bins: int) -> tuple[Array, Array, Array]:
    """The places and sizes (bins, by) of the cells, and their shares or means (bins, by, outputs)."""
    splits = [Split.of(view, sweep.focus, bins) for sweep in sweeps]
    found, shape = observe(view, splits), (splits[0].count, -1)
    rows = sweeps[0].values if sweeps[0].focus.levels else range(shape[0])
    cells = np.ix_(rows, sweeps[1].values if len(sweeps) > 1 else [0])
    figures = found.means
    if _averages_exposure(view, sweeps):
        figures = found.rates[None] * found.exposures.sum() / found.sizes.sum()
    means = np.stack([figures[output].reshape(shape)[cells] for output in view.distribution.outputs], -1)
    return found.centres.reshape(shape)[cells], found.sizes.reshape(shape)[cells], means


def curve(
    view: FitView,
    canvas: Canvas,
    level: float,
    *,
    x: str | None = None,
    by: str | None = None,
    at: Mapping[str, Any] | None = None,
    outcomes: Any = None,
    observed: bool = True,
    bins: int | None = None,
    links: bool | str | Sequence[str] = False,
    line: bool = False,
    groups: str = "population",
) -> str:
    foci = [] if by is None else [view.focus(str(by))]
    foci.insert(0, along := choices.predictor(view, x, True, foci))
    setting, shown = require_setting(at, foci), choices.shown_outputs(view, outcomes, canvas)
    if (links or line) and not all(bool(focus.levels) == (focus is not along) for focus in foci):
        raise OddsmithError("links and line need a number as x, and a factor or nothing as by.")
    sweeps = [_sweep(view, focus, canvas, focus is along) for focus in foci]
    fitted = _fitted(view, sweeps, setting, level, groups)
    others = {
        f"{name} link": _fitted(other, sweeps, setting, level, groups)[0]
        for name, other in _with_links(view, links).items()
    }
    others |= {"Straight line": _straight(view, sweeps)} if line else {}
    series = sweeps[1].names(view) if by else [""]
    if bins is None:
        bins = int(np.clip(np.sqrt(view.rows.weight / len(series)) / 1.5, 4, 15))
    # Rows are not at the quartiles of a number, nor at the values in `at`.
    comparable = observed and not setting and all(focus.levels for focus in foci[1:])
    seen = _seen(view, sweeps, choices.require_bins(bins)) if comparable else None

    names, ordered = choices.output_names(view), view.distribution.ordered
    apart = len(names) > 1 and (bool(by) or not 1 < len(shown) <= 4 or bool(along.levels))
    titles = [view.worded.outcome.at(names[j]) for j in shown] if apart else [""]
    tall = (
        0.9 + len(fitted[0]) * ((0.2 if len(fitted[0]) < 15 else 0.06) + 0.13 * len(series))
        if along.levels
        else 3.6
    )
    panels = canvas.panels(titles, height=tall)
    together = len(shown) > 1 and not apart
    colours = palette(len(shown), ordered) if together else palette(len(series), not foci[-1].levels)
    for place, j in enumerate(shown):
        for k in range(len(series)):
            axes, own = panels[place * apart], place if together else k
            points = (
                None if seen is None else (seen[0][:, k], seen[1][:, k] / seen[1].max(), seen[2][:, k, j])
            )
            if along.levels:
                shift = 0.62 * ((k + 0.5) / len(series) - 0.5)
                _dots(axes, shift, fitted[:, :, k, j], points, colours[own], MARKERS[own])
                continue
            _band(axes, np.array(sweeps[0].values), fitted[:, :, k, j], points, colours[own], MARKERS[own])
            for rank, values in enumerate(others.values()):
                colour = colours[own] if len(colours) > 1 else COLOURS[rank + 1]
                axes.plot(
                    sweeps[0].values, values[:, k, j], color=colour, linestyle=DASHES[rank], linewidth=1.2
                )
    _frame(view, canvas, panels, sweeps[0], clipped=not line)
    keys = [names[j] for j in shown] if together else series
    title = view.outcome if together else view.name(foci[1].name) if by else ""
    _key(view, canvas, level, keys, colours, list(others), seen is not None, title)
    if setting:
        held = ", ".join(f"{view.name(name)} = {view.level(name, value)}" for name, value in setting.items())
        canvas.remarks.append(f"With {held}.")
    if seen is not None and _averages_exposure(view, sweeps):
        canvas.remarks.append("Fitted and observed counts are for the mean exposure.")
    if len(view.foci) > len(foci) + len(setting):
        averaged = view.averaged.rows.rows
        sample = f" in a sample of {averaged:,} rows" * (averaged < view.rows.rows)
        unadjusted = "; observed points are unadjusted" * (seen is not None)
        canvas.remarks.append(f"The fit is averaged over the other predictors{sample}{unadjusted}.")
    choices.remark_on_groups(view, groups, canvas)
    versus = " and ".join(view.name(focus.name) for focus in foci)
    points_are = " Open points are observed, and larger where they have more rows." * (seen is not None)
    what = f"The fitted {choices.response_name(view)} by {versus}"
    return f"{what}, with its {view.interval(level)}.{points_are}"


def _observed(axes: Axes, x: Array, y: Array, sizes: Array, colour: Any, marker: str) -> None:
    look: dict[str, Any] = {
        "facecolors": "white",
        "edgecolors": [colour],
        "linewidths": 1.1,
        "clip_on": False,
    }
    axes.scatter(x, y, 8 + 26 * sizes, marker=marker, zorder=3, **look)


def _band(axes: Axes, x: Array, fitted: Array, points: Any, colour: Any, marker: str) -> None:
    axes.fill_between(x, fitted[1], fitted[2], color=colour, alpha=0.15, linewidth=0)
    axes.plot(x, fitted[0], color=colour)
    if points is not None:
        _observed(axes, points[0], points[2], points[1], colour, marker)


def _dots(axes: Axes, shift: float, fitted: Array, points: Any, colour: Any, marker: str) -> None:
    y = np.arange(fitted.shape[1]) + shift
    axes.hlines(y, fitted[1], fitted[2], [colour], linewidth=1.5)
    axes.plot(fitted[0], y, marker, color=colour, zorder=4, clip_on=False)
    if points is not None:
        _observed(axes, points[2], y, points[1], colour, marker)


def _frame(view: FitView, canvas: Canvas, panels: Sequence[Axes], along: _Sweep, clipped: bool) -> None:
    """The scales and the labels. A factor's levels go down the side, where long names have room."""
    first, name, bounds = panels[0], view.name(along.focus.name), view.distribution.bounds
    several = len(view.distribution.outputs) > 1
    response = "Probability" if several else capitalised(choices.response_name(view))
    if along.focus.levels:
        first.set_yticks(range(len(along.values)), [plain(own, 30) for own in along.names(view)])
        first.set_ylim(len(along.values) - 0.5, -0.5)
    scale, set_limits = (first.xaxis, first.set_xlim) if along.focus.levels else (first.yaxis, first.set_ylim)
    low, high = scale.get_view_interval()
    if clipped and np.isfinite(bounds[0]):
        set_limits(0 if low < 0.4 * high else low, min(high, bounds[1]))
    for axes in panels:
        axes.grid(axis="x" if along.focus.levels else "y", color=PALE, linewidth=0.4)
        axes.set_axisbelow(True)
        if view.problem.columns.is_date(along.focus.name) and not along.focus.levels:
            date_ticks(axes.xaxis)
    if view.outcome_levels:
        as_percent(scale)
    canvas.label(*((response, name) if along.focus.levels else (name, response)))


def _key(
    view: FitView,
    canvas: Canvas,
    level: float,
    names: Sequence[str],
    colours: Sequence[Any],
    others: Sequence[str],
    observed: bool,
    title: str,
) -> None:
    several = len(names) > 1
    entries = [
        (Line2D([], [], color=colour, marker=marker if several and observed else "", mfc="white"), name)
        for name, colour, marker in zip(names, colours, MARKERS, strict=False)
    ]
    if not several:
        family: Any = view.problem.family
        own = f"{family.link} link" if any(name.endswith("link") for name in others) else "Fitted"
        entries = [(entries[0][0], f"{own} ({view.interval(level)})")]
        if observed:
            entries.append(
                (Line2D([], [], color=colours[0], marker="o", mfc="white", linestyle=""), "Observed")
            )
    elif not canvas.captioned:
        canvas.remarks.append(f"Fitted with {view.interval(level)}{'; open points are observed' * observed}.")
    for rank, name in enumerate(others):
        colour = GREY if several else COLOURS[rank + 1]
        entries.append((Line2D([], [], color=colour, linestyle=DASHES[rank], linewidth=1.2), name))
    canvas.legend(entries, title)
