"""External validation: the measures of new rows with their intervals, and paired tests against a second model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from oddsmith import mention
from oddsmith.data.columns import Array, Table
from oddsmith.design.chunks import Chunk, Executor
from oddsmith.design.partial_schema import PartialSchema
from oddsmith.design.partitioned import Partitioned
from oddsmith.diagnostics import Note, OddsmithError, in_bytes, listing
from oddsmith.inference.prediction.labelled_rows import Source
from oddsmith.inference.prediction.predictor import Predictor
from oddsmith.inference.prediction.sources import rows_of, source_of
from oddsmith.inference.validation.assessment import (
    Assessment,
    EventCurves,
    curves_of,
    labelled,
    prediction_notes,
    values_of,
)
from oddsmith.inference.validation.decisions import net_benefit_influence
from oddsmith.inference.validation.measures import ACCURACY, DISCRIMINATION, Measure, measures_of
from oddsmith.inference.validation.observations import (
    Cells,
    Clustering,
    Observations,
    events_of,
    level_probabilities,
)
from oddsmith.inference.validation.recalibration import expit
from oddsmith.model.assumptions import Assumption
from oddsmith.model.problem import Problem
from oddsmith.model.ranges import extrapolation_notes
from oddsmith.model.resamples import clusterings, has_survey, joined_tables, outermost, with_sampling_weights
from oddsmith.uncertainty.wald import critical_value, wald_columns

# Collins, Ogundimu and Altman (2016) advise at least this many events, and as many non-events.
_ADVISED_EVENTS = 100
# An error below this is rounding. Perfect ranking has none, which would claim certainty.
_ZERO_ERROR = 1e-12
# About how many numbers the measures hold at once, for each row and level.
_NUMBERS_PER_LEVEL = 12


class Candidate(NamedTuple):
    """A model to be validated."""

    problem: Problem
    predictor: Predictor


class NewRows(NamedTuple):
    """The user's data, and where they are to be kept."""

    data: Any
    memory_limit: float | str | None
    scheduler: Any


@dataclass(frozen=True, eq=False)
class _Predicted:
    """New rows, with their `cells` and the probabilities (levels, n), which are NaN where the model has none.

    `clusters` has those of the clusters' columns that the data have.
    """

    source: Source
    cells: Cells
    weights: Array | None
    probabilities: Array
    clusters: Table

    @classmethod
    def of(
        cls, candidate: Candidate, new_rows: NewRows, required: Sequence[str], ways: Sequence[tuple[str, ...]]
    ) -> "_Predicted":
        problem, predictor = candidate
        source = source_of(
            problem,
            predictor,
            new_rows.data,
            outcome=True,
            weighted=True,
            as_they_are=True,
            extra=required,
            if_present=ways,
            memory_limit=new_rows.memory_limit,
            scheduler=new_rows.scheduler,
        )
        _require_room(source.executor, len(problem.model.distribution.outcome.levels))
        names = {name for way in ways for name in way}

        def of_chunk(chunk: Chunk) -> tuple[Chunk, Array, Table]:
            rows = rows_of(chunk)
            probabilities = level_probabilities(predictor, rows)
            probabilities[:, ~predictor.is_estimable(rows)] = np.nan
            clusters = {name: column for name, column in rows.table.columns.items() if name in names}
            no_values = replace(
                chunk.values, numbers=np.zeros((0, len(rows))), codes=np.zeros((0, len(rows)))
            )
            return (
                Chunk(no_values, chunk.outcomes, chunk.weights),
                probabilities,
                Table(clusters, range(len(rows))),
            )

        chunks, probabilities, tables = zip(*source.executor.map(of_chunk), strict=True)
        outcomes = Chunk.joined(chunks)
        cells = Cells.of(outcomes, len(probabilities[0]))
        return cls(
            source, cells, outcomes.weights, np.concatenate(probabilities, axis=1), joined_tables(tables)
        )

    @property
    def positions(self) -> Array:
        """Where the rows stand among all those of the data."""
        executor = self.source.executor
        used = executor.indices(1)[1] if isinstance(executor, Partitioned) else self.source.used
        return np.arange(executor.rows) if used is None else used


