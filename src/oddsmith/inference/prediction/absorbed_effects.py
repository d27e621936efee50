"""Predictions from a model with absorbed effects, which here count as further parameters.

Let a value have the gradient c in the parameters and d in the effects, and let B be the effects' `slopes`. Its
variance is (c - B d)' V (c - B d) + φ d'(D'W D)⁻ d: the part of the coefficients, which the effects follow, and
that of the effects given the coefficients. With model-based errors φ is the dispersion, and this is the variance
that dummy variables would give. A sandwich cannot estimate the second part, since an effect rests on few rows or
on one cluster, so φ is the coefficients' mean design effect, tr(V I) / p for their information I (Rao and Scott,
1981). That is an approximation, which serves for averages over independent rows. With clusters, an average has a
standard error only if the first part is the larger. A single row never has one.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import scipy.linalg

from oddsmith import mention
from oddsmith.data.columns import Array
from oddsmith.design.layout import Layout
from oddsmith.design.matrix import Matrix
from oddsmith.design.predictors import LinearPredictors
from oddsmith.diagnostics import OddsmithError, warn
from oddsmith.estimators.absorbed.effects import AbsorbedEffects
from oddsmith.fitting.fitted import Fitted
from oddsmith.formula.terms import columns_of
from oddsmith.inference.prediction.predictor import Predictor, RowGradient, Rows
from oddsmith.uncertainty.base import Inference
from oddsmith.uncertainty.covariance import Basis, Covariance
from oddsmith.uncertainty.degrees_of_freedom import DegreesOfFreedom
from oddsmith.uncertainty.delta_method import DeltaMethod
from oddsmith.uncertainty.quantity import DenseGradient, Gradient, Quantity

# A move of a predictor below this is the error of the iterative solver.
_STILL = 1e-7
# A separating direction moves its rows by 0.01 or more.
_LEAST_SEPARATION = 1e-5


@dataclass(frozen=True, eq=False)
class _PredictorsWithEffects(LinearPredictors):
    """Also the `plain` predictors without the effects, the rows' `levels` (F, n), and their `limits`' signs."""

    plain: LinearPredictors
    levels: Array
    limits: Array


@dataclass(frozen=True, eq=False)
class AbsorbedPredictor(Predictor):
    """Its parameters are the fit's, then the effects, and last one whose column is the sign of a row's limit."""

    effects: AbsorbedEffects = field(kw_only=True)

    @classmethod
    def with_effects(cls, fitted: Fitted, effects: AbsorbedEffects) -> "AbsorbedPredictor":
        parameters = np.concatenate([fitted.estimate.parameters, effects.values, [0.0]])
        uncertainty = _WithEffects(
            parameters, fitted.covariance, effects, bool(fitted.problem.cluster_columns)
        )
        if not effects.has_limits:
            return cls(fitted.model, uncertainty, effects=effects)
        to_limit = np.zeros(len(parameters))
        to_limit[-1] = 1
        null_direction = np.concatenate([effects.null_parameters, effects.null_effects, [1.0]])
        model = replace(fitted.model, direction=to_limit)
        return cls(model, uncertainty, null_direction[:, None], effects=effects)

    @property
    def columns(self) -> tuple[str, ...]:
        return columns_of(variable for grouping, _ in self.effects.factors for variable in grouping.variables)

    def linear_predictors(self, rows: Rows) -> _PredictorsWithEffects:
        # A block asks for its predictors, and then whether they are estimable. Finding the levels is the cost.
        if rows not in self._recent:
            self._recent[rows] = self._with_effects(super().linear_predictors(rows), rows)
        return self._recent[rows]

    @cached_property
    def _recent(self) -> "WeakKeyDictionary[Rows, _PredictorsWithEffects]":
        return WeakKeyDictionary()

    def _with_effects(self, predictors: LinearPredictors, rows: Rows) -> _PredictorsWithEffects:
        effects = self.effects
        levels = effects.levels_of(rows.table)
        limits = np.sign(effects.infinite_levels[levels].sum(axis=0))
        for direction in effects.directions:
            moves = _moves(predictors, levels, direction[: predictors.size], direction[predictors.size :])
            limits = np.where((limits == 0) & (np.abs(moves) > _LEAST_SEPARATION), np.sign(moves), limits)
        size = predictors.size + len(effects.values) + 1
        (main, _), *others = predictors.matrices
        indices = np.vstack(
            [main.index, predictors.size + np.maximum(levels, 0), np.full(len(rows), size - 1)]
        )
        values = np.vstack([main.values, np.ones(levels.shape), limits])
        matrices = [(Matrix(values, main.columns, indices.astype(np.uint32), size), 0), *others]
        return _PredictorsWithEffects(matrices, predictors.offsets, size, predictors, levels, limits)

    def is_estimable(self, rows: Rows) -> Array:
        effects = self.effects
        predictors = self.linear_predictors(rows)
        levels = predictors.levels
        is_new = (levels < 0).any(axis=0)
        is_moved = (
            np.abs(_moves(predictors.plain, levels, effects.null_parameters, effects.null_effects)) > _STILL
        )
        columns = self.model.layout.sections[0].columns
        if len(columns.aliased):
            relation, tolerance = columns.relation_values(rows.values)
            is_moved |= np.abs(relation - effects.relation_effects[levels].sum(axis=0)) > tolerance + _STILL
        return ~is_new & (~is_moved | (predictors.limits != 0))


def _moves(plain: LinearPredictors, levels: Array, parameters: Array, effects: Array) -> Array:
    """The change of each row's main predictor."""
    return plain.product(parameters)[0] + effects[levels].sum(axis=0)


