import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def mixed():
    """A fifth of a column of each kind is missing."""
    random = np.random.default_rng(1)
    rows = 400
    z = random.normal(size=rows)
    frame = pd.DataFrame(
        {
            "age": np.round(random.normal(50 + 4 * z, 9)),
            "income": random.lognormal(z / 2, 0.8),
            "score": np.clip(np.round(random.normal(85 + 8 * z, 15)), 0, 100),
            "visits": random.negative_binomial(1, 1 / (1 + np.exp(1.2 + z / 2))),
            "smokes": np.where(random.logistic(z) > 0, "yes", "no"),
            "grade": pd.Categorical.from_codes(
                np.digitize(z + random.normal(size=rows), [-1, 1]), list("lmh"), True
            ),
            "region": random.choice([10, 20, 30], rows),
        }
    )
    frame = frame.mask(random.random(frame.shape) < 0.2)
    return frame.assign(z=z, y=1 * (random.logistic(z) > 0))
