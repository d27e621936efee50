"""The estimating equations U = Σ_g D_g' V_g⁻¹ (y_g - μ_g) = 0, with D = ∂μ/∂b and V = A^½ R A^½.

A holds the rows' variances, and R is the working correlation. With w a row's expected information in its linear
predictor, A^-½ D has the rows √w x, and Pearson's residual is the row's score over √w. So the family supplies
all but R. Once both are whitened, U and its information are those of least squares.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.predictors import LinearPredictors
from oddsmith.estimators.gee.panel import Membership, PanelPart
from oddsmith.estimators.gee.structures import Residuals, Structure
from oddsmith.estimators.units import UnitBlock
from oddsmith.model.blocks import Block, Model


@dataclass(frozen=True, eq=False)
class Equations:
    """The equations at these `parameters`. They hold no rows, so that they can be sent to them.

    Only the mean's coefficients take part. A linear model's sigma has the equation of independent rows.
    """

    model: Model
    parameters: Array
    structure: Structure

    @property
    def width(self) -> int:
        """The number of the mean's coefficients, which come first."""
        return self.model.layout.sections[0].stop

    def residuals(self, part: PanelPart) -> Residuals:
        values = [self._standardised(block)[1] for block, _ in part.blocks(self.model)]
        return Residuals(np.concatenate(values), part.membership)

    def cross_products(self, part: PanelPart) -> list[Array]:
        """Those of the whitened design and residual, (P + 1, P + 1): the information, with U beside it."""
        total = np.zeros((self.width + 1, self.width + 1))
        for block, membership in part.blocks(self.model):
            rows = self._whitened(block, membership)
            if block.weights is not None:
                rows *= np.sqrt(block.weights)[:, None]
            total += rows.T @ rows
        return [total]

    def units(self, part: PanelPart) -> Iterator[UnitBlock]:
        """The clusters as the units of a sandwich."""
        for block, membership in part.blocks(self.model):
            rows = self._whitened(block, membership)
            weights = block.weighted(np.ones(len(block)))
            units = UnitBlock.of_design(rows[:, :-1].T, weights * rows[:, -1], weights, membership.starts)
            yield units if self.model.distribution.linear_model is None else self._with_sigma(units, block)

    def _standardised(self, block: Block) -> tuple[Array, Array]:
        """√w and Pearson's residual, each (n,). The residual is NaN where the mean is impossible."""
        distribution = self.model.distribution
        with np.errstate(all="ignore"):
            eta = self.model.linear(block.predictors, self.parameters)
            value, gradient, _ = distribution.derivatives(block.y, eta, 1)
            roots = np.sqrt(distribution.expected_information(block.y, eta)[0, 0])
            # Far in a tail, a row that is predicted rightly has no information and no residual.
            residuals = np.where(roots > 0, gradient[0] / roots, 0.0)
        return roots, np.where(np.isfinite(value), residuals, np.nan)

    def _whitened(self, block: Block, membership: Membership) -> Array:
        """(n, P + 1): the design, with the residual as its last column."""
        roots, residuals = self._standardised(block)
        rows = np.zeros((len(block), self.width + 1))
        design, _ = block.predictors.matrices[0]
        design.add_by_group(roots, np.arange(len(block)), 0, rows)
        rows[:, -1] = residuals
        self.structure.whiten(rows, membership)
        return rows

    def _with_sigma(self, units: UnitBlock, block: Block) -> UnitBlock:
        """With log sigma as a second predictor, whose rows are not whitened."""
        assert units.information is not None
        _, gradients = self.model.score(block, self.parameters)
        information = block.weighted(self.model.expected_information(block, self.parameters)[1])
        information[0, 0] = units.information[0, 0]
        matrices = [units.predictors.matrices[0], block.predictors.matrices[1]]
        return replace(
            units,
            predictors=LinearPredictors(matrices, {}, block.predictors.size),
            gradients=np.array([units.gradients[0], block.weighted(gradients[1])]),
            information=information,
        )
