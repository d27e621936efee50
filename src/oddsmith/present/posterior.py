"""The summary of a sampled fit."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

import pandas as pd

from oddsmith.bayes.posterior import Posterior
from oddsmith.diagnostics import listing
from oddsmith.inference.posterior import coefficient_table, variance_table
from oddsmith.present.document import Document, Facts, Grid, Paragraph
from oddsmith.present.summary import coefficient_grids, model_facts, note_paragraphs

_HEADINGS = {"estimate": "Mean", "std_error": "SD", "p_direction": "P(sign)"}
_CENTRED = "A centred prior is on the term's value where the other predictors are at their means."


def _shown(frame: pd.DataFrame) -> pd.DataFrame:
    """One R-hat and the smaller effective sample size keep a row within a terminal's width."""
    rhat = frame["rhat"].map("{:.3f}".format)
    ess = frame[["ess_bulk", "ess_tail"]].min(axis=1, skipna=False).round().astype("Int64")
    frame = frame.drop(columns=["rhat", "ess_bulk", "ess_tail"]).assign(**{"R-hat": rhat, "ESS": ess})
    return frame.dropna(axis=1, how="all").rename(columns=_HEADINGS)


def _prior_facts(posterior: Posterior) -> Iterator[tuple[str, str]]:
    """A line for each run of parameters that share a prior."""
    for belief, run in groupby(posterior.prior.beliefs, key=lambda belief: replace(belief, name="")):
        on = belief.on if belief.on in ("", "centred") else f"on {belief.on}"
        remarks = ", ".join(filter(None, ("default" * belief.default, on)))
        names = [each.name for each in run]
        label = (
            listing(names) if len(listing(names)) <= 45 or len(names) == 1 else f"{names[0]} to {names[-1]}"
        )
        yield label, f"{belief.prior}{f' ({remarks})' if remarks else ''}"


def posterior_summary(posterior: Posterior, level: float = 0.95) -> Document:
    problem, (chains, count) = posterior.problem, posterior.draws.diverging.shape
    facts = model_facts(problem)
    if posterior.structure is not None:
        facts.append(("Groups", listing(f"{g.label} {g.count:,}" for g in posterior.structure.groupings)))
    diverged = int(posterior.draws.diverging.sum())
    facts += [
        (
            "Method",
            f"NUTS, {chains} × {count:,} draws, seed {posterior.seed}; {diverged or 'none':} diverged",
        ),
        ("Intervals", "equal-tailed posterior intervals"),
    ]
    tables = [coefficient_table(posterior, exponentiate, "quantile", level) for exponentiate in (False, True)]
    grids = list(coefficient_grids(problem.model.layout, *tables, level))
    if posterior.structure is not None:
        names = {"conf_low": f"{100 * level:g}% low", "conf_high": f"{100 * level:g}% high"}
        table = variance_table(posterior, "quantile", level).drop(columns=["group", "kind"])
        table["term"] = posterior.places.variance_names
        grids.append(Grid(table.rename(columns=names), "Group effects"))
    priors = pd.DataFrame(_prior_facts(posterior), columns=["Parameter", "Prior"])
    centred = any(belief.on == "centred" for belief in posterior.prior.beliefs)
    failed = any(note.kind == "convergence" for note in posterior.notes)
    return Document(
        f"{problem.model.distribution.title}, Bayesian{': CHECK THE NOTES' if failed else ''}",
        [
            Facts(facts),
            *(Grid(_shown(grid.frame), grid.title) for grid in grids),
            Grid(priors, "Priors"),
            *[Paragraph(_CENTRED)] * centred,
            *note_paragraphs(posterior.notes),
        ],
    )
