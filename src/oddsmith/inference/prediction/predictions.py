"""Predictions for each row, with intervals that stay in range."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real

import numpy as np
import pandas as pd

from oddsmith import mention
from oddsmith.data.columns import Array
from oddsmith.data.origins import joined_labels
from oddsmith.design.chunks import Chunk, InMemory
from oddsmith.design.partitioned import Partitioned, Placed
from oddsmith.diagnostics import OddsmithError, require_choice, warn
from oddsmith.families import Counts
from oddsmith.families.base import STILL, Output
from oddsmith.families.ordinal.cuts import Ordered
from oddsmith.inference.prediction.labelled_rows import Source
from oddsmith.inference.prediction.predictor import (
    PredictionBlock,
    Predictor,
    ResponseFunction,
    RowGradient,
)
from oddsmith.inference.prediction.sources import rows_of
from oddsmith.model.blocks import Model
from oddsmith.uncertainty.quantity import Bounded, Quantity, SinglePredictor

KINDS = ("response", "class", "cumulative", "linear", "zero", "count")
COLUMNS = ("estimate", "std_error", "conf_low", "conf_high")
NOT_ESTIMABLE = "a level or a combination of predictors that the fitted rows lack, whose effect is unknown"
CROSSING = (
    "predictors at which a probability would lie outside 0 to 1, as under a log or identity link, or where "
    "non-parallel cuts cross"
)
_NO_PREDICTION = "The prediction is NaN there."
_MOST_COUNTS = 10_000
# Above this probability, 1 - p loses more digits than the sum of the other levels' does.
_LIKELY = 0.75
# Under separation, a value is at its limit if its slope in its logit or logarithm is below the first of these,
# and infinite if it is above the second.
_FLAT_SLOPE = 1e-6
_INFINITE = 1e50
# A probability of exactly one half can come out short of it by this share.
_ROUNDING = 1e-10


@dataclass(frozen=True, eq=False)
class Target:
    """What to predict: the outputs of `response`, with their `labels` and their range."""

    kind: str
    response: ResponseFunction
    labels: Sequence[str]
    bounds: tuple[float, float]


def target_of(model: Model, kind: str, counts: Sequence[int] | None = None) -> Target:
    require_choice("kind", kind, KINDS)
    distribution = model.distribution
    levels = [str(level) for level in distribution.outcome.levels]
    if (counts is not None) != (kind == "count"):
        raise OddsmithError(
            f"{mention.option('kind', 'count', in_fit='--predict')} and {mention.option('counts')} go "
            f"together, as in {mention.either('counts=range(10)', '--counts 0-9')}."
        )
    if kind == "class" and not levels:
        raise OddsmithError(
            f"{distribution.outcome.name!r} is a number, with no classes. Leave out "
            f"{mention.option('kind', in_fit='--predict')}."
        )
    if kind in ("response", "class"):
        labels = [levels[j] for j in distribution.outputs] if levels else [distribution.outcome.name]
        return Target(kind, distribution.predicted, labels, distribution.bounds)
    if kind == "linear":
        named = dict(_varying_predictors(model))
        return Target(kind, partial(_predictors, list(named)), [*named.values()], (-np.inf, np.inf))
    if kind == "cumulative":
        if not isinstance(distribution, Ordered):
            raise OddsmithError(
                "Cumulative probabilities are for ordinal models. Leave out "
                f"{mention.option('kind', in_fit='--predict')}."
            )
        target = Target(kind, distribution.cumulatives, levels[:-1], (0, 1))
    else:
        asked = _whole_counts([0] if counts is None else counts)
        if not isinstance(distribution, Counts):
            raise OddsmithError(
                "The probability of a count is for count models. Leave out "
                f"{mention.option('kind', in_fit='--predict')}."
            )
        target = Target(kind, partial(distribution.masses, asked), [*map(str, asked)], (0, 1))
    # A family that has no such quantity refuses here, before any rows are read.
    target.response(np.zeros((sum(part.copies for part in distribution.parts), 0)))
    return target


def _whole_counts(counts: Sequence[int] | int) -> list[int]:
    asked = counts if isinstance(counts, Collection) else [counts]
    if not 0 < len(asked) <= _MOST_COUNTS or not all(isinstance(k, Integral) and int(k) >= 0 for k in asked):
        raise OddsmithError(
            f"counts are 1 to {_MOST_COUNTS:,} whole numbers from 0 up, such as "
            f"{mention.either('range(10)', '0-9')}."
        )
    return list(dict.fromkeys(map(int, asked)))


def _varying_predictors(model: Model) -> Iterator[tuple[int, str]]:
    """The index and label of the first part's predictors, and of any others that have terms."""
    first = 0
    for part in model.distribution.parts:
        if not first or any(map(part.takes, part.side.terms)):
            yield from enumerate(part.sets or (part.name,), first)
        first += part.copies


def _predictors(indices: Sequence[int], full: Array) -> Iterator[Output]:
    return ((full[k], np.ones((1, full.shape[1])), np.array([k])) for k in indices)


