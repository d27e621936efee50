"""How a fit's parameters vary from sample to sample together with averages over its rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy.linalg

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk, Executor
from oddsmith.design.predictors import LinearPredictors
from oddsmith.model.blocks import Model
from oddsmith.model.sample_design import SampleDesign
from oddsmith.uncertainty.survey.totals import (
    Contributions,
    ContributionsOf,
    linearised_totals,
    replicate_totals,
)


@dataclass(frozen=True, eq=False)
class Scores:
    """The rows' unweighted scores at an estimate. It holds no rows, so that it can be sent to them."""

    model: Model
    parameters: Array

    def __call__(self, chunk: Chunk) -> Iterator[Contributions]:
        for start, stop in self.model.spans(len(chunk)):
            yield self.of_rows(chunk, start, stop)

    def of_rows(self, chunk: Chunk, start: int, stop: int) -> Contributions:
        block = self.model.block(chunk, start, stop)
        with np.errstate(all="ignore"):
            eta = self.model.linear(block.predictors, self.parameters)
            gradients = self.model.distribution.derivatives(block.y, eta, 1)[1]
        return Contributions(slice(start, stop), block.predictors, gradients)


class Influence(ABC):
    @abstractmethod
    def joint_covariance(self, executor: Executor, contributions_of: ContributionsOf, width: int) -> Array:
        """That of the P parameters and then of `width` weighted totals over the fitted rows, which are all 0."""


@dataclass(frozen=True, eq=False)
class LinearisedInfluence(Influence):
    """The parameters move by the inverse information, `bread`, times the total of the scores."""

    design: SampleDesign
    scores: Scores
    bread: Array

    def joint_covariance(self, executor: Executor, contributions_of: ContributionsOf, width: int) -> Array:
        scores = self.scores
        size = len(self.bread)

        def with_scores(chunk: Chunk) -> Iterator[Contributions]:
            for part in contributions_of(chunk):
                of_rows = scores.of_rows(chunk, part.rows.start, part.rows.stop)
                further = [(matrix, size + start) for matrix, start in part.predictors.matrices]
                predictors = LinearPredictors([*of_rows.predictors.matrices, *further], {}, size + width)
                yield Contributions(part.rows, predictors, np.vstack([of_rows.vectors, part.vectors]))

        meat = linearised_totals(self.design, executor, with_scores, size + width).covariance
        bread = scipy.linalg.block_diag(self.bread, np.eye(width))
        return bread @ meat @ bread


@dataclass(frozen=True, eq=False)
class ReplicatedInfluence(Influence):
    """The `deviations` (R, P) of the named replicates from the full estimate, with their `scales` (R,)."""

    names: tuple[str, ...]
    weight_scale: float
    scales: Array
    deviations: Array

    def joint_covariance(self, executor: Executor, contributions_of: ContributionsOf, width: int) -> Array:
        totals = self.weight_scale * replicate_totals(self.names, executor, contributions_of, width)
        deviations = np.hstack([self.deviations, totals])
        return deviations.T * self.scales @ deviations
