"""For the tests of predictions, effects and checks: data, R figures, and a brute-force delta method."""

import json
from functools import cache

import numpy as np
from catalogue import FORMULA, LINKS, arrays, estimates, linear
from example_data import BIRTHWT, TESTS
from scipy import special

import oddsmith as om

R = json.loads((TESTS / "inference/checks_from_r.json").read_text())
ROWS = R["rows"]
RIGHT = "age + lwt + C(race) + smoke"
MODELS = {
    "logit": (f"low ~ {RIGHT}", "binomial", "observed"),
    "probit": (f"low ~ {RIGHT}", om.Binomial("probit"), "expected"),
    "poisson": (f"ftv ~ {RIGHT}", "poisson", "observed"),
    "quasi": (f"ftv ~ {RIGHT}", "poisson", "quasi"),
    "negbin": (f"ftv ~ {RIGHT}", "negbin", "expected"),
    "ordinal": (f"visits ~ {RIGHT}", "ordinal", "observed"),
    "multinomial": ("race ~ age + lwt + smoke", "multinomial", "observed"),
    "inflated": ("ftv ~ age + smoke", om.Poisson(zero="lwt"), "observed"),
    "linear": (f"bwt ~ {RIGHT}", "gaussian", "observed"),
}
FOUR = ["logit", "multinomial", "ordinal", "poisson"]


def refit(name, data, **options):
    formula, family, vcov = MODELS[name]
    return om.fit(formula, data, family, vcov=vcov, **options)


@cache
def model(name):
    return refit(name, BIRTHWT)


@cache
def weighted_and_repeated(name):
    """The same model with frequency weights and on the repeated rows, which keep their index."""
    data = BIRTHWT.assign(w=np.random.default_rng(1).integers(1, 5, len(BIRTHWT)))
    return refit(name, data, weights="w"), refit(name, data.loc[data.index.repeat(data["w"])])


def responses(entry, p, frame):
    """The catalogue's predicted probabilities or mean, (outputs, rows)."""
    if isinstance(entry.family, om.Gaussian):
        return linear(p, "main", arrays(frame))[None]
    if isinstance(entry.family, om.OneVsRest):
        events = np.array([LINKS[entry.family.link](linear(p, str(j), arrays(frame))) for j in range(4)])
        return events / events.sum(axis=0)
    if isinstance(entry.family, om.Poisson | om.NegativeBinomial):
        mean, theta = np.exp(linear(p, "main", arrays(frame))), p.get(("dispersion", "theta"))
        kept = special.expit(-linear(p, "zero", arrays(frame))) if entry.family.sides() else 1
        none = np.exp(-mean) if theta is None else (theta / (theta + mean)) ** theta
        return (kept * mean / (1 - none if entry.family.hurdle else 1))[None]
    chances = entry.probabilities(p, frame)
    return chances[1:] if len(chances) == 2 else chances


_FITS = {}


def fitted(entry):
    """A catalogue entry's data and fit."""
    if str(entry) not in _FITS:
        frame = entry.data()
        _FITS[str(entry)] = frame, om.fit(FORMULA, frame, entry.family)
    return _FITS[str(entry)]


def delta_method(fit, function, step=1e-5):
    """The value and standard error of a function of {(part, term): coefficient}, by central differences."""
    p = estimates(fit)
    slopes = np.array([function(p | {k: v + step}) - function(p | {k: v - step}) for k, v in p.items()]) / (
        2 * step
    )
    return function(p), np.sqrt(np.einsum("a...,ab,b...->...", slopes, fit.vcov.to_numpy(), slopes))
