"""What a plot shows when the user does not say, and the checks of what the user does say."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.levels import find_level
from oddsmith.diagnostics import OddsmithError, require_whole
from oddsmith.inference.prediction.focal_variables import FocalVariable
from oddsmith.model.assumptions import Assumption
from oddsmith.present.fit_view import FitView, as_list
from oddsmith.present.observed import observe
from oddsmith.present.plots.canvas import COLOURS, Canvas

MOST_SERIES = len(COLOURS)
_MOST_BINS = 200
_GROUP_REMARKS = {
    "known": "Predictions include each group's own estimated effects.",
    "typical": "Predictions are for a group whose effects are zero.",
    "population": "Predictions are averaged over the population of groups.",
}


def predictor(
    view: FitView, name: str | None, numeric: bool, besides: Sequence[FocalVariable] = ()
) -> FocalVariable:
    """The one named, or else the first that is a number if `numeric` and a factor if not, or else any."""
    if name is not None:
        focus = view.focus(str(name))
        if focus in besides:
            raise OddsmithError(f"{focus.name!r} is named twice. Choose two different predictors.")
        return focus
    free = [focus for focus in view.foci.values() if focus not in besides]
    if not free:
        raise OddsmithError("The model has too few predictors for this plot. Choose another kind.")
    return next((focus for focus in free if bool(focus.levels) != numeric), free[0])


def commonest(sizes: Array, name: str, canvas: Canvas, most: int = MOST_SERIES) -> list[int]:
    """The indices of the levels that a plot has room for, in their order."""
    present = np.flatnonzero(sizes > 0)
    if len(present) > most:
        canvas.remarks.append(
            f"Only the {most} commonest of the {len(present):,} levels of {name} are shown."
        )
    return sorted(present[np.argsort(-sizes[present], kind="stable")[:most]].tolist())


def shown_outputs(view: FitView, outcomes: Any, canvas: Canvas) -> list[int]:
    """Indices among the distribution's `outputs`."""
    outcome = view.distribution.outcome
    count = len(view.distribution.outputs)
    if not (named := as_list(outcomes)):
        sizes = np.ones(count) if count <= MOST_SERIES else observe(view, []).totals[:, 0]
        return commonest(sizes, view.outcome, canvas)
    if count == 1:
        raise OddsmithError(
            "outcomes chooses among the levels of a multinomial or ordinal model. Leave it out."
        )
    if len(named) > MOST_SERIES:
        raise OddsmithError(f"A plot has room for {MOST_SERIES} outcomes. Choose fewer.")
    return [outcome.levels.index(find_level(outcome.name, outcome.levels, level)) for level in named]


def output_names(view: FitView) -> list[str]:
    levels = view.outcome_levels
    return [levels[output] for output in view.distribution.outputs] if levels else [view.outcome]


def response_name(view: FitView) -> str:
    """What the model predicts, in running text."""
    if not view.outcome_levels:
        return f"mean of {view.outcome}"
    event, *others = output_names(view)
    if others:
        return f"probability of each level of {view.outcome}"
    return f"probability of {view.worded.outcome.at(event)}"


def require_levels(view: FitView, plot: str) -> None:
    if not view.outcome_levels:
        raise OddsmithError(f'{plot} is for an outcome with levels. Use the kind "residuals" or "curve".')


def require_distribution(view: FitView, plot: str) -> None:
    view.problem.assumptions.require(plot, Assumption.DISTRIBUTION)


def require_bins(bins: object) -> int:
    return require_whole("The number of bins", bins, 2, _MOST_BINS)


def remark_on_excerpt(whole: FitView, excerpt: FitView, canvas: Canvas) -> None:
    if excerpt.rows.rows < whole.rows.rows:
        m = len(whole.rows.versions)
        stacked = f" of all {m} imputations" if m > 1 else ""
        canvas.remarks.append(
            f"From an even sample of {excerpt.rows.rows:,} of the {whole.rows.rows:,} rows{stacked}."
        )


def remark_on_groups(view: FitView, groups: str, canvas: Canvas) -> None:
    if view.is_multilevel:
        canvas.remarks.append(_GROUP_REMARKS[groups])
