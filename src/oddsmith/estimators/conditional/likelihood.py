"""The conditional likelihood, with and without Firth's penalty, in the form that the solvers and tests take."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk
from oddsmith.design.matrix import Matrix
from oddsmith.design.predictors import LinearPredictors
from oddsmith.design.sets import SetChunk
from oddsmith.estimators.conditional.blocks import design_blocks, set_blocks
from oddsmith.estimators.firth import JeffreysPenalised
from oddsmith.estimators.log_likelihood import LogLikelihood, in_limit
from oddsmith.estimators.objective import Deviances, Estimate, Objective
from oddsmith.model.blocks import Block, Model
from oddsmith.model.likelihood import Likelihood
from oddsmith.optimize.optimum import Evaluation
from oddsmith.optimize.subspace import Subspace

# The most that a central difference moves a predictor. Third moments are then exact to about nine digits.
_DIFFERENCE_STEP = 1e-4


class CaseControlPairs(Model):
    """A model of sets, as the search for separation sees it: each case less each control is an event.

    A set's likelihood never falls along a direction just when no case loses ground to a control. Those are the
    directions of recession of a logistic regression on the differences.
    """

    def blocks(self, chunk: Chunk) -> Iterator[Block]:
        for sets in design_blocks(self, self.layout.sections[0].columns, chunk):
            for differences in sets.differences():
                predictors = LinearPredictors([(Matrix.of_dense(differences.T), 0)], {}, self.layout.size)
                yield Block(chunk.values, 0, np.ones((1, len(differences))), None, predictors, slice(0))


@dataclass(frozen=True, eq=False)
class ConditionalLikelihood(Likelihood):
    """Σ w (Σ y_i η_i - log B(m)) over the sets. The executor's chunks are `SetChunk`s.

    `log_multiplicity` counts the ways in which grouped trials can have their numbers of cases.
    """

    log_multiplicity: float = 0.0

    def __call__(self, coefficients: Array, order: int) -> Evaluation:
        model = self.model
        size = model.layout.size

        def of_chunk(chunk: Chunk) -> tuple[float, Array, Array]:
            value = 0.0
            score = np.zeros(size)
            information = np.zeros((size, size) if order > 1 else 0)
            with np.errstate(all="ignore"):
                for block in set_blocks(model, chunk):
                    eta = block.linear(coefficients)
                    moments = block.moments(eta, block.design if order > 1 else None)
                    by_set = np.add.reduceat(block.y * eta, block.starts[:-1]) - moments.log_totals
                    value += by_set.sum() if block.weights is None else by_set @ block.weights
                    score += block.weighted(block.y - moments.probabilities) @ block.design
                    if order > 1:
                        information += block.design.T @ block.weighted(moments.covariances)
            return value, score, information

        value, score, information = self.executor.sum(of_chunk)
        return Evaluation(float(value), score, (information + information.T) / 2 if order > 1 else None)

    def expected_information(self, coefficients: Array) -> tuple[float, Array]:
        """It equals the observed, which does not depend on which rows are the cases."""
        evaluation = self(coefficients, 2)
        assert evaluation.information is not None
        return evaluation.value, evaluation.information

    def deviance(self, coefficients: Array) -> float:
        """Against a model that picks out every case. Grouped trials count singly."""
        return max(-2 * self(coefficients, 1).value, 0.0)

    @property
    def constant(self) -> float:
        return self.log_multiplicity


@dataclass(frozen=True, eq=False)
class _ConditionalObjective(Objective):
    """What the objectives with and without a penalty share."""

    def maximise(
        self, space: Subspace | None = None, start: Array | None = None, guess: Array | None = None
    ) -> Estimate:
        """The likelihood is concave and has no intercept, so the search starts from zero."""
        start = np.zeros(self.likelihood.model.layout.size) if start is None else start
        return super().maximise(space, start, guess)  # type: ignore[safe-super]

    def deviances(self, estimate: Estimate) -> Deviances:
        """The null model has only the offsets. Each set loses a degree of freedom to its total."""

        def free_rows(chunk: Chunk) -> list[float]:
            assert isinstance(chunk, SetChunk)
            return [chunk.set_weights @ (np.diff(chunk.starts) - 1)]

        likelihood = self.likelihood
        size = likelihood.model.layout.size
        null_df = float(likelihood.executor.sum(free_rows)[0])
        residual = in_limit(likelihood, estimate.direction).deviance(estimate.parameters)
        return Deviances(residual, null_df - size, likelihood.deviance(np.zeros(size)), null_df)


@dataclass(frozen=True, eq=False)
class ConditionalLogLikelihood(_ConditionalObjective, LogLikelihood):
    """The logarithm of a `ConditionalLikelihood`."""

    @property
    def kind(self) -> str:
        return "exact conditional likelihood"


@dataclass(frozen=True, eq=False)
class PenalisedConditional(_ConditionalObjective, JeffreysPenalised):
    """The same with Firth's penalty (Heinze and Puhr, 2010)."""

    @property
    def kind(self) -> str:
        return "exact conditional likelihood with Firth's penalty"

    def _score(self, parameters: Array, covariance: Array) -> Array:
        """The score plus ½ Σ κ₃(T, u'T, u'T), over the columns u of a root of the covariance.

        The third cumulant κ₃(y_i, u'T, u'T) is the derivative of Cov[y_i, u'T] along u.
        """
        model = self.likelihood.model
        eigenvalues, eigenvectors = np.linalg.eigh(covariance)
        root = eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))

        def of_chunk(chunk: Chunk) -> list[Array]:
            score = np.zeros(len(parameters))
            for block in set_blocks(model, chunk):
                eta = block.linear(parameters)
                residuals = block.y - block.moments(eta).probabilities
                for along in root.T @ block.design.T:
                    step = _DIFFERENCE_STEP / (np.abs(along).max() or 1.0)
                    above = block.moments(eta + step * along, along[:, None].copy()).covariances
                    below = block.moments(eta - step * along, along[:, None].copy()).covariances
                    residuals += (above - below)[:, 0] / (4 * step)
                score += block.weighted(residuals) @ block.design
            return [score]

        return self.likelihood.executor.sum(of_chunk)[0]
