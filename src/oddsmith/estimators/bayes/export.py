"""A posterior in ArviZ's form."""

from typing import Any

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.diagnostics import OddsmithError
from oddsmith.estimators.bayes.draws import bayes_extra
from oddsmith.estimators.bayes.pointwise import Pointwise
from oddsmith.estimators.bayes.posterior import MOST_VALUES, Posterior
from oddsmith.estimators.bayes.rows import whole_rows

_DRAWS = "chain", "draw"


def to_arviz(posterior: Posterior, log_likelihood: bool) -> Any:
    """Names are coordinates, since ArviZ takes the slash in a name such as `zero/age` for a path."""
    arviz, xarray = bayes_extra("arviz"), bayes_extra("xarray")
    draws, size = posterior.draws, posterior.indices.coefficients
    chains = {name: np.arange(count) for name, count in zip(_DRAWS, draws.steps.shape, strict=True)}
    variables: dict[str, Any] = {"coefficient": ((*_DRAWS, "term"), posterior.reported[..., :size].copy())}
    names: dict[str, Any] = {"term": posterior.names[:size]}
    if posterior.indices.terms:
        variables["variance"] = (*_DRAWS, "component"), posterior.reported[..., size:].copy()
        names["component"] = posterior.names[size:]
    for place, labels in enumerate(posterior.labels):
        terms = [own for own in posterior.indices.terms if own.term.grouping == place]
        label = terms[0].label.replace("/", "_")
        effects = np.concatenate([own.effects_of(draws.points) for own in terms], axis=2)
        variables[f"{label}_effect"] = (*_DRAWS, f"{label}_term", f"{label}_level"), effects
        names[f"{label}_term"] = [name for own in terms for name in own.term.names]
        names[f"{label}_level"] = labels.names()
    statistics = {"diverging": draws.diverging, "n_steps": draws.steps, "energy": draws.energy}
    groups = {
        "posterior": xarray.Dataset(variables, chains | names),
        "sample_stats": xarray.Dataset(
            {name: (_DRAWS, each.copy()) for name, each in statistics.items()}, chains
        ),
    }
    if log_likelihood:
        logliks, outcomes = _observations(posterior)
        groups["log_likelihood"] = xarray.Dataset({"y": ((*_DRAWS, "observation"), logliks)}, chains)
        groups["observed_data"] = xarray.Dataset({"y": (("observation", "level")[: outcomes.ndim], outcomes)})
    # From version 1 on, ArviZ works on xarray's own trees.
    return (
        arviz.InferenceData(**groups)
        if arviz.__version__.startswith("0.")
        else xarray.DataTree.from_dict(groups)
    )


def _observations(posterior: Posterior) -> tuple[Array, Array]:
    """The log-likelihoods (chains, draws, n) and the outcomes. ArviZ has no weights, so rows are repeated."""
    pointwise = Pointwise.of(posterior, "log_likelihood=True")
    weights, shape = pointwise.weights, posterior.draws.steps.shape
    if (weights != np.round(weights)).any():
        raise OddsmithError(
            "ArviZ cannot take fractional weights. Use fit.loo(), or leave out log_likelihood."
        )
    if (count := weights.sum() * np.prod(shape)) > MOST_VALUES:
        raise OddsmithError(
            f"The log-likelihoods would take {8 * count / 1e9:,.1f} GB. Use fit.loo() instead."
        )
    repeats = weights.astype(np.intp)
    logliks = np.concatenate([pointwise.logliks(rows) for rows in pointwise.spans()])
    outcomes = np.repeat(whole_rows(posterior.problem)[2].response.T, repeats, axis=0)
    return logliks[np.repeat(pointwise.keys, repeats)].T.reshape(*shape, -1), outcomes
