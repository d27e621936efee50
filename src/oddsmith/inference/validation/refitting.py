"""The whole procedure that made a model, repeated on a resample, with its predictions for all the fitted rows."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.chunks import InMemory
from oddsmith.design.sets import table_of
from oddsmith.design.variables import Schema, Values
from oddsmith.diagnostics import Note, OddsmithError
from oddsmith.fitting.fitted import Fitted
from oddsmith.fitting.warm_start import can_start_warm, nearby_maximum
from oddsmith.inference.prediction.predictions import values_of
from oddsmith.inference.prediction.predictor import PredictionBlock, Predictor, Rows
from oddsmith.inference.prediction.sources import rows_of
from oddsmith.inference.testing.selection import select
from oddsmith.inference.validation.observations import (
    Cells,
    Clustering,
    Observations,
    blocks_of,
    events_of,
    level_probabilities,
)
from oddsmith.model.problem import Problem
from oddsmith.model.resamples import Resampler


class Trouble(NamedTuple):
    """What was unusual in a resample. A `failure` says why it has no model."""

    failure: str | None = None
    is_separated: bool = False
    lacks_level: bool = False
    is_outside_range: bool = False


@dataclass(frozen=True, eq=False)
class Refitter:
    """`predictor_of` says how a fit predicts the rows of new groups."""

    fitted: Fitted
    predictor_of: Callable[[Fitted], Predictor]
    single_trials: bool

    @cached_property
    def resampler(self) -> Resampler:
        """That of the first model, from which any terms were selected."""
        first = self.fitted
        while first.selection is not None:
            first = first.selection.whole
        return Resampler.of(first.problem, self.single_trials)

    @cached_property
    def cells(self) -> Cells:
        return Cells.of(self.resampler.chunk, len(self.fitted.model.distribution.outcome.levels))

    @property
    def steps(self) -> list[str]:
        """What each resample repeats."""
        learnt = ["knots, breaks and centres"] * bool(self.resampler.learners)
        selection = self.fitted.selection
        selected = [] if selection is None else [f"selection of terms by {selection.criterion.upper()}"]
        chosen = ["choice of the penalty's strength"] * self.resampler.chooses_penalty
        return [*learnt, *selected, *chosen, "estimates"]

    @cached_property
    def apparent(self) -> Observations:
        """The fitted rows, as the fit itself predicts them."""
        resampler = self.resampler
        distribution = self.fitted.model.distribution
        predictor = self.predictor_of(self.fitted)
        rows = self._rows(predictor, resampler.problem, resampler.chunk.values)
        cells = self.cells
        if resampler.units is not None:
            clustering = Clustering(resampler.units[cells.rows])
        elif distribution.outcome.grouped and not self.single_trials:
            clustering = Clustering(cells.rows, resampler.chunk.weights)
        else:
            clustering = Clustering()
        return Observations(
            cells.levels,
            cells.weights(resampler.chunk.weights),
            cells.of_rows(level_probabilities(predictor, rows)),
            events_of(distribution),
            distribution.ordered,
            clustering,
        )

    def weights_of(self, copies: Array) -> Array:
        """Those of the observations, in a resample with these copies of the rows."""
        return self.cells.weights(self.resampler.weights_of(copies))

    def predictions(
        self, copies: Array, seed: int, *, with_replacement: bool
    ) -> tuple[Array | None, Trouble]:
        """The probabilities (levels, m) of all the observations, by the model of a resample, if it has one."""
        if np.count_nonzero(np.bincount(self.cells.levels, self.weights_of(copies))) < 2:
            return None, Trouble("It had only one level of the outcome.")
        if (probabilities := self._by_warm_start(copies)) is not None:
            return self.cells.of_rows(probabilities), Trouble()
        try:
            problem, values = self.resampler.resampled(copies, seed, with_replacement)
            problem = self.resampler.with_possible_folds(problem, copies, self.cells.rows, self.cells.levels)
            refitted = _repeated(self.fitted, problem)
        except OddsmithError as error:
            return None, Trouble(str(error))
        if not refitted.estimate.converged:
            return None, Trouble("Its fit did not converge.")
        predictor = self.predictor_of(refitted)
        rows = self._rows(predictor, problem, values)
        known = _with_known_levels(rows.values, predictor.model.layout.schema, copies)
        lacks_level = known is not rows.values or not predictor.is_estimable(rows).all()
        probabilities = level_probabilities(predictor, replace(rows, values=known))
        is_invalid = np.isnan(probabilities).any(axis=0)
        if is_outside_range := bool(is_invalid.any()):
            probabilities[:, is_invalid] = self._shares(copies)[:, None]
        is_separated = refitted.estimate.direction is not None
        return self.cells.of_rows(probabilities), Trouble(None, is_separated, lacks_level, is_outside_range)

    def _by_warm_start(self, copies: Array) -> Array | None:
        """The rows' probabilities (levels, n), if only the coefficients are to be learnt and they are finite."""
        resampler = self.resampler
        if resampler.learners or not can_start_warm(self.fitted):
            return None
        parameters = nearby_maximum(
            self.fitted, InMemory([resampler.rows_of(copies, resampler.chunk.values)])
        )
        if parameters is None:
            return None
        responses = self.fitted.model.distribution.responses
        blocks = self._kept_blocks if resampler.is_small else self._blocks()
        return np.concatenate([values_of(block.outputs(responses, parameters)) for block in blocks], axis=1)

    def _blocks(self) -> Iterator[PredictionBlock]:
        return blocks_of(self.predictor_of(self.fitted), rows_of(self.resampler.chunk))

    @cached_property
    def _kept_blocks(self) -> list[PredictionBlock]:
        return list(self._blocks())

    def _shares(self, copies: Array) -> Array:
        totals = np.bincount(self.cells.levels, self.weights_of(copies), len(self.apparent.probabilities))
        return totals / totals.sum()

    def _rows(self, predictor: Predictor, problem: Problem, values: Values) -> Rows:
        """All the rows, whose `values` the problem has coded. A selected model may have fewer variables."""
        table = table_of(self.resampler.chunk)
        schema = predictor.model.layout.schema
        return Rows(table, values if schema is problem.model.layout.schema else schema.encode(table)[0])


