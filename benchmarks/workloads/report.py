"""An HTML report of a logistic fit to a million rows, against the time of that fit."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import synthetic
from benchmarks.contenders import oddsmith_fit
from benchmarks.python_call import Call
from benchmarks.workload import Workload

FIT = oddsmith_fit(f"y ~ {synthetic.terms(20)}", "Binomial")
MOST_BYTES = 3_000_000


def report(fit: Any) -> None:
    with tempfile.TemporaryDirectory() as folder:
        fit.report(path := Path(folder, "report.html"))
        if (size := path.stat().st_size) > MOST_BYTES:
            raise RuntimeError(f"The report has {size:,} bytes, and may have {MOST_BYTES:,}.")


WORKLOADS = [
    Workload(
        "report",
        partial(synthetic.logistic_data, rows=1e6, count=20),
        Call(name="oddsmith", prepare=FIT.run, run=report),
        (replace(FIT, name="oddsmith's fit"),),
        speedup=1 / 10,
    )
]