def external_validation(
    candidate: Candidate,
    new_rows: NewRows,
    *,
    rival: Candidate | None,
    cluster: Sequence[str],
    sampling_weights: str | None,
    single_trials: bool,
    thresholds: Array | None,
    level: float,
) -> Assessment:
    """On the rows that have a prediction from the model and from any `rival`.

    Errors come from the influence functions, summed within `cluster` or else within the fit's own clusters.
    """
    problem = candidate.problem
    distribution = problem.model.distribution
    events = events_of(distribution)
    ways = [tuple(cluster)] if cluster else [] if has_survey(problem) else clusterings(problem)
    is_survey = has_survey(problem) and sampling_weights is None
    required = list(cluster)
    if sampling_weights is not None:
        problem = with_sampling_weights(problem, sampling_weights)
        required.append(sampling_weights)
    predicted = _Predicted.of(candidate._replace(problem=problem), new_rows, required, ways)
    probabilities = [predicted.probabilities]
    if rival is not None:
        probabilities.append(_rival_probabilities(candidate, rival, predicted, new_rows))
    is_answered = ~np.isnan(np.concatenate(probabilities)).any(axis=0)
    cells = Cells(*(part[is_answered[predicted.cells.rows]] for part in predicted.cells))
    weights = cells.weights(predicted.weights)
    has_sampling_weights = predicted.weights is not None and not problem.assumptions.include(
        Assumption.EQUAL_SAMPLING
    )
    counts = np.bincount(
        cells.levels, cells.counts if has_sampling_weights else weights, len(probabilities[0])
    )
    _require_two_levels(problem, counts)
    if has_sampling_weights:
        weights = weights * (counts.sum() / weights.sum())
    rows_are_units = has_sampling_weights or (distribution.outcome.grouped and not single_trials)
    frequencies = None if has_sampling_weights else predicted.weights
    design = _design(predicted.clusters, ways, cells, rows_are_units, frequencies)
    if has_sampling_weights and is_survey and not cluster:
        design = design.withheld("the rows come from a survey")
    observations, *others = (
        Observations(
            cells.levels, weights, cells.of_rows(values), events, distribution.ordered, design.clustering
        )
        for values in probabilities
    )
    measures = measures_of(observations)
    reach = float(critical_value(level, design.df))
    curves = _with_intervals(curves_of(observations, thresholds), observations, reach)
    notes = (
        *_row_notes(candidate._replace(problem=problem), predicted, int((~is_answered).sum()), counts),
        *design.notes,
        *prediction_notes(observations, measures),
    )
    method = f"new data{', with sampling weights' * has_sampling_weights}{design.phrase}"
    assessment = Assessment(method, counts, _table(measures, observations, reach), curves, design.df, notes)
    if not others:
        return assessment
    comparison = _comparison(measures, measures_of(others[0]), observations, level, design.df)
    return replace(assessment, rival=curves_of(others[0], thresholds, like=curves), comparison=comparison)


def _require_room(rows: Executor, levels: int) -> None:
    """The predictors of streamed rows stay where they are, but the measures need all the predictions at once."""
    if isinstance(rows, Partitioned) and (size := rows.frame_bytes(_NUMBERS_PER_LEVEL * levels)) > rows.limit:
        raise OddsmithError(
            f"Validating {rows.rows:,} rows would take about {in_bytes(size)}, and "
            f"{mention.option('memory_limit')} is {in_bytes(rows.limit)}. Raise it, or use a random sample."
        )


def _rival_probabilities(
    candidate: Candidate, rival: Candidate, predicted: _Predicted, new_rows: NewRows
) -> Array:
    """Those of the same rows, or NaN, with the levels in the first model's order."""
    outcome, other = (model.problem.model.distribution.outcome for model in (candidate, rival))
    if outcome.name != other.name or set(outcome.levels) != set(other.levels):
        raise OddsmithError(
            f"The two models must predict the same levels of one outcome, but one has {outcome.name!r} "
            f"({listing(outcome.levels)}) and the other {other.name!r} ({listing(other.levels) or 'a number'})."
        )
    of_rival = _Predicted.of(rival, new_rows, (), ())
    _, in_first, in_rival = np.intersect1d(predicted.positions, of_rival.positions, return_indices=True)
    order = [other.levels.index(level) for level in outcome.levels]
    probabilities = np.full(predicted.probabilities.shape, np.nan)
    probabilities[:, in_first] = of_rival.probabilities[order][:, in_rival]
    return probabilities


