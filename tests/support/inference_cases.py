"""The data and models behind inference/tests_from_r.json."""

import json
from functools import cache

import numpy as np
from example_data import BIRTHWT, TESTS, dataset

import oddsmith as om

R = json.loads((TESTS / "inference" / "tests_from_r.json").read_text())
SATISFACTION = ["Low", "Medium", "High"]
SOURCES = {
    "homes": ("MASS", "housing"),
    "days": ("MASS", "quine"),
    "breaks": ("datasets", "warpbreaks"),
    "papers": ("pscl", "bioChemists"),
    "cancer": ("datasets", "esoph"),
    "cars": ("datasets", "mtcars"),
    "values": ("carData", "WVS"),
}
# Formula, data, family, and the column of frequencies.
MODELS = {
    "binary": ("low ~ age + smoke + C(race)", "births", om.Binomial(), None),
    "multinomial": ("Sat ~ Infl + Cont", "homes", om.Multinomial(SATISFACTION), "Freq"),
    "ordinal": ("Sat ~ Infl + Cont", "homes", om.Ordinal(levels=SATISFACTION), "Freq"),
    "negbin": ("Days ~ Eth + Age", "days", om.NegativeBinomial(), None),
    "inflated": ("art ~ fem + ment", "papers", om.Poisson(zero="ment"), None),
}
WIDE = "cbind(Low, Medium, High) ~ Infl + Cont"


@cache
def data(name):
    if name == "cells":
        return data("homes").pivot(index=["Infl", "Type", "Cont"], columns="Sat", values="Freq").reset_index()
    frame = BIRTHWT if name == "births" else dataset(*SOURCES[name])
    number = np.arange(1, len(frame) + 1)
    return frame.assign(id=number % 11, survey=1 + number % 7)


def fit(name, right=None, **options):
    formula, source, family, weights = MODELS[name]
    formula = formula if right is None else f"{formula.split('~')[0]} ~ {right}"
    return om.fit(formula, data(source), options.pop("family", family), **{"weights": weights} | options)


def logged(table, column):
    """A column with theta as its logarithm."""
    values = table[column].to_numpy().copy()
    theta = (table["term"] == "theta").to_numpy()
    values[theta] = (
        values[theta] / table["estimate"][theta] if column == "std_error" else np.log(values[theta])
    )
    return values


def ratio(small, large):
    return 2 * (large.loglik - small.loglik)
