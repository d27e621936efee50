"""The *centred* model, on whose coefficients the default priors are independent.

Each numeric column is replaced by its residual from the intercept and from the earlier columns made of the same
variables, and each indicator by its residual from the intercept. The centred intercept is then the mean of the
linear predictor, and a centred main effect is that at the average of whatever it interacts with. So neither a
column's unit nor its origin matters.

Least squares is done on a *root* R of the columns' mean products, R'R = X'WX / n. Its first column stands for
a column of ones, so a design column j is its column j + 1.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.linalg

from oddsmith.data.columns import Array
from oddsmith.design.coding import Coding
from oddsmith.design.layout import Section
from oddsmith.design.matrix import Matrix
from oddsmith.design.predictors import LinearPredictors
from oddsmith.design.variables import Values
from oddsmith.estimators.bayes.winsorising import gap_if_binary
from oddsmith.formula import Term
from oddsmith.model.blocks import Model

# A share of a standardised coefficient that is smaller than this is rounding error.
_NEGLIGIBLE = 1e-6
# Columns of unit length are collinear if their root has a smaller singular value. Its precision is about 1e-8.
_COLLINEAR = 1e-6


@dataclass(frozen=True, eq=False)
class Centring:
    """For some columns: `mix` takes coefficients as written to centred ones, whose columns have `spreads`.

    A number's spread is its standard deviation, or the gap between its two values, less what the other columns
    explain. `is_constant` marks the columns that stand for an intercept. Without any, `shifts` holds what each
    centred coefficient adds to the linear predictor's mean.
    """

    mix: Array
    spreads: Array
    is_constant: Array
    shifts: Array

    @property
    def is_centred(self) -> Array:
        """Whether each centred coefficient differs from the one as written."""
        return (np.abs(self.mix) * self.spreads[:, None] / self.spreads > _NEGLIGIBLE).sum(axis=1) > 1


def working_root(model: Model, sections: Sequence[Section], values: Values, weights: Array) -> Array:
    """The root of a column of ones and the sections' working columns."""
    starts = np.cumsum([0, 1, *(section.width for section in sections)]).tolist()
    shares = weights / weights.sum()
    half_gram = np.zeros((starts[-1], starts[-1]))
    for start, stop in model.spans(len(values)):
        count = stop - start
        ones = Matrix(np.ones((1, count)), np.zeros(1, np.uint32), np.zeros((0, count), np.uint32), 1)
        matrices = [ones, *(section.matrix(values, start, stop) for section in sections)]
        predictors = LinearPredictors(list(zip(matrices, starts, strict=False)), {}, len(half_gram))
        predictors.add_half_gram(np.tile(shares[start:stop], (len(matrices), len(matrices), 1)), half_gram)
    lengths = np.sqrt(2 * half_gram.diagonal())
    lengths[lengths == 0] = 1
    eigenvalues, vectors = np.linalg.eigh((half_gram + half_gram.T) / lengths / lengths[:, None])
    return np.sqrt(np.maximum(eigenvalues, 0))[:, None] * vectors.T * lengths


def are_collinear(root: Array) -> bool:
    """Whether the design columns of this root are linearly dependent."""
    lengths = np.linalg.norm(root[:, 1:], axis=0)
    return not lengths.all() or scipy.linalg.svdvals(root[:, 1:] / lengths).min() < _COLLINEAR


