"""The covariance of the coefficients at variance components that are adjusted for their bias.

Maximum likelihood understates variances, since it takes the coefficients as known. One scoring step d on Cox
and Reid's adjusted profile likelihood mends that. The estimates keep their weights V⁻¹, so their covariance is
linear in the true components: Φ gains the sum of d_i Φ D_i Φ, with no refit. The notation is `working_model`'s.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.parts import Role
from oddsmith.diagnostics import Note
from oddsmith.estimators.estimator import Solution
from oddsmith.families.base import Dispersed
from oddsmith.model.blocks import Model
from oddsmith.model.problem import Problem
from oddsmith.optimize.subspace import Subspace
from oddsmith.uncertainty.components import wording
from oddsmith.uncertainty.components.inflation import Inflation
from oddsmith.uncertainty.components.residual import (
    Dispersion,
    NoComponents,
    Overdispersion,
    ResidualComponents,
)
from oddsmith.uncertainty.components.scoring import (
    Cone,
    Step,
    partial_information,
    scoring_step,
    undetermined_shares,
    with_efficiency,
)
from oddsmith.uncertainty.components.summary import VarianceComponents
from oddsmith.uncertainty.components.working_model import WorkingModel, of_independent_rows
from oddsmith.uncertainty.covariance import Basis, Covariance, VarianceEstimator
from oddsmith.uncertainty.information import InverseInformation
from oddsmith.uncertainty.matrices import matrix_power

if TYPE_CHECKING:
    from oddsmith.estimators.multilevel.marginal import Marginal
    from oddsmith.uncertainty.components.group_entries import GroupEntries
    from oddsmith.uncertainty.components.overdispersion import Excess

# A variance on d degrees of freedom is understated by at most p / d. With this many for each of the p
# coefficients, and in all, the adjustment would widen no 95% interval by as much as 1%, and is left out.
_AMPLE_DF_EACH = 80
_AMPLE_DF = 400
# The observed information of a dispersion counts for at least this share of the working model's. Less is noise.
_LEAST_EFFICIENCY = 0.3
# A variance that is too small by this share still leaves a 95% interval with over 94%.
_HARMLESS_COST = 0.05
# With a larger variance than this, log theta lies where the likelihood has levelled off.
_FLAT_VARIANCE = 1e3
# A variance that moves by less than this share of itself does not depend on a component.
_ROUNDING = 1e-6


@dataclass(frozen=True)
class AdjustedInformation(VarianceEstimator):
    """The inverse information, allowing for estimated variances and, with group terms, for overdispersion."""

    def covariance(self, problem: Problem, solution: Solution) -> Covariance:
        adjustment = _Adjustment(solution)
        if not (solution.estimate.converged and adjustment.is_needed and adjustment.working is not None):
            return InverseInformation().covariance(problem, solution)
        return adjustment.covariance()


@dataclass(frozen=True, eq=False)
class _Adjustment:
    """The steps of the method. The components are the entries of Σ, if any, and then the `residual` ones."""

    solution: Solution

    def covariance(self) -> Covariance:
        working = self._working
        layout = self._model.layout
        df = working.degrees_of_freedom(self._loadings)
        if self._is_plain_reml:
            matrix = self._plain_reml_matrix()
        elif self._groups is None:
            matrix = self._observed + np.tensordot(self._step.change, working.slopes, 1)
        else:
            matrix = self._inflation.applied_to(self._observed)
            df = replace(df, covariance=self._inflation.discounted_covariance)
        covariance = Covariance(
            matrix,
            self._description(),
            basis=Basis.ADJUSTED,
            df=df,
            coefficient_df=df.of_coefficients(layout),
            unseen_excess=self._unseen_excess(),
            components=self._summary(),
            profiled_df=working.degrees_of_freedom(self._profiled_loadings()),
        )
        return replace(covariance, notes=tuple(self._notes(covariance)))

    @cached_property
    def _inflation(self) -> Inflation:
        return Inflation.of(self._working, self._step.change, self._loadings)

    @property
    def _is_plain_reml(self) -> bool:
        """Whether a REML fit keeps the usual Φ. It does unless estimated correlations make that much too small."""
        if not self._is_restricted or self._groups is None:
            return False
        structure = self._groups.structure
        return structure.size == structure.effects or self._inflation.largest_cost < _HARMLESS_COST

    def _plain_reml_matrix(self) -> Array:
        """Φ, beside the inverse information for the variances."""
        sigma = self._model.sigma_index
        matrix = self._observed.copy()
        matrix[:sigma] = matrix[:, :sigma] = 0
        matrix[:sigma, :sigma] = self._working.covariance[:sigma, :sigma]
        return matrix

    @cached_property
    def _model(self) -> Model:
        return self.solution.likelihood.model

    @cached_property
    def _observed(self) -> Array:
        return self.solution.estimate.inverse_information()

    @property
    def _is_restricted(self) -> bool:
        linear_model = self._model.distribution.linear_model
        return linear_model is not None and linear_model.restricted

    @cached_property
    def _marginal(self) -> "Marginal":
        from oddsmith.estimators.multilevel.marginal import Marginal

        objective = self.solution.objective
        assert isinstance(objective, Marginal)
        return objective.towards(self.solution.estimate.direction)

    @cached_property
    def _groups(self) -> "GroupEntries | None":
        if self.solution.groups is None:
            return None
        from oddsmith.uncertainty.components.group_entries import GroupEntries

        return GroupEntries(self.solution.groups.structure, self.solution.estimate)

    @property
    def _group_components(self) -> int:
        """How many of the components are entries of Σ."""
        return 0 if self._groups is None else self._groups.structure.size

    @cached_property
    def _dispersion_indices(self) -> Array:
        return self._model.indices(part.role is Role.DISPERSION for part in self._model.distribution.parts)

    @cached_property
    def _has_infinite_theta(self) -> bool:
        """Whether a single theta is infinite, or so large that the search has not told it from that."""
        if len(self._dispersion_indices) != 1:
            return False
        (index,) = self._dispersion_indices
        limits = self.solution.estimate.limits
        is_flat = self._observed[index, index] > _FLAT_VARIANCE
        return bool(is_flat or (limits is not None and limits[index] == np.inf))

    @cached_property
    def _excess(self) -> "Excess | None":
        """The evidence of overdispersion, if there is enough, or of a variance that is known to be wrong."""
        distribution = self._model.distribution
        components = Overdispersion.of(distribution)
        if self._groups is None or components is None:
            return None
        from oddsmith.uncertainty.components.overdispersion import excess_scatter

        excess = excess_scatter(self._marginal, self.solution.estimate.parameters, components)
        return excess if excess and (excess.is_shown or distribution.traits.working_variance) else None

    @property
    def _is_overdispersed(self) -> bool:
        """A Poisson model of a 0/1 outcome is not. Its variance is mu - mu², so its components may be negative."""
        return self._excess is not None and not self._model.distribution.traits.working_variance

    @property
    def is_needed(self) -> bool:
        """Whether it could matter. A standard deviation s has about s² / 2 Var(s) degrees of freedom."""
        if self._model.distribution.linear_model is not None or self._excess is not None:
            return True
        variances = self._observed.diagonal()
        relative_variances = variances[self._dispersion_indices]
        if self._groups is not None:
            diagonal = self._groups.diagonal_parameters
            with np.errstate(invalid="ignore"):
                of_groups = 4 * variances[diagonal] / self.solution.estimate.parameters[diagonal] ** 2
            relative_variances = np.append(relative_variances, of_groups)
        ample = max(_AMPLE_DF_EACH * self._model.layout.size, _AMPLE_DF)
        return not ((relative_variances > 0) & (relative_variances < 2 / ample)).all()

    @cached_property
    def _residual(self) -> ResidualComponents:
        """The components of single rows: overdispersion, or else the family's theta or sigma, if it has one."""
        distribution = self._model.distribution
        if self._excess is not None:
            return self._excess.components
        indices = self._dispersion_indices
        # A single theta may leave infinity. Other coefficients that have run off stay there.
        if not self._has_infinite_theta:
            indices = indices[self._observed[indices, indices] > 0]
        if not (len(indices) and isinstance(distribution, Dispersed)):
            return NoComponents()
        roles = [part.role for part in distribution.parts for _ in range(part.predictors)]
        return Dispersion(distribution, roles.index(Role.DISPERSION), indices)

    @cached_property
    def working(self) -> WorkingModel | None:
        """None if it has no components, or no maximum in the coefficients."""
        estimate = self.solution.estimate
        size = self._model.layout.size
        constraints = estimate.space.rows[:, :size].copy()
        constraints[:, self._dispersion_indices] = 0
        constraints = constraints[constraints.any(axis=1)]
        space = Subspace(constraints, np.zeros(len(constraints)))
        if len(self._dispersion_indices):
            space = space.holding(self._dispersion_indices, np.zeros(len(self._dispersion_indices)))
        working: WorkingModel | None = None
        if self._groups is not None:
            from oddsmith.uncertainty.components.group_traces import of_grouped_rows

            working = of_grouped_rows(self._marginal, estimate.parameters, space, self._residual)
        elif isinstance(self._residual, Dispersion):
            working = of_independent_rows(
                self.solution.likelihood, estimate.parameters, space, self._residual
            )
        return working if working and np.isfinite(working.restricted_information).all() else None

    @property
    def _working(self) -> WorkingModel:
        assert self.working is not None
        return self.working

    @cached_property
    def _information(self) -> Array:
        """The restricted information. Counts tell less about theta than normal residuals would.

        So where the observed information shows that, theta's is reduced in proportion.
        """
        working = self._working
        residual = self._residual
        is_linear = self._model.distribution.linear_model is not None
        if is_linear or self._has_infinite_theta or not isinstance(residual, Dispersion):
            return working.restricted_information
        observed = self._observed[np.ix_(residual.coefficients, residual.coefficients)]
        inflation = np.sum(observed * partial_information(working.information, self._group_components)) / len(
            observed
        )
        efficiency = 1 / np.clip(inflation, 1, 1 / _LEAST_EFFICIENCY)
        return with_efficiency(working.restricted_information, self._group_components, efficiency)

    @cached_property
    def _step(self) -> Step:
        """d = I⁻¹u, where u is the score of the adjusted likelihood. It keeps every variance at 0 or above."""
        working = self._working
        count = self._group_components
        start = np.zeros(len(working.information))
        score = working.adjustment.copy()
        matrices = []
        if self._groups is not None:
            start[:count] = self._groups.values
            score[:count] += self._groups.score
            matrices += self._groups.matrices
        if self._excess is not None:
            score[count:] += self._excess.score
        elif len(self._dispersion_indices) == 1:
            # In the component's unit, the part of the variance that is due to theta is now 1.
            start[count:] = 1
        if self._has_infinite_theta:
            score[count:] -= self._theta_gradient()
        if self._is_overdispersed or len(self._dispersion_indices) == 1:
            matrices += [np.array([[index]]) for index in range(count, len(start))]
        cone = Cone(matrices)
        scales = cone.scales(working.information)
        if self._is_restricted:
            return Step(np.zeros(len(start)), cone.normals(start * scales), scales)
        return scoring_step(cone, start, score, self._information, scales)

    def _theta_gradient(self) -> Array:
        """The slope in log theta, which at infinity is as tiny as the component's unit."""
        objective = self.solution.likelihood if self._groups is None else self._marginal
        return objective(self.solution.estimate.parameters, 1).gradient[self._dispersion_indices]

    @cached_property
    def _loadings(self) -> Array:
        """R (m, k), where RR' is the covariance of the components for Satterthwaite's formula."""
        if self._is_restricted:
            return self._observed_loadings()
        if self._excess is None:
            return self._step.covariance_root(self._information)
        return self._step.covariance_root(
            with_efficiency(self._information, self._group_components, self._excess.efficiency)
        )

    def _profiled_loadings(self) -> Array:
        """The same under maximum likelihood, for the components that a constrained refit estimates again."""
        if self._excess is None:
            return self._step.covariance_root(self._working.information)
        information = self._working.information.copy()
        information[self._group_components :] = information[:, self._group_components :] = 0
        return self._step.covariance_root(information, on_boundary=False)

    def _unseen_excess(self) -> Array | None:
        """`Covariance.unseen_excess`, where the coefficients leave no information on some variance of groups."""
        if self._groups is None:
            return None
        count = self._group_components
        scales = self._step.scales[:count]
        shares = undetermined_shares(self._information[:count, :count], scales)
        rows, columns = self._groups.structure.entries
        if not shares.any():
            return None
        slopes = np.tensordot(shares * (rows == columns) / scales, self._working.slopes[:count], 1)
        return np.pad(slopes - _ROUNDING * self._working.covariance, (0, count))

    def _observed_loadings(self) -> Array:
        """From the restricted likelihood's own Hessian in log sigma and Λ, as in Kuznetsova and others (2017)."""
        assert self._groups is not None
        sigma = self._model.sigma_index
        root = matrix_power(self._observed[sigma:, sigma:], 0.5)
        return np.concatenate([self._groups.jacobian @ root[1:], root[:1]])

    def _summary(self) -> VarianceComponents | None:
        if self._groups is None:
            return None
        working = self._working
        count = self._group_components
        step = self._step
        loadings = self._loadings
        free_root = step.covariance_root(self._information, on_boundary=False)[:count]
        totals, covariance = self._groups.totals_with_covariance(
            self._information[:count, :count],
            traces=working.traces - working.adjustment[:count],
            gain=self._information[:count] @ step.change,
            covariance=free_root @ free_root.T,
            observed=self._observed[-count:, -count:],
        )
        return VarianceComponents(
            np.append(step.change[:count], working.mean_multipliers @ step.change[count:]),
            np.vstack([loadings[:count], working.mean_multipliers @ loadings[count:]]),
            totals,
            covariance,
        )

    def _description(self) -> str:
        if self._is_plain_reml:
            return wording.PLAIN_REML
        distribution = self._model.distribution
        part = next((part for part in distribution.parts if part.role is Role.DISPERSION), None)
        has_groups = self._groups is not None
        adjusted_for = ["the estimated variances"] if has_groups else []
        if self._excess is not None:
            adjusted_for.append("overdispersion" if self._is_overdispersed else "a 0/1 outcome")
        elif part and isinstance(distribution, Dispersed) and distribution.linear_model is None:
            name = part.parameter or "dispersion"
            adjusted_for.append(name if has_groups else f"the estimated {name}")
        return wording.description(adjusted_for, has_groups)

    def _notes(self, covariance: Covariance) -> Iterator[Note]:
        if self._is_overdispersed:
            dispersion = 1 + self._working.mean_multipliers @ self._step.change[self._group_components :]
            yield wording.overdispersion_note(self._model.distribution, dispersion)
        layout = self._model.layout
        if names := tuple(compress(layout.names, covariance.lacks_error(layout))):
            yield wording.inestimable_note(names)
