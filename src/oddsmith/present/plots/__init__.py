"""Plots. Each kind is a function of a view, a canvas and a level, which draws and returns its caption."""

import inspect
import io
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from oddsmith import mention
from oddsmith.data.writing import require_writable, write_atomically
from oddsmith.diagnostics import OddsmithError, listing, require_choice
from oddsmith.present.fit_view import FitView
from oddsmith.present.plots import (
    accuracy,
    curves,
    dose_response,
    forest,
    frequencies,
    parameters,
    penalty,
    regions,
    residuals,
)
from oddsmith.present.plots.canvas import STYLE, Canvas
from oddsmith.present.tables.publication import PLOT_ENDINGS, require_ending
from oddsmith.runtime import serial_blas

Plot = Callable[..., str]
Drawing = Callable[[Canvas], str]

KINDS: dict[str, Plot] = {
    "forest": forest.forest,
    "ratio": dose_response.ratio,
    "curve": curves.curve,
    "boundary": regions.boundary,
    "cumulative": regions.cumulative,
    "roc": accuracy.roc,
    "calibration": accuracy.calibration,
    "decision": accuracy.decision,
    "residuals": residuals.residuals,
    "qq": residuals.qq,
    "rootogram": frequencies.rootogram,
    "groups": parameters.group_effects,
    "trace": parameters.trace,
    "density": parameters.density,
    "predictive": frequencies.predictive,
    "path": penalty.path,
    "cv": penalty.cross_validation,
}
KINDS_FOR_MODELS: dict[str, Plot] = {"forest": forest.forest_of_models}
# The plots that show rows beside the fit, and that a pooled fit can draw.
_WITH_POINTS = (curves.curve, regions.boundary, regions.cumulative)
# What journals ask of a file, and what keeps a Word report small.
_DOTS_PER_INCH = 300
_REPORT_DOTS_PER_INCH = 200


def plot_named(kinds: Mapping[str, Plot], kind: str, options: Iterable[str]) -> Plot:
    require_choice("kind of plot", kind, kinds)
    arguments = inspect.signature(kinds[kind]).parameters.values()
    takes = [parameter.name for parameter in arguments if parameter.kind is parameter.KEYWORD_ONLY]
    for option in options:
        if option not in takes:
            raise OddsmithError(f"The {kind} plot has no option {option!r}. It takes: {listing(takes)}.")
    return kinds[kind]


def drawing(
    plot: Plot, shown: FitView | Mapping[str, FitView], level: float, options: Mapping[str, Any]
) -> Drawing:
    """The plot with all but its canvas. That of a fit which did not converge says so."""

    def draw(canvas: Canvas) -> str:
        views = shown if isinstance(shown, Mapping) else {"the fit": shown}
        for name, view in views.items():
            if not view.converged:
                canvas.remarks.append(f"CAUTION: {name} {view.conventions.failure}.")
            if plot in _WITH_POINTS and view.has_rows and (m := len(view.rows.versions)) > 1:
                canvas.remarks.append(f"The rows of all {m:,} imputations count as observed.")
        return plot(shown, canvas, level, **options)

    return draw


def _drawn(drawing: Drawing, canvas: Canvas) -> str:
    with mpl.rc_context(STYLE), serial_blas():
        caption = drawing(canvas)
        canvas.finish()
    return " ".join([caption, *canvas.remarks])


def _save(figure: Any, target: Any, ending: str, dpi: int) -> None:
    options: dict[str, Any] = {"pil_kwargs": {"compression": "tiff_lzw"}} if ending.startswith(".tif") else {}
    if ending == ".svg":
        # With no date, the same plot gives the same file.
        options["metadata"] = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    with mpl.rc_context(STYLE):
        figure.savefig(target, format=ending[1:], dpi=dpi, **options)


def show(drawing: Drawing, ax: Any, to: str | os.PathLike[str] | None, inputs: Iterable[Path]) -> Figure:
    """Draw on `ax` or a new figure. Only one that is not written `to` a file is handed to pyplot."""
    if not isinstance(ax, Axes | None):
        raise OddsmithError(
            mention.python_only(
                "ax takes one Matplotlib Axes, as from plt.subplots(), or None for a new figure."
            )
        )
    if to is not None:
        ending = require_ending(to, PLOT_ENDINGS, "a plot")
        require_writable(to, inputs)
    canvas = Canvas(ax or Figure(layout="constrained"))
    _drawn(drawing, canvas)
    figure = canvas.figure.figure
    if to is not None:
        write_atomically(to, lambda draft: _save(figure, draft, ending, _DOTS_PER_INCH), inputs=inputs)
    elif ax is None:
        import matplotlib.pyplot as plt

        # Handed over only now, so that a refusal leaves no empty window.
        plt.figure(FigureClass=lambda **_: figure)  # type: ignore[arg-type]
    return figure


def picture(drawing: Drawing, ending: str) -> tuple[bytes, float, str]:
    """The bytes of a .svg or .png file for a report, its width in inches, and its caption."""
    canvas = Canvas(FigureCanvasAgg(Figure(layout="constrained")).figure, captioned=True)
    out = io.BytesIO()
    with warnings.catch_warnings(), mpl.rc_context(STYLE):
        if ending == ".svg":
            # Text stays text there, for the reader's own fonts to show.
            warnings.filterwarnings("ignore", "Glyph .* missing")
        caption = _drawn(drawing, canvas)
        # Laid out here, since saving would first draw the whole figure once more to do it.
        canvas.figure.get_layout_engine().execute(canvas.figure)
        canvas.figure.set_layout_engine(None)
        _save(canvas.figure, out, ending, _REPORT_DOTS_PER_INCH)
    return out.getvalue(), canvas.figure.get_figwidth(), caption
