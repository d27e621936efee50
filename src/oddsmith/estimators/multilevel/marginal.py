"""The likelihood with the group effects integrated out, as an objective."""

import operator
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.data.partitions import Partitions
from oddsmith.estimators.multilevel.curvature import linear_information, rough_information
from oddsmith.estimators.multilevel.laplace import log_likelihood
from oddsmith.estimators.multilevel.modes import Mode, Start, find_mode, settled_mode, warm_mode
from oddsmith.estimators.multilevel.search import maximise
from oddsmith.estimators.multilevel.shard import Shard
from oddsmith.estimators.multilevel.structure import Structure
from oddsmith.estimators.objective import Estimate, Objective
from oddsmith.model.blocks import Model
from oddsmith.optimize.optimum import Evaluation
from oddsmith.optimize.subspace import Subspace
from oddsmith.runtime import in_threads

# Numbers and arrays that are to be summed over the shards, of which the first is the log-likelihood.
Measure: TypeAlias = Callable[[Shard, Model, Mode], Sequence[Any]]

# The step of the gradient's differences, in standard errors. A shorter one would let rounding error, and so the
# order of the rows, reach a standard error's ninth digit.
_STEP = 1e-4
# The error in log det that changes the information by 0.01%, and a standard error by half that.
_SLACK = 1e-4 * _STEP**2


@dataclass(frozen=True, eq=False)
class Marginal(Objective):
    """The parameters are the layout's working coefficients, then the structure's variance parameters.

    `points` is the number of quadrature points for each effect; 1 is Laplace's approximation. `fewer`
    may be enough for the information, which needs only a relative accuracy.
    """

    structure: Structure
    shards: Partitions[Shard]
    points: int = 1
    fewer: int | None = field(default=None, kw_only=True)
    # Each stage of a search begins where the last one ended. Copies share this, so the key tells them apart.
    _recent: deque[tuple[object, Evaluation]] = field(
        default_factory=lambda: deque(maxlen=3), kw_only=True, repr=False
    )

    @property
    def kind(self) -> str:
        if self.points == 1:
            return "maximum likelihood, Laplace approximation"
        return f"maximum likelihood, adaptive quadrature with {self.points} points"

    @property
    def size(self) -> int:
        return self.likelihood.model.layout.size + self.structure.size

    def towards(self, direction: Array | None) -> "Marginal":
        """The objective of the limit along a separating direction."""
        model = replace(self.likelihood.model, direction=direction)
        return self if direction is None else replace(self, likelihood=replace(self.likelihood, model=model))

    def __call__(self, parameters: Array, order: int) -> Evaluation:
        """The log-likelihood without the likelihood's `constant`. The information is by differences."""
        if order == 2:
            guide = self.rough(parameters, 2)
            if self.fewer is None:
                return self._with_differences(parameters, guide.information)
            coarse = replace(self, points=self.fewer)._with_differences(parameters, guide.information)
            return replace(guide, information=coarse.information)
        return replace(self.rough(parameters, 1), information=None)

    def rough(self, parameters: Array, order: int) -> Evaluation:
        """An evaluation whose information is only a guide, but costs little."""
        key, measure = (self.kind, self.likelihood.model, self.shards, parameters.tobytes()), self._measure
        for known, evaluation in tuple(self._recent):
            if known == key and (order < 2 or evaluation.information is not None):
                return evaluation
        if order < 2:
            evaluation = self._evaluation(self.summed(measure, parameters))
        else:
            sums = self.summed(lambda *given: (*measure(*given), rough_information(*given)), parameters)
            evaluation = replace(self._evaluation(sums and sums[:-1]), information=sums[-1] if sums else None)
        self._recent.append((key, evaluation))
        return evaluation

    def _with_differences(self, parameters: Array, guide: Array | None) -> Evaluation:
        """The evaluation of order 2, given roughly its information."""
        if guide is None:
            return self._evaluation(None)
        scales = np.sqrt(np.abs(guide.diagonal())) + 1e-300
        steps = _STEP / np.maximum(scales, 1 / np.maximum(np.abs(parameters), 1))
        moves = np.diag(steps)[self._differenced]
        here, *others = map(self._evaluation, self._around(self._measure, parameters, moves))
        slopes = np.zeros((self.size, self.size))
        slopes[self._differenced] = [here.gradient - other.gradient for other in others]
        slopes /= steps[:, None]
        # Of the two differences for an entry, trust the one whose step was the longer in standard errors.
        trust = np.zeros((self.size, 1))
        trust[self._differenced, 0] = (steps * scales / _STEP)[self._differenced] ** 2 + 1e-300
        information = (trust * slopes + (trust * slopes).T) / np.maximum(trust + trust.T, 1e-300)
        known = ~self._differenced & ~self._differenced[:, None]
        return replace(here, information=np.where(known, guide, information))

    def maximise(
        self, space: Subspace | None = None, start: Array | None = None, guess: Array | None = None
    ) -> Estimate:
        return maximise(self, space or Subspace.whole(self.size), start, guess)

    def summed(self, measure: Measure, parameters: Array) -> list[Any] | None:
        """A measure's sum over the shards at their modes, or None if the parameters are outside the model."""
        return self._around(measure, parameters, np.zeros((0, len(parameters))))[0]

    def _around(self, measure: Measure, parameters: Array, moves: Array) -> list[list[Any] | None]:
        """The sums at the parameters and after each small move, in one visit to each shard."""
        visit = partial(_visit, self.likelihood.model, measure, parameters, moves)
        (totals,) = self.shards.sum(lambda shard: [_Totals(visit(shard))])
        return [None if sums is None else list(sums) for sums in totals.each]

    @property
    def _measure(self) -> Measure:
        return partial(log_likelihood, points=self.points)

    @cached_property
    def _differenced(self) -> Array:
        """The parameters among which the rough information is not already exact."""
        return np.ones(self.size, bool)

    def _evaluation(self, sums: list[Any] | None) -> Evaluation:
        return (
            Evaluation(-np.inf, np.full(self.size, np.nan))
            if sums is None
            else Evaluation(float(sums[0]), sums[1])
        )


