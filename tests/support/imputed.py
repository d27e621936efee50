"""Stacks of imputations that are made by arithmetic alone, so that R can be given the very same ones."""

import numpy as np
import pandas as pd
from example_data import BIRTHWT, EXAMPLES


def stack_of(data, gaps, m=5):
    """`gaps` gives each incomplete column's period: every such row is blanked, and filled from other rows."""
    rows = np.arange(len(data))
    masks = {name: rows % period == 1 for name, period in gaps.items()}
    copies = [data.assign(**{name: data[name].mask(mask) for name, mask in masks.items()})]
    for number in range(1, m + 1):
        donors = data.iloc[(rows * (6 * number + 5) + 17 * number) % len(data)].set_axis(data.index)
        copies.append(
            data.assign(**{name: data[name].mask(mask, donors[name]) for name, mask in masks.items()})
        )
    return pd.concat([copy.assign(**{".imp": k}) for k, copy in enumerate(copies)], ignore_index=True)


def copies_of(stack):
    return [copy.reset_index(drop=True) for number, copy in stack.groupby(".imp") if number]


BIRTHS = stack_of(BIRTHWT, {"lwt": 3, "race": 5})
_ROADS = pd.read_csv(EXAMPLES / "fatalities.csv").assign(rate=lambda d: 1e4 * d["deaths"] / d["population"])
ROADS = stack_of(_ROADS, {"unemployment": 4, "drinking_age": 5})
