"""Small files and fits of the outcome Y, whose two halves have an odds ratio of 9."""

import numpy as np
import pandas as pd
import pyreadstat

import oddsmith as om

Y = [1] * 5 + [0] * 15 + [1] * 15 + [0] * 5


STREAMED = {"memory_limit": 100}


def halves(first, second):
    return [first] * 20 + [second] * 20


def ratio(formula, data, *family, **options):
    return np.exp(om.fit(formula, data, *family, **options).coef.iloc[1])


def and_loaded(fit):
    fit.save("model.json")
    return fit, om.load("model.json")


def risks(model, data, **options):
    if not options:
        return model.predict(data).estimate.tolist()
    model.predict(data, to="risks.csv", **options)
    return pd.read_csv("risks.csv").estimate.tolist()


def written(kind, columns, name="a", **options):
    path = f"{name}.{kind.replace('xport', 'xpt')}"
    getattr(pyreadstat, f"write_{kind}")(pd.DataFrame(columns), path, **options)
    return path
