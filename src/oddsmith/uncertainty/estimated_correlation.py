"""The default errors of GEE: the bias-reduced sandwich, widened where the correlation's estimation matters."""

from dataclasses import dataclass, replace

from oddsmith.estimators.estimator import Solution
from oddsmith.model.problem import Problem
from oddsmith.uncertainty.covariance import Covariance
from oddsmith.uncertainty.sandwich.estimator import Sandwich


@dataclass(frozen=True)
class WithEstimatedCorrelation(Sandwich):
    """A V A', where V is the sandwich and A the working correlation's `amplification`."""

    def covariance(self, problem: Problem, solution: Solution) -> Covariance:
        covariance = super().covariance(problem, solution)
        assert solution.correlation is not None
        amplification = solution.correlation.amplification
        matrix = covariance.matrix
        method = "bias-reduced (CR2) with Bell and McCaffrey's df"
        if amplification is not None:
            matrix = amplification @ matrix @ amplification.T
            method += ", allowing for the estimated correlations"
        description = f'clustered by {self._names()}, {method}; vcov="CR0" gives the usual ones'
        return replace(covariance, matrix=matrix, description=description)
