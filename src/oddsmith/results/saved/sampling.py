"""How the rows came to be fitted: a survey's design, and the steps by which rows were left out."""

from dataclasses import asdict, replace
from typing import Any

from oddsmith.model.conditions import Step
from oddsmith.model.estimation_sample import EstimationSample
from oddsmith.model.survey import Survey
from oddsmith.results.saved.entries import Entry, array, number
from oddsmith.uncertainty.survey.summary import DesignSummary


def record_survey(survey: Survey | None) -> dict[str, Any] | None:
    if survey is None:
        return None
    options = asdict(survey) | {"fay": number(survey.fay) if survey.fay else None}
    return {name: value for name, value in options.items() if value is not None}


def restore_survey(entry: Entry) -> Survey | None:
    """The design checks its own options, as if a user had typed them."""
    if not entry:
        return None
    names = ("strata", "clusters", "fpc", "replicates", "method", "fay", "scale")
    return Survey(entry["weights"].text(), **{name: entry[name].value for name in names if entry[name]})


def record_design(design: DesignSummary) -> dict[str, Any]:
    counts = {} if design.strata is None else {"strata": design.strata, "clusters": design.clusters}
    return {
        "df": design.df,
        "population": number(design.population),
        **counts,
        "effects": array(design.effects),
    }


def restore_design(entry: Entry, survey: Survey | None, coefficients: int) -> DesignSummary | None:
    if not entry:
        return None
    entry.require(survey is not None and not survey.patterns, "that of a fit to a survey")
    assert survey is not None
    strata, clusters = (entry[name].whole(1) if survey.stages else None for name in ("strata", "clusters"))
    effects = entry["effects"].array(coefficients, finite=False)
    return DesignSummary(
        survey, entry["df"].whole(1), entry["population"].positive(), strata, clusters, effects
    )


def record_selection(sample: EstimationSample) -> dict[str, Any]:
    entries = {
        "where": [step._asdict() for step in sample.conditions],
        "exclusions": [step._asdict() for step in sample.exclusions],
    }
    return {name: value for name, value in entries.items() if value}


def restore_selection(entry: Entry, sample: EstimationSample) -> EstimationSample:
    def steps(listed: Entry) -> tuple[Step, ...]:
        return tuple(
            Step(
                step["criterion"].text(), *(step[count].whole(0, sample.given) for count in Step._fields[1:])
            )
            for step in (listed.items() if listed else ())
        )

    sample = replace(sample, conditions=steps(entry["where"]))
    # A file of format 1 does not say why rows were left out.
    unexplained = (Step("usable", sample.eligible - sample.rows),) if sample.rows < sample.eligible else ()
    return replace(sample, exclusions=steps(entry["exclusions"]) or unexplained)
