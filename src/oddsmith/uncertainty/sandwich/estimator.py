"""The sandwich estimators of White (1982) and Liang and Zeger (1986), and their corrections for few units."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import numpy as np

from oddsmith import mention
from oddsmith.data.columns import Array
from oddsmith.diagnostics import Note, OddsmithError, listing
from oddsmith.estimators.estimator import Solution
from oddsmith.estimators.units import IndependentUnits, UnitsOf
from oddsmith.model.assumptions import Assumption
from oddsmith.model.problem import Problem
from oddsmith.model.sample_design import reused_code_notes
from oddsmith.uncertainty.covariance import Basis, Covariance, VarianceEstimator, require_single_level
from oddsmith.uncertainty.degrees_of_freedom import Constant, DegreesOfFreedom, Least
from oddsmith.uncertainty.matrices import positive_part
from oddsmith.uncertainty.sandwich import few_units, many_units
from oddsmith.uncertainty.sandwich.leverage import ScoreScatter
from oddsmith.uncertainty.sandwich.units import EstimatingFunction, Units

# The power of (1 - leverage) by which types 2 and 3 multiply a score.
_POWERS = {2: -0.5, 3: -1.0}
# Where more than this share of a variance is unseen, a standard error would be too small to report.
_MOST_UNSEEN_SHARE = 0.05
# Each unit gets its whole P × P leverage where that is cheap, or where units are so few that it is needed:
# the most units, and the most for units × P³, in each case.
_WHOLE_LEVERAGES = ((5000, 4e6), (500, 3e8))
# Without leverages, few clusters are no more than this many, whose scores take no more than this many numbers.
_MOST_CLUSTERS = 5000
_MOST_SCORES = 2_000_000


@dataclass(frozen=True)
class Sandwich(VarianceEstimator):
    """V (Σ u_g u_g') V, where V is the inverse information and u_g the score of an independent unit.

    Attributes:
        clusterings: The columns whose combinations are the clusters, for each way of clustering. With none,
            the units are the rows. With several, the sandwiches of all their intersections are added and
            subtracted in turn (Cameron, Gelbach and Miller, 2011).
        correction: 0 for none. 1 multiplies by n / (n - k), or for clusters by G / (G - 1). 2 removes the bias
            under the working model. 3 approximates the jackknife (MacKinnon and White, 1985).
        bell_mccaffrey: Whether each combination of the parameters gets its own degrees of freedom.
        assumed_dispersion: What a single unit decides has no residual, and so no standard error. Given this,
            it has this multiple of its model-based variance instead.
    """

    clusterings: tuple[tuple[str, ...], ...] = ()
    correction: int = 2
    bell_mccaffrey: bool = True
    has_sampling_weights: bool = False
    assumed_dispersion: float | None = None

    @property
    def kind(self) -> str:
        return f"{'CR' if self.clusterings else 'HC'}{self.correction}"

    @property
    def label(self) -> str:
        errors = f"errors clustered by {self._names()}" if self.clusterings else "robust errors"
        return errors + " and sampling weights" * self.has_sampling_weights

    def check(self, problem: Problem) -> None:
        if self.has_sampling_weights and problem.formula.right.groups:
            raise OddsmithError(
                f"{mention.option('sampling_weights')} cannot be used with group terms, which would need a "
                f"weight for each level. Remove the group terms, and give {mention.option('cluster')} "
                "instead."
            )
        require_single_level(
            problem, mention.option("cluster") if self.clusterings else f"A robust {mention.option('vcov')}"
        )

    def covariance(self, problem: Problem, solution: Solution) -> Covariance:
        units_of, inverse = self._units_and_bread(problem, solution)
        if not (np.isfinite(inverse).all() and inverse.any()):
            return Covariance(inverse, f"robust ({self.kind})", basis=Basis.SANDWICH)
        ways = [self._scatter(problem, units_of, inverse, columns) for columns in self.clusterings or [()]]
        matrix = ways[0].matrix if len(ways) == 1 else self._multiway(problem, units_of, inverse, ways)
        if self.bell_mccaffrey:
            matrix = matrix + (self.assumed_dispersion or 1.0) * _separated_variance(solution)
        df = self._degrees_of_freedom(problem, ways)
        covariance = Covariance(
            matrix,
            self._description(ways),
            basis=Basis.SANDWICH,
            df=df,
            coefficient_df=df.of_coefficients(problem.model.layout),
            notes=self._design_notes(problem, ways),
        )
        unseen_parts = [way.unseen for way in ways if way.unseen is not None]
        if not (unseen_parts and self.bell_mccaffrey):
            return covariance
        return self._with_unseen(problem, covariance, np.sum(unseen_parts, axis=0), inverse)

    def _with_unseen(
        self, problem: Problem, covariance: Covariance, unseen: Array, inverse: Array
    ) -> Covariance:
        """Allow for the part of the `inverse` information that is `unseen`, since its leverage is 1."""
        if self.assumed_dispersion is not None:
            return replace(covariance, matrix=covariance.matrix + self.assumed_dispersion * unseen)
        covariance = replace(covariance, unseen_excess=unseen - _MOST_UNSEEN_SHARE * inverse)
        coefficient_df = np.where(
            covariance.lacks_error(problem.model.layout), np.nan, covariance.coefficient_df
        )
        notes = (*covariance.notes, *self._unseen_notes(problem, covariance))
        return replace(covariance, coefficient_df=coefficient_df, notes=notes)

    def _design_notes(self, problem: Problem, ways: list[ScoreScatter]) -> tuple[Note, ...]:
        """Sampling weights with one column of clusters may be a survey whose strata were left out."""
        if problem.request.sampling_weights is None or [len(way) for way in self.clusterings] != [1]:
            return ()
        return reused_code_notes(self._names(), int(ways[0].count))

    def _units_and_bread(self, problem: Problem, solution: Solution) -> tuple[UnitsOf, Array]:
        """The estimator's own units, or else those of the likelihood, with the inverse information."""
        if solution.units_of is not None:
            return solution.units_of, np.ascontiguousarray(solution.estimate.inverse_information())
        function = EstimatingFunction(
            solution.likelihood.model,
            solution.estimate.parameters,
            self.has_sampling_weights,
            self.correction > 1,
            on_boundary=solution.estimate.active is not None,
        )
        return partial(Units, function, problem.rows()), self._bread(function, solution)

    def _bread(self, function: EstimatingFunction, solution: Solution) -> Array:
        """Leverages are shares of the expected information, as in a GLM. Types 0 and 1 take the observed."""
        estimate = solution.estimate
        is_canonical = function.model.distribution.traits.canonical
        if function.with_information and function.has_expected_information and not is_canonical:
            expected = solution.likelihood.expected_information(estimate.parameters)[1]
            estimate = replace(estimate, information=expected)
        return np.ascontiguousarray(estimate.inverse_information())

    def _scatter(
        self, problem: Problem, units_of: UnitsOf, inverse: Array, columns: tuple[str, ...]
    ) -> ScoreScatter:
        """The sandwich over the clusters of these columns, or with none over the rows."""
        units = units_of(columns)
        if self.correction > 1:
            scatter = _adjusted_scatter(problem, units, inverse, _POWERS[self.correction])
        elif columns and units.count_if_few(min(_MOST_SCORES // len(inverse), _MOST_CLUSTERS)):
            scatter = few_units.plain_scatter(units, inverse)
        else:
            scatter = many_units.plain_scatter(units, inverse)
        if scatter.count < 2 and columns:
            raise OddsmithError(
                f"{':'.join(columns)!r} has only one value, and clustered errors need at least two."
            )
        if self.correction != 1:
            return scatter
        used = 1 if columns else problem.model_df
        factor = scatter.count / (scatter.count - used) if scatter.count > used else np.nan
        return replace(scatter, matrix=scatter.matrix * factor)

    def _multiway(
        self, problem: Problem, units_of: UnitsOf, inverse: Array, ways: list[ScoreScatter]
    ) -> Array:
        """The sum by inclusion and exclusion, which can have negative variances. Those are raised to zero.

        With bias reduction they are raised further, to the variances that the finest clusters alone give. That
        errs on the safe side for an effect whose rows are in fact independent.
        """
        matrix = np.sum([way.matrix for way in ways], axis=0)
        for count in range(2, len(ways) + 1):
            for chosen in combinations(self.clusterings, count):
                columns = tuple(dict.fromkeys(name for clustering in chosen for name in clustering))
                finest = self._scatter(problem, units_of, inverse, columns).matrix
                matrix -= (-1) ** count * finest
        floor = finest if self.bell_mccaffrey else 0 * finest
        return floor + positive_part(matrix - floor, inverse)

    def _degrees_of_freedom(self, problem: Problem, ways: list[ScoreScatter]) -> DegreesOfFreedom:
        if self.bell_mccaffrey:
            by_way = tuple(way.df for way in ways if way.df is not None)
            return by_way[0] if len(by_way) == 1 else Least(by_way)
        if self.clusterings:
            return Constant(min(way.count for way in ways) - 1)
        return Constant(problem.residual_df if problem.model.distribution.linear_model else np.inf)

    def _names(self) -> str:
        return " and ".join(":".join(columns) for columns in self.clusterings)

    def _description(self, ways: list[ScoreScatter]) -> str:
        counts = " and ".join(f"{way.count:,.0f}" for way in ways)
        what = f"clustered by {self._names()} ({counts} clusters)" if self.clusterings else "robust"
        if not self.bell_mccaffrey:
            return f"{what}, {self.kind}"
        usual = "CR1" if self.clusterings else "HC0"
        method = f"bias-reduced ({self.kind}) with Bell and McCaffrey's df"
        return f"{what}, {method}; {mention.option('vcov', usual)} gives the usual ones"

    def _unseen_notes(self, problem: Problem, covariance: Covariance) -> tuple[Note, ...]:
        layout = problem.model.layout
        names = tuple(
            name for name, lacks in zip(layout.names, covariance.lacks_error(layout), strict=True) if lacks
        )
        if not names:
            return ()
        unit = "cluster" if self.clusterings else "row"
        remedy = "Compare more clusters" if self.clusterings else "Merge rare levels"
        if problem.assumptions.include(Assumption.EQUAL_SAMPLING):
            remedy += ", or use a model-based analysis" + " with a group term" * bool(self.clusterings)
        message = (
            f"There is no standard error for {listing(names)}: a single {unit} decides "
            f"{'it' if len(names) == 1 else 'each'}, so the data cannot show how it varies between "
            f"{unit}s. {remedy}."
        )
        return (Note("inestimable", names, message),)


def _adjusted_scatter(
    problem: Problem, units: IndependentUnits, inverse: Array, power: float
) -> ScoreScatter:
    """The sandwich of the scores times (1 - leverage)^power, by the route that the units and the width allow."""
    size = len(inverse)
    units, inverse = units.for_leverages(inverse, power)
    most_units = max(min(count, int(cost / len(inverse) ** 3)) for count, cost in _WHOLE_LEVERAGES)
    route = few_units.adjusted_scatter if units.count_if_few(most_units) else many_units.adjusted_scatter
    return route(units, inverse, power, problem.model.layout, max(problem.residual_df, 1)).of_first(size)


def _separated_variance(solution: Solution) -> Array | float:
    """N (N' I N)⁻¹ N': the model-based covariance along the directions N that only a penalty keeps finite.

    Separated rows all lie on one side of their fitted values, so their scores hardly scatter. The sandwich alone
    would call the log rate of a level with no events more precise, the more rows that level has.
    """
    directions = solution.objective.separated_directions()
    if directions is None:
        return 0.0
    information = directions.T @ solution.estimate.information @ directions
    return directions @ np.linalg.solve(information, directions.T)
