"""`oddsmith table`, `oddsmith subgroups` and `oddsmith dose-response`: a paper's tables and figures of effects."""

from typing import Any

from oddsmith.cli.flags.parsing import name_and_value
from oddsmith.cli.flags.publishing import steps_of
from oddsmith.cli.flags.results import PlotOutput
from oddsmith.cli.models import AnyFit, ModelOptions, OptionalFormula, Source, follow
from oddsmith.cli.printing import Sections


def table(
    file: Source,
    formula: OptionalFormula = None,
    /,
    *,
    measure: str | None = None,
    term: tuple[str, ...] = (),
    per: tuple[str, ...] = (),
    adjusted_only: bool = False,
    ci: str | None = None,
    digits: int | None = None,
    no_caption: bool = False,
    model: ModelOptions = ModelOptions(),
    output: PlotOutput = PlotOutput(),
) -> None:
    """Give crude and adjusted ratios or risk differences with their counts. --plot draws their forest plot.

    Args:
        measure: "risk ratio", "risk difference" or "rate difference", by standardisation if need be.
        term: Show only this term, or the terms of this column. It can be repeated.
        per: The step of a number that its effect is for, as in age=10. It can be repeated.
        adjusted_only: Leave out the crude estimates.
        ci: The intervals: wald or profile, or with --sample quantile or hdi.
        digits: The decimals of the estimates.
        no_caption: Leave out the remarks below the plot.
    """
    steps = steps_of(per)

    def results(fit: AnyFit, output: PlotOutput) -> Sections:
        options: dict[str, Any] = {
            "measure": measure,
            "terms": term,
            "per": steps,
            "ci": ci,
            "digits": digits,
        }
        options |= {"labels": output.labels, "level": output.level}
        ratios = fit.ratio_table(crude=False if adjusted_only else None, title=output.title, **options)
        output.write_table(ratios)
        output.write_plot(lambda path: fit.plot("forest", to=path, caption=not no_caption, **options))
        return {"table": ratios}

    follow(file, formula, model, output, results)


def subgroups(
    file: Source,
    formula: OptionalFormula = None,
    /,
    *,
    term: str,
    by: tuple[str, ...],
    measure: str | None = None,
    per: tuple[str, ...] = (),
    digits: int | None = None,
    no_caption: bool = False,
    model: ModelOptions = ModelOptions(),
    output: PlotOutput = PlotOutput(),
) -> None:
    """Give one predictor's effect in subgroups, with tests of interaction. --plot draws their forest plot.

    Args:
        term: The exposure or treatment.
        by: A column that makes subgroups, or an expression such as "age >= 65". It need not be in the model, and
            can be repeated.
        measure: "risk ratio", "risk difference" or "rate difference", in place of the link's own ratio.
        per: The step of a number that its effect is for, as in age=10.
        digits: The decimals of the estimates.
        no_caption: Leave out the remarks below the plot.
    """
    steps = steps_of(per)

    def results(fit: AnyFit, output: PlotOutput) -> Sections:
        analysis = fit.subgroups(
            term,
            by,
            measure=measure,
            level=output.level,
            per=steps,
            labels=output.labels,
            digits=digits,
            title=output.title,
        )
        output.write_table(analysis)
        output.write_plot(lambda path: analysis.plot(to=path, caption=not no_caption))
        return {"subgroups": analysis}

    follow(file, formula, model, output, results)


def dose_response(
    file: Source,
    formula: OptionalFormula = None,
    /,
    *,
    x: str | None = None,
    versus: str | None = None,
    values: str | None = None,
    by: str | None = None,
    at: tuple[str, ...] = (),
    measure: str | None = None,
    digits: int | None = None,
    no_caption: bool = False,
    model: ModelOptions = ModelOptions(),
    output: PlotOutput = PlotOutput(),
) -> None:
    """Give a number's ratios against a reference value, and the test of non-linearity. --plot draws the curve.

    Args:
        x: The column. By default the first that enters as a spline or other curve.
        versus: The reference value. By default the median.
        values: The values that the table shows, such as 20,25,30. By default five centiles.
        by: A predictor that it interacts with, for a curve at each level or quartile.
        at: One value for another predictor, such as sex=female. It can be repeated.
        measure: "risk ratio", "risk difference" or "rate difference", in place of the link's own ratio.
        digits: The decimals of the estimates.
        no_caption: Leave out the remarks below the plot.
    """
    setting = dict(name_and_value(text, "--at", "sex=female") for text in at)
    shown = [] if values is None else [value.strip() for value in values.split(",")]

    def results(fit: AnyFit, output: PlotOutput) -> Sections:
        options: dict[str, Any] = {"x": x, "reference": versus, "by": by, "at": setting, "measure": measure}
        options |= {"labels": output.labels, "level": output.level}
        ratios = fit.dose_response(values=shown, digits=digits, title=output.title, **options)
        output.write_table(ratios)
        output.write_plot(lambda path: fit.plot("ratio", to=path, caption=not no_caption, **options))
        return {"dose_response": ratios}

    follow(file, formula, model, output, results)
