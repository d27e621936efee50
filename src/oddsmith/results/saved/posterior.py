"""The priors and the draws of a sampled fit."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from oddsmith.diagnostics import listing
from oddsmith.estimators.bayes.default_priors import PriorAssignment
from oddsmith.estimators.bayes.draws import Draws, Mixing
from oddsmith.estimators.bayes.indices import ParameterIndices
from oddsmith.estimators.bayes.joint_prior import JointPrior
from oddsmith.estimators.bayes.posterior import Posterior
from oddsmith.estimators.bayes.priors import PRIORS
from oddsmith.estimators.multilevel.labels import Labels
from oddsmith.estimators.multilevel.structure import Structure
from oddsmith.model.problem import Problem
from oddsmith.results.saved.coefficients import check_coefficients, record_coefficients
from oddsmith.results.saved.entries import Entry, array
from oddsmith.results.saved.notes import record_notes, restore_notes

_MIXING = ("rhat", "ess_bulk", "ess_tail")


def record_posterior(posterior: Posterior) -> dict[str, Any]:
    layout = posterior.problem.model.layout
    draws = posterior.draws
    indices = posterior.indices
    points = draws.points
    terms = [
        {
            "sds": array(points[..., term_indices.sds]),
            "correlations": array(points[..., term_indices.correlations]) if term_indices.pairs else None,
            "effects": array(term_indices.effects_of(points)),
        }
        for term_indices in indices.terms
    ]
    return {
        # As text, since a seed can be longer than the integers that other readers of JSON keep.
        "seed": str(posterior.seed),
        "notes": record_notes(posterior.notes),
        "coefficients": record_coefficients(layout, draws.pooled),
        "priors": [_record_assignment(assignment) for assignment in posterior.prior.assignments],
        "prior_combinations": array(posterior.prior.combinations),
        "mixing": {name: array(getattr(posterior.mixing, name)) for name in _MIXING},
        "draws": {
            "parameters": array(points[..., : layout.size]),
            "group_terms": terms,
            "diverging": array(draws.diverging),
            "steps": array(draws.steps),
            "energy": array(draws.energy),
        },
    }


def restore_posterior(
    problem: Problem, structure: Structure | None, named: tuple[Labels, ...], entry: Entry
) -> Posterior:
    layout = problem.model.layout
    entry.require(problem.model.distribution.traits.joint and layout.size, "absent for this model")
    indices = ParameterIndices(layout.size, structure)
    draws = _restore_draws(indices, entry["draws"])
    names = [*layout.names, *indices.variance_names]
    supports = _supports(problem, indices)
    assignments = tuple(map(_restore_assignment, names, supports, entry["priors"].items(len(names))))
    prior = JointPrior(entry["prior_combinations"].array(layout.size, layout.size), assignments)
    check_coefficients(layout, draws.pooled, entry["coefficients"])
    mixing = Mixing(**{name: entry["mixing"][name].array(len(names), finite=False) for name in _MIXING})
    seed = entry["seed"].text()
    entry["seed"].require(seed.isdecimal() and len(seed) < 50, "a whole number in quotes")
    return Posterior(
        problem, structure, named, prior, int(seed), draws, mixing, restore_notes(entry["notes"])
    )


def _restore_draws(indices: ParameterIndices, entry: Entry) -> Draws:
    parameters = entry["parameters"].array(None, None, indices.coefficients)
    chains, count = shape = parameters.shape[:2]
    entry["parameters"].require(chains and count > 1, "two or more draws")
    pieces = [(slice(indices.coefficients), parameters)]
    for term_indices, term in zip(indices.terms, entry["group_terms"].items(len(indices.terms)), strict=True):
        sds = term["sds"].array(*shape, term_indices.term.size)
        term["sds"].require((sds >= 0).all(), "zero or more")
        pieces += [
            (term_indices.sds, sds),
            (term_indices.effects, term["effects"].array(*shape, *term_indices.shape)),
        ]
        if term_indices.pairs:
            correlations = term["correlations"].array(*shape, len(term_indices.pairs))
            term["correlations"].require((np.abs(correlations) < 1 + 1e-9).all(), "from -1 to 1")
            pieces.append((term_indices.correlations, correlations))
    # Only now is the size known to be that of numbers that the file really holds.
    points = np.empty((*shape, indices.size))
    for span, values in pieces:
        points[..., span] = values.reshape(*shape, -1)
    steps = entry["steps"].array(*shape)
    entry["steps"].require((np.abs(steps) < 2**31).all(), "counts of steps")
    diverging = entry["diverging"].array(*shape)
    energy = entry["energy"].array(*shape, finite=False)
    return Draws(points, diverging != 0, steps.astype(int), energy)


def _supports(problem: Problem, indices: ParameterIndices) -> Sequence[str]:
    """What each prior must be a distribution of."""
    supports = [
        "positive" if coefficient.model_part.logged else "real"
        for coefficient in problem.model.layout.coefficients
    ]
    for term_indices in indices.terms:
        supports += ["positive"] * term_indices.term.size + ["correlation"] * len(term_indices.pairs)
    return supports


def _record_assignment(assignment: PriorAssignment) -> dict[str, Any]:
    prior = {"name": type(assignment.prior).__name__, **vars(assignment.prior)}
    return {
        "parameter": assignment.name,
        "prior": prior,
        "default": bool(assignment.default),
        "on": assignment.on,
    }


def _restore_assignment(name: str, support: str, entry: Entry) -> PriorAssignment:
    entry["parameter"].expect(name)
    prior = entry["prior"]
    suited = [key for key, kind in PRIORS.items() if kind.support == support]
    prior["name"].require(prior["name"].text() in suited, f"one of {listing(suited)}")
    kind = PRIORS[prior["name"].text()]
    arguments = {field.name: prior[field.name].number() for field in fields(kind)}
    return PriorAssignment(name, kind(**arguments), entry["default"].flag(), entry["on"].text())
