"""The look that all pictures share, and their rendering to bytes."""

import io
import re
import textwrap
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from bayesd.analysis.finished import FinishedJob
from bayesd.plots.fonts import families_for

BLUE, MIDDLE_BLUE, PALE_BLUE, INK, GREY, RED = "#17558f", "#7fb0dc", "#d6e6f5", "#22272e", "#5c6570", "#b3261e"
# Okabe and Ito's, which colour-blind readers can tell apart.
CHAIN_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#000000", "#999999")
PIXELS_AN_INCH = 96  # as CSS has it
_LINE_INCHES = 0.18
_CHARACTERS_AN_INCH = 15
_STYLE = {
    "text.parse_math": False,  # a label may hold `$`
    "svg.fonttype": "none",
    "svg.hashsalt": "bayesd",  # or else ids are random
    "font.size": 9,
    "text.color": INK,
    "axes.edgecolor": GREY,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 9.5,
    "axes.formatter.limits": (-4, 6),
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "legend.frameon": False,
}


def short(label: object, most: int = 28) -> str:
    """One printable line, with its start and its end."""
    text = "".join(character if character.isprintable() else " " for character in str(label))
    return text if len(text) <= most else f"{text[: most - most // 3 - 1]}…{text[-(most // 3) :]}"


def told_apart(shown: Sequence[object], most: int, among: Iterable[object] = ()) -> list[str]:
    """Shorten each label. Those that would then look alike keep the part where they differ, or else get a number."""
    labels = [*shown, *(label for label in among if label not in shown)]
    whole, texts = [short(label, 10**9) for label in labels], [short(label, most) for label in labels]
    for text in dict.fromkeys(texts[: len(shown)]):
        alike = [at for at, other in enumerate(texts) if other == text]
        columns = zip(*(whole[at] for at in alike), strict=False)
        start = sum(1 for _ in takewhile(lambda column: len(set(column)) == 1, columns)) - most // 4
        for at in alike if len(alike) > 1 and start > most // 4 else ():
            rest, room = whole[at][start:], most - most // 4 - 2
            texts[at] = f"{whole[at][: most // 4]}…{rest[:room]}{'…' * (len(rest) > room)}"
    counts = Counter(texts)
    return [text if counts[text] == 1 else f"{text} #{at}" for at, text in enumerate(texts[: len(shown)], 1)]


def bulk(values: np.ndarray, reach: float = 1.5) -> tuple[float, float]:
    """Limits for an axis: all the finite values, less any tail so long that it would squash the others."""
    finite = values[np.abs(values) < 1e300]
    if not finite.size:
        return 0.0, 1.0
    least, low, high, most = np.quantile(finite, [0, 0.05, 0.95, 1])
    if high > low:
        least, most = max(least, low - reach * (high - low)), min(most, high + reach * (high - low))
    if most - least <= 1e-12 * abs(most):
        margin = abs(most) / 10 or 1.0
        return least - margin, most + margin
    return least, most


def padded(limits: tuple[float, float]) -> tuple[float, float]:
    margin = (limits[1] - limits[0]) * 0.04
    return limits[0] - margin, limits[1] + margin


def sheet(job: FinishedJob, width: float, height: float, notes: Sequence[str]) -> Figure:
    """A figure with so many inches for its axes, and the notes under them."""

    def wrapped(text: str) -> list[str]:
        return textwrap.wrap(text, int((width - 0.3) * _CHARACTERS_AN_INCH))

    lines = wrapped(" ".join(notes))
    alarm = wrapped("This run did not converge: do not rely on this picture.") if job.convergence_warnings else []
    below, above = len(lines) * _LINE_INCHES + 0.12, len(alarm) * _LINE_INCHES + 0.08
    whole = height + below + above
    figure = Figure(figsize=(width, whole))
    figure.set_layout_engine("constrained", rect=(0.01, below / whole, 0.98, height / whole))
    figure.text(0.15 / width, 0.08 / whole, "\n".join(lines), color=GREY, size=8.5, va="bottom", linespacing=1.4)
    figure.text(0.15 / width, 1 - 0.08 / whole, "\n".join(alarm), color=RED, weight="bold", va="top")
    return figure


def rendered(draw: Callable[[], Figure], file_format: str) -> bytes:
    """The bytes of a `png` or an `svg`."""
    content, missing = _attempt(draw, file_format, [])
    if missing:
        families = families_for(missing)
        content, missing = _attempt(draw, file_format, families)
        if missing and file_format == "png":  # an SVG is drawn with the viewer's fonts
            content, _ = _attempt(lambda: _with_font_notice(draw()), file_format, families)
    return content


def _with_font_notice(figure: Figure) -> Figure:
    figure.text(0.99, 0.995, "A font is missing: ask for the SVG.", color=RED, size=8, ha="right", va="top")
    return figure


def _attempt(draw: Callable[[], Figure], file_format: str, families: list[str]) -> tuple[bytes, set[int]]:
    """Also gives the characters that no font had."""
    content, style = io.BytesIO(), _STYLE | {"font.family": ["DejaVu Sans", *families, "sans-serif"]}
    with matplotlib.rc_context(style), warnings.catch_warnings(record=True) as said, np.errstate(all="ignore"):  # type: ignore[arg-type]
        warnings.simplefilter("always")
        draw().savefig(content, format=file_format, dpi=130, metadata={"Date": None})
    return content.getvalue(), {
        int(at[1]) for warning in said if (at := re.match(r"Glyph (\d+)", str(warning.message)))
    }
