"""The respiratory trial with further, made-up outcomes, as tests/gee/from_r.R has it."""

import numpy as np
from example_data import RESPIRATORY

import oddsmith as om

WHOLE = RESPIRATORY.assign(
    count=lambda d: d["age"] * d["month"] % 3 + 2 * d["status"] + d["subject"] % 4,
    score=lambda d: d["count"] + np.sin(d["subject"] * d["month"]),
    misses=lambda d: 1 + (d["subject"] + d["month"]) % 3,
    exposure=lambda d: 1 + d["month"] / 4,
)
# Uneven clusters, with gaps in time.
GAPPY = WHOLE.query("(subject * 7 + month**2 * 3 + age * month) % 5 != 0")
TERMS = "treatment + age + month"
KINDS = ["exchangeable", "ar1", "unstructured"]


def gee(correlation="exchangeable", data=GAPPY, formula=f"status ~ {TERMS}", family=None, **options):
    options = {"cluster": "subject", "time": "month"} | options
    return om.fit(formula, data, family, correlation=correlation, **options)
