"""The dose at which an event has a given probability."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Executor
from oddsmith.diagnostics import OddsmithError, listing, unknown
from oddsmith.inference.prediction.averages import Averages, Strata, averages
from oddsmith.inference.prediction.counterfactuals import FocalVariable, foci_of, settings_of, surveyed
from oddsmith.inference.prediction.margins import Probes, Setting
from oddsmith.inference.prediction.predictions import NOT_ESTIMABLE
from oddsmith.inference.prediction.predictor import Predictor
from oddsmith.inference.prediction.sources import source_of
from oddsmith.model.problem import Problem
from oddsmith.uncertainty.quantity import Bounded, DenseGradient, Quantity

# The quantiles of the draws' doses at which their curves are traced again.
_SHARES = (0, 0.002, 0.025, 0.15, 0.5, 0.85, 0.975, 0.998, 1)


def _dose_of(problem: Problem, term: str | None, fixed: Setting, rows: Executor | None) -> FocalVariable:
    """The dose, with the range that it has in the `rows`."""
    numbers = [f for f in foci_of(problem.model.layout).values() if not f.levels and f.name not in fixed]
    if not numbers:
        raise OddsmithError("An effective dose needs a predictor that is a number, and is not in at.")
    if rows is not None:
        numbers = surveyed(numbers, rows)
    named = {focus.name: focus for focus in numbers}
    if term is not None and term not in named:
        raise unknown("numeric predictor", term, named)
    likely = [named[term]] if term else [focus for focus in numbers if not focus.levels] or numbers
    if len(likely) > 1:
        raise OddsmithError(f"Say which predictor is the dose: {listing(focus.name for focus in likely)}.")
    name = likely[0].name
    forms = [variable.text for variable in problem.model.layout.schema.encodings if name in variable.columns]
    if rows is None and forms not in ([name], [f"log({name})"], [f"log10({name})"]):
        raise OddsmithError(
            f"The curve in {name!r} may turn, and a saved model does not know the range to search. Give data."
        )
    return likely[0]


def _bracket(gap: Callable[[float], float], low: float, high: float, what: str) -> tuple[float, float]:
    """Two points on either side of the one root of `gap`: within the range if it can be, else beyond."""
    grid, width = list(np.linspace(low, high, 17)), high - low
    for _ in range(40):
        signs = np.array([gap(x) for x in grid])
        changes = np.flatnonzero((signs[:-1] * signs[1:] < 0) | ((signs[:-1] == 0) & (np.abs(signs[1:]) > 0)))
        if len(changes) == 1:
            return grid[changes[0]], grid[changes[0] + 1]
        if len(changes) > 1:
            raise OddsmithError(f"The curve passes {what} more than once, so there is no one such dose.")
        grid, width = [grid[0] - width, *grid, grid[-1] + width], 2 * width
    raise OddsmithError(f"The curve never reaches {what}. Choose another p.")


def _curve(
    predictor: Predictor, executor: Executor, focus: FocalVariable, setting: Setting, dose: float
) -> Averages:
    return averages(predictor, executor, Strata({}), [Probes(predictor, {**setting, focus.name: dose}).mean])


def _takes_only_positive(curve: Callable[[float], Averages], focus: FocalVariable) -> bool:
    if np.isnan(curve(focus.span[1]).values).any():
        raise OddsmithError(f"There is no curve to solve: the rows have {NOT_ESTIMABLE}.")
    try:
        return bool(focus.span[0] > 0 and np.isnan(curve(0.0).values).any())
    except OddsmithError:
        return True


def _solved(
    predictor: Predictor,
    executor: Executor,
    focus: FocalVariable,
    setting: Setting,
    chances: Sequence[float],
    _: Array,
) -> Iterator[Quantity]:
    """Each dose with its gradient, which is minus that of P there over P's slope in the dose."""
    from scipy.optimize import brentq

    @cache
    def curve(dose: float) -> tuple[float, Array | None]:
        """The probability, and its gradient unless it lies at a limit."""
        found = _curve(predictor, executor, focus, setting, dose)
        return (
            found.values.item(),
            None if found.share_at_limit.item() > 1 - 1e-9 else found.jacobian.ravel(),
        )

    def defined(dose: float) -> float:
        try:
            return curve(dose)[0]
        except OddsmithError:
            return np.nan

    positive = _takes_only_positive(partial(_curve, predictor, executor, focus, setting), focus)
    to_dose, ends = (np.exp, np.log(focus.span)) if positive else (float, focus.span)

    def gap(chance: float, point: float) -> float:
        return defined(to_dose(point)) - chance

    for chance in chances:
        low, high = _bracket(partial(gap, chance), ends[0], ends[1], f"a probability of {chance:g}")
        root = brentq(partial(gap, chance), low, high, xtol=1e-300, maxiter=200, disp=False)
        near = 1e-4 * min(chance, 1 - chance)
        gradient = curve(to_dose(root))[1]
        if not abs(gap(chance, root)) < near or gradient is None:
            raise OddsmithError(
                f"The curve jumps past {chance:g}, as under separation, so the dose is not determined. "
                'Try method="firth".'
            )
        # The longest step that stays on a nearly straight piece of the curve.
        steps = (high - low) * 0.1 ** np.arange(1, 30)
        step = next((step for step in steps if abs(gap(chance, root + step)) < near), np.nan)
        slope = (gap(0, root + step) - gap(0, root - step)) / (to_dose(root + step) - to_dose(root - step))
        scale = Bounded((0 if positive else -np.inf, np.inf))
        yield Quantity(np.array([[to_dose(root)]]), DenseGradient(-gradient[None] / slope), scale=scale)


