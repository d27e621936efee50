"""Binary outcomes, successes out of trials, and shares: P(event) = F(eta).

The codes are 0 for a failure and 1 for an event, and grouped counts are (failures, events).
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from oddsmith import mention
from oddsmith.data.columns import Array, Level, Table
from oddsmith.design.parts import Part, Remarks
from oddsmith.diagnostics import Note, OddsmithError, listing
from oddsmith.families.base import Family, Inequalities, Kernel, Output, Traits, without_rounding
from oddsmith.families.categorical import Categorical, binary_recession
from oddsmith.families.elementary import exp
from oddsmith.families.links import IDENTITY, LOG, LOGIT, Link, both_tails, tails
from oddsmith.families.outcomes import Outcome, choose_event
from oddsmith.families.shares import share_counts
from oddsmith.families.wording import Fact, Wording, describe_events
from oddsmith.formula import RightHandSide
from oddsmith.runtime import compiled

# A risk may pass 0 or 1 by this much, since a row on the boundary lies there only up to rounding.
_SLACK = 1e-7
# The information 1 / (p (1 - p)) of a row on the boundary is infinite, so it is taken this far inside.
_INSIDE = 1e-9
_CONSTANT_WITHIN_SETS = (
    "constant within every set that has both outcomes, and the model compares only the rows of one set. Such a "
    "predictor is adjusted for already, and can still enter in an interaction."
)


@dataclass(frozen=True)
class Binomial(Family):
    """Two levels, `cbind(successes, failures)`, or shares from 0 to 1.

    `event` is the level whose probability is modelled. The "log" link gives risk ratios, and the "identity"
    link risk differences. Shares take their trials as `weights`; with none, the fit is a fractional
    regression with robust errors.
    """

    link: str = "logit"
    event: Level | None = None

    takes_shares = True

    def __post_init__(self) -> None:
        Link(self.link)

    def bind(self, outcome: Outcome, right: RightHandSide, sides: Mapping[str, RightHandSide]) -> "Binary":
        link = Link(self.link)
        if right.groups and link.is_bounded:
            raise OddsmithError(
                f"With the {link.name} link, normal group effects would give risks outside 0 to 1. Use "
                f'{mention.option("cluster")} in place of the group terms, or the "logit" link with '
                f"{mention.method('margins', flag='--risk-ratios')} for risk ratios."
            )
        if right.groups and outcome.is_fractional:
            raise OddsmithError(
                f"{outcome.name!r} holds shares with no trials, which have no likelihood for group terms to "
                f"build on. Give the trials as {mention.option('weights')}, or use "
                f"{mention.option('cluster')} in place of the group terms."
            )
        if right.strata is not None:
            _require_conditional_logit(link, outcome, right)
            remarks = Remarks(constant=_CONSTANT_WITHIN_SETS)
            part = Part("main", right, ratio=link.ratio, remarks=remarks)
            return ConditionalBinary(with_event_last(outcome, self.event), (part,), link)
        kind = BoundedBinary if link.is_bounded else Binary
        return kind(with_event_last(outcome, self.event), (Part("main", right, ratio=link.ratio),), link)


def _require_conditional_logit(link: Link, outcome: Outcome, right: RightHandSide) -> None:
    if link.code != LOGIT:
        raise OddsmithError(
            f"strata() needs the logit link: with the {link.name} link, a set's number of cases does not "
            f"remove its intercept. Leave out {mention.option('link')}, or use a group term, such as (1 | "
            "set)."
        )
    if outcome.is_fractional:
        raise OddsmithError(
            f"strata() counts the cases in each set, but {outcome.name!r} holds shares with no trials. Give "
            f"the trials as {mention.option('weights')}."
        )
    if right.groups or right.absorbed:
        other = "group terms" if right.groups else "absorb()"
        raise OddsmithError(
            f"strata() cannot be used with {other}. Any effect that the rows of a set share has dropped out "
            "already. For sets that are not independent, as when one person makes several choices, give "
            f"{mention.option('cluster')}."
        )


def with_event_last(outcome: Outcome, event: Level | None) -> Outcome:
    """The outcome with its two levels in the order (failure, event). In `cbind`, the first is the event."""
    levels = outcome.levels
    if outcome.shares:
        if event is not None:
            raise OddsmithError(
                f"{outcome.name!r} holds shares of the event, not levels. Leave out "
                f"{mention.option('event')}."
            )
        return outcome
    if len(levels) != 2:
        raise OddsmithError(
            f"{outcome.name!r} has {len(levels):,} values ({listing(levels, 5)}), but a binomial outcome has two. "
            'Use the "multinomial" or "ordinal" family, cbind(successes, failures), or shares from 0 to 1.'
        )
    chosen = levels[0] if outcome.grouped and event is None else choose_event(outcome.name, levels, event)
    return replace(outcome, levels=levels if levels[1] == chosen else levels[::-1])


@compiled
def _single_kernel(
    settings: Array, y: Array, eta: Array, order: int, value: Array, gradient: Array, curvature: Array
) -> None:
    signs = np.empty(len(value))
    for i in range(len(value)):
        signs[i] = 1.0 if y[0, i] > 0 else -1.0
    second = curvature[0, 0] if order > 1 else np.empty(len(value))
    tails(settings[0], signs, eta[0], value, gradient[0], second)


@compiled
def _grouped_kernel(
    settings: Array, y: Array, eta: Array, order: int, value: Array, gradient: Array, curvature: Array
) -> None:
    _weigh_tails(both_tails(settings[0], eta[0]), y, order, value, gradient, curvature)


@compiled
def _bounded_kernel(
    settings: Array, y: Array, eta: Array, order: int, value: Array, gradient: Array, curvature: Array
) -> None:
    """For the log and identity links. A row whose risk is outside 0 to 1 has no likelihood."""
    sides = np.empty((2, 3, len(value)))
    risks = np.empty(len(value))
    for i in range(len(value)):
        t = eta[0, i]
        risks[i] = math.exp(t) if settings[0] == LOG else t
        failure = max(-math.expm1(t) if settings[0] == LOG else 1 - t, 0.0)
        sides[0, 0, i] = math.log(failure)
        sides[0, 1, i] = -(risks[i] if settings[0] == LOG else 1.0) / failure
        sides[0, 2, i] = -sides[0, 1, i] / failure
        sides[1, 0, i] = t if settings[0] == LOG else math.log(max(t, 0.0))
        sides[1, 1, i] = 1.0 if settings[0] == LOG else 1 / t
        sides[1, 2, i] = 0.0 if settings[0] == LOG else 1 / (t * t)
    _weigh_tails(sides, y, order, value, gradient, curvature)
    for i in range(len(value)):
        if risks[i] < -_SLACK or risks[i] > 1 + _SLACK:
            value[i] = -math.inf


@compiled
def _weigh_tails(sides: Array, y: Array, order: int, value: Array, gradient: Array, curvature: Array) -> None:
    """Each result is failures × its failure's + events × its event's. A side with no trials may be infinite."""
    for result in range(3 if order > 1 else 2):
        out = value if result == 0 else gradient[0] if result == 1 else curvature[0, 0]
        for i in range(len(value)):
            events = y[len(y) - 1, i]
            failures = y[0, i] if len(y) > 1 else 1 - events
            out[i] = failures * sides[0, result, i] if failures > 0 else 0.0
            out[i] += events * sides[1, result, i] if events > 0 else 0.0


@compiled
def _logit_curvature_slopes(eta: Array) -> tuple[Array, Array]:
    """W' / W = 1 - 2p and W'' / W = 1 - 6p (1 - p), since W is proportional to p (1 - p)."""
    first = np.empty(len(eta))
    second = np.empty(len(eta))
    for i in range(len(eta)):
        p = 1 / (1 + exp(-eta[i]))
        first[i] = 1 - 2 * p
        second[i] = 1 - 6 * p * (1 - p)
    return first, second


