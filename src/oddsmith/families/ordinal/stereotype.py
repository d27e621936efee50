"""Anderson's (1984) model: log(P(y = j) / P(lowest level)) = intercept_j + score_j x'b.

The end scores are fixed at 0 and 1. The predictors are the index, the intercepts and the free scores.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.parts import Centring, Part, Remarks, Role
from oddsmith.diagnostics import OddsmithError
from oddsmith.families.base import Traits
from oddsmith.families.level_sums import sum_over_levels
from oddsmith.families.links import Link
from oddsmith.families.ordinal.cuts import Ordered
from oddsmith.families.outcomes import Outcome
from oddsmith.families.softmax import softmax
from oddsmith.families.wording import Wording
from oddsmith.formula import RightHandSide
from oddsmith.runtime import compiled

# The product of the scores and the index can have local maxima.
_RESTARTS = 4


@compiled
def _single_kernel(
    settings: Array, y: Array, eta: Array, order: int, value: Array, gradient: Array, curvature: Array
) -> None:
    levels = settings[1]
    n = len(value)
    top = levels - 1
    p = np.zeros((levels, n))
    q = np.empty((levels, n))
    scores = np.zeros((levels, n))
    mean = np.zeros(n)
    for j in range(1, levels):
        for i in range(n):
            scores[j, i] = eta[top + j, i] if j < top else 1.0
            p[j, i] = eta[j, i] + scores[j, i] * eta[0, i]
    softmax(p, y[0], value, q)
    for j in range(1, levels):
        for i in range(n):
            mean[i] += p[j, i] * scores[j, i]
    for i in range(n):
        # The row's score less the mean, in a form that does not cancel when its level is almost certain.
        gradient[0, i] = 0.0
        for j in range(levels):
            gradient[0, i] += p[j, i] * (scores[int(y[0, i]), i] - scores[j, i])
        if order > 1:
            curvature[0, 0, i] = p[0, i] * mean[i] ** 2
    for j in range(1, levels):
        for i in range(n):
            gradient[j, i] = q[j, i] if y[0, i] == j else -p[j, i]
            if j < top:
                gradient[top + j, i] = gradient[j, i] * eta[0, i]
        if order < 2:
            continue
        for i in range(n):
            deviation = p[j, i] * (scores[j, i] - mean[i])
            curvature[0, 0, i] += deviation * (scores[j, i] - mean[i])
            curvature[0, j, i] = curvature[j, 0, i] = deviation
            if j < top:
                curvature[0, top + j, i] = curvature[top + j, 0, i] = deviation * eta[0, i] - gradient[j, i]
        for m in range(1, levels):
            for i in range(n):
                curvature[j, m, i] = covariance = p[j, i] * (q[j, i] if m == j else -p[m, i])
                if m < top:
                    curvature[j, top + m, i] = curvature[top + m, j, i] = covariance * eta[0, i]
                    if j < top:
                        curvature[top + j, top + m, i] = covariance * eta[0, i] ** 2


@compiled
def _summed_kernel(
    settings: Array, y: Array, eta: Array, order: int, value: Array, gradient: Array, curvature: Array
) -> None:
    sum_over_levels(_single_kernel, settings, y, eta, order, value, gradient, curvature)


class Stereotype(Ordered):
    single_kernel = _single_kernel
    summed_kernel = _summed_kernel
    takes = ()

    @classmethod
    def parts_for(
        cls,
        outcome: Outcome,
        right: RightHandSide,
        sides: Mapping[str, RightHandSide],
        link: Link,
        thresholds: str = "flexible",
    ) -> tuple[Part, ...]:
        labels = tuple(map(str, outcome.levels[1:]))
        index = Part(
            "main",
            right,
            role=Role.SCORED_LOCATION if len(labels) > 1 else Role.LOCATION,
            intercept=False,
            centring=Centring.WHERE_NEEDED,
            ratio=link.ratio,
            remarks=Remarks(centred="The intercepts are those at a typical value, not at zero."),
        )
        parts = index, Part("intercept", sets=labels)
        if len(labels) == 1:
            return parts
        if not right.terms and not right.offsets:
            raise OddsmithError("A stereotype model needs a predictor to estimate its scores. Add one.")
        return (*parts, Part("score", sets=labels[:-1], role=Role.SCORE, parameter="score"))

    @cached_property
    def traits(self) -> Traits:
        scores = 0 if self.main.side.offsets else len(self.levels) - 2
        return replace(super().traits, firth=False, restarts=_RESTARTS, unidentified_at_null=scores)

    def start(self, y: Array, weights: Array, offset: Array | float) -> list[Array | float]:
        logs = np.log(self.shares(y, weights))
        scores = np.linspace(0, 1, len(self.levels))
        starts: list[Array | float] = [0.0, (logs - logs[0] - scores * np.mean(offset))[1:], scores[1:-1]]
        return starts[: len(self.parts)]

    @property
    def wording(self) -> Wording:
        lowest, *_, highest = self.levels
        return self._wording(
            "Stereotype ordinal logistic regression",
            lambda part, copy: f"odds of {self.outcome.at(highest)} rather than {lowest}",
            ("Scores", f"0 for {lowest} and 1 for {highest}, which the ratios compare"),
        )