def _from_draws(
    predictor: Predictor,
    executor: Executor,
    focus: FocalVariable,
    setting: Setting,
    chances: Sequence[float],
    level: float,
    _: Array,
) -> Iterator[Quantity]:
    """As `_solved`, from each draw's own dose. Those are like ratios, so the estimate is their median.

    Every draw's curve is traced on one grid, made finer where the doses lie, and interpolated as a logit.
    """
    curve = partial(_curve, predictor, executor, focus, setting)
    to_dose, ends = (
        (np.exp, np.log(focus.span)) if _takes_only_positive(curve, focus) else (np.array, focus.span)
    )

    @cache
    def logits(point: float) -> Array:
        values = np.clip(curve(float(to_dose(point))).values.ravel(), 1e-300, 1 - 1e-16)
        return np.log(values / (1 - values))

    def crossings(grid: Array, chance: float) -> tuple[Array, Array]:
        """For each draw, how often its curve passes the chance, and where it first does."""
        gaps = np.array([logits(point) for point in grid]) - np.log(chance / (1 - chance))
        passes = (gaps[:-1] < 0) != (gaps[1:] < 0)
        first, draws = passes.argmax(axis=0), np.arange(gaps.shape[1])
        before, after = gaps[first, draws], gaps[first + 1, draws]
        return passes.sum(axis=0), grid[first] + np.diff(grid)[first] * before / (before - after)

    for chance in chances:
        grid = np.linspace(ends[0], ends[1], 9)
        for width in (ends[1] - ends[0]) * 3.0 ** np.arange(-1, 4):
            if not crossings(grid, chance)[0].all():
                grid = np.concatenate([[grid[0] - width], grid, [grid[-1] + width]])
        passes, doses = crossings(grid, chance)
        # A few such draws move the interval's ends by no more than their own noise.
        if (share := np.mean(passes != 1)) > (1 - level) / 10:
            raise OddsmithError(
                f"In {share:.1%} of the draws the curve passes a probability of {chance:g} more than once, or "
                "nowhere near the data, so the dose is not determined. Use margins with at."
            )
        grid = np.union1d(grid, np.quantile(doses[passes == 1], _SHARES))
        doses = to_dose(crossings(grid, chance)[1][passes == 1])
        yield Quantity(doses[:, None], is_skewed=True)


def effective_dose(
    problem: Problem,
    predictor: Predictor,
    term: str | None,
    p: float | Sequence[float],
    at: Mapping[str, Any] | None,
    data: Any,
    level: float,
) -> pd.DataFrame:
    """Solves P(dose) = p."""
    layout = predictor.model.layout
    if (
        len(predictor.model.distribution.outcome.levels) != 2
        or len(predictor.model.distribution.outputs) != 1
    ):
        raise OddsmithError("An effective dose is for a binomial model. Use margins with at for this one.")
    chances = list(np.atleast_1d(np.asarray(p, object)))
    if not chances or not all(isinstance(chance, Real) and 0 < float(chance) < 1 for chance in chances):
        raise OddsmithError(f"p is a probability between 0 and 1, such as 0.5, or a list of them, not {p!r}.")
    settings = settings_of(problem, at)
    seen = problem.executor
    if seen is None and data is not None:
        seen = source_of(problem, predictor, data, weighted=True).executor
    focus, rows = _dose_of(problem, term, settings[0], seen), []
    if (
        data is None
        and not predictor.groups.columns
        and {*settings[0], focus.name} >= {*layout.schema.columns}
    ):
        # Nothing differs between the rows, so one stands for them all.
        data = {name: [value] for name, value in (settings[0] | {focus.name: focus.span[1]}).items()}
    executor = source_of(problem, predictor, data, weighted=True).executor
    for setting in settings:
        given = predictor, executor, focus, setting, chances
        with np.errstate(all="ignore"):
            doses = predictor.uncertainty.evaluate(
                linearised=partial(_solved, *given), at_each=partial(_from_draws, *given, level)
            )
            for chance, dose in zip(chances, doses, strict=True):
                figures = predictor.uncertainty.summarise(dose, level).columns().values()
                rows.append([*setting.values(), focus.name, chance, *(figure.item() for figure in figures)])
    return pd.DataFrame(
        rows, columns=[*settings[0], "term", "p", "estimate", "std_error", "conf_low", "conf_high"]
    )
