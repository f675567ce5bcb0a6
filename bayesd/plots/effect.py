"""The mean expected outcome, as one column is set to each of its values."""

import numpy as np
from matplotlib.figure import Figure

from bayesd.analysis.averages import Averages, Population
from bayesd.analysis.effects import is_labels, usual_values
from bayesd.analysis.finished import FinishedJob
from bayesd.compiler.distributions.categories import Choice
from bayesd.core.errors import InputError
from bayesd.plots.canvas import BLUE, CHAIN_COLOURS, PIXELS_AN_INCH, sheet, short, told_apart
from bayesd.plots.predictive import name_ticks

_GRID = 30
_MAX_LINES = len(CHAIN_COLOURS)


def effect(
    job: FinishedJob, column: str, by: str | None = None, y: str | None = None, width: int | None = None
) -> Figure:
    averages, notes = Averages(job.fitted_with_rows, column, Population({}, by), job.result["seed"], y), list[str]()
    values, is_line = usual_values(job, column, np.linspace(0, 1, _GRID)), not is_labels(job, column)
    if len(values) > _GRID:
        notes.append(f"Showing the first {_GRID} labels.")
    if is_line and not all(isinstance(value, int | str) for value in values):
        values = np.linspace(values[0], values[-1], _GRID).tolist()
    values = values[:_GRID]
    means = np.array([averages.at(value, len(values)) for value in values])
    notes += [warning.message.replace("`", "") for warning in averages.warnings.values()]
    if averages.categories and by is not None and not isinstance(averages.distribution, Choice):
        raise InputError(f"`{averages.outcome}` has a line for each of its columns. Leave `by` out.", pointer="/by")
    is_by_category = bool(averages.categories) and by is None
    lines = means[:, 0, 1:] if is_by_category else means[:, :, 0]
    names = told_apart(averages.categories if is_by_category else averages.groups[0], 24)
    if len(names) > _MAX_LINES:
        notes.append(f"Showing {_MAX_LINES} of {len(names)} lines.")
    notes.append(
        f"Every fitted row is set to each value, and its other columns stay. Intervals hold {100 * job.level:g}%."
    )
    figure = sheet(job, width / PIXELS_AN_INCH if width else 7, 4, notes)
    axes, shown = figure.subplots(), min(len(names), _MAX_LINES)
    bands = np.quantile(lines[:, :shown], [(1 - job.level) / 2, 0.5, (1 + job.level) / 2], axis=(2, 3))
    for at, (low, middle, high) in enumerate(bands.transpose(2, 0, 1)):
        colour = BLUE if shown == 1 else CHAIN_COLOURS[at]
        if is_line:
            axes.fill_between(values, low, high, color=colour, alpha=0.2, lw=0)
            axes.plot(values, middle, color=colour, lw=1.5)
        else:
            places = np.arange(len(values)) + 0.5 * (at - (shown - 1) / 2) / shown
            axes.vlines(places, low, high, color=colour, lw=2, alpha=0.5)
            axes.plot(places, middle, "o", color=colour)
    if not is_line:
        name_ticks(axes, values)
        axes.set_xlim(-0.6, len(values) - 0.4)
    if shown > 1:
        axes.legend(axes.lines, names[:shown], title=short(by or averages.outcome))
    axes.set(
        xlabel=short(column, 40),
        ylabel="probability"
        if is_by_category and isinstance(averages.distribution, Choice)
        else short(averages.measure, 60),
    )
    return figure
