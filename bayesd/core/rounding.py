"""Numbers with no more digits than their error warrants."""

import math


def rounded(value: float | None, error: float | None) -> str:
    """Ends at the first digit of `error`, so that only the last digit is in doubt."""
    if value is None or not math.isfinite(value):
        return "–"
    if not error or not math.isfinite(error):
        return f"{value:.4g}"
    place = math.floor(math.log10(error))
    value = round(value, -place) + 0.0  # never a negative zero
    if -7 <= place <= 5 and abs(value) < 1e15:
        return f"{value:.{max(-place, 0)}f}"
    return f"{value:.{min(max(math.floor(math.log10(abs(value))) - place, 0), 16)}e}" if value else "0"
