"""Default priors, scaled to the data so that neither a column's unit nor its origin changes a posterior.

A coefficient's default applies to it in a *centred* model. There each numeric column is replaced by its
residual from the intercept and from the earlier columns made of the same variables, and each 0/1 column
by its residual from the intercept. The centred intercept is then the mean of the predictor, and a
centred main effect is that at the average of whatever it interacts with.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.linalg

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk
from oddsmith.design.coding import Coding
from oddsmith.design.layout import Layout, Section
from oddsmith.design.matrix import Matrix
from oddsmith.design.predictors import LinearPredictors
from oddsmith.estimators.bayes.indices import ParameterIndices, TermIndices
from oddsmith.estimators.bayes.priors import LKJ, Exponential, Normal, Prior, StudentT
from oddsmith.model.blocks import Model

# A large effect on a predictor whose natural size is 1, such as a logit.
LARGE = 2.5


@dataclass(frozen=True)
class PriorAssignment:
    """A parameter's prior, which is `on` something else, such as "centred", unless that is empty."""

    name: str
    prior: Prior
    default: bool
    on: str = ""


@dataclass(frozen=True, eq=False)
class _Centring:
    """For some columns: `mix` takes coefficients as written to centred ones, whose columns have `spreads`.

    `constant` marks the columns that stand for an intercept. Without any, `shifts` holds what each
    centred coefficient adds to the mean of the predictor.
    """

    mix: Array
    spreads: Array
    constant: Array
    shifts: Array

    @property
    def moved(self) -> Array:
        """Whether each centred coefficient differs from the one as written."""
        return (np.abs(self.mix) * self.spreads[:, None] / self.spreads > 1e-6).sum(axis=1) > 1


def coefficient_defaults(model: Model, chunk: Chunk) -> tuple[Array, list[PriorAssignment]]:
    """The combinations of working coefficients that the priors are on, one to a row, and those priors.

    `conversion` takes working coefficients to reported ones, and `levels` is each part's typical predictor.
    """
    layout = model.layout
    conversion = layout.reported(np.eye(layout.size))
    offsets = [layout.schema.indices[offset] for offset in layout.sections[0].part.side.offsets]
    weights = np.ones(len(chunk)) if chunk.weights is None else chunk.weights
    levels = model.distribution.start(chunk.response, weights, chunk.values.numbers[offsets].sum(axis=0))
    rows, spreads = np.zeros(conversion.shape), np.ones(layout.size)
    constant, centred = np.zeros(layout.size, bool), np.zeros(layout.size, bool)
    units = np.array([entry.owner.unit for entry in layout.coefficients], float)
    for sections in _sharing_columns(layout):
        columns = np.concatenate([section.columns.kept for section in sections])
        order, copies = np.argsort(columns), sections[-1].part.copies
        sets = [
            np.concatenate([s.indices(k % s.part.copies) for s in sections])[order] for k in range(copies)
        ]
        root = _root(model, sections, chunk)[:, [0, *(order + 1)]]
        root[:, 1:] = np.linalg.solve(conversion[np.ix_(sets[0], sets[0])].T, root[:, 1:].T).T
        centring = _centring(sections[0].columns.coding, columns[order], root)
        # A coefficient that all the sets share is centred at their average.
        shares = 1 / np.bincount(np.concatenate(sets))[sets[0]]
        for indices in sets:
            rows[indices] += shares[:, None] * (centring.mix @ conversion[indices])
            spreads[indices], constant[indices] = centring.spreads, centring.constant
            centred[indices] = centring.moved
        if not centring.constant.any() and sections[0] is layout.sections[0]:
            _widen(layout, centring, float(np.abs(levels[0]).max()), units)
    means = np.where(constant, conversion @ layout.with_constants(levels), 0.0)
    beliefs = []
    for place, (name, entry) in enumerate(zip(layout.names, layout.coefficients, strict=True)):
        part, scale = entry.owner, _rounded(LARGE * units[place] / spreads[place])
        mean, on = (
            round(means[place], 2 - math.floor(math.log10(scale))) + 0.0,
            "centred" * centred[place].item(),
        )
        prior: Prior = StudentT(3, mean, scale) if constant[place] else Normal(0, scale)
        if part.logged and part.boundary:
            # Infinity is the simpler model, so the prior is on a distance from it.
            rows[place] /= -2
            prior, on = Exponential(1), f"1 / sqrt({name})"
        elif part.logged:
            prior = Exponential(_rounded(1 / layout.sections[0].part.unit))
        elif part.parameter:
            prior = Normal(mean, 1)
        beliefs.append(PriorAssignment(name, prior, True, on))
    return rows, beliefs


def variance_defaults(model: Model, indices: ParameterIndices, chunk: Chunk) -> list[PriorAssignment]:
    unit = model.layout.sections[0].part.unit
    priors = (prior for term in indices.terms for prior in _term_defaults(term, chunk, unit))
    return [
        PriorAssignment(name, prior, True) for name, prior in zip(indices.variance_names, priors, strict=True)
    ]


