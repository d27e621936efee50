"""The default errors of a model-based fit: the information, with the corrections that the model and data need."""

from dataclasses import dataclass

from oddsmith.estimators.estimator import Solution
from oddsmith.model.problem import Problem
from oddsmith.uncertainty.covariance import Covariance, VarianceEstimator
from oddsmith.uncertainty.information import InverseInformation


@dataclass(frozen=True)
class Automatic(VarianceEstimator):
    """`information` is the textbook's choice for the estimator, which serves where nothing needs correcting."""

    information: InverseInformation

    def covariance(self, problem: Problem, solution: Solution) -> Covariance:
        return self.information.covariance(problem, solution)
