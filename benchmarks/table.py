"""The Markdown table: a row for each peer, and the verdict on the row of the peer that sets the target."""

import textwrap
from collections.abc import Iterable, Mapping

from benchmarks.runner import Failure
from benchmarks.workload import Contender, Measurement, Workload

COLUMNS = ("Workload", "oddsmith", "Extra memory", "Peer", "Its time", "Agreement", "Speed-up", "Target")
SMALLEST_JUDGED_DATA = 10e6  # Bytes. Below this, fixed costs hide how memory grows with the data.


def heading() -> str:
    return _line(COLUMNS) + "\n" + _line(["---"] * len(COLUMNS))


def rows(
    workload: Workload, ours: Measurement | Failure, peers: Mapping[Contender, Measurement | Failure]
) -> str:
    times = {peer.name: each.seconds for peer, each in peers.items() if isinstance(each, Measurement)}
    judge = workload.against or min(times, key=times.__getitem__, default=None)
    right = [_comparison(workload, ours, peer, theirs, peer.name == judge) for peer, theirs in peers.items()]
    first, *others = right or [[""] * 5]
    left = [f"`{workload.name}`", _time(ours), _memory(workload, ours)]
    return "\n".join([_line(left + first), *(_line(["", "", "", *cells]) for cells in others)])


def _comparison(
    workload: Workload,
    ours: Measurement | Failure,
    peer: Contender,
    theirs: Measurement | Failure,
    judged: bool,
) -> list[str]:
    if isinstance(ours, Failure) or isinstance(theirs, Failure):
        return [peer.name, _time(theirs), "", "", ""]
    agreed, agreement = True, ""
    if ours.figure is not None and theirs.figure is not None:
        gap = ours.figure - theirs.figure
        agreed = abs(gap) <= peer.tolerance
        agreement = f"{gap:+.1e}" + ("" if agreed else " **differs**")
    speedup = theirs.seconds / ours.seconds
    verdict = _verdict(speedup >= workload.speedup) if agreed else "**void**"
    target = f"{round(workload.speedup, 3):g}× {verdict}" if judged else ""
    return [peer.name, _time(theirs), agreement, f"{speedup:,.2f}×", target]


def _time(outcome: Measurement | Failure) -> str:
    if isinstance(outcome, Failure):
        return "**failed**: " + textwrap.shorten(outcome.reason, 160).replace("|", r"\|")
    return f"{outcome.seconds:.2f} s" if outcome.seconds >= 0.9995 else f"{1000 * outcome.seconds:.3g} ms"


def _memory(workload: Workload, ours: Measurement | Failure) -> str:
    if isinstance(ours, Failure) or ours.memory is None:
        return ""
    amount = f"{ours.memory / 1e6:,.0f} MB"
    if ours.data_bytes is None or ours.data_bytes < SMALLEST_JUDGED_DATA:
        return amount
    ratio = ours.memory / ours.data_bytes
    limit = "" if workload.memory is None else f" ({workload.memory}× {_verdict(ratio <= workload.memory)})"
    return f"{amount}, {ratio:.2f}× the data{limit}"


def _verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def _line(cells: Iterable[str]) -> str:
    return "| " + " | ".join(cells) + " |"
