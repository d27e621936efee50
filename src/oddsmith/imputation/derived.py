"""Columns that were computed from others, such as a square, and so cannot be imputed apart from them.

Imputed as just another variable, such a column disagrees with its parts, which biases its coefficient unless the
values are missing completely at random (Seaman, Bartlett and White, 2012). It is looked for in the complete rows.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from oddsmith.data.columns import Array, Factor, is_missing
from oddsmith.diagnostics import Note, listing
from oddsmith.formula.syntax import Name
from oddsmith.imputation.column_models import residuals_of
from oddsmith.imputation.imputed_data import cells_of
from oddsmith.imputation.study import Study

# An identity shows in this many rows beyond one for each column, and more would only take time.
_SPARE_ROWS = range(15, 300)
# A factor with more levels is not searched for products.
_MOST_LEVELS = 12
# A column that departs from its commonest value in fewer rows could match a product by chance.
_FEWEST_DEPARTURES = 5
# A term explains a column if it leaves this share of the spread that the linear terms left, as rounding may.
_LEFT_BY_ROUNDING = 0.05
# For a product of powers: this share of the logarithm's spread, and this share of what linear terms leave.
_LEFT_BY_POWERS = 0.03
_GAIN_BY_POWERS = 0.25
# A smaller power is taken for 0, and a smaller share of a column's spread for rounding error.
_LEAST_POWER = 0.1
_EXACT = 1e-6


class _Derivation(NamedTuple):
    """The column `name` follows from its `parts`, as the formula's `term` would compute it."""

    name: str
    parts: tuple[str, ...]
    term: str


def derived_notes(study: Study) -> Iterator[Note]:
    """A note for each set of columns, some incomplete, of which one is a square, product, ratio or logarithm."""
    names, numbers = _complete_numbers(study)
    if len(numbers) < len(names) + _SPARE_ROWS.start:
        return
    incomplete = set(study.incomplete)
    reported: list[set[str]] = []
    for name, parts, term in (*_products_of_powers(names, numbers), *_products(names, numbers)):
        columns = {name, *parts}
        if incomplete.isdisjoint(columns) or any(earlier <= columns for earlier in reported):
            continue
        reported.append(columns)
        yield Note.advising(
            "not_imputed",
            (name, *parts),
            f"{name!r} follows from {listing(parts)}, but was imputed as a separate column. Their imputed values "
            f"disagree, which biases the estimates.",
            f"Leave it out, write a term such as {term} in the formula, and impute again.",
        )


def _complete_numbers(study: Study) -> tuple[list[str], Array]:
    """Some complete rows (n, p) of the numbers and of the factors' indicators, with each one's column."""
    columns = {
        name: study.table.columns[name] for name in (*study.outcome, *study.covariates, *study.auxiliary)
    }
    rows = np.flatnonzero(~np.logical_or.reduce([is_missing(column) for column in columns.values()]))
    count = min(len(rows), len(columns) + _SPARE_ROWS.stop)
    rows = rows[np.linspace(0, len(rows) - 1, count).astype(np.intp)]
    names = []
    numbers = []
    for name, column in columns.items():
        cells = cells_of(column)[rows].astype(float)
        values, counts = np.unique(cells, return_counts=True)
        if count - counts.max(initial=0) < _FEWEST_DEPARTURES:
            continue
        if not (isinstance(column, Factor) or study.is_code(name)):
            names.append(name)
            numbers.append(cells)
        elif len(values) <= _MOST_LEVELS:
            # Both levels of two would give the same products, but for linear terms.
            levels = values[1:] if len(values) == 2 else values
            names += [name] * len(levels)
            numbers += [1.0 * (cells == level) for level in levels]
    return names, np.array(numbers).reshape(len(names), count).T


def _products(names: list[str], numbers: Array) -> Iterator[_Derivation]:
    """Columns that are a product of two others, a square or a logarithm, from any origin and in any unit.

    Such a term then lies in the span of the columns, though not in that of its own parts.
    """
    standardised = (numbers - numbers.mean(axis=0)) / numbers.std(axis=0)
    inverse = np.linalg.pinv(standardised, _EXACT)
    for first, name in enumerate(names):
        text = Name(name).text
        seconds = [second for second in range(first, len(names)) if second == first or names[second] != name]
        terms = standardised[:, seconds] * standardised[:, [first]]
        texts = [f"I({text}^2)", *(f"{text}:{Name(names[second]).text}" for second in seconds[1:])]
        if numbers[:, first].min() > 0:
            terms = np.column_stack([terms, np.log(numbers[:, first])])
            seconds.append(first)
            texts.append(f"log({text})")
        terms -= terms.mean(axis=0)
        coefficients = inverse @ terms
        left = (terms - standardised @ coefficients).std(axis=0)
        for index in np.flatnonzero(left < _LEFT_BY_ROUNDING * terms.std(axis=0)):
            parts = [first, seconds[index]]
            nonlinear = residuals_of(terms[:, index], standardised[:, parts]).std()
            sizes = np.abs(coefficients[:, index])
            sizes[parts] = 0
            derived = names[int(sizes.argmax())]
            part_names = tuple(dict.fromkeys(names[part] for part in parts))
            is_curved = nonlinear > _EXACT * np.abs(standardised[:, first]).max()
            if is_curved and left[index] < _LEFT_BY_ROUNDING * nonlinear and derived not in part_names:
                yield _Derivation(derived, part_names, texts[index])


def _products_of_powers(names: list[str], numbers: Array) -> Iterator[_Derivation]:
    """Positive columns such as weight / height², whose logarithms are linear in those of earlier ones."""
    positive = np.flatnonzero(numbers.min(axis=0) > 0)
    logs = np.log(numbers[:, positive])
    logs -= logs.mean(axis=0)
    # The diagonal of R holds what the earlier columns leave of each.
    left = np.abs(np.diagonal(np.linalg.qr(logs).R)) / np.linalg.norm(logs, axis=0)
    for index in np.flatnonzero(left < _LEFT_BY_POWERS):
        powers = np.linalg.lstsq(logs[:, :index], logs[:, index], rcond=_EXACT)[0]
        is_part = np.abs(powers) >= _LEAST_POWER
        parts = positive[:index][is_part]
        cells = numbers[:, positive[index]]
        linear = residuals_of(cells, numbers[:, parts]).std() / cells.std()
        if len(parts) and max(left[index], _EXACT) < _GAIN_BY_POWERS * linear:
            factors = (
                Name(names[part]).text
                + ("" if power == 1 else f"^{power:g}" if power > 0 else f"^({power:g})")
                for part, power in zip(parts, powers[is_part].round(1), strict=True)
            )
            yield _Derivation(
                names[positive[index]], tuple(names[part] for part in parts), f"I({' * '.join(factors)})"
            )