class _SplitGradient(DenseGradient):
    """Rows of c - B d, and last the root of d'(D'W D)⁻ d."""

    def degrees_of_freedom(self, df: DegreesOfFreedom) -> Array:
        return df.portable.each(self.rows[:, :-1])


@dataclass(frozen=True, eq=False)
class _WithEffects(DeltaMethod):
    """The `covariance` is that of the fit's own parameters alone."""

    effects: AbsorbedEffects
    is_clustered: bool

    def summarise(self, quantity: Quantity, level: float) -> Inference:
        assert quantity.gradient is not None
        gradient = self._split(quantity.gradient)
        of_effects = self._dispersion * gradient.rows[:, -1] ** 2
        is_withheld = np.isnan(of_effects)
        is_average = isinstance(quantity.gradient, DenseGradient)
        if self.covariance.basis is Basis.SANDWICH and not is_average:
            is_withheld[:] = True
        elif self.is_clustered:
            is_withheld |= 2 * of_effects > gradient.std_error(self._covariance.matrix) ** 2
        if is_average and np.isfinite(quantity.values[0, is_withheld]).any():
            self._warn_of_withheld()
        predictor = quantity.predictor and replace(
            quantity.predictor, gradient=self._split(quantity.predictor.gradient)
        )
        reduced = replace(
            quantity, gradient=gradient, predictor=predictor, undetermined=quantity.undetermined | is_withheld
        )
        return DeltaMethod(self.parameters, self._covariance).summarise(reduced, level)

    def covariance_of(self, quantity: Quantity) -> Array:
        """From variances alone, as Cov(a, b) = (Var(a + b) - Var a - Var b) / 2."""
        assert isinstance(quantity.gradient, DenseGradient)
        rows = quantity.gradient.rows

        def variances(gradients: Array) -> Array:
            return self._split(DenseGradient(gradients)).std_error(self._covariance.matrix) ** 2

        alone = variances(rows)
        of_sums = np.zeros((len(rows), len(rows)))
        for index, row in enumerate(rows):
            of_sums[index, index:] = of_sums[index:, index] = variances(row + rows[index:])
        return np.nan_to_num((of_sums - alone - alone[:, None]) / 2)

    def for_degrees_of_freedom(self, jacobian: Array) -> tuple[DegreesOfFreedom, Array]:
        return self.covariance.df.portable, self._of_parameters(jacobian)

    def _of_parameters(self, rows: Array) -> Array:
        """c - B d."""
        slopes = self.effects.slopes
        return rows[:, : len(slopes)] - rows[:, len(slopes) : -1] @ slopes.T

    def _warn_of_withheld(self) -> None:
        if self.effects.dummies is None:
            reason = (
                "with several absorbed factors they need the fitted rows, which a saved model does not hold"
            )
        else:
            reason = (
                "they depend mainly on the absorbed effects, whose variances clustered errors cannot show"
            )
        warn(f"Some averages have no standard error: {reason}.")

    @cached_property
    def _dispersion(self) -> float:
        """φ. With no coefficient, a sandwich shows no design effect."""
        if self.covariance.basis is not Basis.SANDWICH:
            return self.covariance.dispersion
        count = len(self.effects.information)
        if not count:
            return np.nan
        return float(np.sum(self.covariance.matrix[:count, :count] * self.effects.information)) / count

    @cached_property
    def _covariance(self) -> Covariance:
        """That which goes with a `_SplitGradient`: V, and then φ."""
        covariance = self.covariance
        excess = None if covariance.unseen_excess is None else np.pad(covariance.unseen_excess, (0, 1))
        matrix = scipy.linalg.block_diag(covariance.matrix, self._dispersion)
        return replace(covariance, matrix=matrix, unseen_excess=excess)

    def _split(self, gradient: Gradient) -> _SplitGradient:
        slopes = self.effects.slopes
        dummies = self.effects.dummies
        if isinstance(gradient, DenseGradient):
            of_effects = gradient.rows[:, len(slopes) : -1]
            of_parameters = self._of_parameters(gradient.rows)
            parameter_variances = DenseGradient(of_parameters).std_error(self.covariance.matrix) ** 2
            pairs = zip(of_effects, parameter_variances, strict=True)
            variances = np.array([dummies.variance(*pair) if dummies else np.nan for pair in pairs])
            return _SplitGradient(np.column_stack([of_parameters, np.sqrt(np.maximum(variances, 0))]))
        assert isinstance(gradient, RowGradient)
        predictors = gradient.block.predictors
        assert isinstance(predictors, _PredictorsWithEffects)
        count = len(predictors)
        by_predictor = np.zeros((len(predictors.matrices), count))
        by_predictor[gradient.indices] = gradient.slopes
        # A row with a new level has no prediction, so any levels will do.
        levels = np.maximum(predictors.levels, [[span.start] for span in self.effects.spans])
        of_parameters = predictors.plain.rows(by_predictor, np.arange(count))
        of_parameters -= (slopes[:, levels].sum(axis=1) * by_predictor[0]).T
        row_variances = dummies.row_variances(levels) if dummies else None
        roots = np.nan if row_variances is None else np.sqrt(np.maximum(row_variances, 0))
        return _SplitGradient(np.column_stack([of_parameters, np.abs(by_predictor[0]) * roots]))


