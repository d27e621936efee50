"""log(P(y = j) / P(lowest level)) = intercept_j + score_j x'b, with the end scores fixed at 0 and 1.

The predictors are the index, the intercepts and the free scores.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.parts import Part
from oddsmith.diagnostics import OddsmithError
from oddsmith.families.links import Link
from oddsmith.families.ordinal.cuts import Ordered
from oddsmith.families.outcomes import Outcome
from oddsmith.families.softmax import softmax
from oddsmith.formula import RightHandSide
from oddsmith.runtime import compiled


@compiled
def _kernel(
    settings: Array, y: Array, eta: Array, order: int, value: Array, gradient: Array, curvature: Array
) -> None:
    levels, n = settings[1], len(y)
    top = levels - 1
    p, q, scores, mean = np.zeros((levels, n)), np.empty((levels, n)), np.zeros((levels, n)), np.zeros(n)
    for j in range(1, levels):
        for i in range(n):
            scores[j, i] = eta[top + j, i] if j < top else 1.0
            p[j, i] = eta[j, i] + scores[j, i] * eta[0, i]
    softmax(p, y, value, q)
    for j in range(1, levels):
        for i in range(n):
            mean[i] += p[j, i] * scores[j, i]
    for i in range(n):
        # The row's score less the mean, in a form that does not cancel when its level is almost certain.
        gradient[0, i] = 0.0
        for j in range(levels):
            gradient[0, i] += p[j, i] * (scores[int(y[i]), i] - scores[j, i])
        if order > 1:
            curvature[0, 0, i] = p[0, i] * mean[i] ** 2
    for j in range(1, levels):
        for i in range(n):
            gradient[j, i] = q[j, i] if y[i] == j else -p[j, i]
            if j < top:
                gradient[top + j, i] = gradient[j, i] * eta[0, i]
        if order < 2:
            continue
        for i in range(n):
            lean = p[j, i] * (scores[j, i] - mean[i])
            curvature[0, 0, i] += lean * (scores[j, i] - mean[i])
            curvature[0, j, i] = curvature[j, 0, i] = lean
            if j < top:
                curvature[0, top + j, i] = curvature[top + j, 0, i] = lean * eta[0, i] - gradient[j, i]
        for m in range(1, levels):
            for i in range(n):
                curvature[j, m, i] = bend = p[j, i] * (q[j, i] if m == j else -p[m, i])
                if m < top:
                    curvature[j, top + m, i] = curvature[top + m, j, i] = bend * eta[0, i]
                    if j < top:
                        curvature[top + j, top + m, i] = bend * eta[0, i] ** 2


class Stereotype(Ordered):
    kernel = _kernel
    takes = ()

    @classmethod
    def parts_for(
        cls, outcome: Outcome, right: RightHandSide, sides: Mapping[str, RightHandSide], link: Link
    ) -> tuple[Part, ...]:
        labels = tuple(map(str, outcome.levels[1:]))
        index = Part("main", right, intercept=False, ratio=link.ratio, multiplies=len(labels) > 1)
        recentred = "The intercepts are those at a typical value, not at zero."
        parts = replace(index, farthest=1000, recentred=recentred), Part("intercept", sets=labels)
        if len(labels) == 1:
            return parts
        if not right.terms and not right.offsets:
            raise OddsmithError("A stereotype model needs a predictor to estimate its scores. Add one.")
        return (*parts, Part("score", sets=labels[:-1], parameter="score", delayed=True, multiplies=True))

    def meaning(self, part: Part, copy: int) -> str:
        return f"odds of {self.outcome.at(self.levels[-1])} rather than {self.levels[0]}"

    @property
    def title(self) -> str:
        return "Stereotype ordinal logistic regression"

    def facts(self) -> list[tuple[str, str]]:
        lowest, highest = self.levels[0], self.levels[-1]
        return [*super().facts(), ("Scores", f"0 for {lowest} and 1 for {highest}, which the ratios compare")]

    @property
    def idle(self) -> int:
        return 0 if self.parts[0].side.offsets else len(self.levels) - 2

    @property
    def restarts(self) -> int:
        return 4

    @property
    def has_firth(self) -> bool:
        return False

    def start(self, y: Array, weights: Array, offset: Array | float) -> list[Any]:
        logs, scores = np.log(self.shares(y, weights)), np.linspace(0, 1, len(self.levels))
        return [0.0, (logs - logs[0] - scores * np.mean(offset))[1:], scores[1:-1]][: len(self.parts)]