def _require_two_levels(problem: Problem, counts: Array) -> None:
    outcome = problem.model.distribution.outcome
    if not counts.any():
        raise OddsmithError(
            "No row of the data has a prediction: each has a level or a combination that the fitted rows lack."
        )
    if np.count_nonzero(counts) < 2:
        raise OddsmithError(
            f"Every usable row of the data has {outcome.at(outcome.levels[counts.argmax()])}, so neither "
            "discrimination nor calibration can be measured. Give rows with and without the event."
        )


class _Design(NamedTuple):
    """How the new rows were sampled. The `df` of intervals is NaN where there are none."""

    clustering: Clustering
    df: float
    phrase: str = ""
    notes: tuple[Note, ...] = ()

    def withheld(self, reason: str) -> "_Design":
        message = (
            f"No intervals, since {reason}. Name the independent units with {_cluster_option()} to get them."
        )
        return self._replace(df=np.nan, notes=(Note("withheld", (), message),))


def _cluster_option() -> str:
    return mention.option("cluster", flag="--data-cluster")


def _design(
    table: Table,
    ways: Sequence[tuple[str, ...]],
    cells: Cells,
    rows_are_units: bool,
    frequencies: Array | None,
) -> _Design:
    """By the outermost of the `ways` of clustering that part the rows of the table into several clusters."""
    by_row = Clustering()
    if rows_are_units:
        rows, codes = np.unique(cells.rows, return_inverse=True)
        by_row = Clustering(codes, None if frequencies is None else frequencies[rows])
    design = _Design(by_row, by_row.df or np.nan)
    table = table.take(cells.rows)
    present = [way for way in ways if set(way) <= set(table.columns)]
    parting = [way for way in present if (clusters := outermost([way], table)) and clusters[1].any()]
    if ways and not parting:
        names = listing(":".join(way) for way in ways)
        cause = f"All the rows have the same {names}" if present else f"The data have no column {names}"
        message = (
            f"{cause}, so the intervals take the rows as independent. If they are clustered, name the column "
            f"with {_cluster_option()}."
        )
        return design._replace(notes=(Note("independent", (), message),))
    if not parting:
        return design
    if (clusters := outermost(parting, table)) is None:
        return design.withheld("the clusters are crossed")
    clustering = Clustering(clusters[1])
    return _Design(
        clustering, clustering.df, f", in {clustering.df + 1:,.0f} clusters of {':'.join(clusters[0])}"
    )


def _std_error(observations: Observations, influence: Array) -> float:
    std_error = observations.clustering.std_error(influence, observations.weights)
    return std_error if std_error > _ZERO_ERROR else np.nan


def _table(measures: Sequence[Measure], observations: Observations, reach: float) -> pd.DataFrame:
    """With intervals that `reach` so many standard errors to each side."""
    estimates = values_of(measures)
    errors = np.array([_std_error(observations, measure.statistic.influence()) for measure in measures])
    lowest = [0 if measure.name in (*DISCRIMINATION, *ACCURACY) else -np.inf for measure in measures]
    highest = [1 if measure.name in DISCRIMINATION else np.inf for measure in measures]
    low, high = np.clip([estimates - reach * errors, estimates + reach * errors], lowest, highest)
    if observations.clustering.codes is not None:
        # DeLong's symmetric interval is the convention for independent rows. In clusters it covers too little.
        on_logit = np.array([measure.name in DISCRIMINATION for measure in measures]) & ~np.isnan(errors)
        areas = estimates[on_logit]
        half_widths = reach * errors[on_logit] / (areas * (1 - areas))
        low[on_logit], high[on_logit] = expit(np.log(areas / (1 - areas)) + np.outer([-1, 1], half_widths))
    return labelled(measures, estimate=estimates, conf_low=low, conf_high=high)


