"""The surveys of the tests, and R's figures for them. See tests/survey/from_r.R."""

import json

import numpy as np
import pandas as pd
from example_data import EXAMPLES, TESTS

import oddsmith as om

SAMPLE_FILE = TESTS / "survey" / "sample.csv"
SAMPLE = pd.read_csv(SAMPLE_FILE)
NHANES_FILE = EXAMPLES / "nhanes.csv"
NHANES = pd.read_csv(NHANES_FILE)
NHANES_DESIGN = om.Survey("WTMEC2YR", strata="SDMVSTRA", clusters="SDMVPSU")
R = json.loads((TESTS / "survey" / "from_r.json").read_text())

DESIGNS = {
    "clusters": om.Survey("w", "region", "school"),
    "weights": om.Survey("w"),
    "strata": om.Survey("w", "region", fpc="frame"),
    "fraction": om.Survey("w", "region", "school", "share"),
    "two_stages": om.Survey("w", "region", ["school", "class"], ["schools", "classes"]),
    "three_stages": om.Survey("w", "region", ["school", "class"], ["schools", "classes", "pupils"]),
    "lonely": om.Survey("w", "lonely", "school"),
    "jk": om.Survey("w", replicates="jk_*", method="jackknife"),
    "jkn": om.Survey("w", replicates="jkn_*", method="jackknife", scale=[0.5] * 14),
    "brr": om.Survey("w", replicates="brr_*", method="brr"),
    "fay": om.Survey("w", replicates="fay_*", method="brr", fay=0.3),
    "boot": om.Survey("w", replicates="boot_*", method="bootstrap"),
    "sdr": om.Survey("w", replicates="sdr_*", method="sdr"),
}
# It leaves one school with no row.
DOMAIN = ["x > -0.3", "!(region == 3 & school == 1)"]


def assert_figures(table, expected, rtol=1e-5):
    for column in ("estimate", "std_error"):
        np.testing.assert_allclose(table[column], expected[column], rtol=rtol, err_msg=column)
