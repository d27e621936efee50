"""The summary of a sampled fit."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby

import pandas as pd

from oddsmith.diagnostics import Note, listing
from oddsmith.estimators.bayes.posterior import Posterior
from oddsmith.inference.posterior_tables import coefficient_table, variance_table
from oddsmith.present.document import Aside, Document, Facts, Grid, Printable, note_paragraphs, number
from oddsmith.present.multilevel import conditional_remarks
from oddsmith.present.summary import coefficient_grids, imputation_advice, interval_headings, model_facts

_HEADINGS = {"estimate": "Mean", "std_error": "SD"}
# In characters. A longer list of parameters is given by its ends.
_LONGEST_LIST = 45
_CENTRED = (
    "A centred prior is on the term's value where the other predictors are typical. For a level of a "
    "factor or of the outcome, it is on the distance from the other levels, whichever is the reference."
)


def _shown(frame: pd.DataFrame) -> pd.DataFrame:
    """One R-hat and the smaller effective sample size keep a row within a terminal's width."""
    rhat = frame["rhat"].map("{:.3f}".format)
    ess = frame[["ess_bulk", "ess_tail"]].min(axis=1, skipna=False).round().astype("Int64")
    frame = frame.drop(columns=["rhat", "ess_bulk", "ess_tail"]).assign(**{"R-hat": rhat, "ESS": ess})
    return frame.dropna(axis=1, how="all").rename(columns=_HEADINGS)


def _prior_facts(posterior: Posterior) -> Iterator[tuple[str, str]]:
    """A line for each run of parameters that share a prior."""
    runs = groupby(posterior.prior.assignments, key=lambda assignment: replace(assignment, name=""))
    for shared, run in runs:
        names = [assignment.name for assignment in run]
        label = listing(names)
        if len(names) > 1 and len(label) > _LONGEST_LIST:
            label = f"{names[0]} to {names[-1]}"
        remarks = ["default"] if shared.default else []
        if shared.on:
            remarks.append(shared.on if shared.on == "centred" else f"on {shared.on}")
        yield label, f"{shared.prior} ({', '.join(remarks)})" if remarks else str(shared.prior)


def posterior_summary(posterior: Posterior, level: float = 0.95) -> Document:
    problem = posterior.problem
    chains, count = posterior.draws.diverging.shape
    facts = model_facts(problem)
    if posterior.structure is not None:
        facts.append(("Groups", posterior.structure.description))
    diverged = int(posterior.draws.diverging.sum())
    facts += [
        (
            "Method",
            f"NUTS, {chains} × {count:,} draws, seed {posterior.seed}; {diverged or 'none'} diverged",
        ),
        ("Intervals", "equal-tailed posterior intervals"),
    ]
    plain = coefficient_table(posterior, False, "quantile", level)
    ratios = coefficient_table(posterior, True, "quantile", level)
    grids = list(coefficient_grids(problem.model.layout, plain, ratios, level))
    if posterior.structure is not None:
        table = variance_table(posterior, "quantile", level).drop(columns=["group", "kind"])
        table["term"] = posterior.indices.variance_names
        grids.append(Grid(table.rename(columns=interval_headings(level)), "Group effects"))
    priors = pd.DataFrame(_prior_facts(posterior), columns=["Parameter", "Prior"])
    centred = any(assignment.on == "centred" for assignment in posterior.prior.assignments)
    failed = any(note.kind == "convergence" for note in posterior.notes)
    return Document(
        f"{problem.model.distribution.wording.title}, Bayesian{': CHECK THE NOTES' if failed else ''}",
        [
            Facts(facts),
            *(replace(grid, frame=_shown(grid.frame)) for grid in grids),
            *([] if posterior.structure is None else conditional_remarks(posterior)),
            Grid(priors, "Priors"),
            *([Aside(_CENTRED)] if centred else []),
            *note_paragraphs([*posterior.notes, *imputation_advice(problem)]),
        ],
    )


@dataclass(frozen=True, eq=False, repr=False)
class Combinations(Printable):
    """The posteriors of functions of the coefficients, with their chances of being below and above a `value`.

    `probability` is that of all the inequalities holding at once, or None if there is none.
    """

    table: pd.DataFrame
    probability: float | None = None

    def tables(self) -> dict[str, pd.DataFrame]:
        joint = (
            {} if self.probability is None else {"joint": pd.DataFrame({"probability": [self.probability]})}
        )
        return {"combinations": self.table} | joint

    def document(self) -> Document:
        title = "Posterior of hypotheses"
        headings = {"std_error": "SD", "p_below": "P(below)", "p_above": "P(above)"}
        if self.probability is None:
            return Document(title, [Grid(self.table.rename(columns=headings))])
        shown = self.table.rename(columns={"relation": "Relation", "probability": "Probability", **headings})
        if shown["Probability"].notna().all():
            shown = shown.drop(columns=["P(below)", "P(above)"])
        joint = [Facts([("Probability of all the inequalities", number(self.probability))])] * (
            len(shown) > 1
        )
        return Document(title, [Grid(shown), *joint])


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(Printable):
    """`elpd` is the sum of each observation's log predictive density when it is left out. Higher is better.

    `parameters` is their effective number. `rows` has each row's share of both, and its `pareto_k`.
    """

    elpd: float
    std_error: float
    parameters: float
    rows: pd.DataFrame
    notes: tuple[Note, ...]

    def tables(self) -> dict[str, pd.DataFrame]:
        totals = {name: getattr(self, name) for name in ("elpd", "std_error", "parameters")}
        return {"totals": pd.DataFrame([totals]), "rows": self.rows.reset_index(names="row")}

    def document(self) -> Document:
        facts = [
            ("Expected log predictive density", f"{number(self.elpd, 2)} (SE {number(self.std_error, 2)})"),
            ("Effective parameters", number(self.parameters, 2)),
            ("Largest Pareto k", f"{self.rows['pareto_k'].max():.2f}"),
        ]
        return Document("Leave-one-out cross-validation (PSIS)", [Facts(facts), *note_paragraphs(self.notes)])
