"""Default priors: weakly informative, and scaled to the data (after Gelman, Jakulin, Pittau and Su, 2008).

They are on the coefficients of the centred model (`centring`) of the winsorised predictors (`winsorising`).
Their tails are Student's, so that data which contradict them win (O'Hagan, 1979).
`python -m validation.priors` measures how often the intervals that they give cover a true value.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk
from oddsmith.design.layout import Layout, Section
from oddsmith.design.parts import Part
from oddsmith.design.variables import Values
from oddsmith.estimators.bayes.centring import (
    Centring,
    are_collinear,
    centring_of,
    exchangeable,
    working_root,
)
from oddsmith.estimators.bayes.indices import ParameterIndices, TermIndices
from oddsmith.estimators.bayes.priors import LKJ, Exponential, HalfStudentT, Normal, Prior, StudentT
from oddsmith.estimators.bayes.rows import row_weights
from oddsmith.estimators.bayes.winsorising import gap_if_binary, winsorised
from oddsmith.model.blocks import Model

# A large effect on a linear predictor whose natural size is 1: on the logit scale, from 8% to 50%.
_LARGE_EFFECT = 2.5
# Under separation a slope's posterior has its prior's tail. With heavier ones than these, its mean is unstable and
# the chains mix slowly (Ghosh, Li and Mitra, 2018).
_SLOPE_DF = 7
# The data nearly always bound intercepts and standard deviations, so theirs can be heavier.
_DF = 3
# Slightly favours correlations near zero, and keeps them off ±1.
_CORRELATIONS = LKJ(2)
CENTRED = "centred"


@dataclass(frozen=True)
class PriorAssignment:
    """A parameter's prior, which is `on` something else, such as `CENTRED`, unless that is empty."""

    name: str
    prior: Prior
    default: bool
    on: str = ""


class _CentredCoefficients:
    """Each centred coefficient as a combination of the working ones, with the `scales` of its prior."""

    def __init__(self, model: Model, chunk: Chunk, typical: Values) -> None:
        layout = model.layout
        self._model = model
        self._to_reported = layout.reported(np.eye(layout.size))
        self.combinations = np.zeros((layout.size, layout.size))
        self.scales = _LARGE_EFFECT * np.array(
            [entry.model_part.unit for entry in layout.coefficients], float
        )
        self.is_constant = np.zeros(layout.size, bool)
        self.is_centred = np.zeros(layout.size, bool)
        null_predictors = _null_predictors(model, chunk)
        for sections in _sharing_columns(layout):
            centring = self._centre(sections, typical, chunk)
            if sections[0] is layout.sections[0] and not centring.is_constant.any():
                self._widen_for_no_intercept(centring, float(np.abs(null_predictors[0]).max()))
        self.means = np.where(
            self.is_constant, self._to_reported @ layout.with_constants(null_predictors), 0.0
        )

    def _centre(self, sections: Sequence[Section], typical: Values, chunk: Chunk) -> Centring:
        """Fill in the coefficients of sections that divide one right-hand side's columns between them."""
        columns = np.concatenate([section.columns.kept for section in sections])
        order = np.argsort(columns)
        # For each linear predictor, its coefficients in the order of the formula.
        sets = [
            np.concatenate([section.indices(copy % section.part.copies) for section in sections])[order]
            for copy in range(sections[-1].part.copies)
        ]
        weights = chunk.frequencies
        root = working_root(self._model, sections, typical, weights)
        if are_collinear(root):
            # Only the outliers tell some columns apart.
            root = working_root(self._model, sections, chunk.values, weights)
        root = root[:, [0, *(order + 1)]]
        root[:, 1:] = np.linalg.solve(self._to_reported[np.ix_(sets[0], sets[0])].T, root[:, 1:].T).T
        centring = centring_of(sections[0].columns.coding, columns[order], root, chunk.values, weights)
        # A coefficient that all the sets share is centred at their average.
        shares = 1 / np.bincount(np.concatenate(sets))[sets[0]]
        spreads = np.ones(len(self.scales))
        for indices in sets:
            self.combinations[indices] += shares[:, None] * (centring.mix @ self._to_reported[indices])
            self.is_constant[indices] = centring.is_constant
            self.is_centred[indices] = centring.is_centred
            spreads[indices] = centring.spreads
        self.scales /= spreads
        if len(sets) > 1 and not self._model.distribution.ordered:
            # The sets compare each of an outcome's levels with the same reference level.
            slopes = np.array(sets)[:, ~centring.is_constant]
            self.combinations[slopes] = exchangeable(self.combinations[slopes])
            self.is_centred[slopes] = True
        return centring

    def _widen_for_no_intercept(self, centring: Centring, level: float) -> None:
        """The slopes must reach the linear predictor's level, or else other parts must make up for them."""
        main, *others = self._model.layout.sections
        self.scales[: main.stop] *= math.hypot(1, level / main.part.unit)
        for section in others:
            if section.part.sets and section.part.parameter is None:
                self.scales[section.start : section.stop] *= math.hypot(
                    1, *(centring.shifts / centring.spreads)
                )


