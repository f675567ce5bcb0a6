"""The data beside what the fitted model predicts of them."""

import math
from collections.abc import Callable

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy import ndimage

from bayesd.analysis.finished import FinishedJob
from bayesd.compiler.language.values import distinct
from bayesd.core.errors import InputError, listed, suggestion
from bayesd.plots.canvas import (
    BLUE,
    CHAIN_COLOURS,
    INK,
    MIDDLE_BLUE,
    PALE_BLUE,
    PIXELS_AN_INCH,
    RED,
    bulk,
    padded,
    sheet,
    short,
    told_apart,
)
from bayesd.plots.outcome import MAX_ROWS, Outcome
from bayesd.plots.series import series_panel

_GRID = 100
_MAX_GROUPS, _MAX_CURVES = 30, 6
_NEW, _CURVE = "of new observations", "for the mean"
_SIDE_BY_SIDE_INCHES = 7.5

Panel = Callable[[Axes], None]


def predictive(
    job: FinishedJob, x: str | None = None, y: str | None = None, width: int | None = None, steps: int | None = None
) -> Figure:
    outcome, notes = Outcome(job, y), list[str]()
    is_chosen, x = x is not None, _predictor(outcome, x)
    panels: list[Panel] = []
    if outcome.series and is_chosen:
        raise InputError(
            f"`{outcome.name}` is a series, which is drawn in the order of its rows. Leave `x` out.", pointer="/x"
        )
    if steps and not outcome.series:
        raise InputError(f"`{outcome.name}` does not follow from earlier rows. Leave `steps` out.", pointer="/steps")
    if outcome.series:
        panels.append(series_panel(outcome, steps, notes))
    if x is not None:
        try:
            panels.append((_groups if x in outcome.labels else _curve)(outcome, x, notes))
        except InputError as error:
            if is_chosen:
                message = f"The model cannot be evaluated at other values of `{x}`. Leave `x` out. {error.message}"
                raise InputError(message, pointer="/x") from None
            x, notes = None, []
    others = [name for name in outcome.influence if name != x]
    if not outcome.series and (others or x is None) and (expected := outcome.fitted.expected) is not None:
        centres = np.median(expected, axis=0)
        if np.ptp(centres) > 0:
            panels.append(_against_prediction(outcome, centres))
            if x is not None:
                notes.append("The data also vary with those columns; in the second panel each row uses its own.")
    if not panels:
        panels.append(_histogram(outcome))
    if (
        not outcome.series
        and len(outcome.sample) < len(outcome.complete)
        and (x not in outcome.labels or len(panels) > 1)
    ):
        notes.append(f"The data shown are a random sample of {MAX_ROWS:,} of {len(outcome.values):,} rows.")
    if not outcome.series and len(outcome.complete) < len(outcome.values):
        notes.append(f"{len(outcome.values) - len(outcome.complete):,} rows with missing values are not drawn.")
    if outcome.distribution.is_censored:
        notes.append("Censored rows are drawn as recorded, but predictions are of true values, so the two may differ.")
    if outcome.statements > 1:
        notes.append(f"{outcome.statements} statements observe {short(outcome.name)}; these are the rows of the first.")
    if len(outcome.names) > 1:
        notes.append(f"This is one of the {len(outcome.names)} quantities that the model observes.")
    inches = width / PIXELS_AN_INCH if width else 8 if len(panels) == 1 else 10
    is_narrow = inches < _SIDE_BY_SIDE_INCHES
    figure = sheet(job, inches, 3.4 * len(panels) + 0.4 if is_narrow else 4.6, notes)
    grid = figure.subplots(*(len(panels), 1)[:: 1 if is_narrow else -1], squeeze=False)
    legend: dict[str, Artist] = {}
    for axes, panel in zip(grid.flat, panels, strict=True):
        panel(axes)
        handles, labels = axes.get_legend_handles_labels()
        legend |= dict(zip(labels, handles, strict=True))
    # The key belongs to the first axes, so that the layout makes room for it, but may run over the second.
    columns = max(int(inches / 2.1), 1) if is_narrow else 4
    figure.axes[0].set_title(" ", pad=14 * math.ceil(len(legend) / columns))
    key = figure.axes[0].legend(
        legend.values(), legend, loc=(0, 1.02), ncols=columns, borderpad=0, columnspacing=1, handlelength=1.2
    )
    key.set_in_layout(False)
    return figure


