"""The methods of any result that can predict."""

import os
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, overload

import numpy as np
import pandas as pd

from oddsmith import mention
from oddsmith.data.large.paths import files_of
from oddsmith.diagnostics import Note, OddsmithError, require_choice, warn
from oddsmith.inference.prediction.labelled_rows import Source
from oddsmith.inference.prediction.predictions import predict, predict_in_parts, require_threshold, target_of
from oddsmith.inference.prediction.predictor import Predictor
from oddsmith.inference.prediction.sources import source_of, warn_of_extrapolation
from oddsmith.model.assumptions import Assumption
from oddsmith.model.problem import Problem
from oddsmith.present.checks import Classification
from oddsmith.results.base import Result
from oddsmith.uncertainty.wald import require_level


class Predictions(Result):
    """With group terms, `groups` is `"known"` for each group's own effects, `"typical"` for effects of zero,
    or `"population"` for the average over all groups that there could be."""

    @abstractmethod
    def _predictor(self, groups: str) -> Predictor: ...

    @abstractmethod
    def _with_drawn_effects(self, random: np.random.Generator) -> Predictor:
        """The predictor at one draw of the known groups' effects, given the data."""

    @property
    def _averaged(self) -> Problem:
        """The problem with the rows that averages and plots run over."""
        return self._problem

    def _predictor_for(self, groups: str) -> Predictor:
        require_choice("groups", groups, ("known", "typical", "population"))
        self._warn_of_convergence()
        return self._predictor(groups)

    def _warn_of_convergence(self) -> None:
        for note in self._notes:
            if note.kind == "convergence":
                warn(note.message)

    @overload
    def predict(
        self,
        data: Any = ...,
        kind: str = ...,
        *,
        interval: bool = ...,
        level: float = ...,
        threshold: float | None = ...,
        counts: Sequence[int] | None = ...,
        groups: str = ...,
        to: None = ...,
        memory_limit: float | str | None = ...,
        scheduler: Any = ...,
    ) -> pd.DataFrame: ...

    @overload
    def predict(
        self,
        data: Any = ...,
        kind: str = ...,
        *,
        interval: bool = ...,
        level: float = ...,
        threshold: float | None = ...,
        counts: Sequence[int] | None = ...,
        groups: str = ...,
        to: str | os.PathLike[str],
        memory_limit: float | str | None = ...,
        scheduler: Any = ...,
    ) -> None: ...

    def predict(
        self,
        data: Any = None,
        kind: str = "response",
        *,
        interval: bool = True,
        level: float = 0.95,
        threshold: float | None = None,
        counts: Sequence[int] | None = None,
        groups: str = "known",
        to: str | os.PathLike[str] | None = None,
        memory_limit: float | str | None = None,
        scheduler: Any = None,
    ) -> pd.DataFrame | None:
        """A prediction for each row, in order and with the data's index; NaN where a predictor is missing.

        One value comes as `estimate, std_error, conf_low, conf_high`. Several come as a column for each
        level, followed by `std_error[level]`, `conf_low[level]` and `conf_high[level]`.

        Args:
            data: Anything that `fit` takes; in a dict, a single value stands for every row. By default the
                fitted rows, with NaN for those dropped.
            kind: `"response"` (probabilities or the mean), `"class"`, `"cumulative"`, `"linear"`,
                `"zero"` (the probability of a count of 0) or `"count"` (of each of `counts`).
            interval: False gives the estimates alone.
            level: The coverage of the intervals.
            threshold: For a binomial class, the probability from which on the event is predicted; 0.5.
            counts: For `kind="count"`, such as `range(10)`.
            groups: With group terms, `"known"`, `"typical"` or `"population"`.
            to: A Parquet or CSV file to write a part at a time, in place of returning a DataFrame.
            memory_limit: As in `fit`, for `data`.
            scheduler: As in `fit`, for `data`.
        """
        predictor = self._predictor_for(groups)
        level = require_level(level)
        target = target_of(predictor.model, kind, counts)
        if kind in ("zero", "count"):
            self._problem.assumptions.require("The probability of a count", Assumption.DISTRIBUTION)
        if kind == "class":
            remedy = "Take the likeliest rows of each set from the probabilities."
            self._problem.assumptions.require("A class", Assumption.UNCONDITIONAL, remedy=remedy)
        if threshold is not None and kind != "class":
            raise OddsmithError(
                f"{mention.option('threshold')} decides between classes. Add "
                f"{mention.option('kind', 'class', in_fit='--predict')}."
            )
        cut = require_threshold(predictor.model, threshold)

        def source() -> Source:
            rows = source_of(
                self._problem,
                predictor,
                data,
                as_they_are=True,
                memory_limit=memory_limit,
                scheduler=scheduler,
            )
            warn_of_extrapolation(self._problem, rows)
            return rows

        if to is None:
            return predict(predictor, source(), target, level if interval else None, cut)
        from oddsmith.data.large.output import write_frames

        def frames() -> Iterator[pd.DataFrame]:
            yield from predict_in_parts(predictor, source(), target, level if interval else None, cut)

        write_frames(frames(), to, (*self._problem.inputs, *files_of(data)))
        return None

    def margins(
        self,
        terms: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        by: str | Sequence[str] | None = None,
        *,
        kind: str = "difference",
        data: Any = None,
        level: float = 0.95,
        groups: str = "population",
        exceeds: float | None = None,
    ) -> pd.DataFrame:
        """Effects on the probabilities or the mean, averaged over the rows.

        Factors and two-valued numbers give each level against the reference, and other numbers a slope.

        Args:
            terms: The predictors, by their columns' names. By default all of them.
            at: Values to give every row first, as in `{"age": [20, 30]}`. Each combination is reported.
            by: Columns within whose groups the rows are averaged.
            kind: `"difference"` (risk differences and slopes), `"ratio"` (risk or rate ratios, for a number
                of one unit more) or `"mean"` (adjusted probabilities or means).
            data: The rows to average over. By default the fitted ones.
            level: The coverage of the intervals.
            groups: With group terms, `"population"`, `"typical"` or `"known"`.
            exceeds: For a sampled fit, adds `p_above`: the probability that each result exceeds this value.
        """
        from oddsmith.inference.prediction.margins import margins

        level = require_level(level)
        margins_of = partial(
            margins, terms=terms, at=at, by=by, kind=kind, data=data, level=level, exceeds=exceeds
        )
        return self._margins(margins_of, kind, data, level, groups)

    def _margins(
        self, margins_of: Callable[..., pd.DataFrame], kind: str, data: Any, level: float, groups: str
    ) -> pd.DataFrame:
        """`margins_of` gives the table that was asked for, from a problem and a predictor."""
        return margins_of(self._averaged, self._predictor_for(groups))

    def classification(
        self, data: Any = None, threshold: float | None = None, *, level: float = 0.95, groups: str = "known"
    ) -> Classification:
        """The confusion table, accuracy, sensitivity, specificity, precision, AUC and the Brier score.

        Args:
            data: Rows with their outcomes. By default the fitted ones, which flatter the model.
            threshold: For a binomial model, the probability from which on the event is predicted; 0.5.
            level: The coverage of the intervals.
            groups: With group terms, `"known"`, `"typical"` or `"population"`.
        """
        from oddsmith.inference.checks.classification import (
            measures,
            reason_for_no_intervals,
            roc_table,
            score,
        )

        self._problem.assumptions.require("Classification", Assumption.UNCONDITIONAL)
        predictor = self._predictor_for(groups)
        level = require_level(level)
        distribution = predictor.model.distribution
        if not (levels := list(distribution.outcome.levels)):
            raise OddsmithError(
                f"{distribution.outcome.name!r} is a number, with no classes. Use "
                f"{mention.method('goodness_of_fit')}."
            )
        cut = require_threshold(predictor.model, threshold)
        source = source_of(self._problem, predictor, data, outcome=True, weighted=True, as_they_are=True)
        scores = score(predictor, source.executor, cut)
        notes = list(source.exclusions)
        withheld = reason_for_no_intervals(self._problem.assumptions, are_fitted=data is None)
        if withheld:
            notes.append(Note("withheld", (), withheld))
        return Classification(
            pd.DataFrame(
                scores.confusion, pd.Index(levels, name="observed"), pd.Index(levels, name="predicted")
            ),
            measures(predictor, scores, level, with_intervals=not withheld),
            roc_table(predictor, scores),
            cut if len(distribution.outputs) == 1 else None,
            tuple(notes),
        )

    def simulate(
        self, n: int = 1, data: Any = None, *, seed: int | None = None, groups: str = "population"
    ) -> pd.DataFrame:
        """New outcomes for each row, as the columns `sim_1` to `sim_n`; for grouped counts, `sim_1[level]`.

        Args:
            n: How many data sets to draw.
            data: The predictors, and for grouped counts their trials. By default the fitted rows.
            seed: Makes the draws repeatable.
            groups: With group terms, `"population"` draws new effects for each data set, `"known"` keeps
                the estimated ones, and `"typical"` has none.
        """
        from oddsmith.inference.prediction.simulation import simulate

        predictor = self._predictor_for(groups)
        self._problem.assumptions.require("Simulation", Assumption.DISTRIBUTION)
        # Rows of one group share its new effects.
        extra = self._problem.formula.right.columns if groups == "population" else ()
        counted = predictor.model.distribution.outcome.grouped
        source = source_of(self._problem, predictor, data, outcome=counted, extra=extra)
        return simulate(predictor, source, n, seed)

    def residuals(self, kind: str | None = None, *, seed: int | None = None) -> pd.DataFrame:
        """Each row's residuals, with the data's index and NaN in the rows that were dropped.

        Args:
            kind: Only `"response"`, `"pearson"`, `"deviance"` or `"quantile"`. With more than two levels,
                the first two have a column for each, such as `pearson[level]`.
            seed: Fixes the random part of the quantile residuals, which are standard normal if the model holds.
        """
        from oddsmith.inference.checks.residuals import residuals

        self._problem.assumptions.require("A residual", Assumption.ONE_DATA_SET)
        return residuals(self._problem, self._predictor("known"), self._with_drawn_effects, kind, seed)

    def effective_dose(
        self,
        term: str | None = None,
        p: float | Sequence[float] = 0.5,
        at: Mapping[str, Any] | None = None,
        *,
        data: Any = None,
        level: float = 0.95,
        groups: str = "population",
    ) -> pd.DataFrame:
        """The value of a predictor at which the event has probability `p`, in the column's own unit.

        Args:
            term: The dose's column. It may be left out if there is only one that it could be.
            p: A probability, or several.
            at: Values for the other predictors, as in `margins`. The rest are averaged over.
            data: The rows to average over. By default the fitted ones.
            level: The coverage of the intervals.
            groups: With group terms, `"population"`, `"typical"` or `"known"`.
        """
        from oddsmith.inference.prediction.doses import effective_dose

        self._problem.assumptions.require("An effective dose", Assumption.UNCONDITIONAL)
        return effective_dose(
            self._averaged, self._predictor_for(groups), term, p, at, data, require_level(level)
        )
