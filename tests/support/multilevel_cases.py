"""What the multilevel tests share: R's figures, small grouped data for every family, and brute-force integrals."""

import json
from functools import cache

import numpy as np
import pandas as pd
from catalogue import PROBABILITIES, linear
from example_data import RESPIRATORY, TESTS
from scipy import special, stats

import oddsmith as om

R = json.loads((TESTS / "multilevel/from_r.json").read_text())
FIXED = "status ~ baseline + month + treatment"


@cache
def trial(vcov="auto"):
    return om.fit(f"{FIXED} + (1 | subject)", RESPIRATORY, vcov=vcov)


def chances(family, p, x, shifts):
    """P(y) of the catalogue's model of x alone, (values of y, ...), with `shifts` of the intercepts."""
    x, *added = np.broadcast_arrays(x, *shifts.values())
    moved = {
        (part, "Intercept"): p.get((part, "Intercept"), 0.0) + own.ravel()
        for part, own in zip(shifts, added, strict=True)
    }
    data = {"x": x.ravel(), "code": np.zeros(x.size, int)}
    return PROBABILITIES[type(family)](family, p | moved, data).reshape(-1, *x.shape)


def row_logs(family, p, frame, shifts):
    """Each row's log-likelihood (rows, nodes), for shifts (nodes,) or (rows, nodes)."""
    x, y = frame["x"].to_numpy()[:, None], frame["y"].to_numpy()[:, None]
    if isinstance(family, om.Gaussian):
        mean = linear(p, "main", {"x": x, "code": 0}) + shifts["main"]
        return stats.norm.logpdf(y, mean, p["dispersion", "sigma"])
    with np.errstate(divide="ignore", invalid="ignore"):
        own = np.take_along_axis(chances(family, p, x, shifts), y[None], axis=0)[0]
        return np.log(np.nan_to_num(own, posinf=0))


def grid(dimensions, step=0.25, reach=6.0):
    """Evenly spaced standard normal nodes (dimensions, nodes), and the logarithms of their weights."""
    line = np.arange(-reach, reach + step / 2, step)
    nodes = np.array(np.meshgrid(*[line] * dimensions)).reshape(dimensions, -1)
    return nodes, (stats.norm.logpdf(nodes) + np.log(step)).sum(axis=0)


def integrated(logs, groups, log_weights):
    """Each group's log integral, from its rows' log-likelihoods at the nodes."""
    return special.logsumexp(pd.DataFrame(logs).groupby(np.asarray(groups)).sum() + log_weights, axis=1)


def covariance(fit):
    """The covariance matrix of a fit's one group term, from its table."""
    table = fit.variances()
    sds = table["estimate"][table["kind"] == "sd"].to_numpy()
    correlations = np.zeros((len(sds), len(sds)))
    correlations[np.triu_indices(len(sds), 1)] = table["estimate"][table["kind"] == "corr"]
    return (correlations + correlations.T + np.eye(len(sds))) * sds * sds[:, None]


def drawn(entry, groups=24, size=8, seed=0, sd=0.7):
    """Rows in groups `a`, which lie in `b` and are crossed with `c`, with effects of `a` and `b`."""
    random, family = np.random.default_rng(seed), entry.family
    a = np.repeat(np.arange(groups), size)
    frame = pd.DataFrame(
        {"x": random.uniform(-1.5, 1.5, len(a)), "a": a, "b": a // 3, "c": random.integers(5, size=len(a))}
    )
    parts = "123" if isinstance(family, om.Multinomial) else ["main"]
    shifts = {
        part: sd * (random.normal(size=groups)[a] + 0.7 * random.normal(size=groups)[a // 3])
        for part in parts
    }
    if isinstance(family, om.Gaussian):
        return frame.assign(y=random.normal(0.8 * frame["x"] + 2 * shifts["main"], 1.5))
    below = np.cumsum(chances(family, entry.truth, frame["x"].to_numpy(), shifts), axis=0)
    return frame.assign(y=(below[:-1] < random.random(len(a))).sum(axis=0))


def kinds(fit):
    return [note.kind for note in fit.notes]
