"""Survival curves, averaged over the fitted rows with one column set to each of its values."""

import numpy as np
from matplotlib.figure import Figure

from bayesd.analysis.averages import Averages, Population
from bayesd.analysis.effects import is_labels, usual_values
from bayesd.analysis.finished import FinishedJob
from bayesd.core.errors import InputError
from bayesd.plots.canvas import BLUE, CHAIN_COLOURS, PIXELS_AN_INCH, sheet, short, told_apart

_TIMES = 40


def _times_to_events(job: FinishedJob, y: str | None) -> tuple[str, float]:
    """Give the outcome, by default the first that is censored, and the longest time."""
    terms = [term for term in job.model.observations if term.distribution and term.value and y in (None, term.name)]
    for term in sorted(terms, key=lambda term: not (term.distribution and term.distribution.is_censored)):
        assert term.distribution
        assert term.value
        times, support = term.value.value, term.distribution.support
        is_positive = term.distribution.is_censored or getattr(support, "lower", None) is not None
        if is_positive and not term.distribution.count and times.ndim == 1 and times.min() >= 0 < times.max():
            return term.name, float(times.max())
    subject = f"`{y[:100]}` is no" if y else "The model observes no"
    raise InputError(f"{subject} time to an event. Fit one, as with `Surv(time, status) ~ ...`.", pointer="/y")


def survival(job: FinishedJob, column: str | None = None, y: str | None = None, width: int | None = None) -> Figure:
    outcome, longest = _times_to_events(job, y)
    times, model = np.linspace(0, longest, _TIMES + 1), job.fitted_with_rows
    averages = Averages(model, column, Population({}), job.result["seed"], outcome, times=times[1:].tolist())
    shares = np.array([0.1, 0.5, 0.9])
    values = [None] if column is None else usual_values(job, column, shares)
    notes = [f"Showing the first {len(CHAIN_COLOURS)} labels."] * (len(values) > len(CHAIN_COLOURS))
    values = values[: len(CHAIN_COLOURS)]
    curves = [averages.at(value, len(values) * _TIMES // 4)[0] for value in values]
    notes += [warning.message.replace("`", "") for warning in averages.warnings.values()]
    setting = "Every fitted row is set to each value, and its other columns stay."
    notes.append(f"{setting if column else 'The mean over the fitted rows.'} Bands hold {100 * job.level:g}%.")
    figure = sheet(job, width / PIXELS_AN_INCH if width else 7, 4, notes)
    axes = figure.subplots()
    for curve, colour in zip(curves, CHAIN_COLOURS if len(curves) > 1 else [BLUE], strict=False):
        bands = np.quantile(curve, [(1 - job.level) / 2, 0.5, (1 + job.level) / 2], axis=(1, 2))
        low, middle, high = np.insert(bands, 0, 1, axis=1)
        axes.fill_between(times, low, high, color=colour, alpha=0.2, lw=0)
        axes.plot(times, middle, color=colour, lw=1.5)
    if column:
        labels = values if is_labels(job, column) else [f"{it:.4g}" if isinstance(it, float) else it for it in values]
        axes.legend(axes.lines, told_apart(labels, 24), title=short(column))
    axes.set(xlabel=short(outcome, 40), ylabel="probability of no event so far", xlim=(0, longest), ylim=(0, 1.02))
    return figure