def _term_defaults(own: TermIndices, chunk: Chunk, unit: float) -> list[Prior]:
    """The priors of a group term's standard deviations, then that of each of its correlations."""
    columns = own.term.columns(chunk.values)
    means = np.average(columns, axis=1, weights=chunk.weights)
    spreads = np.sqrt(np.average((columns.T - means) ** 2, axis=0, weights=chunk.weights))
    indicator = ((columns == 0) | (columns == 1)).all(axis=1)
    has_constant = (columns[indicator].sum(axis=0) >= 1).all()
    sizes = 1 / np.where(indicator, 1.0, spreads if has_constant else np.hypot(spreads, means))
    if has_constant:
        # An intercept is the effect where the slopes' columns are zero, which may be far from the data.
        sizes[indicator] *= math.hypot(1, *(means * sizes)[~indicator])
    sds = [Exponential(_rounded(1 / (2 * unit * size))) for size in sizes]
    return [*sds * (own.term.size // len(sds)), *[LKJ(2)] * len(own.pairs)]


def _rounded(value: float) -> float:
    """So that the prior in the summary is exactly the one that was used."""
    return float(f"{value:.3g}")


def _widen(layout: Layout, centring: _Centring, level: float, units: Array) -> None:
    """Without an intercept, the slopes must reach the predictor's level, or other parts make up for them."""
    main, *others = layout.sections
    units[: main.stop] = np.hypot(units[: main.stop], level)
    for section in others:
        if section.part.sets and section.part.parameter is None:
            units[section.start : section.stop] *= math.hypot(1, *(centring.shifts / centring.spreads))


def _sharing_columns(layout: Layout) -> list[list[Section]]:
    """Each section with any that stands beside it, and so holds other columns of the same side."""
    hosts = (section for section in layout.sections if not section.part.beside)
    shared = ([*(s for s in layout.sections if s.part.beside == host.part.name), host] for host in hosts)
    return [sections for sections in shared if sections[-1].width]


def _root(model: Model, sections: Sequence[Section], chunk: Chunk) -> Array:
    """R, with R'R the mean products of a column of ones and the sections' working columns."""
    starts = np.cumsum([0, 1, *(section.width for section in sections)]).tolist()
    weights = np.ones(len(chunk)) if chunk.weights is None else chunk.weights
    half = np.zeros((starts[-1], starts[-1]))
    for start, stop in model.spans(len(chunk)):
        ones = Matrix(
            np.ones((1, stop - start)), np.zeros(1, np.uint32), np.zeros((0, stop - start), np.uint32), 1
        )
        matrices = [ones, *(section.matrix(chunk.values, start, stop) for section in sections)]
        products = np.tile(weights[start:stop] / weights.sum(), (len(matrices), len(matrices), 1))
        LinearPredictors(list(zip(matrices, starts, strict=False)), {}, len(half)).add_half_gram(
            products, half
        )
    lengths = np.sqrt(2 * half.diagonal())
    sizes, vectors = np.linalg.eigh((half + half.T) / lengths / lengths[:, None])
    return np.sqrt(np.maximum(sizes, 0))[:, None] * vectors.T * lengths


def _centring(coding: Coding, columns: Array, root: Array) -> _Centring:
    """Centre these columns of the coding, given the `root` of a column of ones and them as written."""
    constant = coding.constant[columns] != 0
    base = np.flatnonzero(constant) + 1 if constant.any() else np.zeros(int(coding.side.intercept), np.intp)
    indicator = np.isclose(root[:, 0] @ root[:, 1:], (root[:, 1:] ** 2).sum(axis=0), rtol=1e-9, atol=0)
    terms = [coding.terms[column] for column in columns]
    names = {term: {name for v in term.variables for name in v.columns} for term in terms if term}
    blend, spreads = np.eye(len(columns) + 1), np.ones(len(columns))
    for term in names:
        own = np.array([other == term for other in terms]) & ~constant
        related = np.array([other is not None and names[other] <= names[term] for other in terms]) & ~constant
        earlier = related & (np.arange(len(terms)) < own.argmax())
        if indicator[own].all():
            chosen = np.flatnonzero(own) + 1
            blend[np.ix_(base, chosen)] = -np.linalg.lstsq(root[:, base], root[:, chosen])[0]
            continue
        chosen = np.concatenate([base, np.flatnonzero(earlier | own) + 1])
        triangle, first = np.linalg.qr(root[:, chosen]).R, len(chosen) - own.sum()
        residuals = scipy.linalg.solve_triangular(triangle, np.diag(triangle.diagonal())[:, first:])
        blend[np.ix_(chosen, chosen[first:])], spreads[own] = residuals, np.abs(triangle.diagonal()[first:])
    # The constant columns may come after columns that they centre.
    order = np.argsort(~constant, kind="stable")
    mix = np.empty((len(columns), len(columns)))
    mix[np.ix_(order, order)] = scipy.linalg.solve_triangular(
        blend[1:, 1:][np.ix_(order, order)], np.eye(len(mix))
    )
    return _Centring(mix, spreads, constant, blend[0, 1:])
