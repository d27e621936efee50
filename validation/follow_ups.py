"""What oddsmith and R give for an analysis, from the coefficients to the contrasts, and why any of it differs."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

import oddsmith as om
from validation.analyses import Analysis
from validation.answers import plain, run_script
from validation.laws import Array
from validation.verdicts import AGREED, TOLERANCES, UNEXPLAINED

PARTS = ("coefficients", "test", "predictions", "margins", "contrasts")
_FIGURES = ["estimate", "std_error"]
# A penalised estimate has no standard error to measure its gap by. With this one it must agree to 0.0001.
_STAND_IN_ERROR = 0.01


@dataclass(frozen=True, eq=False)
class Comparison:
    """For each part that was compared, the gap in the estimates and that in their errors, as for TOLERANCES."""

    reason: str
    gaps: dict[str, tuple[float, float]]
    detail: str = ""


def run_analyses_in_r(analyses: Sequence[Analysis], folder: Path) -> None:
    """Run, in one R process, those whose answers are not yet in the folder."""
    missing = [analysis for analysis in analyses if not (folder / f"{analysis.number}.r.json").exists()]
    for analysis in missing:
        described = analysis.peer | {
            "left": analysis.left,
            "terms": analysis.terms,
            "offset": [term for term in analysis.further_terms if term.startswith("offset")],
            "follow_ups": analysis.follow_ups.split(),
        }
        (folder / f"{analysis.number}.json").write_text(json.dumps(described))
        analysis.frame.to_csv(folder / f"{analysis.number}.csv", index=False)
    run_script("analyses.R", folder, [analysis.number for analysis in missing])


def _coefficients(fit: Any, names: Sequence[str]) -> pd.DataFrame:
    """In R's order. Thresholds and dispersions are coded otherwise there, and show in the other figures."""
    table = fit.table()
    table = table[~table["part"].isin(["threshold", "dispersion"])]
    labels = table["term"].where(table["part"] == "main", table["part"] + ":" + table["term"])
    assert len(table) == len(names), "only one program has some of the columns"
    return table.set_axis(labels.map(plain)).loc[list(map(plain, names)), _FIGURES]


def _predictions(fit: Any, analysis: Analysis) -> pd.DataFrame:
    """The first five rows, level by level."""
    table = fit.predict(analysis.frame.head(5))
    if "estimate" in table:
        return table[_FIGURES]
    errors = table.filter(like="std_error")
    estimates = table.iloc[:, : errors.shape[1]]
    return pd.DataFrame({"estimate": estimates.melt()["value"], "std_error": errors.melt()["value"]})


def _margins(fit: Any, analysis: Analysis) -> pd.DataFrame:
    """A slope, the differences between levels, and a ratio. Only with `data` are a survey's covariates fixed."""
    data = analysis.frame if "survey" in analysis.options else None
    kinds = {
        "x": "difference",
        "f": "difference",
        "b": "difference" if analysis.family == "gaussian" else "ratio",
    }
    tables = [fit.margins(term, kind=kind, data=data) for term, kind in kinds.items()]
    tables = [
        table.sort_values("outcome", kind="stable") if "outcome" in table else table for table in tables
    ]
    return pd.concat(tables)[_FIGURES]


def _gap(ours: pd.DataFrame, theirs: dict[str, list[float]]) -> tuple[float, float]:
    estimates, errors = (np.array(theirs[name], float) for name in _FIGURES)
    our_estimates, our_errors = ours.to_numpy(float).T
    if np.isnan(errors).all() and np.isnan(our_errors).all():
        return _largest((our_estimates - estimates) / _STAND_IN_ERROR), 0.0
    return _largest((our_estimates - estimates) / our_errors), _largest(errors / our_errors - 1)


def _largest(gaps: Array) -> float:
    """A figure that only one program has is a disagreement."""
    return float(np.nan_to_num(np.abs(gaps), nan=np.inf, posinf=np.inf).max())


def _gaps(fit: Any, analysis: Analysis, theirs: dict[str, Any]) -> dict[str, tuple[float, float]]:
    gaps = {"coefficients": _gap(_coefficients(fit, theirs["names"]), theirs["coefficients"])}
    if "p_value" in theirs:
        test = "lr" if "lr" in analysis.follow_ups else "wald"
        part = "main" if "dispersion" in analysis.peer else None
        ours = fit.anova(test, part).set_index("term")["p_value"].iloc[-1]
        # As normal deviates, the p-values are on the scale of an estimate over its error.
        deviates = special.ndtri(np.array([ours, theirs["p_value"]], float) / 2)
        gaps["test"] = (_largest(np.diff(deviates)), 0.0)
    if "predictions" in theirs:
        gaps["predictions"] = _gap(_predictions(fit, analysis), theirs["predictions"])
    if "margins" in theirs:
        gaps["margins"] = _gap(_margins(fit, analysis), theirs["margins"])
    if "contrasts" in theirs:
        gaps["contrasts"] = _gap(fit.contrasts("f", at={"x": 0.5})[_FIGURES], theirs["contrasts"])
    return gaps


def _known_difference(
    fit: Any,
    analysis: Analysis,
    theirs: dict[str, Any],
    gaps: dict[str, tuple[float, float]],
    differing: list[str],
) -> str:
    """The convention that accounts for all that differs, if R's own figures show one."""
    if theirs["is_on_bound"] and all(gaps[part][0] < TOLERANCES[1] for part in differing):
        return "glm's errors take a fitted risk of 0 or 1 as known"
    if differing == ["test"] and analysis.peer["engine"] == "fixest" and "cluster" in analysis.options:
        test = fit.anova("wald").iloc[-1]
        singletons = (analysis.frame["g"].value_counts() == 1).sum()
        has_same_statistic = np.isclose(test["statistic"] * test["df"], theirs["chi_square"], rtol=1e-4)
        if has_same_statistic and 0 < test["den_df"] - theirs["df"] <= singletons:
            return "fixest does not count a cluster of one row"
    return ""


def compare(analysis: Analysis, folder: Path) -> Comparison:
    theirs = json.loads((folder / f"{analysis.number}.r.json").read_text())
    try:
        fit = om.fit(analysis.formula, analysis.frame, analysis.family, **analysis.options)
        if "error" in theirs:
            return Comparison(UNEXPLAINED, {}, f"R: {theirs['error']}")
        with np.errstate(all="ignore"):
            gaps = _gaps(fit, analysis, theirs)
    except (om.OddsmithError, AssertionError) as error:
        return Comparison(UNEXPLAINED, {}, str(error))
    higher = fit.loglik - theirs["loglik"] if theirs["loglik"] else 0.0
    differing = [part for part, gap in gaps.items() if (gap >= TOLERANCES[1:]).any()]
    reason = _known_difference(fit, analysis, theirs, gaps, differing) if differing else AGREED
    if reason and abs(higher) < TOLERANCES[0]:
        return Comparison(reason, gaps)
    notes = {note.kind for note in fit.notes}
    detail = ", ".join(f"{part} {gaps[part][0]:.1g} {gaps[part][1]:.1g}" for part in differing)
    return Comparison(UNEXPLAINED, gaps, f"{detail}; log-likelihood {higher:+.1g}; notes {sorted(notes)}")
