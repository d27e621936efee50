"""`oddsmith validate` and `oddsmith equation`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, cast

from cyclopts import Parameter

from oddsmith.cli.flags import panel
from oddsmith.cli.flags.results import TableOutput
from oddsmith.cli.models import AnyFit, ModelOptions, OptionalFormula, Source, follow
from oddsmith.cli.outputs import OutputFile
from oddsmith.cli.printing import Sections
from oddsmith.diagnostics import OddsmithError
from oddsmith.results.fit import Fit


@panel("Output")
@dataclass(frozen=True, kw_only=True)
class ValidationOutput(TableOutput):
    """
    Args:
        calibration_plot: Draw the calibration plot in this .png, .pdf, .svg or .tiff file.
        decision_plot: Draw the decision curve in this file.
        roc_plot: Draw the ROC curve in this file.
        report: Write the model's report, with the validation and the equation, to this .html or .docx file.
    """

    calibration_plot: Path | None = None
    decision_plot: Path | None = None
    roc_plot: Path | None = None
    report: Path | None = None

    @property
    def plots(self) -> dict[str, Path]:
        paths = {"calibration": self.calibration_plot, "decision": self.decision_plot, "roc": self.roc_plot}
        return {kind: path for kind, path in paths.items() if path is not None}

    def files(self) -> list[OutputFile]:
        reports = [] if self.report is None else [OutputFile(self.report, "a report")]
        return [*super().files(), *(OutputFile(path, "a plot") for path in self.plots.values()), *reports]


def validate(
    file: Source,
    formula: OptionalFormula = None,
    /,
    *,
    bootstrap: int | None = None,
    folds: int | None = None,
    repeats: int | None = None,
    on: Path | None = None,
    against: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    threshold: tuple[float, ...] = (),
    select: str | None = None,
    search: str | None = None,
    keep: str | None = None,
    data_cluster: tuple[str, ...] = (),
    data_weights: str | None = None,
    groups: str = "population",
    model: ModelOptions = ModelOptions(),
    output: ValidationOutput = ValidationOutput(),
) -> None:
    """Measure how well a model predicts new rows.

    Args:
        bootstrap: Correct for optimism with this many samples. With neither --folds nor --on, it is 200, but a
            penalised fit, or one with under 4 events for each coefficient, gets --folds 10 --repeats 5.
        folds: Cross-validate in this many folds.
        repeats: How many times to draw the --folds, once by default. More give steadier figures.
        on: A file of new rows with their outcomes, for an external validation.
        against: A second model to compare in the rows of --on: a saved .json, or a formula for the same data.
        threshold: A risk for the table of thresholds, such as 0.2. It can be repeated.
        select: First choose the best terms by aic or bic. Each resample chooses them again.
        search: How --select searches: auto, all or stepwise.
        keep: Terms that --select must keep, such as "treatment + age".
        data_cluster: The column of --on that holds its clusters. By default the fit's own.
        data_weights: The column of --on that holds its sampling weights. By default the fit's own.
        groups: With group terms, how the rows of --on are predicted: population, typical or known.
    """

    def results(fit: AnyFit, output: ValidationOutput) -> Sections:
        if select is not None:
            fit = cast(Fit, fit).select(select, search=search or "auto", keep=keep or ()).best
        validation = fit.validate(
            on,
            bootstrap=bootstrap,
            folds=folds,
            repeats=repeats,
            seed=output.seed,
            against=None if against is None else _second_model(against, file, formula, model, output.seed),
            thresholds=threshold or None,
            cluster=data_cluster or None,
            sampling_weights=data_weights,
            groups=groups,
            level=output.level,
            memory_limit=model.options.memory_limit,
            scheduler=model.options.scheduler,
        )
        if output.table:
            output.write_table(validation.table(labels=output.labels, title=output.title))
        for kind, path in output.plots.items():
            validation.plot(kind, to=path, labels=output.labels)
        if output.report is not None:
            validation.report(output.report, title=output.title, labels=output.labels)
        return {"validation": validation}

    if formula is not None and "~" not in formula:
        _refuse_second_file(str(file), formula)
    if (keep or search) and not select:
        raise OddsmithError("--keep and --search go with --select aic or --select bic.")
    if select and model.sample:
        raise OddsmithError("--select is for a fit by maximum likelihood. Leave out --sample.")
    output.check([file, on, Path(against) if against and _is_saved(against) else None])
    # Beside a saved model, the flags for large data are about the new rows alone.
    unstreamed = replace(model, options=replace(model.options, memory_limit=None, scheduler=None))
    follow(file, formula, unstreamed if formula is None else model, output, results)


def _is_saved(model: str) -> bool:
    return model.lower().endswith(".json")


def _refuse_second_file(first: str, second: str) -> None:
    """A saved model and its new rows, in either order, where the data and a formula belong."""
    for saved, rows in ((first, second), (second, first)):
        if _is_saved(saved):
            raise OddsmithError(f"The new rows go after --on: oddsmith validate {saved} --on {rows}")


def _second_model(
    against: str, file: Path, formula: str | None, model: ModelOptions, seed: int | None
) -> AnyFit:
    from oddsmith.results.loading import load

    if _is_saved(against):
        return load(against)
    if formula is None:
        raise OddsmithError(
            "With a saved model, --against takes another saved .json, since there are no rows to fit."
        )
    return model.estimate(file, against, seed)


def equation(
    file: Source,
    formula: OptionalFormula = None,
    /,
    *,
    model: ModelOptions = ModelOptions(),
    output: TableOutput = TableOutput(),
) -> None:
    """Write a model out in full, to work its risks by hand."""

    def results(fit: AnyFit, output: TableOutput) -> Sections:
        written = fit.equation()
        output.write_table(written.table(title=output.title))
        return {"equation": written}

    follow(file, formula, model, output, results)
