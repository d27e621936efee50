import math

import numpy as np
import pytest

from oddsmith.families import elementary

EDGES = [0.0, -1.0, 1.0, 1e-17, 5e-324, 1e-310, 709.7, 709.8, -740.0, -746.0, 1e308, math.inf, math.nan]


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p"])
def test_agrees_with_numpy_to_the_last_places(name):
    random = np.random.default_rng(0)
    sizes = np.concatenate(
        [np.exp(random.uniform(-40, 7, 2000)), 10 ** random.uniform(-300, 300, 500), EDGES]
    )
    x = np.concatenate([sizes, -sizes, 1 + sizes, 1 - sizes])
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x)
    np.testing.assert_allclose([*map(getattr(elementary, name), x)], expected, rtol=1e-15, atol=1e-323)
