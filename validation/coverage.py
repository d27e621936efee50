"""How often 95% intervals hold the truth and 5% tests reject it: `python -m validation.coverage [STUDY ...]`."""

import argparse
import json
import re
import sys
import tempfile
import warnings
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import oddsmith as om
from validation import designs, panels, studies, surveys
from validation.studies import Results

STUDIES = designs.STUDIES | panels.STUDIES | studies.STUDIES | surveys.STUDIES


def replicate(name: str, trial: Callable[[np.random.Generator], Results], numbers: range) -> list[Results]:
    """Each replicate has its own seed, so that one can be repeated alone."""
    results = []
    for number in numbers:
        try:
            results.append(trial(np.random.default_rng([zlib.crc32(name.encode()), number])))
        except om.OddsmithError as error:
            print(f"{name}, replicate {number}: {error}", file=sys.stderr)
            results.append({})
    return results


def results_of(title: str, name: str, count: int, folder: Path) -> pd.DataFrame:
    """A row for each replicate. Those that the folder already holds are not run again."""
    path = folder / (re.sub(r"\W+", "-", f"{title} {name}") + ".json")
    results = json.loads(path.read_text()) if path.exists() else []
    results += replicate(name, STUDIES[title].trials[name], range(len(results), count))
    path.write_text(json.dumps(results))
    return pd.DataFrame(results[:count])


def cell(results: pd.Series) -> str:
    """The percentage among the replicates with an answer, and their number if over 1% have none.

    It is bold when more than three Monte Carlo errors from the nominal rate.
    """
    answered, nominal = results.count(), 0.05 if str(results.name).endswith("test") else 0.95
    if not answered:
        return "withheld"
    text = f"{100 * results.mean():.1f}"
    if abs(results.mean() - nominal) > 3 * np.sqrt(0.05 * 0.95 / answered):
        text = f"**{text}**"
    return text if answered >= 0.99 * len(results) else f"{text} ({answered})"


def print_study(title: str, count: int, pattern: str, folder: Path) -> None:
    error, heading = 100 * np.sqrt(0.05 * 0.95 / count), None
    print(f"\n{title}: {count} replicates, a Monte Carlo error of {error:.1f} points")
    for name in filter(re.compile(pattern).search, STUDIES[title].trials):
        results = results_of(title, name, count, folder)
        if heading != list(results):
            heading = list(results)
            print(f"\n| | {' | '.join(heading)} |\n|---|{'--:|' * len(heading)}")
        print(f"| {name} | {' | '.join(cell(results[column]) for column in results)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", help=f"any of {', '.join(STUDIES)}; by default all")
    parser.add_argument("--replicates", type=int, help="in place of each study's own number")
    parser.add_argument("--rows", default="", help="a regular expression that picks rows by name")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the replicates, to go on from later")
    options = parser.parse_args()
    if unknown := set(options.studies) - set(STUDIES):
        parser.error(f"there is no study {min(unknown)!r}")
    warnings.simplefilter("ignore", om.OddsmithWarning)
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(exist_ok=True)
        for title in options.studies or STUDIES:
            print_study(title, options.replicates or STUDIES[title].replicates, options.rows, folder)


if __name__ == "__main__":
    main()