def _repeated(fitted: Fitted, problem: Problem) -> Fitted:
    """The steps that led to `fitted`, taken from another first problem."""
    if (selection := fitted.selection) is None:
        return fitted.refit(problem)
    whole = _repeated(selection.whole, problem)
    return select(whole, selection.criterion, selection.search, selection.keep)[1]


def _with_known_levels(values: Values, schema: Schema, copies: Array) -> Values:
    """The values, with the resample's commonest level of a factor in place of any that it lacks.

    Leaving those rows out would hide the very cost of a rare level. Unlike the reference level, the commonest
    does not depend on how the factor is coded.
    """
    known = values
    for variable, encoding in schema.encodings.items():
        if not encoding.levels:
            continue
        codes = values.codes[schema.indices[variable]]
        sizes = np.bincount(codes, copies, len(encoding.levels))
        if not sizes.all():
            known = replace(known, codes=known.codes.copy())
            known.codes[schema.indices[variable], sizes[codes] == 0] = sizes.argmax()
    return known


def trouble_notes(troubles: Sequence[Trouble], resamples: str) -> Iterator[Note]:
    """How often each thing happened among the `resamples`, such as "samples", and what was done about it."""

    def share(count: int) -> str:
        return f"{count:,} of the {len(troubles):,} {resamples}"

    if failures := Counter(trouble.failure for trouble in troubles if trouble.failure):
        yield Note(
            "failed_resamples",
            (),
            f"Left out {share(failures.total())}, which gave no model, so the corrected figures may still "
            f"flatter. The commonest cause: {failures.most_common(1)[0][0]}",
        )
    if count := sum(trouble.is_separated for trouble in troubles):
        yield Note(
            "separated_resamples",
            (),
            f"In {share(count)} the outcome was separated, and some risks were 0 or 1. They are kept, and for "
            "calibration such a risk counts as half an event in all the rows. A penalty or Firth's method avoids "
            "this.",
        )
    if count := sum(trouble.lacks_level for trouble in troubles):
        yield Note(
            "rare_levels",
            (),
            f"{share(count)} lacked a rare level or combination of the predictors. Its rows were predicted as the "
            "factor's commonest level, or without the effect that could not be estimated.",
        )
    if count := sum(trouble.is_outside_range for trouble in troubles):
        yield Note(
            "outside_range",
            (),
            f"In {share(count)} the model gave some rows a probability outside 0 to 1. Those rows were given the "
            "outcome's overall shares.",
        )
