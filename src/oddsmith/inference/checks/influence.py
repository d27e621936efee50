"""How much each row weighs on a fit, and how much the terms overlap."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk
from oddsmith.design.layout import Layout
from oddsmith.design.predictors import LinearPredictors
from oddsmith.diagnostics import OddsmithError
from oddsmith.fitting.fitted import Fitted
from oddsmith.inference.prediction.sources import Source
from oddsmith.model.assumptions import Assumption
from oddsmith.model.blocks import Model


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

        W is the expected information, but the observed where a row's predictors depend on its level.
        """
        model = self.model
        distribution = model.distribution
        parts = distribution.parts
        known = np.repeat([part.logged for part in parts], [part.predictors for part in parts])
        for block in model.blocks(chunk):
            with np.errstate(all="ignore"):
                eta = model.linear(block.predictors, self.parameters)
                _, score, information = distribution.derivatives(block.y, eta)
                if not (model.picks_sets or distribution.traits.canonical):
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
        that step in the metric of the information.
        """
        pieces = []
        for predictors, score, information, _ in self.of(chunk):
            spread = predictors.covariances(inverse)
            hat = np.einsum("kjn,jmn->nkm", information, spread)
            left = np.eye(len(score)) - hat
            # A row that alone determines a coefficient cannot be left out.
            alone = ~(np.abs(left[:, 0, 0] if len(score) == 1 else np.linalg.det(left)) > 1e-9)
            left[alone] = np.eye(len(score))
            pull = (
                score / left[:, 0, 0]
                if len(score) == 1
                else np.linalg.solve(left, score.T[..., None])[..., 0].T
            )
            distance = np.einsum("kn,kmn,mn->n", pull, spread, pull)
            pieces.append([np.einsum("nkk->n", hat), np.where(alone, np.nan, distance)])
        return np.concatenate(pieces, axis=1)


def influence(fitted: Fitted) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each row's leverage and Cook's distance, and each term's variance inflation."""
    problem, model = fitted.problem, fitted.model
    source = Source.fitted(problem, "influence")
    if problem.formula.right.groups:
        raise OddsmithError(
            "Leverage and Cook's distance assume independent rows. With group terms, use group_effects."
        )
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
    """Fox and Monette's generalised factor: det(R₁₁) det(R₂₂) / det(R), for the estimates' correlations R.

    Terms are compared within each right-hand side, without its intercepts and any infinite coefficient.
    """
    covariance, hosts = (
        layout.reported(layout.reported(inverse).T),
        {s.part.beside: s.part for s in layout.sections},
    )
    sides: dict[str, dict[str, list[int]]] = {}
    for place, entry in enumerate(layout.coefficients):
        if entry.source is not None and finite[place] and covariance[place, place] > 0:
            side = hosts.get(entry.owner.name, entry.owner).name
            sides.setdefault(side, {}).setdefault(entry.source.label, []).append(place)
    rows = []
    for side, terms in sides.items():
        indices = np.concatenate([*terms.values()])
        own = covariance[np.ix_(indices, indices)]
        correlation = own / np.sqrt(np.outer(own.diagonal(), own.diagonal()))
        try:
            precision = np.linalg.inv(correlation)
        except np.linalg.LinAlgError:
            precision = np.full(own.shape, np.nan)
        start = 0
        for label, members in terms.items():
            span = slice(start, start := start + len(members))
            with np.errstate(all="ignore"):
                logged = sum(np.linalg.slogdet(matrix[span, span])[1] for matrix in (correlation, precision))
                rows.append([side, label, np.exp(logged), len(members), np.exp(logged / (2 * len(members)))])
    return pd.DataFrame(rows, columns=["part", "term", "vif", "df", "adjusted"])
