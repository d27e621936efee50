"""How much each row weighs on a fit, and how much the terms overlap."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from oddsmith import mention
from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk
from oddsmith.design.layout import Layout
from oddsmith.design.predictors import LinearPredictors
from oddsmith.diagnostics import OddsmithError
from oddsmith.families import Counts
from oddsmith.fitting.fitted import Fitted
from oddsmith.inference.prediction.labelled_rows import Source
from oddsmith.model.assumptions import Assumption
from oddsmith.model.blocks import Model

# A row whose 1 - leverage is below this alone determines a coefficient, and cannot be left out.
_SINGULAR = 1e-9


@dataclass(frozen=True, eq=False)
class _Contributions:
    """Each row's score g (K, n) and information W (K, K, n) in its predictors. Theta and sigma count as known.

    Sampling weights `scale` a row, where frequencies only repeat it.
    """

    model: Model
    parameters: Array
    scale: bool

    def of(self, chunk: Chunk) -> Iterator[tuple[LinearPredictors, Array, Array, Array | float]]:
        """Block by block: the predictors, g, W, and how often each row occurs.

        W is the expected information, as in R's glm, but the observed in cumulative models and with a zero part.
        """
        model = self.model
        distribution = model.distribution
        parts = distribution.parts
        known = np.repeat([part.logged for part in parts], [part.predictors for part in parts])
        has_zero_part = isinstance(distribution, Counts) and distribution.has_zero_part
        is_observed = has_zero_part or any(part.ordered for part in parts)
        for block in model.blocks(chunk):
            with np.errstate(all="ignore"):
                eta = model.linear(block.predictors, self.parameters)
                _, score, information = distribution.derivatives(block.y, eta)
                if not (is_observed or distribution.traits.canonical):
                    information = distribution.information(block.y, eta)
            score[known] = information[known] = information[:, known] = 0
            if self.scale:
                yield block.predictors, block.weighted(score), block.weighted(information), 1.0
            else:
                yield block.predictors, score, information, 1.0 if block.weights is None else block.weights

    def half_information(self, chunk: Chunk) -> list[Array]:
        half = np.zeros((self.model.layout.size,) * 2)
        for predictors, _, information, weights in self.of(chunk):
            predictors.add_half_gram(information * weights, half)
        return [half]

    def measures(self, inverse: Array, chunk: Chunk) -> Array:
        """The leverage tr(C W), with C = J V J', and u' C u for u = (1 - W C)⁻¹ g, as (2, n).

        J' u is the score that one Newton step without the row answers, so this is the squared length of
        that step in the metric of the information (Pregibon, 1981).
        """
        pieces = []
        for predictors, score, information, _ in self.of(chunk):
            spread = predictors.covariances(inverse)
            hat = np.einsum("kjn,jmn->nkm", information, spread)
            complement = np.eye(len(score)) - hat
            is_singular = ~(
                np.abs(complement[:, 0, 0] if len(score) == 1 else np.linalg.det(complement)) > _SINGULAR
            )
            complement[is_singular] = np.eye(len(score))
            deleted_score = (
                score / complement[:, 0, 0]
                if len(score) == 1
                else np.linalg.solve(complement, score.T[..., None])[..., 0].T
            )
            distance = np.einsum("kn,kmn,mn->n", deleted_score, spread, deleted_score)
            pieces.append([np.einsum("nkk->n", hat), np.where(is_singular, np.nan, distance)])
        return np.concatenate(pieces, axis=1)


def influence(fitted: Fitted) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each row's leverage and Cook's distance, and each term's variance inflation."""
    problem = fitted.problem
    model = fitted.model
    source = Source.fitted(problem, "influence")
    if problem.formula.right.groups:
        raise OddsmithError(
            "Leverage and Cook's distance assume independent rows. With group terms, use "
            f"{mention.method('group_effects')}."
        )
    problem.assumptions.require(
        "influence", Assumption.MAXIMUM, remedy=f"Leave out {mention.option('correlation')}."
    )
    problem.assumptions.require("influence", Assumption.UNCONDITIONAL)
    problem.assumptions.require("influence", Assumption.FEW_PARAMETERS)
    fitted.require_converged("influence")
    rows = _Contributions(
        model, fitted.estimate.parameters, not problem.assumptions.include(Assumption.EQUAL_SAMPLING)
    )
    (half,) = source.executor.sum(rows.half_information)
    known = model.indices(section.part.logged for section in model.layout.sections)
    space = fitted.estimate.space.holding(known, np.zeros(len(known)))
    inverse = space.inverse(half + half.T)
    pieces = source.executor.map(lambda chunk: rows.measures(inverse, chunk))
    table = source.frame(["leverage", "cooks_distance"], pieces)
    table["cooks_distance"] /= max(len(space.free), 1) * fitted.covariance.dispersion
    return table, _inflation(model.layout, inverse, fitted.limits == 0)


def _inflation(layout: Layout, inverse: Array, finite: Array) -> pd.DataFrame:
    """Fox and Monette's (1992) generalised factor: det(R₁₁) det(R₂₂) / det(R), for the estimates' correlations R.

    Terms are compared within each right-hand side, without its intercepts and any infinite coefficient.
    """
    covariance = layout.reported(layout.reported(inverse).T)
    guests = {section.part.beside: section.part for section in layout.sections}
    sides: dict[str, dict[str, list[int]]] = {}
    for index, entry in enumerate(layout.coefficients):
        if entry.formula_term is not None and finite[index] and covariance[index, index] > 0:
            side = guests.get(entry.model_part.name, entry.model_part).name
            sides.setdefault(side, {}).setdefault(entry.formula_term.label, []).append(index)
    rows = []
    for side, terms in sides.items():
        indices = np.concatenate([*terms.values()])
        block = covariance[np.ix_(indices, indices)]
        correlation = block / np.sqrt(np.outer(block.diagonal(), block.diagonal()))
        try:
            precision = np.linalg.inv(correlation)
        except np.linalg.LinAlgError:
            precision = np.full(block.shape, np.nan)
        start = 0
        for label, members in terms.items():
            span = slice(start, start := start + len(members))
            with np.errstate(all="ignore"):
                log_factor = sum(
                    np.linalg.slogdet(matrix[span, span])[1] for matrix in (correlation, precision)
                )
                rows.append(
                    [side, label, np.exp(log_factor), len(members), np.exp(log_factor / (2 * len(members)))]
                )
    return pd.DataFrame(rows, columns=["part", "term", "vif", "df", "adjusted"])
