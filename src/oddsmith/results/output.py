"""A fit's plots, tables for papers and reports. Their modules load on first use."""

import os
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from oddsmith.model.assumptions import Assumption
from oddsmith.model.problem import Problem
from oddsmith.present.conventions import Conventions
from oddsmith.results.predictions import Predictions
from oddsmith.runtime import serial_blas
from oddsmith.uncertainty.wald import require_level

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from oddsmith.present.fit_view import FitView
    from oddsmith.present.report.contents import Settings
    from oddsmith.present.report.page import Report
    from oddsmith.present.tables.publication import PublicationTable
    from oddsmith.results.origin import Origin
    from oddsmith.results.subgroups import Subgroups

Labels = Mapping[str, str] | None
Steps = Mapping[str, float] | None

# The plots that set each row's outcome against its prediction.
_ROW_BY_ROW = ("roc", "calibration", "decision", "residuals", "qq", "rootogram", "predictive")


class Output(Predictions):
    """`labels` gives names to columns and levels, as in `{"lwt": "Weight", "race[2]": "Black"}`.

    `per` gives the step of a number that its ratio is for, as in `{"lwt": 10}`.
    """

    # How another problem is fitted in the same way, where that is quick enough to be done unasked.
    _refit: "Callable[[Problem], Output] | None" = None

    # Set by `fit` and `sample`.
    _origin: "Origin | None" = None

    @property
    def _pooled_fits(self) -> "Sequence[Output]":
        """The fits to each imputation, where averages over the rows are to be taken in each and pooled."""
        return ()

    @abstractmethod
    def _conventions(self) -> Conventions: ...

    def _view(self, labels: Labels = None) -> "FitView":
        from oddsmith.present.fit_view import FitView, require_labels

        refit = self._refit if self._averaged.executor is not None else None
        again = None if refit is None else lambda problem: refit(problem)._view(labels)
        variables = (*self._problem.response.variables, *self._problem.model.layout.schema.encodings)
        names = self._problem.columns.reader_labels(variables, require_labels(labels))
        conventions = self._conventions()
        return FitView(
            self,
            self._averaged,
            conventions,
            self._predictor,
            self._with_drawn_effects,
            again,
            names,
            imputations=lambda: [fit._view(labels) for fit in self._pooled_fits],
        )

    def plot(
        self,
        kind: str = "forest",
        *,
        ax: Any = None,
        to: str | os.PathLike[str] | None = None,
        data: Any = None,
        labels: Labels = None,
        level: float = 0.95,
        caption: bool = True,
        **options: Any,
    ) -> "Figure":
        """Draw a plot, and return its Matplotlib figure.

        Args:
            kind: `"forest"`, `"ratio"`, `"curve"`, `"boundary"`, `"cumulative"`, `"roc"`, `"calibration"`,
                `"decision"`, `"residuals"`, `"qq"`, `"rootogram"`, `"groups"`, `"trace"`, `"density"` or
                `"predictive"`. A penalised fit also has `"path"` and `"cv"`.
            ax: The axes to draw on. By default those of a new figure.
            to: A .png, .svg, .pdf or .tiff file to write.
            data: Rows with their outcomes, in place of the fitted ones.
            labels: Names for columns and levels.
            level: The coverage of the intervals.
            caption: False leaves out the remarks below the plot.
            options: Those of the kind, such as `x="age", by="sex"` for a curve. See docs/reference/output.md.
        """
        from oddsmith.present.plots import KINDS, drawing, plot_named, show
        from oddsmith.present.plots.canvas import with_caption

        draw = plot_named(KINDS, kind, options)
        level = require_level(level)
        view = self._view(labels)
        if kind not in ("forest", "ratio"):
            remedy = 'The "forest" plot shows the odds ratios.'
            view.problem.assumptions.require(f"The {kind} plot", Assumption.UNCONDITIONAL, remedy=remedy)
        if kind in _ROW_BY_ROW and data is None:
            view.problem.assumptions.require(f"The {kind} plot", Assumption.ONE_DATA_SET)
        view = view if data is None else view.on(data)
        return show(with_caption(drawing(draw, view, level, options), caption), ax, to, view.problem.inputs)

    def ratio_table(
        self,
        *,
        measure: str | None = None,
        terms: str | Sequence[str] | None = None,
        crude: bool | None = None,
        ci: str | None = None,
        level: float = 0.95,
        per: Steps = None,
        labels: Labels = None,
        digits: int | None = None,
        title: str | None = None,
    ) -> "PublicationTable":
        """Crude and adjusted ratios with reference rows and counts. Print it, or `save` it for a paper.

        Args:
            measure: `"risk ratio"`, `"risk difference"` or `"rate difference"`, by standardisation if need be.
                By default the link's own ratio.
            terms: The terms to show, or their columns. By default all of them.
            crude: Whether to fit each predictor alone too. By default, if that can be done and differs.
            ci: The kind of interval, as in `table`.
            level: The coverage of the intervals.
            per: The step of a number that its ratio is for.
            labels: Names for columns and levels.
            digits: The decimals of the estimates. By default as many as they need, the same throughout a column.
            title: In place of the one that names the measure and the outcome.
        """
        from oddsmith.present.measures import EffectOptions
        from oddsmith.present.rounding import require_digits
        from oddsmith.present.tables.ratios import ratio_table

        options = EffectOptions(ci, require_level(level), per, measure, terms)
        with serial_blas():
            return ratio_table(self._view(labels), options, crude, require_digits(digits), title)

    def subgroups(
        self,
        term: str,
        by: str | Sequence[str],
        *,
        measure: str | None = None,
        level: float = 0.95,
        per: Steps = None,
        labels: Labels = None,
        digits: int | None = None,
        title: str | None = None,
    ) -> "Subgroups":
        """One predictor's effect in subgroups, with counts and tests of interaction. Print, `save` or `plot` it.

        For each of `by`, the model is fitted again, with that variable and its interaction with `term`.

        Args:
            term: The exposure or treatment.
            by: Columns, which need not be in the model, or expressions such as `"age >= 65"`.
            measure: `"risk ratio"`, `"risk difference"` or `"rate difference"`, in place of the link's own ratio.
            level: The coverage of the intervals.
            per: The step of a number that its effect is for.
            labels: Names for columns and levels.
            digits: The decimals of the estimates.
            title: In place of the one that names the measure, the outcome and the term.
        """
        from oddsmith.present.measures import EffectOptions
        from oddsmith.present.rounding import require_digits
        from oddsmith.results.subgroups import subgroups

        options = EffectOptions(level=require_level(level), per=per, measure=measure)
        with serial_blas():
            return subgroups(self, term, by, options, labels, require_digits(digits), title)

    def dose_response(
        self,
        x: str | None = None,
        reference: Any = None,
        values: Sequence[Any] = (),
        *,
        by: str | None = None,
        at: Mapping[str, Any] | None = None,
        measure: str | None = None,
        level: float = 0.95,
        labels: Labels = None,
        digits: int | None = None,
        title: str | None = None,
    ) -> "PublicationTable":
        """Some points of the curve that `plot("ratio")` draws, with its tests. Print it, or `save` it.

        Args:
            x: A numeric column. By default the first that enters as a spline or other curve.
            reference: The value that the others are compared with. By default the median.
            values: Those to compare with it. By default five centiles.
            by: A predictor that it interacts with, for a curve at each level or quartile.
            at: One value for each of some other predictors.
            measure: `"risk ratio"`, `"risk difference"` or `"rate difference"`, in place of the link's own ratio.
            level: The coverage of the intervals.
            labels: Names for columns and levels.
            digits: The decimals of the estimates.
            title: In place of the one that names the measure, the outcome and the column.
        """
        from oddsmith.present.dose_response import DoseResponse
        from oddsmith.present.fit_view import as_list
        from oddsmith.present.rounding import require_digits
        from oddsmith.present.tables.dose_response import dose_response_table

        level = require_level(level)
        with serial_blas():
            response = DoseResponse.of(self._view(labels), x, reference, by, at, measure)
            return dose_response_table(response, as_list(values), level, require_digits(digits), title)

    def report(
        self,
        path: str | os.PathLike[str],
        *,
        title: str | None = None,
        measure: str | None = None,
        labels: Labels = None,
        per: Steps = None,
        ci: str | None = None,
        level: float = 0.95,
    ) -> None:
        """Write one self-contained .html page or .docx file: the model, data, estimates, tests and checks.

        `measure` is for the table of estimates and its forest plot, as in `ratio_table`.
        """
        from oddsmith.present.report import write_report
        from oddsmith.present.report.contents import Settings

        view = self._view(labels)
        settings = Settings(title, ci, require_level(level), per, measure)
        write_report(path, lambda: self._report(view, settings), self._problem.inputs)

    def _report(self, view: "FitView", settings: "Settings") -> "Report":
        from oddsmith.present.report.contents import of_fit

        return of_fit(view, settings)
