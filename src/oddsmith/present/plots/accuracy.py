"""How well predicted probabilities rank the rows, and how well they match the observed shares."""

from typing import Any

import numpy as np
import pandas as pd

from oddsmith import mention
from oddsmith.data.columns import Array
from oddsmith.diagnostics import OddsmithError
from oddsmith.inference.checks.classification import measures
from oddsmith.inference.checks.tallies import Tally
from oddsmith.inference.validation.assessment import prevalence
from oddsmith.inference.validation.decisions import curve_thresholds, decision_table, positive_rates
from oddsmith.inference.validation.observations import Clustering, Risks
from oddsmith.inference.validation.recalibration import (
    SmoothCurve,
    calibration_in_the_large,
    calibration_line,
)
from oddsmith.present.fit_view import FitView
from oddsmith.present.plots import choices, risks
from oddsmith.present.plots.canvas import Canvas, palette
from oddsmith.present.rounding import rounded


def _curves(view: FitView, plot: str, groups: str) -> list[Tally]:
    choices.require_levels(view, plot)
    if not (curves := view.scores(groups).curves):
        raise OddsmithError(
            f"{view.outcome!r} has too many levels for this plot. Use {mention.method('classification')}."
        )
    return curves


def _area(row: Any, interval: str) -> str:
    limits = "" if pd.isna(row.conf_low) else f" ({interval} {row.conf_low:.3f} to {row.conf_high:.3f})"
    return "no AUC" if pd.isna(row.estimate) else f"AUC {row.estimate:.3f}{limits}"


def roc(view: FitView, canvas: Canvas, level: float, *, outcomes: Any = None, groups: str = "known") -> str:
    curves = _curves(view, "A ROC curve", groups)
    shown = choices.shown_outputs(view, outcomes, canvas)
    names = choices.output_names(view)
    table = measures(view.predictor(groups), view.scores(groups), level, view.has_accuracy_intervals)
    areas = list(table[table["measure"] == "auc"].itertuples())
    several = len(curves) > 1
    # The legend takes a line for each curve, and one for its title.
    axes = canvas.axes(4.2, 4.1 + 0.19 * len(shown) + 0.15 * several)
    entries = []
    for output, colour in zip(shown, palette(len(shown), view.distribution.ordered), strict=True):
        (line,) = axes.plot(*risks.roc_points(curves[output]), color=colour, clip_on=False, zorder=3)
        area = _area(areas[output], f"{100 * level:g}% CI")
        entries.append((line, f"{names[output]}: {area}" if several else area))
    risks.diagonal(axes, 1)
    canvas.label("1 − specificity", "Sensitivity")
    canvas.legend(entries, f"{view.outcome}, each level against the rest" if several else "")
    choices.remark_on_groups(view, groups, canvas)
    what = "ROC curves" if several else "ROC curve"
    return f"{what} of the {choices.response_name(view)}. The dashed line is chance."


def calibration(
    view: FitView,
    canvas: Canvas,
    level: float,
    *,
    outcomes: Any = None,
    bins: int = 10,
    groups: str = "population",
) -> str:
    curves = _curves(view, "A calibration plot", groups)
    bins = choices.require_bins(bins)
    shown = choices.shown_outputs(view, outcomes, canvas)
    events = _event_names(view)
    is_binary = len(curves) == 1
    panels = risks.event_panels(canvas, [events[output] for output in shown], is_binary, 4.9)
    entries: dict[str, Any] = {}
    for axes, output in zip(panels, shown, strict=True):
        tally = curves[output]
        predicted, weights = Risks.of_tally(tally)
        drawn = [risks.draw_bins(axes, tally, bins, level if view.is_independent else None)]
        if (curve := SmoothCurve.of(predicted, weights, Clustering())) is not None:
            df = np.inf if view.is_independent else np.nan
            drawn.insert(0, risks.draw_curve(axes, curve.risks(level, df), "Smooth curve"))
        risks.finish_calibration(axes, tally, _slope_and_intercept(predicted, weights))
        entries |= {name: handle for handle, name in drawn}
    canvas.label("Predicted probability", "Observed share" + f" of {events[0]}" * is_binary)
    canvas.legend([(handle, name) for name, handle in entries.items()])
    choices.remark_on_groups(view, groups, canvas)
    band = f" with its {100 * level:g}% band" * view.is_independent
    bars = ", with Wilson's intervals" * view.is_independent
    return risks.calibration_caption([f"a smooth curve{band}", f"shares in bins{bars}"])


def _event_names(view: FitView) -> list[str]:
    return [view.worded.outcome.at(name) for name in choices.output_names(view)]


def _slope_and_intercept(predicted: Risks, weights: Array) -> str:
    if predicted.is_event.all() or not predicted.is_event.any():
        return ""
    regressions = {
        "Slope": calibration_line(predicted, weights),
        "Intercept": calibration_in_the_large(predicted, weights),
    }
    return "\n".join(
        f"{name} {rounded([regression.coefficients[-1]], 0)[0]}"
        for name, regression in regressions.items()
        if regression
    )


def decision(
    view: FitView, canvas: Canvas, level: float, *, outcomes: Any = None, groups: str = "population"
) -> str:
    curves = _curves(view, "A decision curve", groups)
    shown = choices.shown_outputs(view, outcomes, canvas)
    events = _event_names(view)
    is_binary = len(curves) == 1
    panels = risks.event_panels(canvas, [events[output] for output in shown], is_binary, 3.7)
    for axes, output in zip(panels, shown, strict=True):
        tally = curves[output]
        thresholds = curve_thresholds(tally)
        table = decision_table(thresholds, positive_rates(tally, thresholds), prevalence(tally))
        entries = risks.draw_net_benefit(axes, table, prevalence(tally), "Model")
    canvas.label("Threshold probability" + f" of {events[0]}" * is_binary, "Net benefit")
    canvas.legend(entries)
    choices.remark_on_groups(view, groups, canvas)
    return risks.decision_caption("")