def centring_of(coding: Coding, columns: Array, root: Array, values: Values, weights: Array) -> Centring:
    """Centre these columns of the coding, given the `root` of a column of ones and them as written."""
    is_constant = coding.constant[columns] != 0
    constants = np.flatnonzero(is_constant) + 1
    if not len(constants) and coding.side.intercept:
        constants = np.zeros(1, np.intp)
    # The columns of each term, counted as in the root.
    by_term: dict[Term, list[int]] = {}
    for index, column in enumerate(columns.tolist()):
        if (term := coding.terms[column]) is not None and not is_constant[index]:
            by_term.setdefault(term, []).append(index + 1)

    # The centred columns are the root's columns times `residuals`.
    residuals = np.eye(len(columns) + 1)
    spreads = np.ones(len(columns) + 1)
    factors = []
    for term, chosen in by_term.items():
        if coding.is_indicator[columns[chosen[0] - 1]]:
            residuals[np.ix_(constants.tolist(), chosen)] = -np.linalg.lstsq(
                root[:, constants], root[:, chosen]
            )[0]
            if len(term.variables) == 1 and len(constants):
                factors.append(np.array(chosen) - 1)
        else:
            regressors = [*constants.tolist(), *_earlier_columns(term, by_term), *chosen]
            residuals[np.ix_(regressors, chosen)], spreads[chosen] = _gram_schmidt(
                root[:, regressors], len(chosen)
            )
            spreads[chosen] *= _gaps_per_sd(term, coding, values, weights)

    is_number = ~coding.is_indicator[columns]
    spreads[1:][is_number] *= _shares_unexplained((root @ residuals)[:, 1:])[is_number]
    mix = _inverse(residuals[1:, 1:], is_constant)
    for levels in factors:
        mix[levels] = exchangeable(mix[levels])
    return Centring(mix, spreads[1:], is_constant, residuals[0, 1:])


def _earlier_columns(term: Term, by_term: dict[Term, list[int]]) -> list[int]:
    """The columns of the terms before this one that use no data column that it does not."""

    def data_columns(term: Term) -> set[str]:
        return {name for variable in term.variables for name in variable.columns}

    used = data_columns(term)
    earlier = (other for other in by_term if by_term[other][0] < by_term[term][0])
    return [column for other in earlier if data_columns(other) <= used for column in by_term[other]]


def _gram_schmidt(columns: Array, count: int) -> tuple[Array, Array]:
    """The weights that give the residuals of the last `count` columns from those before, and their lengths."""
    triangle = np.linalg.qr(columns).R
    lengths = triangle.diagonal()
    return scipy.linalg.solve_triangular(triangle, np.diag(lengths)[:, -count:]), np.abs(lengths[-count:])


def _gaps_per_sd(term: Term, coding: Coding, values: Values, weights: Array) -> float:
    """What turns a term's spread from standard deviations of its binary numbers into their gaps.

    The effect of a binary variable is the difference between its two values, however they are coded and
    however rare one is. The term's residual is proportional to that variable's standard deviation only if the
    model also has the term without it.
    """
    ratio = 1.0
    for variable in term.variables:
        others = Term(tuple(other for other in term.variables if other != variable))
        has_margin = others in coding.side.terms if others.variables else coding.constant.any()
        if has_margin and coding.schema.encodings[variable].width == 1:
            column = values.numbers[coding.schema.indices[variable]]
            if gap_if_binary(column) is not None:
                share = np.average(column == column[0], weights=weights)
                ratio /= math.sqrt(share * (1 - share))
    return ratio


def _shares_unexplained(columns: Array) -> Array:
    """The share of each column's length that the others leave unexplained: 1 / sqrt(VIF).

    A coefficient is an effect with the others held still. Where a column then hardly varies, it may well be large.
    """
    _, singular_values, vectors = np.linalg.svd(
        columns / np.linalg.norm(columns, axis=0), full_matrices=False
    )
    return 1 / np.linalg.norm(vectors / np.maximum(singular_values, _COLLINEAR)[:, None], axis=0)


def _inverse(residuals: Array, is_constant: Array) -> Array:
    """It is triangular once the constant columns, which may follow columns that they centre, come first."""
    order = np.argsort(~is_constant, kind="stable")
    inverse = np.empty(residuals.shape)
    inverse[np.ix_(order, order)] = scipy.linalg.solve_triangular(
        residuals[np.ix_(order, order)], np.eye(len(order))
    )
    return inverse


def exchangeable(contrasts: Array) -> Array:
    """Decorrelate K - 1 contrasts with a reference level (Rouder, Morey, Speckman and Province, 2012).

    If all K levels are alike a priori, the contrasts have the correlation matrix (I + 11') / 2. This applies its
    inverse square root, along the first axis. Independent priors on the contrasts themselves would each
    pull the reference level towards another level, and many such pulls outweigh its own data.
    """
    levels = len(contrasts) + 1
    return math.sqrt(2) * (contrasts - (1 - 1 / math.sqrt(levels)) * contrasts.mean(axis=0))
