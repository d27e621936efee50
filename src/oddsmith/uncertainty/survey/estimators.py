"""The covariance of a pseudo-likelihood estimate under a survey's design."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from oddsmith import mention
from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk
from oddsmith.design.loops import symmetrised
from oddsmith.diagnostics import Note, OddsmithError, listing
from oddsmith.estimators.estimator import Solution
from oddsmith.estimators.log_likelihood import LogLikelihood
from oddsmith.estimators.objective import Estimate
from oddsmith.model.likelihood import Likelihood
from oddsmith.model.problem import Problem
from oddsmith.model.sample_design import SampleDesign
from oddsmith.model.survey import Survey
from oddsmith.uncertainty.covariance import Basis, Covariance, VarianceEstimator
from oddsmith.uncertainty.matrices import positive_eigenpairs, whitening
from oddsmith.uncertainty.sandwich.estimator import Sandwich
from oddsmith.uncertainty.survey.influence import LinearisedInfluence, ReplicatedInfluence, Scores
from oddsmith.uncertainty.survey.replicate_fits import ReplicateFit, Replicates
from oddsmith.uncertainty.survey.summary import DesignSummary, Wishart
from oddsmith.uncertainty.survey.totals import LinearisedTotals, linearised_totals, replicate_df, sums_by

# Scores whose scatter in some direction is below this share of the greatest have none there.
_NO_SCATTER = 1e-9
# Where more than this share of a variance lies in directions that a replicate leaves open, no error is given.
_MOST_OPEN_SHARE = 0.05

_ALL_IN_ONE_CLUSTER = (
    "All the rows that are used lie in one cluster of the survey, and standard errors need at least two."
)


@dataclass(frozen=True)
class DesignBased(VarianceEstimator):
    """What linearisation and replication share: their refusals, and the bread."""

    survey: Survey

    @property
    def label(self) -> str:
        columns = (self.survey.weights, *self.survey.unit_columns, *self.survey.replicate_columns)
        return f"the errors of a survey ({listing(columns, 4)})"

    def check(self, problem: Problem) -> None:
        if problem.formula.right.nuisance_factors:
            raise OddsmithError(
                "A survey cannot be used with absorb() or strata(). Enter the factor with C(), and give the "
                f"survey's own strata to {mention.either('Survey', '--survey-strata')}."
            )
        if problem.formula.right.groups:
            raise OddsmithError(
                "A survey cannot be used with group terms, which would need a weight for each level. Remove "
                "them: the survey's clusters already allow for rows that are alike."
            )

    def covariance(self, problem: Problem, solution: Solution) -> Covariance:
        scores = Scores(solution.likelihood.model, solution.estimate.parameters)
        bread = _bread(solution.likelihood, solution.estimate)
        if not (np.isfinite(bread).all() and bread.any()):
            return Covariance(bread, "design-based", basis=Basis.SANDWICH)
        return self._covariance(problem, solution, scores, bread)

    @abstractmethod
    def _covariance(
        self, problem: Problem, solution: Solution, scores: Scores, bread: Array
    ) -> Covariance: ...


@dataclass(frozen=True)
class Linearisation(DesignBased):
    """V M V, for the inverse information V and the design's covariance M of the total score (Binder, 1983)."""

    def _covariance(self, problem: Problem, solution: Solution, scores: Scores, bread: Array) -> Covariance:
        design = problem.sample.design
        assert design is not None and problem.sample.population is not None
        totals = linearised_totals(design, problem.rows(), scores, len(bread))
        covariance = Covariance(
            bread @ totals.covariance @ bread,
            "design-based, by linearisation",
            basis=Basis.SANDWICH,
            df=Wishart(design.df),
            coefficient_df=design.df,
            design=DesignSummary(
                self.survey, design.df, problem.sample.population, design.strata, design.clusters
            ),
            influence=LinearisedInfluence(design, scores, bread),
        )
        if not _may_rest_on_one_cluster(problem, design, scores, totals, bread):
            return covariance
        first = self.survey.stages[0]
        clusterings = (tuple(filter(None, (first.strata, first.clusters))),) if first.clusters else ()
        by_leverage = Sandwich(clusterings, has_sampling_weights=True).covariance(problem, solution)
        return replace(covariance, unseen_excess=by_leverage.unseen_excess, notes=by_leverage.notes)


