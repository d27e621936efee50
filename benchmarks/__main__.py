"""Time oddsmith beside its peers, and print a Markdown table.

Each time is the best of several warm runs. Speed-up is the peer's time over oddsmith's. Agreement is
oddsmith's log-likelihood (or the workload's own figure) minus the peer's, and a target is void where
they differ. Extra memory is the peak of resident memory during a call, above what was held before it.

Install the Python peers from benchmarks/requirements.txt. R is Rscript on PATH, or the RSCRIPT variable.
"""

import argparse
import os
import platform

from benchmarks import table
from benchmarks.runner import measure
from benchmarks.workload import Settings
from benchmarks.workloads import discover


def main() -> None:
    workloads = discover()
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(workloads)} (default: all)")
    parser.add_argument("--seed", type=int, default=1, help="of the synthetic data (default: 1)")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the synthetic rows (default: 1)")
    parser.add_argument("--repeats", type=int, default=5, help="timed runs of each contender (default: 5)")
    parser.add_argument("--budget", type=float, default=10.0, help="seconds that end repeating (default: 10)")
    who = parser.add_mutually_exclusive_group()
    who.add_argument("--ours", action="store_true", help="skip the peers")
    who.add_argument("--all-peers", action="store_true", help="also run the slow peers")
    options = parser.parse_args()
    if strangers := [name for name in options.names if name not in workloads]:
        parser.error(f"there is no workload {strangers[0]!r}; the choices are {', '.join(workloads)}")
    settings = Settings(options.seed, options.scale, options.repeats, options.budget)

    machine = f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}"
    print(f"Seed {settings.seed}, scale {settings.scale:g}; {machine}.\n\n{table.heading()}", flush=True)
    for name in options.names or workloads:
        workload = workloads[name]
        peers = (
            [] if options.ours else [peer for peer in workload.peers if options.all_peers or not peer.slow]
        )
        ours = measure(workload, workload.ours, settings)
        theirs = {peer: measure(workload, peer, settings) for peer in peers}
        print(table.rows(workload, ours, theirs), flush=True)


if __name__ == "__main__":
    main()
