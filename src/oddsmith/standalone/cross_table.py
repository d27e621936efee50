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

# Cochran's (1954) rule for trusting χ²: at most a fifth of the expected counts below 5, and none below 1.
_SMALL_EXPECTED = 5
_MOST_SMALL_SHARE = 0.2
_LEAST_EXPECTED = 1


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
    strata_names = _as_tuple(strata)
    counts = count(data, exposure, outcome, weights, strata_names)
    if reference is None:
        reference = counts.exposures[0]
    events, baseline = _choose_outcomes(outcome, counts.outcomes, event, baseline)
    contrasts = _Contrasts(counts, find_level(exposure, counts.exposures, reference), events)
    for_odds = contrasts.two_by_two(baseline)
    for_risks = contrasts.two_by_two(None)

    compared = {"exposure": contrasts.exposed, "outcome": events}
    odds_ratios = _frame(compared, ratios(ODDS_RATIO, for_odds.sum(axis=1), z))
    risk_ratios = _frame(compared, ratios(RISK_RATIO, for_risks.sum(axis=1), z))
    by_stratum = pooled = None
    if strata_names:
        measures = {"odds_ratio": (ODDS_RATIO, for_odds), "risk_ratio": (RISK_RATIO, for_risks)}
        pooled = _frame(
            {"measure": tuple(measures), **compared},
            *(pooled_ratios(kind, cells, z) for kind, cells in measures.values()),
        )
        by_stratum = _frame(
            {"measure": tuple(measures), "stratum": counts.strata, **compared},
            *(ratios(kind, cells.reshape(4, -1), z) for kind, cells in measures.values()),
        )

    table = counts.cells.sum(axis=0)
    event_counts, baseline_counts = contrasts.events_and_others(baseline).sum(axis=1)
    margins = pd.Index(counts.exposures, name=exposure), pd.Index(counts.outcomes, name=outcome)
    return Crosstab(
        exposure=exposure,
        outcome=outcome,
        strata=strata_names,
        reference=contrasts.reference,
        events=events,
        baseline=baseline,
        level=level,
        counts=pd.DataFrame(_whole_if_possible(table), *margins),
        shares=_row_shares(counts, table, z),
        odds=_frame(
            {"exposure": counts.exposures, "outcome": events}, odds(event_counts, baseline_counts, z)
        ),
        odds_ratios=odds_ratios,
        risk_ratios=risk_ratios,
        tests=association.tests(table, counts.cells if strata_names else None, for_odds),
        association=association.measures(table),
        mantel_haenszel=pooled,
        by_stratum=by_stratum,
        notes=(*counts.notes, *_cautions(table, odds_ratios, risk_ratios, pooled, (exposure, outcome))),
    )


def _as_tuple(names: Any) -> tuple[Any, ...]:
    if names is None:
        return ()
    return tuple(names) if isinstance(names, list | tuple) else (names,)


def _whole_if_possible(table: Array) -> Array:
    is_whole = (table % 1 == 0).all() and table.sum() < np.iinfo(np.int64).max
    return table.astype(np.int64) if is_whole else table


def _row_shares(counts: Counts, table: Array, z: float) -> pd.DataFrame:
    rest_of_row = table.sum(axis=1, keepdims=True) - table
    columns = {"count": _whole_if_possible(table), "expected": association.expected_counts(table)}
    labels = {"exposure": counts.exposures, "outcome": counts.outcomes}
    return _frame(labels, columns | shares(table, rest_of_row, z))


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
    if len(levels) == 2:
        [baseline] = [level for level in levels if level != event]
    return (event,), baseline


@dataclass(frozen=True, eq=False)
class _Contrasts:
    """Cuts the counts into the two-by-two tables that the ratios compare."""

    counts: Counts
    reference: Level
    events: tuple[Level, ...]

    @property
    def exposed(self) -> tuple[Level, ...]:
        return tuple(level for level in self.counts.exposures if level != self.reference)

    def events_and_others(self, baseline: Level | None) -> Array:
        """(2, strata, exposures, events): each event's count, then the baseline's or else all the others'."""
        cells = self.counts.cells
        column_of = self.counts.outcomes.index
        events = cells[:, :, [column_of(event) for event in self.events]]
        if baseline is None:
            return np.stack([events, cells.sum(axis=2, keepdims=True) - events])
        return np.stack(np.broadcast_arrays(events, cells[:, :, [column_of(baseline)]]))

    def two_by_two(self, baseline: Level | None) -> Array:
        """(4, strata, exposed × events): the cells a, b, c and d."""
        rows = self.events_and_others(baseline)
        reference = self.counts.exposures.index(self.reference)
        exposed_and_reference = np.broadcast_arrays(
            np.delete(rows, reference, axis=2), rows[:, :, [reference]]
        )
        return np.concatenate(exposed_and_reference).reshape(4, rows.shape[1], -1)


def _frame(labels: dict[str, tuple[Level, ...]], *parts: Columns) -> pd.DataFrame:
    """One row for each combination of the labels, with the values of the parts end to end."""
    indices = np.indices([len(levels) for levels in labels.values()]).reshape(len(labels), -1)
    named = {name: pd.Index(labels[name])[codes] for name, codes in zip(labels, indices, strict=True)}
    values = {name: np.concatenate([part[name].ravel() for part in parts]) for name in parts[0]}
    return pd.DataFrame(named | values)


def _cautions(
    table: Array,
    odds_ratios: pd.DataFrame,
    risk_ratios: pd.DataFrame,
    pooled: pd.DataFrame | None,
    names: tuple[str, str],
) -> Iterator[Note]:
    expected = association.expected_counts(table)
    is_small = expected < _SMALL_EXPECTED
    if is_small.mean() > _MOST_SMALL_SHARE or expected.min() < _LEAST_EXPECTED:
        yield Note(
            "approximation",
            names,
            f"The expected count is below {_SMALL_EXPECTED} in {is_small.sum():,} of {expected.size:,} cells, "
            "so the chi-square p-values, unlike Fisher's, are rough.",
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
