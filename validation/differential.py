"""Fit random models beside R, and explain every disagreement: `python -m validation.differential`."""

import argparse
import tempfile
import warnings
from pathlib import Path

import pandas as pd

import oddsmith as om
from validation.answers import read_r, run_r
from validation.cases import Case, case
from validation.verdicts import AGREED, UNEXPLAINED, judge


def _kind(own: Case) -> str:
    return (
        "multilevel"
        if own.groups
        else {"zero": "zero-inflated"}.get(own.law.zeros, own.law.zeros or own.law.kind)
    )


def _report(results: pd.DataFrame) -> None:
    print("\n| Verdict | Cases |\n|---|--:|")
    for reason, count in results["reason"].value_counts().items():
        print(f"| {reason} | {count} |")
    print(
        "\n| Model | R | Cases | Agree | Log-likelihood | Estimates | Errors |\n|---|---|--:|--:|--:|--:|--:|"
    )
    for kind, rows in results.groupby("kind"):
        agreed = rows[rows["reason"] == AGREED]
        medians = " | ".join(f"{gap:.0e}" for gap in agreed[["loglik", "estimates", "errors"]].median())
        engines = ", ".join(sorted(rows["engine"].dropna().unique()))
        print(f"| {kind} | {engines} | {len(rows)} | {len(agreed)} | {medians} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("numbers", nargs="*", type=int, help="the cases to run; by default 0 to 999")
    parser.add_argument(
        "--keep", type=Path, help="a folder that keeps the data and R's answers for the next run"
    )
    parser.add_argument("--verbose", action="store_true", help="print every disagreement, explained or not")
    options = parser.parse_args()
    warnings.simplefilter("ignore", om.OddsmithWarning)
    cases, results = [case(number) for number in options.numbers or range(1000)], []
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(exist_ok=True)
        run_r(cases, folder)
        for own in cases:
            theirs, columns = read_r(own, folder)
            verdict = judge(own, theirs, columns)
            results.append((_kind(own), theirs and theirs.engine, verdict.reason, *verdict.gaps))
            if verdict.reason == UNEXPLAINED or (options.verbose and verdict.reason != AGREED):
                gaps = ", ".join(f"{gap:.1g}" for gap in verdict.gaps)
                print(f"{verdict.detail or verdict.reason} ({gaps}); {own}", flush=True)
    table = pd.DataFrame(results, columns=["kind", "engine", "reason", "loglik", "estimates", "errors"])
    _report(table)
    raise SystemExit(int((table["reason"] == UNEXPLAINED).any()))


if __name__ == "__main__":
    main()