def _may_rest_on_one_cluster(
    problem: Problem, design: SampleDesign, scores: Scores, totals: LinearisedTotals, bread: Array
) -> bool:
    """Whether the clusters' scores are all zero in some direction, as they are for an effect seen in only one.

    A cluster that was sure to be drawn takes its variance from the later stages, so those then count too.
    """
    first = design.stages[0]
    fractions = first.fraction[first.stratum_of_cell[design.used_rows > 0]]
    if fractions.min() == 1:
        return False
    has_certainty = fractions.max() == 1
    if design.clusters_in_domain < 2 and not has_certainty:
        raise OddsmithError(_ALL_IN_ONE_CLUSTER)
    scatter = totals.covariance
    if first.unit_of_cell is not None and not has_certainty:
        by_cluster = sums_by(first.unit_of_cell, totals.by_cell)
        scatter = by_cluster.T @ by_cluster
    elif len(design.stages) > 1:
        scatter = linearised_totals(design.ultimate_clusters(), problem.rows(), scores, len(bread)).covariance
    eigenvalues, eigenvectors = positive_eigenpairs(bread)
    root = eigenvectors * np.sqrt(eigenvalues)
    ratios = np.linalg.eigvalsh(root.T @ scatter @ root)
    return bool(ratios[0] < _NO_SCATTER * max(ratios[-1], 1.0))


@dataclass(frozen=True)
class Replication(DesignBased):
    """Σ c (b_r - b)(b_r - b)' over the replicates' estimates b_r, with the method's factors c (Wolter, 2007)."""

    def _covariance(self, problem: Problem, solution: Solution, scores: Scores, bread: Array) -> Covariance:
        full = solution.estimate
        if problem.model.distribution.linear_model is not None:
            # Its sigma has been corrected for bias, and the replicates' will not be.
            full = LogLikelihood(solution.likelihood).maximise(full.space, full.parameters)
        names = self.survey.replicate_columns
        population = problem.sample.population
        assert population is not None
        weight_scale = problem.sample.rows / population
        scales = np.array(self.survey.scales)
        replicates = Replicates(solution.likelihood, full, names, weight_scale)
        in_one_cluster = replicates.directions_in_one_cluster(scales)
        if in_one_cluster.shape[1] == len(full.parameters):
            raise OddsmithError(_ALL_IN_ONE_CLUSTER)
        fits = replicates.fits()
        kept = [replicate for replicate, fit in enumerate(fits) if fit.parameters is not None]
        failed = [name for name, fit in zip(names, fits, strict=True) if fit.parameters is None]
        if len(kept) < 2 or not scales[kept].any():
            raise OddsmithError(
                f"The model cannot be fitted with the replicate weights {listing(failed)}, which leaves too few. "
                "Simplify the model."
            )
        scales = scales[kept] * scales.sum() / scales[kept].sum()
        deviations = np.array(
            [_deviation(fits[replicate], full.parameters, full.information) for replicate in kept]
        )
        df = replicate_df(names, problem.rows())
        covariance = Covariance(
            deviations.T * scales @ deviations,
            "design-based, from the replicate weights",
            basis=Basis.SANDWICH,
            df=Wishart(df),
            coefficient_df=df,
            design=DesignSummary(self.survey, df, population),
            influence=ReplicatedInfluence(tuple(names[r] for r in kept), weight_scale, scales, deviations),
            notes=_failure_notes(failed),
        )
        incomplete = {names[r]: fits[r].open_directions for r in kept if fits[r].open_directions.size}
        return _with_unseen(problem, covariance, full, incomplete, in_one_cluster)