@dataclass(frozen=True, eq=False)
class Binary(Categorical):
    link: Link

    @property
    def kernel(self) -> Kernel:
        return _grouped_kernel if self.outcome.grouped else _single_kernel

    @property
    def options(self) -> Sequence[int]:
        return (self.link.code,)

    @cached_property
    def traits(self) -> Traits:
        fractional = self.outcome.is_fractional
        return Traits(
            canonical=self.link.code == LOGIT,
            fixed_variance=self.outcome.grouped and not fractional,
            quasi_likelihood=fractional,
            firth=not (fractional or self.link.is_bounded),
            restarts=self.link.restarts,
            latent_variance=self.link.variance,
        )

    def encode(self, columns: Array, table: Table, fractions: bool) -> Array:
        if self.outcome.shares:
            return share_counts(self.outcome, columns, table, fractions)
        return super().encode(columns, table, fractions)

    def relative_curvature_slopes(self, eta: Array) -> tuple[Array, Array] | None:
        return _logit_curvature_slopes(eta[0]) if self.traits.canonical else None

    def constant(self, y: Array) -> Array:
        """A fractional regression has the Bernoulli quasi-likelihood (Papke and Wooldridge, 1996), with none."""
        return np.zeros(y.shape[1]) if self.outcome.is_fractional else super().constant(y)

    @property
    def outputs(self) -> Sequence[int]:
        return (1,)

    def predicted(self, full: Array) -> Iterator[Output]:
        yield *self.response(1, full), np.arange(len(full))

    def start(self, y: Array, weights: Array, offset: Array | float) -> list[Array | float]:
        return [self.link.quantile(self.shares(y, weights)[1]) - np.mean(offset)]

    def recession(self, y: Array) -> tuple[Array, Array]:
        failures, events = self.counts(y)[:, None] > 0
        return binary_recession(np.ones((1, 1)), events, failures)

    @property
    def wording(self) -> Wording:
        if self.outcome.is_fractional:
            title = f"Fractional regression, {self.link.name} link"
        elif self.link.code == LOGIT:
            title = "Logistic regression"
        else:
            title = f"Binomial regression, {self.link.name} link"
        meaning = f"{self.link.chance} of {self.outcome.at(self.levels[1])}"
        return Wording(title, lambda part, copy: meaning, [event_fact(self.outcome)], describe_events)


