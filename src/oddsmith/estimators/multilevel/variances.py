"""The standard deviations and correlations of group effects, and what is said about them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.diagnostics import Note, listing
from oddsmith.estimators.multilevel.structure import Structure

# A correlation this close to ±1 is so by construction.
_ROUNDING = 1e-13


@dataclass(frozen=True)
class Component:
    """The standard deviation of effect `first` if that equals `second`, and else their correlation."""

    group: str
    term: str
    first: int
    second: int

    @property
    def kind(self) -> str:
        return "sd" if self.first == self.second else "corr"

    @property
    def name(self) -> str:
        return f"{self.kind}({self.term} | {self.group})"

    def of(self, root: Array) -> tuple[float, Array]:
        """Its value where the covariance is root @ root.T, and its gradient in `root`; NaN at the boundary."""
        a, b, gradient = root[self.first], root[self.second], np.zeros(root.shape)
        if not (a.any() and b.any()):
            return 0.0 if self.kind == "sd" else np.nan, gradient + np.nan
        length, other = np.linalg.norm(a), np.linalg.norm(b)
        if self.kind == "sd":
            gradient[self.first] = a / length
            return float(length), gradient
        value = (a / length) @ (b / other)
        if abs(value) > 1 - _ROUNDING:
            return float(np.sign(value)), gradient + np.nan
        gradient[self.first] = (b / other - value * a / length) / length
        gradient[self.second] = (a / length - value * b / other) / other
        return float(value), gradient


def components(structure: Structure) -> Iterator[Component]:
    """Term by term, the standard deviations and then the correlations."""
    names = structure.names
    for term, span in zip(structure.terms, structure.spans, strict=True):
        own = range(span.start, span.stop)
        yield from (Component(term.term.label, names[e], e, e) for e in own)
        yield from (
            Component(term.term.label, f"{names[e]}, {names[f]}", e, f) for e in own for f in own if e < f
        )


def boundary_notes(structure: Structure, parameters: Array) -> Iterator[Note]:
    root = structure.root(parameters)
    for term, span in zip(structure.terms, structure.spans, strict=True):
        rank = np.count_nonzero(root[span, span].diagonal())
        if rank == term.size:
            continue
        own = [c for c in components(structure) if span.start <= c.first < span.stop]
        extreme = [c for c in own if c.kind == "corr" and abs(c.of(structure.basis @ root)[0]) == 1]
        if not rank:
            named = [c for c in own if c.kind == "sd"]
            message = f"The variance of {term.term.text} is 0, so the fit is that of the model without it."
        elif named := extreme:
            message = (
                f"In {term.term.text}, the correlation is exactly ±1 for {listing((c.term for c in extreme), 3)}. "
                "The fit is valid, but the data do not show these effects to vary separately."
            )
        else:
            named = own
            message = (
                f"The {term.size} effects of {term.term.text} vary in only {rank} dimensions. "
                "The fit is valid, but the data do not show them all to vary separately."
            )
        yield Note("boundary", tuple(c.name for c in named), message)