def default_priors(
    model: Model, indices: ParameterIndices, chunk: Chunk
) -> tuple[Array, list[PriorAssignment]]:
    """The combinations of working coefficients that the priors are on, one to a row, and every prior."""
    layout = model.layout
    unit = layout.sections[0].part.unit
    typical = winsorised(layout.schema, chunk.values, chunk.frequencies)
    centred = _CentredCoefficients(model, chunk, typical)
    assignments = []
    for index, (name, coefficient) in enumerate(zip(layout.names, layout.coefficients, strict=True)):
        part = coefficient.model_part
        if part.logged and part.remarks.boundary:
            # Infinity is the simpler model, so the prior is on a distance from it (Simpson and others, 2017).
            centred.combinations[index] /= -2
            assignments.append(PriorAssignment(name, HalfStudentT(_DF, 1), True, f"1 / sqrt({name})"))
        else:
            df = _DF if centred.is_constant[index] else _SLOPE_DF
            prior = _coefficient_prior(part, df, centred.means[index], centred.scales[index], unit)
            assignments.append(
                PriorAssignment(name, prior, True, CENTRED if centred.is_centred[index] else "")
            )
    variances = [prior for term in indices.terms for prior in _term_priors(term, typical, chunk, unit)]
    for name, prior in zip(indices.variance_names, variances, strict=True):
        assignments.append(PriorAssignment(name, prior, True))
    return centred.combinations, assignments


def _coefficient_prior(part: Part, df: int, mean: float, scale: float, outcome_unit: float) -> Prior:
    if part.logged:
        return Exponential(_rounded(1 / outcome_unit))
    scale = _rounded(scale)
    # To the scale's last digit, and never minus zero.
    mean = round(mean, 2 - math.floor(math.log10(scale))) + 0.0
    return Normal(mean, 1) if part.parameter else StudentT(df, mean, scale)


def _term_priors(term: TermIndices, typical: Values, chunk: Chunk, unit: float) -> list[Prior]:
    """The priors of a group term's standard deviations (after Gelman, 2006), then of each of its correlations."""
    columns = term.term.columns(typical)
    weights = chunk.frequencies
    means = np.average(columns, axis=1, weights=weights)
    sds = np.sqrt(np.average((columns.T - means) ** 2, axis=0, weights=weights))
    is_indicator = ((columns == 0) | (columns == 1)).all(axis=1)
    if (columns[is_indicator].sum(axis=0) >= 1).all():
        spreads = np.array([gap_if_binary(column) or sd for column, sd in zip(columns, sds, strict=True)])
        # An intercept is the effect where the slopes' columns are zero, which may be far from the data.
        spreads[is_indicator] = 1 / math.hypot(1, *(means[~is_indicator] / spreads[~is_indicator]))
    else:
        spreads = np.where(is_indicator, 1.0, np.hypot(sds, means))
    of_one_predictor = [HalfStudentT(_DF, _rounded(_LARGE_EFFECT * unit / spread)) for spread in spreads]
    return [*of_one_predictor * (term.term.size // len(spreads)), *[_CORRELATIONS] * len(term.pairs)]


def _null_predictors(model: Model, chunk: Chunk) -> Sequence[Array | float]:
    """Each part's linear predictor in the model with no terms."""
    layout = model.layout
    offsets = [layout.schema.indices[offset] for offset in layout.sections[0].part.side.offsets]
    return model.distribution.start(chunk.y, row_weights(chunk), chunk.values.numbers[offsets].sum(axis=0))


def _sharing_columns(layout: Layout) -> list[list[Section]]:
    """Each section with any that stands beside it, and so holds other columns of the same side."""
    hosts = (section for section in layout.sections if not section.part.beside and section.width)
    return [
        [*(other for other in layout.sections if other.part.beside == host.part.name), host] for host in hosts
    ]


def _rounded(value: float) -> float:
    """To three digits, so that the prior in the summary is exactly the one that was used."""
    return float(f"{value:.3g}")
