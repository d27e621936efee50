"""The referee's likelihood of a multilevel model, from dense matrices and plain sums."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy import linalg, special

from validation.laws import Array
from validation.referee import Referee, curvature


def _root(covariance: Array) -> Array:
    """The lower Cholesky factor of one or two effects' covariance, which may be singular."""
    first = np.sqrt(covariance[0, 0])
    if len(covariance) == 1:
        return np.array([[first]])
    lean = covariance[1, 0] / first if first else 0.0
    return np.array([[first, 0], [lean, np.sqrt(max(covariance[1, 1] - lean**2, 0))]])


class Marginal:
    """REML for a Gaussian model, the exact integral where R has quadrature, and else Laplace's method."""

    def __init__(self, referee: Referee, spreads: Mapping[str, Array]) -> None:
        rows, self.referee = referee.rows, referee
        self.roots = {group: _root(covariance) for group, covariance in spreads.items()}
        self.members = {
            group: pd.get_dummies(rows.groupby(group.split(":")).ngroup()).to_numpy(float)
            for group in spreads
        }
        self.terms = np.column_stack([np.ones(len(rows)), rows["z"]])
        self.mode = np.zeros(sum(self.members[group].shape[1] * len(own) for group, own in spreads.items()))

    def _rows(self, eta: Mapping[str, Array], effects: Array) -> Array:
        """Each row's log-likelihood at several values of its effect, (values, rows)."""
        count, referee = len(effects), self.referee
        tiled = {name: np.tile(own, count) for name, own in eta.items()}
        tiled["main"] = (eta["main"] + effects).ravel()
        return referee.law.loglik(np.tile(referee.y, count), tiled).reshape(count, -1)

    def loglik(self, point: Array, roots: Mapping[str, Array] | None = None) -> float:
        roots, eta = roots or self.roots, self.referee.predictors(point)
        if self.referee.case.has_quadrature:
            grid = np.linspace(-6, 6, 241)[:, None]
            joint = self._rows(eta, roots["g"][0, 0] * grid) @ self.members["g"] - grid**2 / 2
            return float((special.logsumexp(joint, axis=0) + np.log(0.05 / np.sqrt(2 * np.pi))).sum())
        z = np.hstack(
            [
                self.members[group] * loading[:, None]
                for group, root in roots.items()
                for loading in (self.terms[:, : len(root)] @ root).T
            ]
        )
        for _ in range(100):
            effects = z @ self.mode + 0.02 * np.arange(-2, 3)[:, None]
            far_below, below, at, above, far_above = self._rows(eta, effects)
            slopes = (8 * (above - below) - (far_above - far_below)) / (12 * 0.02)
            weights = (30 * at - 16 * (above + below) + far_above + far_below) / (12 * 0.02**2)
            precision = z.T @ (weights[:, None] * z) + np.eye(len(self.mode))
            step = np.linalg.solve(precision, z.T @ slopes - self.mode)
            if not np.abs(step).max() > 1e-8:
                break
            self.mode = self.mode + step / max(1, np.abs(step).max())
        value = at.sum() - self.mode @ self.mode / 2 - np.linalg.slogdet(precision)[1] / 2
        if self.referee.law.kind == "gaussian":
            value -= np.linalg.slogdet(self._least_squares(z, weights, precision) / (2 * np.pi))[1] / 2
        return float(value)

    def _least_squares(self, z: Array, weights: Array, precision: Array) -> Array:
        """X' V⁻¹ X, by Woodbury's identity. Sigma is the last coefficient."""
        x = self.referee.design[0, :, :-1]
        weighted = weights[:, None] * x
        return x.T @ weighted - weighted.T @ z @ linalg.solve(precision, z.T @ weighted, assume_a="pos")

    def std_errors(self, point: Array) -> pd.Series:
        """From the curvature in all parameters but the variances at 0. As in lmer, a Gaussian holds them all."""
        referee, size = self.referee, len(point)
        varying = {} if referee.law.kind == "gaussian" else self.roots
        free = [
            (group, *place) for group, root in varying.items() for place in np.argwhere(np.abs(root) > 1e-6)
        ]

        def moved(move: Array) -> float:
            roots = {group: root.copy() for group, root in self.roots.items()}
            for (group, j, k), change in zip(free, move[size:], strict=True):
                roots[group][j, k] += change
            return self.loglik(point + referee.whitening @ move[:size], roots)

        return referee.std_errors(curvature(moved, size + len(free), 5e-3))
