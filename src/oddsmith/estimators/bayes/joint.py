"""The prior of a whole model: the user's priors where their names reach, and the defaults elsewhere."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk
from oddsmith.design.layout import Layout
from oddsmith.diagnostics import OddsmithError, listing, unknown
from oddsmith.estimators.bayes.defaults import PriorAssignment, coefficient_defaults, variance_defaults
from oddsmith.estimators.bayes.indices import Places, TermPlaces
from oddsmith.estimators.bayes.priors import PRIORS, Prior
from oddsmith.model.blocks import Model


@dataclass(frozen=True, eq=False)
class JointPrior:
    """Independent `beliefs`: one for each of the `rows`, then one for each variance parameter of a point.

    A row combines the working coefficients. A positive prior is on the exponential of that combination.
    All of a term's correlations share one LKJ prior. Where cuts must be in order, it is cut off there.
    """

    rows: Array
    beliefs: tuple[PriorAssignment, ...]

    @property
    def coefficients(self) -> list[Prior]:
        return [belief.prior for belief in self.beliefs[: len(self.rows)]]

    def of_term(self, indices: Places, own: TermPlaces) -> list[Prior]:
        """The priors of the term's standard deviations, then of its correlations."""
        shift = indices.linear - indices.coefficients
        return [
            belief.prior for belief in self.beliefs[own.sds.start - shift : own.correlations.stop - shift]
        ]


def joint_prior(model: Model, indices: Places, chunk: Chunk, chosen: Mapping[str, Prior]) -> JointPrior:
    layout = model.layout
    conversion = layout.reported(np.eye(layout.size))
    offsets = [layout.schema.indices[offset] for offset in layout.sections[0].part.side.offsets]
    weights = np.ones(len(chunk)) if chunk.weights is None else chunk.weights
    levels = model.distribution.start(chunk.response, weights, chunk.values.numbers[offsets].sum(axis=0))
    rows, beliefs = coefficient_defaults(model, chunk, conversion, levels)
    unit = layout.sections[0].part.unit
    priors = (prior for own in indices.terms for prior in variance_defaults(own, chunk, unit))
    beliefs += [
        PriorAssignment(name, prior, True) for name, prior in zip(indices.variance_names, priors, strict=True)
    ]
    for place, prior in _assigned(chosen, _reaches(layout, indices), beliefs).items():
        beliefs[place] = PriorAssignment(beliefs[place].name, prior, False)
        if place < layout.size:
            rows[place] = conversion[place]
    return JointPrior(rows, tuple(beliefs))


def require_priors(priors: object) -> Mapping[str, Prior]:
    if priors is None:
        return {}
    if not isinstance(priors, Mapping):
        raise OddsmithError('priors maps names to priors, as in priors={"age": om.Normal(0, 1)}.')
    for name, prior in priors.items():
        if not isinstance(prior, Prior):
            kinds = listing(f"om.{kind}(...)" for kind in PRIORS)
            raise OddsmithError(f"The prior for {name!r} is {prior!r}. Give one of {kinds}.")
    return priors


def _reaches(layout: Layout, indices: Places) -> dict[str, set[int]]:
    """For every name that a prior may have, the beliefs that it covers."""
    reaches: dict[str, set[int]] = defaultdict(set)
    for place, entry in enumerate(layout.coefficients):
        terms = [entry.term, *(() if entry.source is None else (entry.source.label, entry.source.text))]
        for name in (
            *terms,
            *(f"{part}/{term}" for part in (entry.part, entry.owner.name) for term in terms),
        ):
            reaches[name].add(place)
        if entry.owner.threshold and entry.source is None:
            reaches[entry.owner.name].add(place)
    for name, place in _variance_names(indices):
        reaches[name].add(place - indices.linear + layout.size)
    return dict(reaches)


def _variance_names(indices: Places) -> Iterator[tuple[str, int]]:
    for own in indices.terms:
        for place, name in enumerate(own.term.names, own.sds.start):
            column = own.term.column_names[(place - own.sds.start) % len(own.term.column_names)]
            for inside in (own.label, f"{name} | {own.label}", f"{column} | {own.label}"):
                yield f"sd({inside})", place
        for place in range(own.correlations.start, own.correlations.stop):
            yield f"corr({own.label})", place
            if len(own.pairs) == 1:
                yield indices.variance_names[place - indices.linear], place


def _assigned(
    chosen: Mapping[str, Prior], reaches: dict[str, set[int]], beliefs: list[PriorAssignment]
) -> dict[int, Prior]:
    """The user's prior for each belief that has one. The narrower of two names wins."""
    # Of the names that cover the same parameters, the first is the plainest.
    plainest = list({frozenset(covered): name for name, covered in reversed(reaches.items())}.values())
    plainest.sort(key=lambda name: (min(reaches[name]), -len(reaches[name])))
    null_directions = {"".join(name.split()): covered for name, covered in reaches.items()}
    found = {}
    for name, prior in chosen.items():
        found[name] = reaches.get(name) or null_directions.get("".join(str(name).split()), set())
        if not found[name]:
            raise unknown("parameter to take a prior for", name, plainest)
        for belief in (beliefs[place] for place in found[name]):
            if prior.support != belief.prior.support:
                suited = [
                    other for other in plainest if beliefs[min(reaches[other])].prior.support == prior.support
                ]
                raise _wrong_support(name, prior, belief.prior.support, suited)
    owners: dict[int, str] = {}
    for name in sorted(found, key=lambda name: -len(found[name])):
        for place in found[name]:
            rival = owners.get(place)
            if rival is not None and chosen[rival] != chosen[name] and not found[name] < found[rival]:
                raise OddsmithError(
                    f"{rival!r} and {name!r} give different priors to {beliefs[place].name}. Remove one."
                )
            owners[place] = name
    return {place: chosen[name] for place, name in owners.items()}


def _wrong_support(name: str, prior: Prior, support: str, suited: list[str]) -> OddsmithError:
    nature = {"real": "can have either sign", "positive": "is positive", "correlation": "is a correlation"}
    kinds = " or ".join(kind.__name__ for kind in PRIORS.values() if kind.support == support)
    others = f"suits {listing(suited, 30)}" if suited else "suits nothing in this model"
    return OddsmithError(
        f"{name!r} {nature[support]}, so its prior is {kinds}, not {prior}. {type(prior).__name__} {others}."
    )
