"""How well predicted probabilities tell the levels apart."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import starmap

import numpy as np
import pandas as pd

from oddsmith import mention
from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk, Executor
from oddsmith.diagnostics import OddsmithError
from oddsmith.inference.checks.tallies import FINE_DECIMALS, Grid, Tally, compared, log_odds, most_keys_for
from oddsmith.inference.prediction.predictions import likeliest, unanswerable, warn_unanswered
from oddsmith.inference.prediction.predictor import PredictionBlock, Predictor
from oddsmith.model.assumptions import Assumption, Assumptions
from oddsmith.uncertainty.wald import critical_value

# With more levels than this, no ROC curve is traced for each.
_MOST_CURVES = 50
# A variance of the area below this is rounding error.
_ZERO_VARIANCE = 1e-25

# Of some rows: the confusion table, the squared error, the curves, and why any rows have no prediction.
_Part = tuple[Array, float, Grid, Counter[str]]


@dataclass(frozen=True, eq=False)
class Scores:
    """`confusion` is (observed, predicted). Each curve tallies events and others by the predicted log odds."""

    confusion: Array
    squared_error: float
    curves: list[Tally]


def score(predictor: Predictor, executor: Executor, threshold: float) -> Scores:
    distribution = predictor.model.distribution
    size = len(distribution.outcome.levels)
    shown = list(distribution.outputs)
    traced = shown if len(shown) <= _MOST_CURVES else []
    most_keys = most_keys_for(executor, len(traced))

    def of_block(block: PredictionBlock, counts: Array, probabilities: Array) -> _Part:
        masks = unanswerable(block)
        unanswered = Counter({reason: int(mask.sum()) for reason, mask in masks.items()})
        if (is_unanswered := np.logical_or.reduce([*masks.values()])).any():
            counts, probabilities = counts[:, ~is_unanswered], probabilities[:, ~is_unanswered]
        sizes = counts.sum(axis=0)
        risks = probabilities[shown]
        predicted = likeliest(risks, threshold).astype(np.intp)
        confusion = np.array([np.bincount(predicted, row, size) for row in counts])
        error = (counts[shown] * (1 - risks) ** 2 + (sizes - counts[shown]) * risks**2).sum()
        curves = [
            Tally.of(log_odds(probabilities[j], FINE_DECIMALS), [counts[j], sizes - counts[j]])
            for j in traced
        ]
        return confusion, error, Grid(curves), unanswered

    def summed(parts: Iterator[_Part]) -> _Part:
        confusion = np.zeros((size, size))
        errors = []
        unanswered = Counter[str]()

        def grids() -> Iterator[Grid]:
            for counts, error, grid, reasons in parts:
                confusion[:] += counts
                errors.append(error)
                unanswered.update(reasons)
                yield grid

        curves = Grid.joined(grids(), most_keys)
        return confusion, sum(errors), curves, unanswered

    def of_chunk(chunk: Chunk) -> _Part:
        return summed(starmap(of_block, compared(predictor, chunk)))

    confusion, error, curves, unanswered = summed(executor.map(of_chunk))
    warn_unanswered(unanswered, "They are left out.")
    if not confusion.sum():
        raise OddsmithError("No row has a prediction, so there is nothing to classify.")
    return Scores(confusion, error, curves.tallies)


def _proportion(successes: float, total: float, z: float) -> tuple[float, float, float]:
    """With Wilson's (1927) score interval, for the normal quantile z."""
    centre = (successes + z**2 / 2) / (total + z**2)
    half_width = z * np.sqrt(max(successes * (total - successes), 0) / total + z**2 / 4) / (total + z**2)
    return successes / total, np.maximum(centre - half_width, 0), np.minimum(centre + half_width, 1)


def _area(curve: Tally, z: float) -> tuple[float, float, float]:
    """The chance that an event outranks another row, ties counting half, with DeLong et al.'s (1988) interval."""
    events, others = curve.sums
    event_placements = (np.cumsum(others) - others / 2) / others.sum()
    other_placements = 1 - (np.cumsum(events) - events / 2) / events.sum()
    area = events @ event_placements / events.sum()
    variance = sum(
        counts @ (shares - area) ** 2 / (counts.sum() * (counts.sum() - 1))
        for counts, shares in ((events, event_placements), (others, other_placements))
    )
    # Perfect ranking has a variance of zero, which would claim certainty.
    half_width = z * np.sqrt(variance) if variance > _ZERO_VARIANCE else np.nan
    return area, np.maximum(area - half_width, 0), np.minimum(area + half_width, 1)


def reason_for_no_intervals(assumptions: Assumptions, are_fitted: bool) -> str | None:
    """Why the measures of some rows, which may be the fitted ones, can have no intervals, if that is so."""
    if not assumptions.include(Assumption.INDEPENDENCE, Assumption.EQUAL_SAMPLING):
        return "No intervals: they assume independent rows that weigh the same."
    if are_fitted and not assumptions.include(Assumption.NO_SHRINKAGE):
        return (
            "No intervals: these rows chose the model's terms and estimates, so the figures flatter it, often by "
            f"more than an interval would show. Use {mention.either('validate()', 'oddsmith validate')}, or give "
            f"new rows as {mention.option('data', flag='--holdout')}."
        )
    return None


def measures(predictor: Predictor, scores: Scores, level: float, with_intervals: bool) -> pd.DataFrame:
    """The measures, each level's against all the others."""
    distribution = predictor.model.distribution
    table = scores.confusion
    z = float(critical_value(level)) if with_intervals else np.nan
    total = table.sum()
    observed = table.sum(axis=1)
    predicted = table.sum(axis=0)

    def rows() -> Iterator[tuple[object, ...]]:
        yield "accuracy", None, *_proportion(table.trace(), total, z)
        yield "brier", None, scores.squared_error / total, np.nan, np.nan
        for position, j in enumerate(distribution.outputs):
            label = distribution.outcome.levels[j]
            true_negatives = total - observed[j] - predicted[j] + table[j, j]
            yield "sensitivity", label, *_proportion(table[j, j], observed[j], z)
            yield "specificity", label, *_proportion(true_negatives, total - observed[j], z)
            yield "precision", label, *_proportion(table[j, j], predicted[j], z)
            if scores.curves:
                yield "auc", label, *_area(scores.curves[position], z)

    with np.errstate(all="ignore"):
        frame = pd.DataFrame(
            rows(), columns=["measure", "outcome", "estimate", "conf_low", "conf_high"], dtype=object
        )
    return frame.astype({"measure": str, "estimate": float, "conf_low": float, "conf_high": float})


def roc_table(predictor: Predictor, scores: Scores) -> pd.DataFrame:
    """What each threshold would give, from one above every prediction down to the lowest."""
    distribution = predictor.model.distribution
    frames = []
    for j, curve in zip(distribution.outputs, scores.curves, strict=False):
        passed = np.pad(curve.sums[:, ::-1].cumsum(axis=1), [(0, 0), (1, 0)])
        with np.errstate(all="ignore"):
            columns = {
                "outcome": distribution.outcome.levels[j],
                "threshold": np.append(np.inf, 1 / (1 + np.exp(-curve.keys[::-1]))),
                "sensitivity": passed[0] / passed[0, -1],
                "specificity": 1 - passed[1] / passed[1, -1],
            }
        frames.append(pd.DataFrame(columns))
    empty = pd.DataFrame(columns=["outcome", "threshold", "sensitivity", "specificity"])
    return pd.concat(frames or [empty], ignore_index=True)
