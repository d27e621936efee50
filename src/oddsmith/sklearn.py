"""A scikit-learn classifier. Nothing else in the package imports scikit-learn."""

from dataclasses import fields, replace
from typing import Any, Self

import narwhals
import numpy as np
import pandas as pd

from oddsmith.api import warn_of
from oddsmith.data import load_table
from oddsmith.data.columns import Array
from oddsmith.data.labels import plain
from oddsmith.design.rows import are_whole
from oddsmith.diagnostics import OddsmithError, import_extra, listing, require_choice, warn
from oddsmith.families import Family, named_family
from oddsmith.fitting.fitted import fit_problem
from oddsmith.formula.syntax import Name
from oddsmith.inference.prediction.predictions import CROSSING, mean_values
from oddsmith.inference.prediction.predictor import PredictionBlock
from oddsmith.inference.prediction.sources import rows_of, source_of
from oddsmith.model.penalty import Penalty
from oddsmith.model.problem import prepare
from oddsmith.model.request import Request
from oddsmith.results.fit import Fit
from oddsmith.results.loading import from_bytes
from oddsmith.runtime import serial_blas

import_extra("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin  # noqa: E402
from sklearn.utils import Tags, check_array, check_consistent_length, column_or_1d  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

_IMPUTE = "Fill them in first, as SimpleImputer does, or drop those rows."


class Classifier(ClassifierMixin, BaseEstimator):
    """Binary, multinomial or ordinal regression, with or without a penalty.

    Args:
        family: As for `om.fit`. By default binomial for two classes, ordinal for an ordered
            categorical or a Polars Enum, and multinomial otherwise.
        terms: A right-hand side, such as `"ns(age, df=3) + sex"`. An array's columns are x0, x1, ...
        method: `"ml"`, `"firth"`, or `"auto"` for Firth's method only where the classes are separated.
        penalty: `om.Ridge()` or `om.Lasso()`, which cross-validate their strength unless it is given.

    Attributes:
        classes_: The sorted labels, in the order of the columns of `predict_proba`.
        fit_: The `Fit`, with its summary, tables and tests.
    """

    def __init__(
        self,
        family: Family | str | None = None,
        *,
        terms: str = ".",
        method: str = "auto",
        penalty: Penalty | None = None,
    ) -> None:
        self.family = family
        self.terms = terms
        self.method = method
        self.penalty = penalty

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """`sample_weight` says how many times each row counts. With fractions, they are sampling weights."""
        require_choice("method", self.method, ("auto", "ml", "firth"))
        columns = self._columns(X, reset=True)
        classes, labels = _labels(y)
        check_consistent_length(next(iter(columns.values())), labels)
        outcome = _unused_name(getattr(y, "name", None), "y", columns)
        columns[outcome] = labels
        weights = None
        if sample_weight is not None:
            weights = _unused_name(None, "sample_weight", columns)
            columns[weights] = _weights(sample_weight, len(labels))
            labels = labels[columns[weights] > 0]
        family = self._family(labels.remove_unused_categories())
        formula = f"{Name(outcome).text} ~ {str(self.terms).lstrip('~ ')}"
        request = Request(
            formula, family, "firth" if self.method == "firth" else "ml", weights, penalty=self.penalty
        )
        if weights is not None and not are_whole(np.asarray(columns[weights])).all():
            request = replace(request, weights=None, sampling_weights=weights)
        with serial_blas():
            self.fit_ = _fitted(request, columns, may_switch=self.method == "auto")
        self.classes_ = classes
        warn_of(self.fit_.notes)
        return self

    def predict_proba(self, X: Any) -> Array:
        """The probability of each of `classes_`, (rows, classes).

        Unlike `Fit.predict` it answers where the data leave a choice: a dropped column has no effect, and
        separated coefficients grow along the one direction that the fit has kept.
        """
        check_is_fitted(self)
        predictor = self.fit_._predictor("known")
        source = source_of(self.fit_._problem, predictor, self._columns(X, reset=False))
        if source.used is not None:
            first = np.setdiff1d(np.arange(source.given), source.used)[0]
            raise OddsmithError(f"X has missing values (NaN), first in row {first}. {_IMPUTE}")
        distribution = predictor.model.distribution
        levels = distribution.outcome.levels

        def of_chunk(chunk: Any) -> Array:
            rows = rows_of(chunk)
            blocks = (
                PredictionBlock(predictor, rows.span(span))
                for span in predictor.spans(len(rows), len(levels))
            )
            return np.concatenate([mean_values(block, distribution.responses) for block in blocks], axis=1)

        # A class whose rows all had no weight is not among the levels, and keeps a probability of 0.
        row_of = {plain(label): row for row, label in enumerate(self.classes_)}
        of_levels = np.concatenate(list(source.executor.map(of_chunk)), axis=1)
        probabilities = np.zeros((len(self.classes_), source.given))
        probabilities[[row_of[level] for level in levels]] = of_levels
        is_undefined = np.isnan(probabilities).any(axis=0)
        if is_undefined.any():
            cause = CROSSING if distribution.constraints else "predictors at which the model is undefined"
            raise OddsmithError(f"Row {is_undefined.argmax()} of X has {cause}. Use a simpler family.")
        return probabilities.T

    def predict(self, X: Any) -> Array:
        """The likeliest class of each row."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def _columns(self, X: Any, reset: bool) -> dict[str, Any]:
        """A frame's own columns, so that labels stay labels; anything else as checked numbers."""
        frame = narwhals.from_native(X, eager_only=True, pass_through=True)
        if isinstance(frame, narwhals.DataFrame) and all(frame.shape):
            validate_data(self, X, reset=reset, skip_check_array=True)
            columns = [series.to_native() for series in frame.iter_columns()]
        else:
            columns = list(validate_data(self, X, reset=reset).T)
        names = getattr(self, "feature_names_in_", [f"x{index}" for index in range(len(columns))])
        return dict(zip(names, columns, strict=True))

    def _family(self, labels: pd.Categorical) -> Family:
        classes = labels.categories.tolist()
        if len(classes) < 2:
            raise OddsmithError(f"y has only one class, {classes[0]!r}. A classifier needs two or more.")
        for_many = "ordinal" if labels.ordered else "multinomial"
        implied = "binomial" if len(classes) == 2 else for_many
        family: Any = named_family(implied if self.family is None else self.family)
        if not family.categorical:
            raise OddsmithError(f"{type(family).__name__} models numbers, not classes. Use om.fit for it.")
        if not _takes(family, "event"):
            return family
        if len(classes) > 2:
            raise OddsmithError(
                f"Only binary classification is supported by this family, and y has {len(classes):,} classes. "
                'Use "multinomial" or "ordinal".'
            )
        # Throughout scikit-learn the positive class is the last in sorted order.
        return family if family.event is not None else replace(family, event=max(classes))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if self.family is not None:
            family = named_family(self.family)
            tags.classifier_tags.multi_class = not _takes(family, "event")
            # A model of ordered classes does badly on the unordered ones of scikit-learn's checks.
            tags.classifier_tags.poor_score = _takes(family, "nonparallel")
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the fit as a saved model: it has no rows, and outlives this version's classes."""
        state = dict(super().__getstate__())
        return state | {"fit_": self.fit_._encoded()} if "fit_" in state else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A parameter that is newer than the pickle takes its default."""
        fit = {"fit_": from_bytes(state["fit_"], "The pickled classifier")} if "fit_" in state else {}
        super().__setstate__(vars(Classifier()) | state | fit)


def _takes(family: Any, option: str) -> bool:
    return any(field.name == option for field in fields(family))


def _unused_name(wanted: object, default: str, columns: dict[str, Any]) -> str:
    """A name that no column has."""
    name = wanted if isinstance(wanted, str) and wanted else default
    while name in columns:
        name += "_"
    return name


def _labels(y: Any) -> tuple[Array, pd.Categorical]:
    """The sorted classes, and y as a categorical that keeps any declared order."""
    if y is None:
        raise OddsmithError("Classifier requires y to be passed, but the target y is None.")
    values = column_or_1d(y, warn=True)
    if pd.isna(values).any():
        raise OddsmithError("y has missing values (NaN). Drop those rows.")
    check_classification_targets(check_array(values, ensure_2d=False, dtype=None, input_name="y"))
    codes, classes = pd.factorize(values, sort=True)
    labels = pd.Categorical.from_codes(codes, classes.tolist())
    if (order := _declared_order(y)) is not None:
        labels = labels.set_categories(order, ordered=True)
    return classes, labels


def _declared_order(y: Any) -> list[Any] | None:
    """The levels of an ordered categorical or a Polars Enum."""
    if getattr(getattr(y, "dtype", None), "ordered", False):
        return y.dtype.categories.tolist()
    column = narwhals.from_native(y, eager_only=True, allow_series=True, pass_through=True)
    if isinstance(column, narwhals.Series) and isinstance(column.dtype, narwhals.Enum):
        return list(column.dtype.categories)
    return None


def _weights(sample_weight: Any, rows: int) -> Array:
    weights = np.full(rows, sample_weight) if np.isscalar(sample_weight) else sample_weight
    weights = check_array(weights, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != (rows,):
        raise OddsmithError(f"sample_weight has the shape {weights.shape}. Give one weight for each row.")
    if (weights < 0).any() or not weights.any():
        raise OddsmithError("sample_weight cannot be negative, and needs a weight above zero.")
    return weights


def _fitted(request: Request, columns: dict[str, Any], may_switch: bool) -> Fit:
    """The fit that is asked for, or if that is separated and it `may_switch`, the one by Firth's method."""
    names, everything = request.wanted()
    problem = prepare(request, load_table(columns, names, everything=everything))
    for note in problem.sample.notes:
        if note.kind == "missing":
            raise OddsmithError(f"X has missing values (NaN) in {listing(note.terms)}. {_IMPUTE}")
    fitted = fit_problem(problem)
    if request.penalty is not None:
        from oddsmith.results.penalised import PenalisedFit

        return PenalisedFit(fitted)
    separated = [term for note in fitted.notes if note.kind == "separation" for term in note.terms]
    if may_switch and separated and problem.model.distribution.traits.firth and fitted.groups is None:
        warn(
            f"The classes are separated in {listing(separated, 5)}, so the fit uses Firth's method, which "
            'keeps probabilities off 0 and 1. Choose method="firth" to use it always.'
        )
        fitted = fit_problem(replace(problem, request=replace(problem.request, method="firth")))
    return Fit(fitted)