def effects_table(fitted: Fitted) -> pd.DataFrame:
    """Each level's effect beside the reported coefficients. Later factors have 0 in their first finite level."""
    effects = fitted.absorbed
    if effects is None:
        raise OddsmithError(
            "This model has no absorbed effects. For those of group terms, use "
            f"{mention.method('group_effects')}."
        )
    terms = fitted.problem.formula.right.nuisance_factors
    labels = [factor.grouping.label for factor in effects.factors]
    first, *later = order = [labels.index(term.label) for term in terms]
    values = np.where(effects.is_informative, effects.values, np.nan)
    spans = effects.spans
    values[spans[first]] += _constant(fitted.model.layout, fitted.estimate.parameters)
    for index in later:
        reference = values[spans[index]][effects.is_informative[spans[index]].argmax()]
        values[spans[index]] -= reference
        values[spans[first]] += reference
    values = np.where(effects.infinite_levels == 0, values, np.copysign(np.inf, effects.infinite_levels))
    frames = [
        pd.DataFrame(
            {"factor": labels[k], "level": effects.factors[k].labels.names(), "estimate": values[spans[k]]}
        )
        for k in order
    ]
    return pd.concat(frames, ignore_index=True)


def _constant(layout: Layout, parameters: Array) -> float:
    """What centred working columns add to every row, beyond the reported coefficients' part."""
    main = layout.sections[0]
    coded = parameters[main.columns.residualised] @ main.columns.residual_weights
    return float(coded[[term is None for term in main.columns.coding.terms]].sum() * main.part.unit)
