"""A separate binary model for each level against all the others: P(y = j) = F(eta_j)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from oddsmith.data.columns import Array, Level
from oddsmith.design.parts import Part
from oddsmith.diagnostics import listing
from oddsmith.families.base import Family, Kernel, Traits
from oddsmith.families.binomial import Binary
from oddsmith.families.categorical import Categorical, binary_recession, log_coefficient, saturated_counts
from oddsmith.families.level_sums import sum_over_levels
from oddsmith.families.links import Link, tails
from oddsmith.families.outcomes import Outcome, arrange_levels, refuse_offsets, require_few_levels
from oddsmith.families.wording import Wording, describe_levels
from oddsmith.formula import RightHandSide
from oddsmith.runtime import compiled


@dataclass(frozen=True)
class OneVsRest(Family):
    """One binary model per level. Predicted probabilities are scaled to sum to one."""

    link: str = "logit"
    levels: Sequence[Level] | None = None

    def __post_init__(self) -> None:
        Link.latent(self.link)

    def bind(
        self, outcome: Outcome, right: RightHandSide, sides: Mapping[str, RightHandSide]
    ) -> "SeparateBinaries":
        require_few_levels(outcome, "one-vs-rest")
        refuse_offsets(right, "one-vs-rest")
        levels = arrange_levels(outcome, self.levels)
        link = Link(self.link)
        part = Part("main", right, tuple(map(str, levels)), ratio=link.ratio)
        return SeparateBinaries(replace(outcome, levels=levels), (part,), link)


@compiled
def _single_kernel(
    settings: Array, y: Array, eta: Array, order: int, value: Array, gradient: Array, curvature: Array
) -> None:
    value.fill(0.0)
    curvature.fill(0.0)
    work = np.empty((3, len(value)))
    signs, terms, unwanted = work[0], work[1], work[2]
    for k in range(len(eta)):
        for i in range(len(value)):
            signs[i] = 1.0 if y[0, i] == k else -1.0
        tails(settings[0], signs, eta[k], terms, gradient[k], curvature[k, k] if order > 1 else unwanted)
        for i in range(len(value)):
            value[i] += terms[i]


@compiled
def _grouped_kernel(
    settings: Array, y: Array, eta: Array, order: int, value: Array, gradient: Array, curvature: Array
) -> None:
    sum_over_levels(_single_kernel, settings, y, eta, order, value, gradient, curvature)


@dataclass(frozen=True, eq=False)
class SeparateBinaries(Categorical):
    """Each sum over the levels is the binary model's, with the K predictors laid end to end as its rows."""

    link: Link

    @property
    def kernel(self) -> Kernel:
        return _grouped_kernel if self.outcome.grouped else _single_kernel

    @property
    def options(self) -> Sequence[int]:
        return self.link.code, *self._identity_map()

    @cached_property
    def traits(self) -> Traits:
        return Traits(joint=False, firth=True, restarts=self.link.restarts)

    @cached_property
    def _binary(self) -> Binary:
        return Binary(Outcome(self.outcome.name, (False, True)), (Part("main"),), self.link)

    def start(self, y: Array, weights: Array, offset: Array | float) -> list[Array | float]:
        return [self.link.quantile(self.shares(y, weights))]

    def _against_rest(self, y: Array) -> Array:
        """The count of each level, and of all the others, (2, levels, n)."""
        counts = self.counts(y)
        return np.array([counts, counts.sum(axis=0) - counts])

    def constant(self, y: Array) -> Array:
        return log_coefficient(self._against_rest(y)).sum(axis=0)

    def saturated(self, y: Array, eta: Array) -> Array:
        return saturated_counts(self._against_rest(y)).sum(axis=0)

    def expected_information(self, y: Array, full: Array) -> Array:
        """Each model's own, on the diagonal. The covariances between the models' gradients are left out."""
        diagonal = self._binary.expected_information(np.zeros((1, full.size)), full.reshape(1, -1))
        return np.eye(len(full))[:, :, None] * diagonal.reshape(full.shape) * self.trials(y)

    def information_slope(self, y: Array, eta: Array, spread: Array) -> Array:
        variances = spread.diagonal().T.reshape(1, 1, -1)
        slopes = self._binary.information_slope(np.zeros((1, eta.size)), eta.reshape(1, -1), variances)
        return slopes.reshape(eta.shape) * self.trials(y)

    def response(self, output: int, eta: Array) -> tuple[Array, Array]:
        """F(eta_j) over the sum of F(eta_k)."""
        logs, slopes, _ = self._binary.at_level(1, eta.reshape(1, -1), 1)
        logs = logs.reshape(eta.shape)
        is_output = (np.arange(len(eta)) == output)[:, None]
        with np.errstate(invalid="ignore"):
            shares = np.exp(logs - logs.max(axis=0))
            shares /= shares.sum(axis=0)
            slopes = np.where(shares > 0, slopes.reshape(eta.shape), 0.0)
            return shares[output], shares[output] * (is_output - shares) * slopes

    def recession(self, y: Array) -> tuple[Array, Array]:
        events, failures = self._against_rest(y) > 0
        return binary_recession(np.eye(len(self.levels)), events, failures)

    @property
    def wording(self) -> Wording:
        def meaning(part: Part, copy: int) -> str:
            return f"{self.link.chance} of {self.outcome.at(part.sets[copy])} rather than any other level"

        return Wording(
            f"One-vs-rest binomial regressions, {self.link.name} link",
            meaning,
            [("Levels", f"{listing(self.levels)}; each against all the others")],
            partial(describe_levels, self.outcome),
        )
