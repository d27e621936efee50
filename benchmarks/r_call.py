"""A contender that is R code, timed inside R so that starting R and passing the data do not count."""

import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from benchmarks.python_call import SHORTEST_SERIES
from benchmarks.workload import Contender, Measurement, Settings

# The statements run in the global environment, where some packages look for the data again.
SCRIPT = """
suppressMessages(library({package}))
timed <- function() evalq(envir = globalenv(), {{
  {prepare}
  start <- Sys.time()
  {run}
  list(seconds = as.numeric(Sys.time() - start, units = "secs"), figure = as.numeric({figure}))
}})
data <- {warm_up}
invisible(timed())
data <- {data}
times <- c()
repeat {{
  last <- timed()
  times <- c(times, last$seconds)
  if (sum(times) >= {budget} || (length(times) >= {repeats} && sum(times) >= {shortest})) break
}}
cat(sprintf("\\n%.17g %.17g\\n", min(times), last$figure))
"""


@dataclass(frozen=True, kw_only=True)
class RCall(Contender):
    """Times the statements `run` on the frame `data`, after `prepare`, and then evaluates `figure`."""

    package: str
    run: str
    prepare: str = ""
    figure: str = "logLik(model)"

    def measure(self, warm_up: pd.DataFrame, data: pd.DataFrame, settings: Settings) -> Measurement:
        rscript = shutil.which(os.environ.get("RSCRIPT", "Rscript"))
        if rscript is None:
            raise FileNotFoundError("no R: put Rscript on PATH, or set RSCRIPT")
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            script = SCRIPT.format(
                package=self.package,
                prepare=self.prepare,
                run=self.run,
                figure=self.figure,
                warm_up=_hand_over(warm_up, folder / "warm_up"),
                data=_hand_over(data, folder / "data"),
                budget=settings.budget,
                repeats=settings.repeats,
                shortest=SHORTEST_SERIES,
            )
            (folder / "script.R").write_text(script)
            done = subprocess.run([rscript, folder / "script.R"], capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr[max(done.stderr.find("Error"), 0) :])
        seconds, figure = done.stdout.split()[-2:]
        return Measurement(float(seconds), float(figure))


def r_fit(package: str, fitter: str, arguments: str, slow: bool = False, tolerance: float = 0.002) -> RCall:
    """The peer that fits `fitter(arguments, data = data)` and takes its covariance."""
    run = f"model <- {fitter}({arguments}, data = data); vcov(model)"
    return RCall(name=f"R {fitter}", package=package, run=run, slow=slow, tolerance=tolerance)


def _hand_over(frame: pd.DataFrame, folder: Path) -> str:
    """Write the columns as raw doubles, which is exact and quick, and return the R code that reads them."""
    folder.mkdir()
    readers = []
    for name, column in frame.items():
        reader = f'readBin("{(folder / str(name)).as_posix()}", "double", {len(frame)})'
        if isinstance(column.dtype, pd.CategoricalDtype):
            reader = f"factor(as.integer({reader}), ordered = {str(column.cat.ordered).upper()})"
            column = column.cat.codes
        column.to_numpy(float).tofile(folder / str(name))
        readers.append(f"{name} = {reader}")
    return "data.frame(" + ",\n".join(readers) + ")"
