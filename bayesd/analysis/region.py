"""The densest region of two quantities, from a kernel estimate of their joint density."""

from collections.abc import Sequence

import contourpy
import numpy as np
from pydantic import Field
from scipy import ndimage

from bayesd.analysis.finished import FinishedJob
from bayesd.analysis.query import numbers_over_draws
from bayesd.core.errors import InputError
from bayesd.core.schema import Level, Request, Result, ResultWarning
from bayesd.posterior.density import bandwidth

_BINS = 96
_MARGIN = 24


class CredibleRegionRequest(Request):
    x: str = Field(description="A parameter, or an expression.")
    y: str
    levels: list[Level] = Field([0.68, 0.95], min_length=1, max_length=20, description="The mass of each region.")
    level: Level | None = Field(None, description="In place of `levels`, for one region.")


class Contour(Result):
    level: float
    polygons: list[list[tuple[float, float]]] = Field(
        description="Closed lines of (x, y). A point is in the region if it is inside an odd number of them."
    )
    area: float


class CredibleRegionResult(Result):
    contours: list[Contour]
    warnings: list[ResultWarning]


def contours(x: np.ndarray, y: np.ndarray, levels: Sequence[float]) -> list[Contour] | None:
    """Each holds its share of the draws. None if the draws lie on a line."""
    points = np.column_stack([x.ravel(), y.ravel()])
    low, middle, high = np.quantile(points, [0.005, 0.5, 0.995], axis=0)
    if len(points) < 20 or not (high > low).all():
        return None
    # The grid is sheared along the correlation, so that a thin ridge stays thin.
    scaled = (points - middle) / (high - low)
    covariance = np.cov(scaled.clip(-1, 1).T)
    sheared = scaled @ [[1, -covariance[0, 1] / covariance[0, 0]], [0, 1]]
    tail = min(0.002, (1 - max(levels)) / 10)
    first, last = np.quantile(sheared, [tail, 1 - tail], axis=0)
    if not (last - first > 1e-9).all():
        return None
    cells = (sheared - first) / (last - first) * _BINS + _MARGIN
    edges = np.arange(_BINS + 2 * _MARGIN + 1) - 0.5
    counts = np.histogramdd(cells, bins=[edges, edges])[0]
    margins = np.sort(np.ascontiguousarray(cells.T))
    widths = np.clip([bandwidth(margin, float(len(cells)), 2) for margin in margins], 0.7, _MARGIN / 4)
    density = ndimage.gaussian_filter(counts, widths, mode="constant")
    heights = ndimage.map_coordinates(density, cells.T, order=1)
    generator, found = contourpy.contour_generator(z=np.pad(density.T, 1), line_type="Separate"), []
    for level in levels:
        lines = [
            (np.asarray(line) - 1 - _MARGIN) / _BINS * (last - first) + first
            for line in generator.lines(np.quantile(heights, 1 - level))
        ]
        lines = [line @ [[1, covariance[0, 1] / covariance[0, 0]], [0, 1]] * (high - low) for line in lines]
        # Smoothing must not carry a region across a bound.
        lines = [line.clip(points.min(axis=0) - middle, points.max(axis=0) - middle) for line in lines]
        area = abs(sum(line[:-1, 0] @ line[1:, 1] - line[1:, 0] @ line[:-1, 1] for line in lines)) / 2
        found.append(Contour(level=level, polygons=[(line + middle).tolist() for line in lines], area=area))
    return found


def region(job: FinishedJob, request: CredibleRegionRequest) -> CredibleRegionResult:
    (x, y), warnings = numbers_over_draws(job, {"/x": request.x, "/y": request.y})
    found = contours(x, y, [request.level] if request.level else request.levels)
    if found is None:
        raise InputError(
            "The draws of `x` and `y` lie on a line, or are under 20, so they have no region. Choose two quantities "
            "that each vary, or run more `draws`."
        )
    return CredibleRegionResult(contours=found, warnings=job.convergence_warnings + warnings)
