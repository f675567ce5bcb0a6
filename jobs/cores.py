"""How many cores this process may use, which in a container is fewer than the machine has."""

import math
import os
from contextlib import suppress
from pathlib import Path

_HALVES = ("quota", "period")


def usable_cores(cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int:
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    own = [Path("/")]
    with suppress(OSError):
        own += [Path(line.split(":", 2)[2]) for line in membership.read_text().splitlines()]
    # The quota of any enclosing group holds too. The two layouts are those of cgroups 2 and 1.
    for group in {each.relative_to("/") for path in own for each in (path, *path.parents)}:
        for files in ([cgroups / group / "cpu.max"], [cgroups / "cpu" / group / f"cpu.cfs_{n}_us" for n in _HALVES]):
            with suppress(OSError, ValueError):  # no such file, or no quota
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                counts += [math.ceil(quota / period)] if quota > 0 else []
    return min(counts)