def values_of(outputs: Sequence[Output]) -> Array:
    return np.array([value for value, _, _ in outputs])


def mean_values(block: PredictionBlock, response: ResponseFunction) -> Array:
    """Every output (outputs, n) at the estimate, or its posterior mean."""
    return block.predictor.uncertainty.evaluate(
        linearised=lambda point: values_of(block.outputs(response, point)),
        at_each=partial(_mean_over, block, response),
    )


def _mean_over(block: PredictionBlock, response: ResponseFunction, points: Array) -> Array:
    return np.divide(sum(block.over_draws(response, partial(np.sum, axis=0))), len(points))


def complements(probabilities: Array) -> Array:
    """1 - p for all levels. Near 1, the sum of the others is exact where the difference is not."""
    likely = probabilities > _LIKELY
    return np.where(likely, np.where(likely, 0.0, probabilities).sum(axis=0), 1 - probabilities)


def _complements(block: PredictionBlock, target: Target, values: Array) -> Array:
    """1 - values, from the other levels where the difference would round to nothing."""
    distribution = block.predictor.model.distribution
    if target.kind == "cumulative":
        return mean_values(block, distribution.responses)[::-1].cumsum(axis=0)[-2::-1]
    if target.kind == "response" and len(values) > 1:
        return complements(values)
    return 1 - values


def _estimates(block: PredictionBlock, target: Target) -> Array:
    """The predictions alone, (outputs, n)."""
    if block.predictor.null_directions is None:
        return mean_values(block, target.response)
    return np.concatenate([quantity.values for quantity in _quantities(block, target)])


def _with_intervals(block: PredictionBlock, target: Target, level: float) -> Array:
    """All of `COLUMNS`, as (columns, outputs, n)."""
    summarise = block.predictor.uncertainty.summarise
    inferences = [summarise(quantity, level) for quantity in _quantities(block, target)]
    return np.array([[getattr(inference, name) for inference in inferences] for name in COLUMNS])


def _quantities(block: PredictionBlock, target: Target) -> Iterable[Quantity]:
    """One for each output, over the block's rows."""

    def at_each(points: Array) -> Iterator[Quantity]:
        draws = np.concatenate(list(block.over_draws(target.response)))
        return map(Quantity, draws.transpose(1, 0, 2))

    return block.predictor.uncertainty.evaluate(
        linearised=partial(_linearised, block, target), at_each=at_each
    )


def _linearised(block: PredictionBlock, target: Target, point: Array) -> Iterator[Quantity]:
    """Each output with its gradient, for the delta method."""
    outputs = block.outputs(target.response, point)
    for output, complement in zip(outputs, _complements(block, target, values_of(outputs)), strict=True):
        value, slopes, indices = output
        scale = Bounded(target.bounds, complement)
        slope = scale.slope(value)
        undetermined = block.is_undetermined(output, slope)
        if undetermined.any():
            value = np.where(undetermined, _limits(block, target, output, slope), value)
        predictor = None
        if len(block.predictors.matrices) == len(indices) == 1 and target.kind == "response":
            shifted = partial(_shifted, block, target, point, np.where(slopes[0] < 0, -1.0, 1.0))
            predictor = SinglePredictor(RowGradient(block, np.ones(slopes.shape), indices), shifted)
        gradient = RowGradient(block, slopes, indices)
        yield Quantity(value[None], gradient, scale=scale, undetermined=undetermined, predictor=predictor)


def _shifted(block: PredictionBlock, target: Target, point: Array, sign: Array, shift: Array) -> Array:
    """The values once their one predictor has moved by `shift`, taken in the `sign` that raises them.

    Where that leaves the link's domain, as the identity link's risk can, they stop at the end of their range.
    """
    values = block.outputs(lambda eta: target.response(eta + sign * shift), point)[0][0]
    lowest, highest = target.bounds
    return np.where(values >= lowest, values, np.where(shift < 0, lowest, highest))


def _limits(block: PredictionBlock, target: Target, output: Output, slope: Array) -> Array:
    """For values that the null directions affect: the limit where there is one, else NaN."""
    value, _, indices = output
    model = block.predictor.model
    if target.kind != "linear":
        return np.where(slope < _FLAT_SLOPE, value, np.where(value > _INFINITE, np.inf, np.nan))
    drift = 0 * value if model.direction is None else block.predictors.product(model.direction)[indices[0]]
    return np.where(np.abs(drift) > STILL, np.copysign(np.inf, drift), np.nan)


def unanswerable(block: PredictionBlock) -> dict[str, Array]:
    """Masks of the rows that have no prediction, by the reason."""
    model = block.predictor.model
    masks: dict[str, Array] = {NOT_ESTIMABLE: ~block.predictor.is_estimable(block.rows)}
    if model.distribution.constraints:
        masks[CROSSING] = np.isnan(mean_values(block, model.distribution.responses).sum(axis=0))
    return masks


def warn_unanswered(counts: Counter[str], consequence: str) -> None:
    for reason, count in (+counts).items():
        rows = "1 row has" if count == 1 else f"{count:,} rows have"
        warn(f"{rows} {reason}. {consequence}")


