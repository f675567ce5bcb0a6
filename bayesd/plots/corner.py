"""Every pair of quantities with its 68% and 95% regions, under the density of each."""

import math
from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from bayesd.analysis.finished import FinishedJob
from bayesd.analysis.region import contours
from bayesd.core.errors import InputError, listed
from bayesd.plots.canvas import (
    BLUE,
    CHAIN_COLOURS,
    MIDDLE_BLUE,
    PALE_BLUE,
    PIXELS_AN_INCH,
    bulk,
    padded,
    sheet,
    told_apart,
)
from bayesd.plots.marginal import bandwidth_of, density
from bayesd.plots.selection import select
from bayesd.posterior.summary import summarise

USUAL_SIDE, MAX_SIDE = 5, 10
_MAX_DRAWS = 40_000
_DOTS = 200


def corner(
    job: FinishedJob, variables: str | None = None, width: int | None = None, others: Mapping[str, FinishedJob] = {}
) -> Figure:
    """The contours of the `others` are drawn over the job's own, in the panels whose quantities they have."""
    if others and not variables:
        shared = [
            name for name in job.result["parameters"] if any(name in it.result["parameters"] for it in others.values())
        ]
        variables = ",".join(shared[:USUAL_SIDE])
    chosen, notes = select(job, variables, USUAL_SIDE, MAX_SIDE)
    overlays = [
        {name: it for name in chosen if (it := other.draws.element(name)) is not None} for other in others.values()
    ]
    for other in (other for other, overlay in zip(others.values(), overlays, strict=True) if not overlay):
        raise InputError(
            f"The job {other.id} has none of {listed(list(chosen))}. Use the same names in both.", pointer="/query/with"
        )
    notes += [f"The job {_title(other)} did not converge." for other in others.values() if other.convergence_warnings]
    if not variables:  # a yes-or-no quantity has no contours
        chosen = {name: values for name, values in chosen.items() if not np.isin(values, (0, 1)).all()} or chosen
    names, columns = list(chosen), [values[:, job.spaced(_MAX_DRAWS)].ravel() for values in chosen.values()]
    size, limits = len(names), []
    for name, values in zip(names, columns, strict=True):
        lows, highs = zip(
            *(bulk(it.ravel()) for it in (values, *(it[name] for it in overlays if name in it))), strict=True
        )
        limits.append((min(lows), max(highs)))
    side = max(width / PIXELS_AN_INCH, 0.95 * size + 0.5) if width else min(max(1.6 * size + 0.6, 5), 13)
    titles = told_apart(names, min(24, int(11.5 * (side - 0.5) / size)), job.result["parameters"])
    figure = sheet(job, side, side if size > 1 else 3.2, [*notes, "Shaded: the densest 68% and 95% of the draws."])
    grid = figure.add_gridspec(size, size)
    for row in range(size):
        for column in range(row + 1):
            axes = figure.add_subplot(grid[row, column])
            axes.locator_params(nbins=3 if size > 2 else 5)
            if row == column:
                _margin(axes, chosen[names[row]], limits[row])
                axes.set_title(titles[row], weight="bold", loc="center")
            else:
                _pair(axes, columns[column], columns[row])
                axes.set_ylim(padded(limits[row]))
                if column:
                    axes.set_yticks([])
                else:
                    axes.set_ylabel(titles[row])
            for overlay, colour in zip(overlays, CHAIN_COLOURS[1:], strict=False):
                if {names[row], names[column]} <= overlay.keys():
                    _overlay(
                        axes,
                        overlay[names[column]],
                        None if row == column else overlay[names[row]],
                        limits[column],
                        colour,
                    )
            axes.set_xlim(padded(limits[column]))
            if row == size - 1:
                axes.set_xlabel(titles[column], labelpad=10)
            else:
                axes.set_xticks([])
    if others:
        lines = [Line2D([], [], color=colour, lw=2) for colour in (BLUE, *CHAIN_COLOURS[1 : len(others) + 1])]
        figure.legend(lines, told_apart([_title(it) for it in (job, *others.values())], 26), loc="upper right")
    figure.align_ylabels()
    return figure


def _title(job: FinishedJob) -> str:
    return str(job.metadata.get("name", job.id))


def _overlay(axes: Axes, x: np.ndarray, y: np.ndarray | None, limits: tuple[float, float], colour: str) -> None:
    if y is None:
        places, heights = density(x, bandwidth_of(x), limits)
        axes.plot(places, heights, color=colour, lw=1.1)
        axes.set_ylim(0, max(axes.get_ylim()[1], heights.max() * 1.05))
        return
    finite = (np.abs(x) < 1e300) & (np.abs(y) < 1e300)
    for contour in (contours(x[finite], y[finite], [0.95, 0.68]) if finite.any() else None) or ():
        for ring in contour.polygons:
            axes.plot(*np.transpose(ring), color=colour, lw=1.2)


def _margin(axes: Axes, values: np.ndarray, limits: tuple[float, float]) -> None:
    places, heights = density(values, bandwidth_of(values), limits)
    for level, colour in ((0.95, PALE_BLUE), (0.68, MIDDLE_BLUE)):
        for low, high in np.array(summarise(values[None], level)[0].hdi, float):
            axes.fill_between(places, heights, where=((places >= low) & (places <= high)).tolist(), color=colour, lw=0)
    axes.plot(places, heights, color=BLUE, lw=1.1)
    axes.set(ylim=(0, heights.max() * 1.05 or 1), yticks=[])
    axes.spines["left"].set_visible(False)


def _pair(axes: Axes, x: np.ndarray, y: np.ndarray) -> None:
    finite = (np.abs(x) < 1e300) & (np.abs(y) < 1e300)
    x, y = x[finite], y[finite]
    found = contours(x, y, [0.95, 0.68]) if x.size else None
    if found is None:  # on a line, so there is no area to shade
        step = math.ceil(len(x) / _DOTS) or 1
        axes.plot(x[::step], y[::step], ".", color=BLUE, ms=2)
        return
    for contour, colour in zip(found, (PALE_BLUE, MIDDLE_BLUE), strict=True):
        rings = [[*ring[:: 1 + len(ring) // 80], ring[0]] for ring in contour.polygons]
        closed = Path.make_compound_path(*(Path(ring, closed=True) for ring in rings))
        axes.add_artist(PathPatch(closed, facecolor=colour, edgecolor=BLUE, lw=0.7))
