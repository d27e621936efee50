"""The cores and memory that Linux's control groups leave to this process.

Containers, Slurm jobs and systemd services are confined in this way, while the system still reports the whole
machine. A limit on any group above the process's own holds too. The files are those of the kernel's
documentation of cgroup v1 and v2. Where there are none, as on other systems, there is no limit.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

MEMBERSHIP = Path("/proc/self/cgroup")
MOUNT = Path("/sys/fs/cgroup")

# The file with a limit, the file with the use, and the counter of the part of that use which is only cached
# files. Past memory.high a process is not killed, but slowed almost to a stop.
_MEMORY_FILES = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.high", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)
# The files that give the microseconds of work allowed in a period, and then the period's length.
_QUOTA_FILES = (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))


def free_memory() -> float:
    """The bytes that the process can still take, or infinity."""
    free = math.inf
    for group in _groups("memory"):
        for limit, use, cached in _MEMORY_FILES:
            # A group with no limit has no such file, or the word "max" in it.
            with suppress(OSError, ValueError):
                unused = int((group / limit).read_text()) - int((group / use).read_text())
                counters = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
                free = min(free, max(unused + int(counters.get(cached, 0)), 0))
    return free


def cpu_quota() -> float:
    """How many cores the process may keep busy, which can be a fraction, or infinity."""
    cores = math.inf
    for group in _groups("cpu"):
        for names in _QUOTA_FILES:
            with suppress(OSError, ValueError):
                quota, period = (int(word) for name in names for word in (group / name).read_text().split())
                # Version 1 writes no limit as -1.
                if quota > 0:
                    cores = min(cores, quota / period)
    return cores


def _groups(controller: str) -> Iterator[Path]:
    """The folders of the process's own group and of those above it.

    A container may have its own group mounted as the root, so that the deeper folders do not exist.
    """
    try:
        memberships = MEMBERSHIP.read_text(errors="surrogateescape").splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        # Version 2 has one tree for all controllers, and names none.
        if not controllers or controller in controllers.split(","):
            tree = MOUNT / controller if controllers else MOUNT
            group = PurePosixPath(path.lstrip("/"))
            yield from (tree / folder for folder in (group, *group.parents))
