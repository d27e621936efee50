"""The posteriors that the benchmark gives to PyMC. It runs as a script, under the Python that has PyMC.

Its arguments are the model, the sampler, an .npz file of columns, and the seed. It prints the seconds of a
whole `pm.sample` after a short one has filled the compilers' caches, the smallest ESS, and a posterior mean.
"""

import json
import os
import sys
import time

import arviz
import numpy as np
import pymc as pm

DRAWS = 2000
CHAINS = 4
# nutpie is made for a shorter warm-up than the 1,000 that PyMC asks of every sampler.
WARM_UP = {"pymc": 1000, "numpyro": 1000, "nutpie": 400}


def columns(data, names):
    return np.column_stack([data[name] for name in names])


def non_centred(name, codes):
    return (pm.HalfNormal(f"sd_{name}", 2) * pm.Normal(name, shape=int(codes.max()) + 1))[codes]


def trial(data):
    """Non-centred, which suits four rows to a group."""
    b = pm.Normal("b", 0, np.array([2, 2, 2, 1, 1, 0.1]))
    eta = b[0] + columns(data, ["treatment", "baseline", "month", "gender", "age"]) @ b[1:]
    eta += non_centred("subject", data["subject"]) + non_centred("centre", data["centre"])
    pm.Bernoulli("y", logit_p=eta, observed=data["status"])


def groups(data):
    """Centred on the intercept, which suits fifty rows to a group."""
    b = pm.Normal("b", 0, 2, shape=6)
    levels = pm.Normal("g", b[0], pm.HalfNormal("sd_g", 2), shape=int(data["g"].max()) + 1)
    eta = levels[data["g"]] + columns(data, ["x1", "x2", "x3", "x4", "x5"]) @ b[1:]
    pm.Bernoulli("y", logit_p=eta, observed=data["y"])


def main(model, sampler, file, seed):
    data, cores = dict(np.load(file)), min(CHAINS, os.cpu_count())

    def sampled(draws, tune):
        with pm.Model():
            {"trial": trial, "groups": groups}[model](data)
            options = {"nuts_sampler": sampler, "random_seed": int(seed), "progressbar": False}
            return pm.sample(draws, tune=tune, chains=CHAINS, cores=cores, **options)

    sampled(5, 20)
    start = time.perf_counter()
    trace = sampled(DRAWS, WARM_UP[sampler])
    seconds = time.perf_counter() - start
    names = ["b", *(name for name in trace.posterior if name.startswith("sd_") and not name.endswith("__"))]
    ess = min(float(each.min()) for each in arviz.ess(trace, var_names=names).values())
    print(json.dumps([seconds, ess, float(trace.posterior["b"][..., 1].mean())]))


if __name__ == "__main__":
    main(*sys.argv[1:])