@dataclass(frozen=True, eq=False)
class _Totals:
    """A measure's sums at each of several points. None, for a point outside the model, absorbs any other."""

    each: Sequence[Sequence[Any] | None]

    def __add__(self, other: "_Totals") -> "_Totals":
        pairs = zip(self.each, other.each, strict=True)
        return _Totals([one and two and list(map(operator.add, one, two)) for one, two in pairs])


def _visit(
    model: Model, measure: Measure, parameters: Array, moves: Array, shard: Shard
) -> list[Sequence[Any] | None]:
    with np.errstate(all="ignore"):
        # Differences follow an evaluation at the same place, whose factor is still good.
        centre = (partial(settled_mode, slack=_SLACK) if len(moves) else warm_mode)(shard, model, parameters)
        if centre is None:
            return [None] * (len(moves) + 1)
        results, start = [measure(shard, model, centre)], Start(centre.effects, centre.factor, _SLACK)

    def after(move: Array) -> Sequence[Any] | None:
        with np.errstate(all="ignore"):
            mode = find_mode(shard, model, parameters + move, start)
            return measure(shard, model, mode) if mode else None

    # Among several shards the threads are taken already. On a few rows they would only wait for each other.
    return [*results, *(in_threads if len(shard.chunk) > 5_000 else map)(after, list(moves))]


@dataclass(frozen=True, eq=False)
class Linear(Marginal):
    """A linear model, for which Laplace's method is exact. Its last coefficient is log sigma.

    The `restricted` likelihood integrates out the other coefficients too, which adds
    -log det(X'V⁻¹X / 2π) / 2 for the columns X as written.
    """

    restricted: bool = False
    _maxima: dict[Estimate, Estimate] = field(default_factory=dict, repr=False)

    @property
    def kind(self) -> str:
        return "restricted maximum likelihood (REML)" if self.restricted else "maximum likelihood"

    def for_tests(self, estimate: Estimate) -> tuple[Objective, Estimate]:
        if not self.restricted:
            return self, estimate
        plain = replace(self, restricted=False)
        if estimate not in self._maxima:
            self._maxima[estimate] = plain.maximise(start=estimate.parameters)
        return plain, self._maxima[estimate]

    @property
    def _measure(self) -> Measure:
        return _with_information if self.restricted else super()._measure

    @cached_property
    def _differenced(self) -> Array:
        return np.arange(self.size) >= self.likelihood.model.layout.size - 1

    @cached_property
    def _log_unit(self) -> float:
        layout = self.likelihood.model.layout
        return np.linalg.slogdet(layout.reported(np.eye(layout.size))[:-1, :-1] * np.sqrt(2 * np.pi))[1]

    def _evaluation(self, sums: list[Any] | None) -> Evaluation:
        if sums is None or not self.restricted:
            return super()._evaluation(sums)
        value, gradient, information, slopes = sums
        inverse = Subspace.whole(len(information)).inverse(information)
        gradient[len(information) :] -= np.tensordot(slopes, inverse, 2) / 2
        with np.errstate(invalid="ignore"):
            return Evaluation(value - np.linalg.slogdet(information)[1] / 2 + self._log_unit, gradient)


def _with_information(shard: Shard, model: Model, mode: Mode) -> Sequence[Any]:
    return (*log_likelihood(shard, model, mode, 1), *linear_information(shard, model, mode))
