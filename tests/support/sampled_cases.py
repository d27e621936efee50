"""Sampled fits that several tests share."""

import warnings
from functools import cache
from unittest import mock

from example_data import BIRTHWT, RESPIRATORY

import oddsmith as om
from oddsmith.estimators.bayes import posterior

TRIAL = "status ~ baseline + month + treatment + gender + age + (1 | subject) + (1 | centre)"


@cache
def trial():
    sds = {"Intercept": 2, "baseline": 2, "treatment": 2, "month": 1, "gender": 1, "age": 0.1}
    priors = {name: om.Normal(0, sd) for name, sd in sds.items()}
    priors |= {"sd(subject)": om.HalfNormal(2), "sd(centre)": om.HalfNormal(2)}
    return om.sample(TRIAL, RESPIRATORY, priors=priors, seed=1)


@cache
def births():
    return om.sample("low ~ smoke + lwt + C(race)", BIRTHWT, seed=1)


def brief(formula, data, family=None, **options):
    """Too few draws for the notes on convergence to matter."""
    with warnings.catch_warnings(action="ignore", category=om.OddsmithWarning):
        return om.sample(formula, data, family, **{"draws": 100, "chains": 1, "seed": 1} | options)


def last_run(formula, data, family=None):
    """The log posterior of a brief fit, and the geometry that its pilot runs chose."""
    with mock.patch.object(posterior, "sample_positions", wraps=posterior.sample_positions) as watched:
        brief(formula, data, family)
    return watched.call_args.args[:2]