def _predictor(outcome: Outcome, x: str | None) -> str | None:
    usable = [name for name in outcome.predictors if outcome.columns[name].ndim == 1]
    if x is None:
        telling = [name for name in usable if name in outcome.influence]
        return max(telling, key=lambda name: (name not in outcome.labels, outcome.influence[name]), default=None)
    if x not in usable:
        hint = suggestion(x, usable) or (f" Choose from {listed(usable)}." if usable else " Leave `x` out.")
        raise InputError(f"`{outcome.name}` does not depend on a column `{x[:100]}`.{hint}", pointer="/x")
    return x


def _dots(axes: Axes, x: np.ndarray, y: np.ndarray) -> None:
    is_many = len(x) > 150
    axes.plot(x, y, "o", color=INK, ms=2.4 if is_many else 4, mew=0, alpha=0.45 if is_many else 0.85, label="data")


def _shares(axes: Axes, x: np.ndarray, y: np.ndarray) -> None:
    """Zeros and ones cannot be compared with a curve by eye, but their means over neighbouring rows can."""
    bins = min(max(len(x) // 25, 2), 10)
    codes = np.searchsorted(np.quantile(x, np.arange(1, bins) / bins), x)
    parts = [codes == code for code in np.unique(codes)]
    places, shares = [x[part].mean() for part in parts], [y[part].mean() for part in parts]
    axes.plot(x, y, "|", color=INK, ms=7, alpha=0.35, label="data")
    axes.plot(places, shares, "o", color="#d55e00", ms=5, label="share in nearby rows")


def _vertical(axes: Axes, outcome: Outcome, *shown: np.ndarray) -> None:
    is_share = outcome.is_yes_or_no
    ends = [end for values in shown for end in bulk(values, reach=5)]
    axes.set_ylim(padded((0, 1) if is_share else (min(ends), max(ends))))
    name = short(outcome.name, 40)
    low, high = axes.get_ylim()
    for dots in [line for line in axes.lines if "data" in (line.get_label(), line.get_gid())]:
        x, y = np.transpose(dots.get_xydata())
        for beyond, edge, marker in ((y < low, low, "v"), (y > high, high, "^")):
            if beyond.any():
                axes.plot(x[beyond], np.full(beyond.sum(), edge), marker, color=RED, clip_on=False, label="off scale")
    axes.set_ylabel(
        f"probability that {name} is {short(outcome.event, 20)}"
        if is_share
        else f"{name} / trials"
        if outcome.is_of_trials
        else name
    )


def _curve(outcome: Outcome, x: str, notes: list[str]) -> Panel:
    column, sample = outcome.columns[x].astype(float), outcome.sample
    seen, positive = column[sample], column[column > 0]
    is_wide = column.min() >= 0 and positive.size > 0 and positive.max() > 300 * positive.min()
    is_logarithmic = is_wide and np.median(positive) < positive.max() / 20
    if is_logarithmic:
        grid = np.union1d(np.geomspace(positive.min(), positive.max(), _GRID), column.min())
    else:
        grid = np.linspace(column.min(), column.max(), _GRID)
    if (column == column.round()).all() and len(np.unique(seen)) > 12:  # the model may need whole numbers
        grid = np.unique(grid.round())
    by, members = _rows_by_label(outcome, notes)
    held = [outcome.held(rows, len(grid)) | {x: grid} for rows in members.values()]
    found = outcome.simulate({name: np.concatenate([rows[name] for rows in held]) for name in held[0]})
    if (others := [name for name in outcome.predictors if name not in (x, by)]) and by:
        names = ", ".join(short(name, 20) for name in others[:4]) + ", …" * (len(others) > 4)
        notes.append(f"The bands hold other columns at values typical of each group: {names}.")
    elif others:
        values = [f"{short(name, 20)} = {_text(held[0][name][0])}" for name in others[:4]]
        notes.append(f"The bands hold other columns at typical values: {', '.join(values)}{', …' * (len(others) > 4)}.")

    def draw(axes: Axes) -> None:
        new, expected = outcome.band(found.new), None if found.expected is None else outcome.band(found.expected)
        for at, (label, rows) in enumerate(members.items()):
            part, colour = np.s_[:, at * len(grid) : (at + 1) * len(grid)], CHAIN_COLOURS[at] if by else None
            _bands(axes, outcome, grid, new[part], None if expected is None else expected[part], colour)
            if by:
                mark, size = ("|", 7) if outcome.is_yes_or_no else ("o", 3)
                axes.plot(column[rows], outcome.values[rows], mark, ms=size, color=colour, label=label, gid="data")
            else:
                (_shares if outcome.is_yes_or_no else _dots)(axes, seen, outcome.values[sample])
        if is_logarithmic:
            axes.set_xscale("symlog", linthresh=10 ** math.floor(math.log10(positive.min())), linscale=0.4)
            axes.xaxis.set_major_formatter("{x:g}")
        axes.set_xlabel(short(x, 40))
        _vertical(axes, outcome, outcome.values[sample], new[0], new[2])

    return draw


def _rows_by_label(outcome: Outcome, notes: list[str]) -> tuple[str | None, dict[str, np.ndarray]]:
    """Split the drawn rows by the column of labels that moves the curve most, since no one band suits them all."""
    by = max(outcome.labels.intersection(outcome.influence), key=lambda it: (outcome.influence[it], it), default=None)
    if by is None:
        return None, {"": outcome.sample}
    labels, codes = distinct(outcome.columns[by][outcome.sample])
    shown = np.sort(np.argsort(-np.bincount(codes), kind="stable")[:_MAX_CURVES])
    notes.append(f"Colours are labels of {short(by, 30)}.")
    if len(shown) < len(labels):
        notes.append(f"Bands are drawn for the {len(shown)} commonest of {len(labels):,}, each with its own rows.")
    # The leading space keeps a label that starts with an underscore in the key.
    names = (f" {name}" for name in told_apart([labels[code] for code in shown], 20))
    return by, {name: outcome.sample[codes == code] for name, code in zip(names, shown, strict=True)}


def _bands(
    axes: Axes, outcome: Outcome, grid: np.ndarray, new: np.ndarray, expected: np.ndarray | None, colour: str | None
) -> None:
    if len(grid) > _GRID // 3:
        # Each place has random numbers of its own, which fray the edges. Only the width is smoothed, not the curve.
        centre = (new if expected is None else expected)[1]
        new = (centre + ndimage.gaussian_filter1d(new - centre, 2.5, mode="nearest")).clip(new.min(), new.max())
    pale, middle = ((colour, 0.12), (colour, 0.3)) if colour else (PALE_BLUE, MIDDLE_BLUE)
    if not outcome.is_yes_or_no:
        axes.fill_between(grid, new[0], new[2], color=pale, lw=0, label=outcome.share(_NEW))
    if expected is not None:
        axes.fill_between(grid, expected[0], expected[2], color=middle, lw=0, label=outcome.share(_CURVE))
        axes.plot(grid, expected[1], color=colour or BLUE, lw=1.4)


def _text(value: object) -> str:
    if isinstance(value, np.ndarray):
        return "its medians"
    return f"{value:.4g}" if isinstance(value, float) else short(value, 20)


def _groups(outcome: Outcome, x: str, notes: list[str]) -> Panel:
    labels, codes = distinct(outcome.columns[x][complete := outcome.complete])
    shown = np.arange(len(labels))
    if len(labels) > _MAX_GROUPS:
        order = np.argsort(np.bincount(codes, outcome.values[complete]) / np.bincount(codes))
        shown = order[np.linspace(0, len(labels) - 1, _MAX_GROUPS).astype(int)]
        notes.append(f"Showing {_MAX_GROUPS} of {len(labels):,} groups, evenly from the lowest mean to the highest.")
    rng = np.random.default_rng(0)
    whole = [complete[codes == code] for code in shown]
    most = MAX_ROWS if len(codes) <= MAX_ROWS else MAX_ROWS // len(shown)
    members = [rng.permutation(rows)[:most] for rows in whole]
    if sum(map(len, members)) < sum(map(len, whole)) and not outcome.is_yes_or_no:
        notes.append(f"Of {len(codes):,} rows, a random sample of at most {most} in each group is shown.")
    typical = [outcome.held(rng.permutation(rows)[:MAX_ROWS], 1) for rows in whole]
    found = outcome.simulate({name: np.concatenate([row[name] for row in typical]) for name in outcome.columns})
    if others := [short(name, 20) for name in outcome.predictors if name != x]:
        names = ", ".join(others[:4]) + ", …" * (len(others) > 4)
        notes.append(f"The bars hold other columns at values typical of each group: {names}.")

    def draw(axes: Axes) -> None:
        places, new, width = np.arange(len(shown)), outcome.band(found.new), min(0.6, 0.1 * len(shown))
        if not outcome.is_yes_or_no:
            axes.bar(places, new[2] - new[0], width, new[0], color=PALE_BLUE, label=outcome.share(_NEW))
        if found.expected is not None:
            low, middle, high = outcome.band(found.expected)
            axes.bar(places, high - low, width, low, color=MIDDLE_BLUE, label=outcome.share(_CURVE))
            axes.hlines(middle, places - width / 2, places + width / 2, color=BLUE, lw=1.4)
        values = outcome.values[np.concatenate(members)]
        if outcome.is_yes_or_no:
            axes.plot(
                places, [outcome.values[rows].mean() for rows in whole], "o", color=INK, label="share in the data"
            )
        else:
            spread = [np.linspace(-0.4, 0.4, len(rows) + 2)[1:-1] * width + at for at, rows in enumerate(members)]
            _dots(axes, np.concatenate(spread), values)
        name_ticks(axes, [labels[code] for code in shown])
        axes.set(xlabel=short(x, 40), xlim=(-0.6, len(shown) - 0.4))
        _vertical(axes, outcome, values, new[0], new[2])

    return draw


def name_ticks(axes: Axes, labels: list[object]) -> None:
    texts = told_apart(labels, 24)
    is_crowded = len(texts) * (max(map(len, texts)) + 1) > 12 * axes.bbox.width / axes.figure.dpi
    axes.set_xticks(range(len(texts)), texts, rotation=90 if is_crowded else 0)


def _against_prediction(outcome: Outcome, centres: np.ndarray) -> Panel:
    def draw(axes: Axes) -> None:
        values, new = outcome.values[outcome.sample], outcome.band(outcome.fitted.new)
        if not outcome.is_yes_or_no:
            width = 3 if len(values) < 150 else 1.5
            axes.vlines(centres, new[0], new[2], color=PALE_BLUE, lw=width, label=outcome.share(_NEW), rasterized=True)
        ends = [centres.min(), centres.max()]
        axes.plot(ends, ends, "--", color=BLUE, lw=1.1, label="as predicted")
        (_shares if outcome.is_yes_or_no else _dots)(axes, centres, values)
        axes.set_xlabel(f"each row's predicted {'probability' if outcome.is_yes_or_no else 'mean'}")
        _vertical(axes, outcome, values, new[0], new[2])

    return draw


def _histogram(outcome: Outcome) -> Panel:
    def draw(axes: Axes) -> None:
        values, new = outcome.values[outcome.sample], outcome.fitted.new
        ends = [*bulk(values), *np.nanquantile(new, [0.02, 0.98])]
        low, high = min(ends), max(ends)
        bins = int(np.clip(2 * math.sqrt(len(values)), 10, 30))
        if (new == new.round()).all():
            low = math.floor(max(low, min(new.min(), values.min())))
            high = math.ceil(min(high, max(new.max(), values.max())))
            step = 1 if outcome.categories else math.ceil((high - low + 1) / 30)
            edges = low - 0.5 + step * np.arange(math.ceil((high - low + 1) / step) + 1)
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        else:
            edges = np.linspace(low, high, bins + 1)
        least, middle, most = outcome.band(np.array([np.histogram(row, edges)[0] for row in new]))
        axes.stairs(
            most, edges, baseline=least, fill=True, color=PALE_BLUE, label=outcome.share("of simulated data sets")
        )
        axes.stairs(middle, edges, baseline=None, color=BLUE, lw=1.2, label="their median")
        counts = np.histogram(values, edges)[0]
        label = "data" if counts.sum() == len(values) else f"data ({len(values) - counts.sum()} off scale)"
        axes.plot((edges[1:] + edges[:-1]) / 2, counts, "o", color=INK, ms=4, clip_on=False, label=label)
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))
        if outcome.categories and len(outcome.categories) <= _MAX_GROUPS:
            name_ticks(axes, list(outcome.categories))
        axes.set(xlabel=short(outcome.name, 40) + " / trials" * outcome.is_of_trials, ylabel="number of observations")

    return draw
