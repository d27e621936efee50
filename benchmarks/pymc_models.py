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


def fixed(data, names, sds):
    columns = np.column_stack([np.ones(len(data[names[0]])), *(data[name] for name in names)])
    return columns @ pm.Normal("b", 0, np.array(sds, float))


def intercepts(name, codes, centred):
    sd, count = pm.HalfNormal(f"sd_{name}", 2), int(codes.max()) + 1
    effects = pm.Normal(name, 0, sd, shape=count) if centred else sd * pm.Normal(name, shape=count)
    return effects[codes]


def trial(data):
    """Non-centred, which suits four rows to a group."""
    eta = fixed(data, ["treatment", "baseline", "month", "gender", "age"], [2, 2, 2, 1, 1, 0.1])
    eta += intercepts("subject", data["subject"], False) + intercepts("centre", data["centre"], False)
    pm.Bernoulli("y", logit_p=eta, observed=data["status"])


def groups(data):
    """Centred, which suits fifty rows to a group."""
    eta = fixed(data, ["x1", "x2", "x3", "x4", "x5"], [2] * 6) + intercepts("g", data["g"], True)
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
