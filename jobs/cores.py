"""How many cores this process may use, which in a container is fewer than the machine has."""

import math
import os
from contextlib import suppress
from pathlib import Path

_HALVES = ("quota", "period")


def usable_cores(cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int:
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    memberships = [Path("/")]
    with suppress(OSError):
        memberships += [Path(line.split(":", 2)[2]) for line in membership.read_text().splitlines()]
    # The quotas of enclosing groups also apply. The two layouts are those of cgroups v2 and v1.
    for group in {ancestor.relative_to("/") for path in memberships for ancestor in (path, *path.parents)}:
        for files in ([cgroups / group / "cpu.max"], [cgroups / "cpu" / group / f"cpu.cfs_{n}_us" for n in _HALVES]):
            with suppress(OSError, ValueError):  # no such file, or no quota
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                counts += [math.ceil(quota / period)] if quota > 0 else []
    return min(counts)
