"""Functions without derivatives, as an operator would install them."""

import os
from functools import cache
from pathlib import Path

import numpy as np

ROWS, NOISE, WIDTH = 60, 0.05, 3.0


def installed(folder: Path, package: str, entry_points: dict[str, str], *sources: Path) -> dict[str, str]:
    """Write the record that pip would, and give the environment of a service that loads the package."""
    (record := folder / f"{package.replace('-', '_')}-1.dist-info").mkdir()
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1\n")
    lines = [f"{name} = {target}" for name, target in entry_points.items()]
    (record / "entry_points.txt").write_text("\n".join(["[bayesd.functions]", *lines]))
    paths = [folder, *sources, *filter(None, [os.environ.get("PYTHONPATH")])]
    return {"BAYESD_PLUGINS": package, "PYTHONPATH": os.pathsep.join(map(str, paths))}


@cache
def mixing(size: int) -> np.ndarray:
    """Columns that differ tenfold in scale and share a direction, so the posterior is correlated."""
    rng = np.random.default_rng(size)
    return (rng.normal(size=(ROWS, size)) + 2 * rng.normal(size=(ROWS, 1))) * np.geomspace(0.03, 0.3, size)


def saturating(theta: np.ndarray) -> np.ndarray:
    """The posterior is somewhat skewed, as that of a well-measured theory is."""
    return np.tanh(mixing(len(theta)) @ theta)


def curved(theta: np.ndarray) -> np.ndarray:
    """The first and the last parameter lie along a parabola."""
    return saturating(np.append(theta[:-1], theta[-1] + theta[0] ** 2))


saturating.shape = curved.shape = (ROWS,)


def observed(function, size: int) -> np.ndarray:
    rng = np.random.default_rng(1)
    return function(rng.uniform(-0.5, 0.5, size)) + rng.normal(0, NOISE, ROWS)