def _with_intervals(
    curves: Sequence[EventCurves], observations: Observations, reach: float
) -> list[EventCurves]:
    """With one for each net benefit in the tables of thresholds."""
    extended = []
    for event, risks in zip(curves, observations.risks, strict=True):
        table = event.thresholds
        influences = (net_benefit_influence(risks, observations.weights, cut) for cut in table["threshold"])
        half_widths = reach * np.array([_std_error(observations, influence) for influence in influences])
        benefits = table["net_benefit"]
        table = table.assign(conf_low=benefits - half_widths, conf_high=benefits + half_widths)
        extended.append(replace(event, thresholds=table))
    return extended


def _comparison(
    measures: Sequence[Measure],
    rivals: Sequence[Measure],
    observations: Observations,
    level: float,
    df: float,
) -> pd.DataFrame:
    """Paired tests of the model less its rival. For the AUC of independent rows it is DeLong et al.'s (1988)."""
    pairs = [
        pair for pair in zip(measures, rivals, strict=True) if pair[0].name in (*DISCRIMINATION, *ACCURACY)
    ]
    first, second = zip(*pairs, strict=True)
    errors = [
        _std_error(observations, measure.statistic.influence() - rival.statistic.influence())
        for measure, rival in pairs
    ]
    differences = values_of(first) - values_of(second)
    tests = wald_columns(differences, np.where(np.isnan(df), np.nan, errors), level, df)
    return labelled(first, model=values_of(first), against=values_of(second), **tests)


def _row_notes(candidate: Candidate, predicted: _Predicted, unanswered: int, counts: Array) -> Iterator[Note]:
    problem = candidate.problem
    source = predicted.source
    outcome = problem.model.distribution.outcome
    yield from source.exclusions
    if unanswered:
        yield Note(
            "unanswered",
            (),
            f"Left out {unanswered:,} rows that a model cannot predict, for lack of one of its predictors, "
            "or for a combination that the fitted rows lack, or a probability outside 0 to 1.",
        )
    if _are_fitted_rows(candidate, predicted):
        yield Note(
            "fitted_rows",
            (),
            "These are the fitted rows, so the figures flatter the model, and tests between models are not valid. "
            f"Give other rows, or leave out {mention.option('data', flag='--on')} to validate by resampling.",
        )
    yield from extrapolation_notes(problem.ranges, problem.columns.codebook, source.executor)
    if counts.min() < _ADVISED_EVENTS:
        yield Note(
            "few_events",
            (),
            f"Only {counts.min():,g} observations have {outcome.at(outcome.levels[counts.argmin()])}. At least "
            f"{_ADVISED_EVENTS} are advised for a validation, so its figures are uncertain.",
        )


def _are_fitted_rows(candidate: Candidate, predicted: _Predicted) -> bool:
    """Whether they are as many, and have the same sums of the outcomes and of each predictor that is used."""
    problem, predictor = candidate
    fitted = problem.executor
    source = predicted.source
    if fitted is None or not fitted.chunks.in_memory:
        return False
    schema = PartialSchema(problem.model.layout.schema.encodings, predictor.unused)

    def sums(chunk: Chunk) -> list[Array]:
        values = schema.narrowed(chunk.values)
        parts = chunk.outcomes, values.numbers, values.codes
        return [np.concatenate([part.sum(axis=1, dtype=float) for part in parts])]

    if fitted.rows == source.executor.rows:
        return bool(np.allclose(fitted.sum(sums), source.executor.sum(sums), rtol=1e-10))
    # The fit also dropped rows that lack only an unused variable, and those have predictions now.
    sample = problem.sample
    if not predictor.unused or sample.used is None or sample.given != source.given:
        return False
    shared = np.flatnonzero(np.isin(predicted.positions, sample.used))
    rows = Chunk.joined(list(source.executor.map(lambda chunk: chunk))).take(shared)
    return bool(np.allclose(fitted.sum(sums), sums(rows), rtol=1e-10))