def _with_unseen(
    problem: Problem,
    covariance: Covariance,
    full: Estimate,
    open_directions: dict[str, Array],
    in_one_cluster: Array,
) -> Covariance:
    """Give no error along the directions (P, any) that a named replicate leaves open, or one cluster decides."""
    if not (open_directions or in_one_cluster.size):
        return covariance
    information = full.information
    unseen = np.zeros(information.shape)
    causes = []
    if open_directions:
        unseen = _variance_along(np.hstack(list(open_directions.values())), information)
        causes.append(
            f"with the replicate weights {listing(list(open_directions))}, some estimates are infinite or rest "
            "on no rows"
        )
    # Where a replicate leaves out the deciding cluster, its direction is open too, and must not count twice.
    further = in_one_cluster - unseen @ information @ in_one_cluster
    further = further[:, (further.T @ information @ further).diagonal() > _MOST_OPEN_SHARE]
    if further.size:
        unseen = unseen + _variance_along(further, information)
        causes.append("some estimates rest on a single cluster, so that no replicate varies them")
    covariance = replace(covariance, unseen_excess=unseen - _MOST_OPEN_SHARE * full.inverse_information())
    return replace(covariance, notes=(*covariance.notes, _unseen_note(problem, covariance, causes)))


def _variance_along(directions: Array, information: Array) -> Array:
    """D (D' I D)⁻ D': the part of the inverse information that lies along the directions D."""
    directions = directions / np.linalg.norm(directions, axis=0)
    orthonormal = whitening(directions.T @ information @ directions) @ directions.T
    return orthonormal.T @ orthonormal


def _deviation(fit: ReplicateFit, full: Array, information: Array) -> Array:
    """A replicate's departure from the full estimate, less the part that its rows leave arbitrary."""
    assert fit.parameters is not None
    deviation = fit.parameters - full
    if not fit.open_directions.size:
        return deviation
    return deviation - _variance_along(fit.open_directions, information) @ (information @ deviation)


def _failure_notes(failed: Sequence[str]) -> tuple[Note, ...]:
    if not failed:
        return ()
    message = (
        f"The fit failed with the replicate weights {listing(failed)}. The errors come from the other replicates, "
        "scaled up in proportion, and may be too small."
    )
    return (Note.advising("convergence", tuple(failed), message, "Simplify the model, or widen the domain."),)


def _unseen_note(problem: Problem, covariance: Covariance, causes: Sequence[str]) -> Note:
    layout = problem.model.layout
    names = tuple(
        name for name, lacks in zip(layout.names, covariance.lacks_error(layout), strict=True) if lacks
    )
    message = (
        f"There is no standard error for {listing(names) or 'some combinations'}: {'; and '.join(causes)}. "
        "Merge rare levels."
    )
    return Note("inestimable", names, message)


def _bread(likelihood: Likelihood, estimate: Estimate) -> Array:
    """The inverse information: expected for a generalised linear model, as is usual, unless it is infinite."""
    distribution = likelihood.model.distribution
    has_one_predictor = sum(part.copies for part in distribution.parts) == 1
    if has_one_predictor and not distribution.traits.canonical and estimate.active is None:
        estimate = replace(estimate, information=likelihood.expected_information(estimate.parameters)[1])
    return estimate.inverse_information()


def design_effects(likelihood: Likelihood, estimate: Estimate, covariance: Covariance) -> Array:
    """Each reported coefficient's variance over that from as many rows drawn with replacement (Kish, 1965).

    The latter is V (Σ w u u') V n / (n - 1), for the scores u and weights w of mean 1.
    """
    scores = Scores(likelihood.model, estimate.parameters)
    layout = likelihood.model.layout

    def of_chunk(chunk: Chunk) -> list[Array]:
        assert chunk.weights is not None
        half = np.zeros((layout.size, layout.size))
        for part in scores(chunk):
            part.add_squares(chunk.weights[part.rows], half)
        return [half]

    rows = likelihood.executor.rows
    bread = _bread(likelihood, estimate)
    simple = bread @ symmetrised(likelihood.executor.sum(of_chunk)[0]) @ bread * rows / max(rows - 1, 1)
    has_error = ~covariance.lacks_error(layout) & (estimate.limits is None or estimate.limits == 0)
    with np.errstate(all="ignore"):
        return np.where(has_error, layout.variances(covariance.matrix) / layout.variances(simple), np.nan)
