"""How many imputations a fraction of missing information needs.

With m imputations and a fraction f, a standard error's coefficient of variation between seeds is about
f / sqrt(2 (m - 1)) (von Hippel, 2020).
"""

import math
from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np

from oddsmith import mention
from oddsmith.data.columns import Array
from oddsmith.diagnostics import Note, listing
from oddsmith.fitting.fitted import Fitted

# The range within which the number of imputations is chosen.
FEWEST_CHOSEN = 20
_MOST_CHOSEN = 200
# The coefficient of variation that the chosen number aims at. A warning needs twice as much, since f is uncertain.
_ERROR_VARIATION = 0.05
_TOLERATED_VARIATION = 0.1
# A 95% interval that is too short by this share still covers over 93.5%.
_TOLERATED_SHORTFALL = 0.05


def imputations_for(fraction: float) -> int:
    """A multiple of five that meets that aim, and is at least 100 f (White, Royston and Wood, 2011)."""
    needed = max(100 * fraction, 1 + (fraction / _ERROR_VARIATION) ** 2 / 2)
    return min(max(5 * math.ceil(needed / 5), FEWEST_CHOSEN), _MOST_CHOSEN)


def too_few_notes(pooled: Fitted) -> Iterator[Note]:
    """A note if the standard error of some term would change much with other imputations."""
    pooling = pooled.covariance.pooling
    assert pooling is not None
    layout = pooled.model.layout
    is_term = np.array([coefficient.formula_term is not None for coefficient in layout.coefficients], bool)
    fractions = np.nan_to_num(pooling.shares(layout)) * (is_term | ~is_term.any())
    variations = fractions / math.sqrt(2 * (pooling.m - 1))
    names = tuple(layout.names[index] for index in np.flatnonzero(variations > _TOLERATED_VARIATION))
    if names:
        yield Note(
            "few_imputations",
            names,
            f"{pooling.m} imputations are too few for {listing(names, 6)}, where up to {fractions.max():.0%} of "
            f"the variance is due to the missing values. Other imputations would change a standard error by about "
            f"{variations.max():.0%}. Impute again with {mention.option('m', imputations_for(fractions.max()))}.",
        )


def too_few_to_mix_notes(names: Sequence[str], means: Array, within: Array) -> Iterator[Note]:
    """A note if mixed draws are too narrow, from the posteriors' `means` (m, P) and mean variances (P,).

    Their variance is W + (1 - 1/m) B, where Rubin's is W + (1 + 1/m) B (Zhou and Reiter, 2010).
    """
    m = len(means)
    between = means.var(axis=0, ddof=1)
    total = np.maximum(within + (1 + 1 / m) * between, np.finfo(float).tiny)
    shortfalls = 1 - np.sqrt(1 - 2 * between / (m * total))
    if short := tuple(compress(names, shortfalls > _TOLERATED_SHORTFALL)):
        needed = imputations_for((between / total).max())
        yield Note(
            "few_imputations",
            short,
            f"{m} imputations are too few for {listing(short, 6)}: the intervals are up to {shortfalls.max():.0%} "
            f"too short. Impute again with {mention.option('m', needed)}.",
        )
