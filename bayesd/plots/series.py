"""A series in the order of its rows, with its forecast."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from bayesd.core.errors import InputError
from bayesd.plots.canvas import BLUE, INK, MIDDLE_BLUE, PALE_BLUE, RED, short
from bayesd.plots.outcome import MAX_ROWS, Outcome, Simulation

_SHARE_AHEAD = 0.15
_MAX_DEFAULT_STEPS = 50


def _times(outcome: Outcome, rows: np.ndarray, ahead: int) -> tuple[str, np.ndarray]:
    """Give the name of the series' time, and its values in these rows and in the next steps; or else row numbers."""
    steps = np.arange(1, ahead + 1)
    if not (order := outcome.dimension and outcome.dimension.order):
        spacing = np.sort(np.diff(rows))[len(rows) // 2 - 1] if len(rows) > 1 else 1
        return "row", np.append(rows, rows[-1] + spacing * steps)
    times = np.append(order.times[rows], order.step.after(order.times[rows[-1:]], steps))
    return order.column, times.astype(np.int64).astype("datetime64[us]") if order.step.example else times


def series_panel(outcome: Outcome, steps: int | None, notes: list[str]) -> Callable[[Axes], None]:
    assert outcome.series
    groups, codes = outcome.series
    rows, group = np.flatnonzero(codes == 0)[-MAX_ROWS:], {}
    if groups.labels:
        notes.append(f"This is the series of {short(groups.name)} = {short(groups.labels[0])}, one of {groups.size:,}.")
        group = {groups.name: outcome.columns[groups.name][rows[0], ...]} if groups.name in outcome.columns else {}
    if len(rows) < (codes == 0).sum():
        notes.append(f"Only the last {MAX_ROWS:,} rows are shown.")
    ahead = int(np.clip(_SHARE_AHEAD * len(rows), 2, _MAX_DEFAULT_STEPS)) if steps is None else steps
    name, times = _times(outcome, rows, ahead)
    times, later = np.split(times, [len(rows)])
    parts: list[tuple[np.ndarray, Simulation, slice | np.ndarray]] = []
    try:
        parts.append((times, outcome.simulate({}), rows))
    except InputError:
        notes.append("There are too many rows to draw the band of the fitted ones.")
    try:
        if ahead:
            parts.append((later, outcome.simulate(group, ahead), np.s_[:]))
    except InputError as error:
        if steps:
            raise InputError(f"No forecast can be drawn. {error.message}", pointer="/steps") from None
        ahead = 0
        notes.append("No forecast is drawn, as it needs more than a number of steps. Ask `predict` with new rows.")

    def draw(axes: Axes) -> None:
        for x, found, shown in parts:
            low, _, high = outcome.band(found.new[:, shown])
            axes.fill_between(x, low, high, color=PALE_BLUE, lw=0, label=outcome.share("of new observations"))
            if found.expected is not None:
                low, middle, high = outcome.band(found.expected[:, shown])
                if not outcome.job.lowered.lowering.fed_back:  # or a mean has the noise of the simulated rows before
                    axes.fill_between(x, low, high, color=MIDDLE_BLUE, lw=0, label=outcome.share("for the mean"))
                axes.plot(x, middle, color=BLUE, lw=1.2)
        axes.plot(times, outcome.values[rows], "o", color=INK, ms=2.4 if len(rows) > 150 else 3.5, mew=0, label="data")
        if ahead:
            axes.axvline(times[-1] + (later[0] - times[-1]) / 2, color=RED, lw=0.8, ls="--", label="forecast begins")
        if times.dtype.kind == "M":
            axes.xaxis.set_major_locator(locator := AutoDateLocator(maxticks=7))
            axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        axes.set(xlabel=short(name, 40), ylabel=short(outcome.name, 40) + " / trials" * outcome.is_of_trials)

    return draw