def likeliest(probabilities: Array, threshold: float) -> Array:
    """Each row's class, from the probabilities of all levels or of the event alone."""
    reached = threshold * (1 - _ROUNDING)
    return probabilities[0] >= reached if len(probabilities) == 1 else probabilities.argmax(axis=0)


def _of_chunk(
    predictor: Predictor, target: Target, level: float | None, threshold: float, chunk: Chunk
) -> tuple[Array, Counter[str]]:
    """The chunk's predictions (columns, n), and how many of its rows have none, by the reason."""
    rows = rows_of(chunk)
    pieces = []
    unanswered = Counter[str]()
    for span in predictor.spans(len(rows), len(target.labels) * (len(predictor.points) if level else 1)):
        block = PredictionBlock(predictor, rows.span(span))
        with np.errstate(all="ignore"):
            piece = _estimates(block, target) if level is None else _with_intervals(block, target, level)
        piece = piece.reshape(-1, len(block.rows))
        if target.kind == "class":
            piece = np.where(np.isnan(piece).any(axis=0), np.nan, likeliest(piece, threshold))[None]
        for reason, mask in unanswerable(block).items():
            if target.kind != "linear" or reason == NOT_ESTIMABLE:
                piece[:, mask] = np.nan
                unanswered[reason] += int(mask.sum())
        pieces.append(piece)
    return np.concatenate(pieces or [np.zeros((1, 0))], axis=1), unanswered


def require_threshold(model: Model, threshold: float | None) -> float:
    """The probability from which on a row counts as an event."""
    if threshold is None:
        return 0.5
    if len(model.distribution.outputs) > 1:
        raise OddsmithError(
            f"{mention.option('threshold')} is for binomial models. With more levels, the likeliest one is "
            "chosen."
        )
    if not isinstance(threshold, Real) or not 0 <= threshold <= 1:
        raise OddsmithError(f"{mention.option('threshold')} is a probability from 0 to 1, not {threshold!r}.")
    return float(threshold)


def predict(
    predictor: Predictor, source: Source, target: Target, level: float | None, threshold: float
) -> pd.DataFrame:
    """A row for each of the source's. With no `level`, only the estimates."""
    frame, unanswered = _answers(predictor, source, target, level, threshold)
    warn_unanswered(unanswered, _NO_PREDICTION)
    return frame


def predict_in_parts(
    predictor: Predictor, source: Source, target: Target, level: float | None, threshold: float
) -> Iterator[pd.DataFrame]:
    """As `predict`, but for partitions a frame at a time."""
    unanswered = Counter[str]()
    if not isinstance(source.executor, Partitioned):
        pieces = _pieces(predictor, source, target, level, threshold, unanswered)
        for frame in source.frames(_column_names(target, level), pieces):
            yield _with_classes(frame, predictor.model) if target.kind == "class" else frame
        warn_unanswered(unanswered, _NO_PREDICTION)
        return
    several_files = source.executor.several_files

    def of_part(part: Placed) -> tuple[pd.DataFrame, Counter[str]]:
        chunks = [] if part.chunk is None else [part.chunk]
        labels = joined_labels([part.labels], several_files)
        return _answers(predictor, Source(InMemory(chunks), labels, part.used), target, level, threshold)

    for frame, counts in source.executor.placed.map(of_part):
        unanswered.update(counts)
        yield frame
    warn_unanswered(unanswered, _NO_PREDICTION)


def _answers(
    predictor: Predictor, source: Source, target: Target, level: float | None, threshold: float
) -> tuple[pd.DataFrame, Counter[str]]:
    unanswered = Counter[str]()
    pieces = _pieces(predictor, source, target, level, threshold, unanswered)
    frame = source.frame(_column_names(target, level), pieces)
    return _with_classes(frame, predictor.model) if target.kind == "class" else frame, unanswered


def _pieces(
    predictor: Predictor,
    source: Source,
    target: Target,
    level: float | None,
    threshold: float,
    unanswered: Counter[str],
) -> Iterator[Array]:
    """Each chunk's predictions (columns, n). Rows that have none add to `unanswered`."""
    level = None if target.kind == "class" else level
    for piece, counts in source.executor.map(partial(_of_chunk, predictor, target, level, threshold)):
        unanswered.update(counts)
        yield piece


def _column_names(target: Target, level: float | None) -> list[str]:
    if target.kind == "class":
        return ["class"]
    others = () if level is None else COLUMNS[1:]
    if len(target.labels) == 1 and target.kind in ("response", "linear", "zero"):
        return [COLUMNS[0], *others]
    return [*target.labels, *(f"{column}[{label}]" for column in others for label in target.labels)]


def _with_classes(frame: pd.DataFrame, model: Model) -> pd.DataFrame:
    """The frame with the outcome's levels in place of their codes."""
    distribution = model.distribution
    codes = frame["class"].fillna(-1).to_numpy(np.intp)
    frame["class"] = pd.Categorical.from_codes(codes, list(distribution.outcome.levels), distribution.ordered)
    return frame