class ConditionalBinary(Binary):
    """The logit model of rows in sets, whose predictor is the log odds given the set's number of cases."""

    @cached_property
    def traits(self) -> Traits:
        return Traits(canonical=True, firth=True, latent_variance=self.link.variance)

    @property
    def wording(self) -> Wording:
        return replace(super().wording, title="Conditional logistic regression", describe=lambda seen: None)


class BoundedBinary(Binary):
    """The log and identity links, whose maximum may have a fitted risk of exactly 0 or 1 (Wacholder, 1986)."""

    kernel = staticmethod(_bounded_kernel)

    @cached_property
    def constraints(self) -> Inequalities:
        active = Note.advising(
            "boundary",
            (),
            "The likelihood is highest where some rows have a fitted risk of exactly 0 or 1. The fit is the "
            "best valid one. Wald tests tend to be conservative there, and profile intervals are better.",
            "A logit model with standardised risks has no such boundary.",
        )
        if self.link.code == LOG:
            cause = "the log link lets a risk exceed 1"
            return Inequalities(np.array([[-1.0]]), np.zeros(1), active, cause, self._extrapolated)
        cause = "the identity link puts no limit on a risk"
        return Inequalities(
            np.array([[1.0], [-1.0]]), np.array([0.0, -1.0]), active, cause, self._extrapolated
        )

    def _risk(self, eta: Array) -> tuple[Array, Array]:
        """The inverse link and its slope, each (n,), whether or not that is a probability."""
        with np.errstate(over="ignore"):
            risk = np.exp(eta[0]) if self.link.code == LOG else without_rounding(eta[0])
        return risk, risk if self.link.code == LOG else np.ones(len(risk))

    def _extrapolated(self, full: Array) -> Iterator[Output]:
        risk, slope = self._risk(full)
        yield risk, slope[None], np.arange(len(full))

    def start(self, y: Array, weights: Array, offset: Array | float) -> list[Array | float]:
        """A constant at which every row's risk is between 0 and 1, if the offsets allow one."""
        share = self.shares(y, weights)[1]
        if self.link.code == LOG:
            return [np.log(share) - np.max(offset)]
        return [share * (1 - np.ptp(offset)) - np.min(offset)]

    def expected_information(self, y: Array, full: Array) -> Array:
        """N p / (1 - p) for the log link, and N / (p (1 - p)) for the identity link."""
        failure, event = np.maximum(self.probabilities(full), _INSIDE)
        each_trial = self.response(1, full)[0] / failure if self.link.code == LOG else 1 / (event * failure)
        return (self.trials(y) * each_trial)[None, None]

    def response(self, output: int, eta: Array) -> tuple[Array, Array]:
        risk, slope = self._risk(eta)
        valid = np.where((risk < -_SLACK) | (risk > 1 + _SLACK), np.nan, 1.0)
        risk = np.clip(risk, 0, 1) * valid
        return (risk, (slope * valid)[None]) if output else (1 - risk, -(slope * valid)[None])

    def recession(self, y: Array) -> tuple[Array, Array]:
        """Only the log of a risk can run off, and only downwards, in rows with no events."""
        free = (self.counts(y)[1:] == 0) & (self.link.code != IDENTITY)
        return -np.ones((1, 1, y.shape[1])), free


def event_fact(outcome: Outcome) -> Fact:
    """The summary's line on what is modelled."""
    failure, event = outcome.levels
    if outcome.is_fractional:
        return "Outcome", f"the mean of the share {outcome.name}, by quasi-likelihood"
    if outcome.shares:
        return "Event", f"the share {outcome.name} of {outcome.trials} trials"
    return "Event", f"{outcome.at(event)}, against {failure}"
