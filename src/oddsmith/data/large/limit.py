"""How much memory the used columns may take before they are streamed."""

import re
from contextlib import suppress
from numbers import Real
from pathlib import Path

from oddsmith.diagnostics import OddsmithError

# A fit in memory holds the columns, their encoded copy and the reader's buffers.
_SAFE_SHARE = 0.25
_SIZE = re.compile(r"\s*(\d+\.?\d*(?:e\d{1,2})?|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)
# Each version of Linux's control groups has a file with the limit, one with the use, and a name for
# the part of that use which is only cached files.
_CONTROL_GROUPS = (
    ("/sys/fs/cgroup", "memory.max", "memory.current", "inactive_file"),
    ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def parse_limit(limit: object) -> float | None:
    """Bytes, from a number or from text such as "500MB" or "2 GiB"."""
    if limit is None:
        return None
    size = float(limit) if isinstance(limit, Real) and not isinstance(limit, bool) else 0.0
    if isinstance(limit, str) and (match := _SIZE.fullmatch(limit)):
        size = float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index((match[2] or " ").lower())
    if not size > 0:
        raise OddsmithError(f'memory_limit is a number of bytes or a size such as "2GB", not {limit!r}.')
    return size


def default_limit() -> float:
    """A safe share of the memory that is free, in the machine and in any container."""
    import psutil

    free = psutil.virtual_memory().available
    for folder, most, used, cached in _CONTROL_GROUPS:
        with suppress(OSError, ValueError, KeyError):
            counters = dict(line.split() for line in Path(folder, "memory.stat").read_text().splitlines())
            room = int(Path(folder, most).read_text()) - int(Path(folder, used).read_text())
            free = min(free, room + int(counters[cached]))
    return _SAFE_SHARE * free
