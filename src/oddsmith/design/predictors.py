"""The K linear predictors of a block of rows, with their Jacobian J in the coefficients b."""

from dataclasses import dataclass

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.matrix import Matrix

# With fewer predictors, a product for each pair of them costs little.
_MANY_PREDICTORS = 6


@dataclass(frozen=True, eq=False)
class LinearPredictors:
    """η = J b + offsets in each of n rows, where J is K by `size`."""

    # For each predictor, its design matrix and the index in b of that matrix's first coefficient.
    matrices: list[tuple[Matrix, int]]
    # By predictor, for those that have one.
    offsets: dict[int, Array]
    size: int

    def __len__(self) -> int:
        return len(self.matrices[0][0])

    def product(self, coefficients: Array) -> Array:
        """J b, (K, n), with no offsets."""
        out = np.zeros((len(self.matrices), len(self)))
        for k, (matrix, start) in enumerate(self.matrices):
            matrix.add_product(coefficients[start:], out[k])
        return out

    def linear(self, coefficients: Array) -> Array:
        """J b plus the offsets."""
        out = self.product(coefficients)
        for k, offset in self.offsets.items():
            out[k] += offset
        return out

    def stacked(self, coefficients: Array) -> Array:
        """`linear` for each row of `coefficients`, (K, rows, n)."""
        out = np.zeros((len(self.matrices), len(coefficients), len(self)))
        for k, (matrix, start) in enumerate(self.matrices):
            out[k] = self.offsets.get(k, 0.0)
            matrix.add_products(coefficients[:, start:], out[k])
        return out

    def add_transposed(self, vectors: Array, out: Array) -> None:
        """out += the sum over rows of J' v, for vectors (K, n)."""
        for k, (matrix, start) in enumerate(self.matrices):
            matrix.add_transposed(vectors[k], out[start:])

    def add_by_group(self, vectors: Array, groups: Array, out: Array) -> None:
        """out[g] += the sum of J' v over the rows of each group g."""
        for k, (matrix, start) in enumerate(self.matrices):
            matrix.add_by_group(vectors[k], groups, start, out)

    def rows(self, vectors: Array, chosen: Array) -> Array:
        """J' v of the chosen rows, (len(chosen), size)."""
        # Each chosen row is a group of its own, and one more group takes the rest.
        groups = np.full(len(self), len(chosen))
        groups[chosen] = np.arange(len(chosen))
        out = np.zeros((len(chosen) + 1, self.size))
        self.add_by_group(vectors, groups, out)
        return out[:-1]

    def add_half_gram(self, weights: Array, out: Array) -> None:
        """Add to `out` so that out + out' gains the sum of J' W J, for symmetric weights (K, K, n)."""
        constants = self._constants()
        if len(constants):
            columns = np.array([self.matrices[k][1] + int(self.matrices[k][0].columns[0]) for k in constants])
            out[np.ix_(columns, columns)] += weights.sum(axis=2)[np.ix_(constants, constants)] / 2
        others = [k for k in range(len(self.matrices)) if k not in constants]
        for position, k in enumerate(others):
            matrix, start = self.matrices[k]
            matrix.add_square(weights[k, k], start, out)
            for m in (*others[:position], *constants):
                # Independent predictors have no weights. Others nearly always show one in the first row.
                if weights[k, m, 0] or weights[k, m].any():
                    matrix.add_cross(self.matrices[m][0], weights[k, m], start, self.matrices[m][1], out)

    def _constants(self) -> list[int]:
        """The predictors that are one coefficient each, such as intercepts and scores, if there are many.

        Their block of the Gram matrix is the sum of the weights, and needs no product for each pair.
        """
        if len(self.matrices) < _MANY_PREDICTORS:
            return []
        distinct = {id(matrix): matrix for matrix, _ in self.matrices}
        ones = {
            key
            for key, m in distinct.items()
            if len(m.values) == len(m.columns) == 1 and (m.values == 1).all()
        }
        return [k for k, (matrix, _) in enumerate(self.matrices) if id(matrix) in ones]

    def covariances(self, covariance: Array) -> Array:
        """J V J' of each row, (K, K, n)."""
        out = np.empty((len(self.matrices), len(self.matrices), len(self)))
        for k, (matrix, start) in enumerate(self.matrices):
            for m, (other, other_start) in enumerate(self.matrices[: k + 1]):
                out[k, m] = out[m, k] = matrix.bilinear_forms(covariance[start:, other_start:], other)
        return out
