"""A forest plot: a line for each coefficient or ratio, with its median and its intervals."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from bayesd.analysis.finished import FinishedJob
from bayesd.plots.canvas import BLUE, GREY, PIXELS_AN_INCH, sheet, told_apart
from bayesd.plots.selection import select

_USUAL_LINES, _MAX_LINES = 30, 80
_RATIOS = {"hazard_ratios": "hazard ratio", "odds_ratios": "odds ratio", "time_ratios": "time ratio"}


def _lines(job: FinishedJob, variables: str | None) -> tuple[dict[str, dict], str | None, list[str]]:
    """Give the summaries to draw, the kind of ratio that they are, and notes. They are those of the result."""
    result, notes = job.result, list[str]()
    kind = next((kind for kind in _RATIOS if result.get(kind)), None) if not variables else None
    slopes = [name for name in result["parameters"] if name.startswith("b_") and not name.endswith("Intercept")]
    if kind:
        summaries = result[kind]
    elif job.has_model and job.problem.formula and slopes and not variables:
        summaries = {name: result["parameters"][name] for name in slopes}
    else:
        draws, notes = select(job, variables, _USUAL_LINES, _MAX_LINES)
        summaries = {name: result["parameters"][name] for name in draws}
    if len(summaries) > _MAX_LINES:
        notes.append(f"Showing the first {_MAX_LINES} of {len(summaries)}.")
    return dict(list(summaries.items())[:_MAX_LINES]), kind and _RATIOS[kind], notes


def forest(job: FinishedJob, variables: str | None = None, width: int | None = None) -> Figure:
    summaries, ratio, notes = _lines(job, variables)
    notes.append(f"Dots are medians, and lines hold {100 * job.level:g}%.")
    if event := job.result.get("event"):
        notes.append(f"The event is {event}.")
    references = [f"{label} for {name}" for name, label in (job.result.get("reference") or {}).items()]
    notes += [f"The reference is {', '.join(references[:10])}."] if references else []
    figure = sheet(job, width / PIXELS_AN_INCH if width else 7, 0.9 + 0.26 * len(summaries), notes)
    axes, places = figure.subplots(), np.arange(len(summaries))
    middles, lows, highs = np.array([[it["median"], *it["interval"]] for it in summaries.values()], float).T
    axes.axvline(1 if ratio else 0, color=GREY, lw=0.8, ls="--")
    axes.hlines(places, lows, highs, color=BLUE, lw=2, alpha=0.6)
    axes.plot(middles, places, "o", color=BLUE, ms=5)
    axes.set_yticks(places, told_apart(list(summaries), 30))
    axes.set(ylim=(len(places) - 0.4, -0.6), xlabel=ratio or "value")
    if ratio:
        axes.set_xscale("log")
        decades = np.ptp(np.log10(axes.get_xlim()))
        steps = (1, 1.25, 1.5, 2, 3, 5, 6.5, 8) if decades < 0.7 else (1, 2, 5) if decades < 2.5 else (1,)
        axes.xaxis.set(
            major_locator=LogLocator(subs=steps),
            major_formatter=FuncFormatter(lambda value, _: f"{value:g}"),
            minor_formatter=NullFormatter(),
        )
    return figure
