"""The standard deviations and correlations of group effects, and what is said when they are extreme."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from oddsmith import mention
from oddsmith.data.columns import Array
from oddsmith.diagnostics import Note, listing
from oddsmith.estimators.multilevel.structure import Structure
from oddsmith.estimators.objective import Estimate
from oddsmith.optimize.optimum import Termination

# A correlation this close to ±1 is so by construction.
_ROUNDING = 1e-13
# Effects this large on the scale of a link leave under 1% of the latent variance to chance.
_RUNAWAY_SD = 20.0
# A group that tells less than this has no row whose fitted outcome is in real doubt.
_CERTAIN = 0.1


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
        """Its value where the covariance is root @ root.T, and its gradient in `root`; NaN at the boundary.

        A standard deviation is the length of a row of `root`, and a correlation the cosine between two.
        """
        gradient = np.zeros(root.shape)
        if not (root[self.first].any() and root[self.second].any()):
            return 0.0 if self.kind == "sd" else np.nan, gradient + np.nan
        rows = root[[self.first, self.second]]
        lengths = np.linalg.norm(rows, axis=1)
        first, second = rows / lengths[:, None]
        if self.kind == "sd":
            gradient[self.first] = first
            return float(lengths[0]), gradient
        cosine = first @ second
        if abs(cosine) > 1 - _ROUNDING:
            return float(np.sign(cosine)), gradient + np.nan
        gradient[self.first] = (second - cosine * first) / lengths[0]
        gradient[self.second] = (first - cosine * second) / lengths[1]
        return float(cosine), gradient


def components(structure: Structure) -> Iterator[Component]:
    """Term by term, the standard deviations and then the correlations."""
    for index in range(len(structure.terms)):
        yield from _components_of(structure, index)


def _components_of(structure: Structure, term: int) -> list[Component]:
    names = structure.names
    group = structure.terms[term].term.label
    effects = range(structure.effects)[structure.spans[term]]
    sds = [Component(group, names[e], e, e) for e in effects]
    return sds + [Component(group, f"{names[e]}, {names[f]}", e, f) for e, f in combinations(effects, 2)]


def boundary_notes(structure: Structure, parameters: Array) -> Iterator[Note]:
    """A note for each term whose covariance is singular. Its rank, which no coding changes, says which."""
    root = structure.root(parameters)
    for index, (block, span) in enumerate(zip(structure.terms, structure.spans, strict=True)):
        rank = int(root[span, span].any(axis=0).sum())
        if rank == block.size:
            continue
        text = block.term.text
        named = _components_of(structure, index)
        extreme = [c for c in named if c.kind == "corr" and abs(c.of(structure.basis @ root)[0]) == 1]
        if not rank:
            named = named[: block.size]
            if sum(other.term == block.term for other in structure.terms) > 1:
                text = f"{listing(block.column_names)} in {text}"
            message = f"The variance of {text} is 0, so the fit is that of the model without it."
        elif rank == 1 and extreme:
            named = extreme
            message = (
                f"In {text}, the correlation is exactly ±1 for {listing((c.term for c in extreme), 3)}. "
                "The fit is valid, but the data do not show these effects to vary separately."
            )
        else:
            message = (
                f"The {block.size} effects of {text} vary in only {rank} dimension{'s' * (rank > 1)}. "
                "The fit is valid, but the data do not show them all to vary separately."
            )
        yield Note("boundary", tuple(component.name for component in named), message)


def unless_runaway(structure: Structure, estimate: Estimate, information: Sequence[float]) -> Estimate:
    """For an outcome of levels: the estimate, marked as no maximum if a variance is on its way to infinity.

    When the predictors and each group's own effects foretell every outcome, the likelihood can rise for as
    long as all parameters grow together. The integrand becomes a step, which no rule resolves, so the search
    ends on a ripple of the rule's error that would pass for a maximum. `information` is that of each grouping's
    median group.
    """
    root = structure.root(estimate.parameters)
    runaways = tuple(
        grouping.label
        for grouping, span, told in zip(
            structure.groupings, structure.grouping_spans, information, strict=True
        )
        if np.linalg.norm(root[span]) > _RUNAWAY_SD and told < _CERTAIN
    )
    if not runaways:
        return estimate
    message = (
        f"Within the groups of {listing(runaways)} the outcome is predicted almost perfectly, so their "
        "variance and the coefficients grow without limit."
    )
    advice = f"For finite estimates, use {mention.function('sample')}."
    # What was said of the rule's accuracy is now beside the point.
    notes = [note for note in estimate.notes if note.kind != "approximation"]
    notes.append(Note.advising("convergence", runaways, message, advice))
    return replace(estimate, converged=False, termination=Termination.STALLED, notes=tuple(notes))
