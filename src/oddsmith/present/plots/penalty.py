"""The path of a penalised fit, and its cross-validated deviance."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, NullFormatter

from oddsmith import mention
from oddsmith.diagnostics import OddsmithError
from oddsmith.present.fit_view import FitView
from oddsmith.present.plots.canvas import COLOURS, GREY, INK, PALE, WIDTH, Canvas, plain

if TYPE_CHECKING:
    from oddsmith.estimators.penalised.path import PenaltyPath

# The palette's last colours are black and grey, which mark the chosen strength and the other terms.
_NAMED_TERMS = 6
_COUNT_TICKS = 8


def _strength_axis(axes: Axes, path: "PenaltyPath") -> None:
    """The strength falls to the right, as terms enter. A lasso has their number along the top."""
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    if path.strengths[0] > 10 * path.strengths[-1]:
        axes.xaxis.set_minor_formatter(NullFormatter())
    else:
        axes.xaxis.set_minor_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.invert_xaxis()
    axes.set_xlabel(f"Strength of the {path.penalty.name}")
    if path.penalty.mix:
        indices = np.unique(np.linspace(0, len(path.strengths) - 1, _COUNT_TICKS).round().astype(int))
        top = axes.secondary_xaxis("top")
        top.set_xticks(path.strengths[indices], [f"{count:,}" for count in path.term_counts[indices]])
        top.minorticks_off()
        top.set_xlabel("Penalised terms that are not zero")


def path(view: FitView, canvas: Canvas, level: float) -> str:
    """Each term's standardised coefficient against the strength."""
    fitted = view.path_to_plot("path")
    axes = canvas.axes(WIDTH)
    axes.axhline(0, color=GREY, linewidth=0.7)
    axes.plot(fitted.strengths, fitted.traces[:, _NAMED_TERMS:], color=PALE, linewidth=0.8)
    for (part, term), trace, colour in zip(
        fitted.traced, fitted.traces.T, COLOURS[:_NAMED_TERMS], strict=False
    ):
        name = view.name(term) + (f" ({part})" if part != "main" else "")
        axes.plot(fitted.strengths, trace, color=colour, label=plain(name, 22))
    chosen = "Chosen" if fitted.is_cross_validated else "Given"
    axes.axvline(
        fitted.strength, color=INK, linestyle="--", linewidth=0.9, label=f"{chosen}: {fitted.strength:.3g}"
    )
    _strength_axis(axes, fitted)
    axes.set_ylabel("Standardised coefficient")
    axes.legend(loc="center left", bbox_to_anchor=(1.01, 0.5))
    canvas.remarks.append("A term with several coefficients is shown by their joint size, which has no sign.")
    if len(fitted.traced) < fitted.term_counts.max():
        canvas.remarks.append(f"Only the {len(fitted.traced)} largest terms are drawn.")
    return (
        "The coefficients of the penalised terms, for one standard deviation of each, as the penalty weakens."
    )


def cross_validation(view: FitView, canvas: Canvas, level: float) -> str:
    """The deviance in the held-out rows against the strength, with one standard error on each side."""
    fitted = view.path_to_plot("cv")
    if not fitted.is_cross_validated:
        raise OddsmithError(f"The cv plot needs cross-validation. Leave out {mention.option('strength')}.")
    axes = canvas.axes(WIDTH)
    deviance = fitted.cv_deviance
    error = fitted.cv_std_error
    colour = COLOURS[0]
    axes.fill_between(
        fitted.strengths, deviance - error, deviance + error, color=colour, alpha=0.2, linewidth=0
    )
    axes.plot(fitted.strengths, deviance, color=colour, label="Held-out rows, with\none standard error")
    for rule, name in ("min", "Least deviance"), ("1se", "One standard error"):
        strength = fitted.strengths[fitted.choice(rule)]
        is_used = rule == fitted.penalty.rule
        label = f"{name}:\n{strength:.3g}" + " (chosen)" * is_used
        axes.axvline(strength, color=INK, linestyle="--" if is_used else ":", linewidth=0.9, label=label)
    _strength_axis(axes, fitted)
    axes.set_ylabel("Mean squared error" if view.distribution.linear_model else "Mean deviance")
    axes.legend(loc="center left", bbox_to_anchor=(1.01, 0.5))
    return (
        f"How well each strength predicts the held-out rows, in {fitted.penalty.folds}-fold cross-validation."
    )
