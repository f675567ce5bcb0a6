"""Each chain's path beside its density."""

import itertools
import math
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from bayesd.analysis.finished import FinishedJob
from bayesd.plots.canvas import CHAIN_COLOURS, GREY, PIXELS_AN_INCH, RED, bulk, padded, sheet, told_apart
from bayesd.plots.marginal import bandwidth_of, density
from bayesd.plots.selection import select

USUAL_ROWS, MAX_ROWS = 6, 20
_POINTS_A_ROW = 1600


def trace(job: FinishedJob, variables: str | None = None, width: int | None = None) -> Figure:
    chosen, notes = select(job, variables, USUAL_ROWS, MAX_ROWS)
    chains, count = job.draws.shape
    step = math.ceil(chains * count / _POINTS_A_ROW)
    limits = {name: bulk(values) for name, values in chosen.items()}
    divergent = np.flatnonzero(job.draws.statistics.get("diverging", np.zeros((1, count))).any(axis=0))
    if job.kind != "evidence":
        notes.append("Each colour is a chain; they should overlap, without drift.")
    else:
        notes.append("These are the equal-weight draws of an evidence run, so their order says little about mixing.")
    if step > 1:
        notes.append(f"The paths show one draw in {step}; the densities use all.")
    if divergent.size:
        notes.append("Red ticks mark divergences.")
    if any(((values < limits[name][0]) | (values > limits[name][1])).any() for name, values in chosen.items()):
        notes.append("Far tails are cut off.")
    inches = width / PIXELS_AN_INCH if width else 9
    names = told_apart(list(chosen), min(50, int(7 * inches)), job.result["parameters"])
    titles = dict(zip(chosen, names, strict=True))
    figure = sheet(job, inches, 1.2 * len(chosen) + 0.4, notes)
    rows = figure.subplots(len(chosen), 2, squeeze=False, width_ratios=[4, 1])
    for (path, side), (name, values) in zip(rows, chosen.items(), strict=True):
        (low, high), bandwidth = limits[name], bandwidth_of(values)
        for chain, colour in zip(values, itertools.cycle(CHAIN_COLOURS)):
            near = chain[::step].clip(2 * low - high, 2 * high - low)
            path.plot(np.arange(0, count, step), near, "-" if count > 1 else ".", color=colour, lw=0.6, alpha=0.75)
            side.plot(*density(chain, bandwidth, (low, high))[::-1], color=colour, lw=1)
        if divergent.size:
            ticks = np.unique(divergent // step * step)[:200]
            path.plot(ticks, np.zeros(len(ticks)), "|", color=RED, transform=path.get_xaxis_transform())
        path.set(ylim=padded((low, high)), xlim=(0, max(count - 1, 1)))
        path.set_title(titles[name], loc="left", weight="bold")
        path.locator_params(axis="y", nbins=4)
        path.tick_params(labelbottom=path is rows[-1, 0])
        side.set(ylim=padded((low, high)), xlim=(0, None), xticks=[], yticks=[])
        side.spines["bottom"].set_visible(False)
        text, is_bad = _mixing(job.result["parameters"].get(name, {}), values)
        (path if inches > 6 else side).set_title(
            text if inches > 6 else text.replace(", ", "\n"), loc="right", size=8, color=RED if is_bad else GREY
        )
    rows[-1, 0].set_xlabel("draw")
    rows[-1, 1].set_xlabel("density")
    return figure


def _mixing(summary: dict[str, Any], values: np.ndarray) -> tuple[str, bool]:
    if not np.isfinite(values).all():
        return f"not finite in {1 - np.isfinite(values).mean():.0%} of draws", True
    if values.min() == values.max():
        return "constant", False
    r_hat, ess = summary.get("r_hat"), summary.get("ess_bulk")
    parts = [f"R-hat {r_hat:.3f}" if r_hat else "", f"ESS {ess:,.0f}" if ess else ""]
    return ", ".join(filter(None, parts)), bool(r_hat and r_hat > 1.01)
