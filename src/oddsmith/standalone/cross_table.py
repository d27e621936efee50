"""A cross table of an exposure and an outcome, with its ratios and tests."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from oddsmith.data.columns import Array, Level
from oddsmith.design.levels import find_level
from oddsmith.diagnostics import Note, OddsmithError
from oddsmith.families.outcomes import choose_event
from oddsmith.standalone import association
from oddsmith.standalone.counting import Counts, count
from oddsmith.standalone.cross_result import Crosstab
from oddsmith.standalone.ratios import ODDS_RATIO, RISK_RATIO, Columns, odds, pooled_ratios, ratios, shares
from oddsmith.uncertainty.wald import critical_value


def crosstab(
    data: Any,
    exposure: str,
    outcome: str,
    *,
    weights: str | None = None,
    strata: str | Sequence[str] | None = None,
    reference: Level | None = None,
    event: Level | None = None,
    baseline: Level | None = None,
    level: float = 0.95,
) -> Crosstab:
    """Count `outcome` by `exposure`, and compare each level of the exposure with the `reference`.

    `weights` names a column of counts. `strata` names one column or several, over which ratios and
    tests are pooled by Mantel and Haenszel's method.

    The odds are those of the `event` against the `baseline`, two levels of the outcome. With only
    an event, the baseline is all the other levels together. With only a baseline, each other level
    is an event in turn. With neither, the baseline of three or more levels is the first.
    """
    z = float(critical_value(level))
    layers: tuple[Any, ...] = (
        () if strata is None else tuple(strata) if isinstance(strata, list | tuple) else (strata,)
    )
    counts = count(data, exposure, outcome, weights, layers)
    reference = (
        counts.exposures[0] if reference is None else find_level(exposure, counts.exposures, reference)
    )
    events, baseline = _choose_outcomes(outcome, counts.outcomes, event, baseline)
    contrasts = _Contrasts(counts, reference, events)

    total = counts.cells.sum(axis=0)
    for_odds, for_risks = contrasts.pairs(baseline), contrasts.pairs(None)
    compared = {"exposure": contrasts.exposed, "outcome": events}
    odds_ratios = _frame(compared, ratios(ODDS_RATIO, for_odds.sum(axis=1), z))
    risk_ratios = _frame(compared, ratios(RISK_RATIO, for_risks.sum(axis=1), z))
    by_stratum = pooled = None
    if layers:
        kinds = {"odds_ratio": (ODDS_RATIO, for_odds), "risk_ratio": (RISK_RATIO, for_risks)}
        pooled = _frame(
            {"measure": tuple(kinds), **compared},
            *(pooled_ratios(kind, cells, z) for kind, cells in kinds.values()),
        )
        by_stratum = _frame(
            {"measure": tuple(kinds), "stratum": counts.strata, **compared},
            *(ratios(kind, cells.reshape(4, -1), z) for kind, cells in kinds.values()),
        )

    shown = total.astype(np.int64) if (total % 1 == 0).all() and total.sum() < 2**63 else total
    hits, misses = contrasts.split(baseline).sum(axis=1)
    rest = total.sum(axis=1, keepdims=True) - total
    return Crosstab(
        exposure=exposure,
        outcome=outcome,
        strata=layers,
        reference=reference,
        events=events,
        baseline=baseline,
        level=level,
        counts=pd.DataFrame(
            shown, pd.Index(counts.exposures, name=exposure), pd.Index(counts.outcomes, name=outcome)
        ),
        shares=_frame(
            {"exposure": counts.exposures, "outcome": counts.outcomes},
            {"count": shown, "expected": association.expected_counts(total), **shares(total, rest, z)},
        ),
        odds=_frame({"exposure": counts.exposures, "outcome": events}, odds(hits, misses, z)),
        odds_ratios=odds_ratios,
        risk_ratios=risk_ratios,
        tests=association.tests(total, counts.cells if layers else None, for_odds),
        association=association.measures(total),
        mantel_haenszel=pooled,
        by_stratum=by_stratum,
        notes=(*counts.notes, *_cautions(total, odds_ratios, risk_ratios, pooled, (exposure, outcome))),
    )


def _choose_outcomes(
    name: str, levels: tuple[Level, ...], event: Level | None, baseline: Level | None
) -> tuple[tuple[Level, ...], Level | None]:
    """The events, and the baseline, which is None where it is all the other levels."""
    if baseline is not None:
        baseline = find_level(name, levels, baseline)
    if event is None and (baseline is not None or len(levels) > 2):
        baseline = levels[0] if baseline is None else baseline
        return tuple(level for level in levels if level != baseline), baseline
    event = choose_event(name, levels, event)
    if event == baseline:
        raise OddsmithError(f"{event!r} is both the event and the baseline. Name two different levels.")
    return (event,), next(level for level in levels if level != event) if len(levels) == 2 else baseline


@dataclass(frozen=True, eq=False)
class _Contrasts:
    """Cuts the counts into the two-by-two tables that the ratios compare."""

    counts: Counts
    reference: Level
    events: tuple[Level, ...]

    @property
    def exposed(self) -> tuple[Level, ...]:
        return tuple(level for level in self.counts.exposures if level != self.reference)

    def split(self, baseline: Level | None) -> Array:
        """(2, strata, exposures, events): each event's count, then the baseline's or else all the others'."""
        cells, outcomes = self.counts.cells, self.counts.outcomes
        events = cells[:, :, [outcomes.index(event) for event in self.events]]
        if baseline is None:
            return np.stack([events, cells.sum(axis=2, keepdims=True) - events])
        return np.stack(np.broadcast_arrays(events, cells[:, :, [outcomes.index(baseline)]]))

    def pairs(self, baseline: Level | None) -> Array:
        """(4, strata, exposed × events): the cells a, b, c and d."""
        split, row = self.split(baseline), self.counts.exposures.index(self.reference)
        both = np.broadcast_arrays(np.delete(split, row, axis=2), split[:, :, [row]])
        return np.concatenate(both).reshape(4, split.shape[1], -1)


def _frame(labels: dict[str, tuple[Level, ...]], *parts: Columns) -> pd.DataFrame:
    """One row for each combination of the labels, with the values of the parts end to end."""
    indices = np.indices([len(levels) for levels in labels.values()]).reshape(len(labels), -1)
    named = {name: pd.Index(labels[name])[place] for name, place in zip(labels, indices, strict=True)}
    values = {name: np.concatenate([part[name].ravel() for part in parts]) for name in parts[0]}
    return pd.DataFrame(named | values)


def _cautions(
    total: Array,
    odds_ratios: pd.DataFrame,
    risk_ratios: pd.DataFrame,
    pooled: pd.DataFrame | None,
    names: tuple[str, str],
) -> Iterator[Note]:
    expected = association.expected_counts(total)
    # Cochran's rule.
    if (expected < 5).mean() > 0.2 or expected.min() < 1:
        yield Note(
            "approximation",
            names,
            f"The expected count is below 5 in {(expected < 5).sum():,} of {expected.size:,} cells, so the "
            "chi-square p-values, unlike Fisher's, are rough.",
        )
    if any((frame["method"] != "wald").any() for frame in (odds_ratios, risk_ratios)):
        yield Note(
            "separation",
            names,
            "A cell is empty, and nothing was added to it. The ratios that use it have score tests and "
            "intervals, and can be 0, infinite or, with nothing to compare, undefined.",
        )
    if pooled is not None and pooled["std_error"].isna().any():
        yield Note(
            "separation",
            names,
            "Empty cells leave a pooled ratio with no interval. Use the Mantel-Haenszel test.",
        )
