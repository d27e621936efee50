import matplotlib
import numpy as np
import pandas as pd
import pytest
from example_data import BIRTHWT_FILE
from report_pages import AWKWARD

import oddsmith as om

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")


@pytest.fixture(scope="session")
def births():
    return pd.read_csv(BIRTHWT_FILE)


@pytest.fixture(scope="session")
def fit():
    return om.fit("low ~ smoke + lwt + C(race)", BIRTHWT_FILE)


@pytest.fixture(scope="session")
def awkward():
    """A fit whose column names and labels would be markup or formulas, were they not kept as text."""
    random = np.random.default_rng(0)
    columns = {"<b>y": random.integers(2, size=200), "$a$ & b_": random.choice(AWKWARD, 200)}
    return om.fit("`<b>y` ~ `$a$ & b_` + x", columns | {"x": random.normal(size=200)})
