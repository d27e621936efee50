"""A report's own tables: the data used, average effects, and results as a paper rounds them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk
from oddsmith.inference.checks.classification import measures
from oddsmith.inference.prediction.focal_variables import in_bands
from oddsmith.model.assumptions import Assumption
from oddsmith.present.document import Facts, Grid, amount
from oddsmith.present.effects import capitalised
from oddsmith.present.fit_view import FitView
from oddsmith.present.observed import Split, observe
from oddsmith.present.plots.choices import response_name
from oddsmith.present.rounding import NO_FIGURE, percent, rounded, short_p_value
from oddsmith.present.tables.sheet import Row, Sheet
from oddsmith.present.terminal import printable

# What a reader will still look through: rows of a table, levels of one variable, and variables.
MOST_ROWS = 300
_MOST_LEVELS = 12
_MOST_DESCRIBED = 60
# How many columns of average effects fit across a page.
_MOST_OUTPUTS = 5
_HEADINGS = {"loglik": "Log-likelihood", "p_value": "p"} | {
    name: name.capitalize() for name in ("parameters", "dispersion", "observed", "expected")
}
_KINDS = {"sd": "Standard deviation", "corr": "Correlation"}


def shortened(sheet: Sheet) -> Sheet:
    if len(sheet.rows) <= MOST_ROWS:
        return sheet
    note = f"Only the first {MOST_ROWS} of {len(sheet.rows):,} rows are shown."
    return replace(sheet, rows=sheet.rows[:MOST_ROWS], notes=[note, *sheet.notes])


def sheet_of(block: Grid | Facts, title: str = "", *notes: str) -> Sheet:
    sheet = Sheet.of(block)
    rows = [
        Row([_typeset(cell, right) for cell, right in zip(row.cells, sheet.right, strict=True)])
        for row in sheet.rows
    ]
    return shortened(
        replace(sheet, title=title or sheet.title, rows=rows, notes=[printable(note) for note in notes])
    )


def _typeset(cell: str, is_figure: bool) -> str:
    if not is_figure:
        return cell
    return NO_FIGURE if cell == "." else cell.replace("-", "−").replace("inf", "∞")


def tests_sheet(table: pd.DataFrame, title: str, *notes: str) -> Sheet:
    """A table of tests, with p-values as in the table of estimates."""
    table = table.dropna(axis=1, how="all")
    sheet = sheet_of(Grid(table.rename(columns=lambda name: _HEADINGS.get(name, name))), title, *notes)
    rows = [list(row.cells) for row in sheet.rows]
    for index, (name, column) in enumerate(table.items()):
        for cells, value in zip(rows, column, strict=False):
            if name == "p_value":
                cells[index] = short_p_value(value) or NO_FIGURE
            elif name in ("observed", "df", "den_df"):
                cells[index] = NO_FIGURE if math.isnan(value) else amount(value)
            elif pd.api.types.is_float_dtype(column):
                cells[index] = rounded([value], 0)[0]
    return replace(sheet, rows=[Row(cells) for cells in rows])


def _figure(value: float, spread: float) -> str:
    """With the decimals that show three digits of the spread."""
    decimals = 2 - math.floor(math.log10(spread)) if spread > 0 else 2
    text = f"{value:z,.{max(decimals, 0)}f}" if -9 < decimals < 7 else f"{value:.3g}"
    return text.replace("-", "−")


def _moments(view: FitView, names: Sequence[str]) -> Array:
    """The mean, standard deviation, lowest and highest value (4, columns); the outcome last, if a number."""
    splits = [Split(view.foci[name]) for name in names]
    numeric = not view.outcome_levels

    def of_chunk(chunk: Chunk) -> Array:
        summaries = []
        for values in [*(split.numbers(chunk) for split in splits), *[chunk.y[0]] * numeric]:
            # ifelse() and is.na() keep rows that lack a column.
            weights = chunk.frequencies
            if (is_missing := np.isnan(values)).any():
                values, weights = values[~is_missing], weights[~is_missing]
            size = weights.sum()
            mean = values @ weights / (size or 1)
            ends = (values.min(), values.max()) if len(values) else (np.inf, -np.inf)
            summaries.append([size, mean, (values - mean) ** 2 @ weights, *ends])
        return np.array(summaries).reshape(-1, 5).T

    sizes, means, squares, lowest, highest = np.stack(list(view.rows.map(of_chunk)), axis=1)
    size = sizes.sum(axis=0)
    mean = (sizes * means).sum(axis=0) / size
    # The squares within the chunks, and those between them.
    variance = (squares + sizes * (means - mean) ** 2).sum(axis=0) / np.maximum(size - 1, 1)
    return np.array([mean, np.sqrt(variance), lowest.min(axis=0), highest.max(axis=0)])


def _levels(name: str, labels: Sequence[str], counts: Array, sizes: Array) -> Iterator[Row]:
    if len(labels) > _MOST_LEVELS:
        yield Row([name, f"{len(labels):,} levels", f"{amount(counts.min())} to {amount(counts.max())} each"])
        return
    yield Row([name])
    for label, count, share in zip(labels, counts, sizes / sizes.sum(), strict=True):
        yield Row([label, f"{amount(count)} ({percent(share)})"], "level")


def _number_row(view: FitView, name: str, mean: float, spread: float, *ends: float) -> Row:
    if isinstance(mean_day := view.problem.columns.shown(name, round(mean)), str):
        span = " to ".join(view.level(name, round(end)) for end in ends)
        return Row([view.name(name), f"{mean_day} ({_figure(spread, spread)} days)", span])
    whole = all(end == int(end) for end in ends)
    span = " to ".join(_figure(end, max(spread, 100) if whole else spread) for end in ends)
    return Row([view.name(name), f"{_figure(mean, spread)} ({_figure(spread, spread)})", span])


def data_sheet(view: FitView) -> Sheet:
    """The outcome and each predictor, in the rows that were used."""
    foci = list(view.foci.values())[:_MOST_DESCRIBED]
    names = [focus.name for focus in foci if not focus.levels]
    moments = _moments(view, names).T

    rows = [Row(["Outcome"], "section")]
    if view.outcome_levels:
        observed = observe(view, [])
        rows += _levels(view.outcome, view.outcome_levels, observed.tallies[:, 0], observed.totals[:, 0])
    else:
        rows.append(_number_row(view, view.distribution.outcome.name, *moments[-1]))
    rows += [Row(["Predictors"], "section")] * bool(foci)
    for focus in foci:
        if focus.levels:
            observed = observe(view, [split := Split.of(view, focus)])
            rows += _levels(view.name(focus.name), split.names(view), observed.counts, observed.sizes)
        else:
            rows.append(_number_row(view, focus.name, *moments[names.index(focus.name)]))
    notes = [f"Only the first {len(foci)} predictors are shown."] * (len(foci) < len(view.foci))
    notes += ["Each trial counts as one observation."] * view.distribution.outcome.grouped
    if not view.assumes(Assumption.EQUAL_SAMPLING):
        notes.append("Counts are unweighted; shares and means are weighted.")
    header = [["Variable"], ["n (%) or mean (SD)"], ["Range"]]
    shown = 3 if any(len(row.cells) > 2 for row in rows) else 2
    return Sheet("The rows used", header[:shown], [False, True, True][:shown], rows, notes)


def _estimate(row: pd.Series, scale: float = 1.0, digits: int = 2) -> str:
    estimate, low, high = rounded(
        [scale * row[name] for name in ("estimate", "conf_low", "conf_high")], 0, digits
    )
    return estimate if low == high == NO_FIGURE else f"{estimate} ({low} to {high})"


def average_sheet(view: FitView, level: float, per: Mapping[str, float]) -> Sheet | None:
    """Average differences and slopes of the probabilities or the mean, which are right for every kind of term."""
    schema = view.problem.model.layout.schema
    banded = (in_bands(focus, schema, view.rows) for focus in view.foci.values())
    foci = [focus for focus in banded if len(focus.levels) != 1 and len(focus.levels) <= _MOST_LEVELS]
    outputs = len(view.distribution.outputs)
    if not foci or outputs > _MOST_OUTPUTS or len(foci) > _MOST_DESCRIBED:
        return None
    table = view.result.margins([focus.name for focus in foci], level=level)
    shares = bool(view.outcome_levels)
    rows: list[Row] = []
    for focus in foci:
        name = view.name(focus.name)
        effects = table[table["term"] == focus.name]
        step = 1 if focus.levels else per.get(focus.name, 1)
        cells = [
            _estimate(row, 100 * step, 1) if shares else _estimate(row, step) for _, row in effects.iterrows()
        ]
        if not focus.levels:
            rows.append(Row([f"{name}, per {'unit' if step == 1 else f'{step:,g}'}", *cells]))
            continue
        reference, *others = (view.level(focus.name, value) for value in focus.levels)
        rows += [Row([name]), Row([reference, *["reference"] * outputs], "level")]
        rows += [Row([label, *cells[k * outputs :][:outputs]], "level") for k, label in enumerate(others)]
    unit = "Percentage points" if shares else "Difference"
    headings = [view.worded.outcome.at(name) for name in view.outcome_levels] if outputs > 1 else [unit]
    notes = [
        f"Differences{' in percentage points' * shares}, averaged over the rows used"
        f"{' and over the population of groups' * view.is_multilevel}. For a number, the average slope."
    ]
    header = [["Predictor"], *([heading, f"({view.interval(level)})"] for heading in headings)]
    title = f"Average effects on the {response_name(view)}"
    return Sheet(title, header, [False] + [True] * outputs, rows, notes)


def accuracy_sheet(view: FitView, groups: str, level: float, *notes: str) -> Sheet:
    table = measures(
        view.predictor(groups, draws=None), view.scores(groups), level, view.has_accuracy_intervals
    )
    binary = len(view.distribution.outputs) == 1
    rows = []
    for _, row in table.iterrows():
        name = {"auc": "AUC", "brier": "Brier score"}.get(row["measure"], capitalised(row["measure"]))
        if row["outcome"] is not None and not binary:
            if row["measure"] != "auc" or len(view.outcome_levels) > _MOST_LEVELS:
                continue
            name += f", {view.level(view.distribution.outcome.name, row['outcome'])} against the rest"
        rows.append(Row([name, _estimate(row, digits=3)]))
    rule = "an event where its probability is at least 50%" if binary else "its likeliest level"
    explanation = f"A row is classed as {rule}. These are the fitted rows, so new ones will tend to do worse."
    header = [["Measure"], ["Estimate" + f" ({100 * level:g}% CI)" * view.has_accuracy_intervals]]
    return Sheet("Classification", header, [False, True], rows, [explanation, *notes])


def variance_sheet(view: FitView, level: float) -> Sheet:
    rows = [
        Row(
            [
                view.name(row["group"]),
                f"{_KINDS[row['kind']]} of {view.name(row['term'])}",
                _estimate(row),
            ]
        )
        for _, row in view.result.variances(level=level).iterrows()
    ]
    header = [["Grouping"], ["Parameter"], [f"Estimate ({view.interval(level)})"]]
    note = "Standard deviations are on the scale of the linear predictor."
    return Sheet("Variation between groups", header, [False, False, True], rows, [note])
