"""The conditions of a run: one core, empty compile caches, and a record of the hardware and versions."""

import os
import platform
import re
from importlib import metadata
from pathlib import Path
from typing import Any

PACKAGES = {"cmdstanpy", "pymc", "pytensor", "nutpie", "numba", "numpyro", "jax", "jaxlib", "arviz", "numpy"}


def confine(core: int | None, cache: Path) -> int | None:
    """Confine this process and its children to one core and return it (None where the system cannot).

    Call it before importing NumPy or a peer: they read their settings and start their threads on import.
    """
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
        os.environ[variable] = "1"
    # PyTensor's cache starts empty but stays on, so a model gains from the operations that earlier ones compiled.
    os.environ["PYTENSOR_FLAGS"] = f"base_compiledir={cache}"
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    os.environ["JAX_PLATFORMS"] = "cpu"
    if not hasattr(os, "sched_setaffinity"):
        return None
    if core is None:
        core = max(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {core})
    return core


def describe() -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    cpu = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    installed = {package.name.lower(): package.version for package in metadata.distributions()}
    return {
        "hardware": {
            "cpu": cpu[1] if cpu else platform.machine(),
            "cores": os.cpu_count(),
            "system": f"{platform.system()} {platform.machine()}",
            "load_average": os.getloadavg()[0],
        },
        "versions": {
            "python": platform.python_version(),
            **{name: installed[name] for name in sorted(PACKAGES & installed.keys())},
        },
    }
