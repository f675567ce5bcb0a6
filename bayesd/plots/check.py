"""The data's Kaplan-Meier curve, rootogram or calibration, over those of data that the fitted model simulates."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bayesd.analysis.check_curves import CurveKind
from bayesd.analysis.finished import FinishedJob
from bayesd.analysis.predictive_checks import predictive_checks
from bayesd.core.errors import InputError, listed
from bayesd.plots.canvas import BLUE, INK, MIDDLE_BLUE, PALE_BLUE, PIXELS_AN_INCH, padded, sheet, short

_LABELS = {
    CurveKind.SURVIVAL: ("{}", "share that last longer (Kaplan-Meier)"),
    CurveKind.ROOTOGRAM: ("{}", "number of rows, on a square-root scale"),
    CurveKind.CALIBRATION: ("predicted probability of {}", "share of those rows in which it happened"),
}


def may_have_curve(job: FinishedJob) -> bool:
    distributions = [term.distribution for term in job.model.observations if term.distribution]
    return any(
        distribution.is_censored or (distribution.is_discrete and not distribution.event_rank)
        for distribution in distributions
    )


def check(job: FinishedJob, y: str | None = None, width: int | None = None) -> Figure:
    curves = predictive_checks(job, job.level, job.result["seed"]).curves if may_have_curve(job) else {}
    if (name := y or next(iter(curves), "")) not in curves:
        others = f" Choose from {listed(list(curves))}." if curves else " See the `predictive` plot."
        raise InputError(f"This plot is for right-censored times, counts, and yes or no.{others}", pointer="/y")
    curve = curves[name]
    figure = sheet(
        job, width / PIXELS_AN_INCH if width else 7, 4, ["Where the model suits the data, they lie in its band."]
    )
    axes, band = figure.subplots(), f"{100 * job.level:g}% of simulated data sets"
    if curve.kind is CurveKind.SURVIVAL:
        axes.fill_between(curve.x, curve.lower, curve.upper, step="post", color=PALE_BLUE, lw=0, label=band)
        axes.step(curve.x, curve.median, where="post", color=BLUE, lw=1, label="their median")
        axes.step(curve.x, curve.observed, where="post", color=INK, lw=1.6, label="data")
    else:
        axes.vlines(curve.x, curve.lower, curve.upper, color=MIDDLE_BLUE, lw=6, label=band)
        axes.plot(curve.x, curve.observed, "o", color=INK, ms=4.5, label="data", clip_on=False)
    if curve.kind is CurveKind.ROOTOGRAM:
        axes.set_yscale("function", functions=(lambda n: np.sqrt(np.maximum(n, 0)), np.square))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set_ylim(bottom=0)
    else:
        axes.set_ylim(padded((0, 1)))
    if curve.kind is CurveKind.CALIBRATION:
        axes.plot([0, 1], [0, 1], "--", color=BLUE, lw=1, label="as predicted")
    axes.set(xlabel=_LABELS[curve.kind][0].format(short(name, 40)), ylabel=_LABELS[curve.kind][1])
    axes.legend()
    return figure
