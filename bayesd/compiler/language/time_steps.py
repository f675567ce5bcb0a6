"""The step of a series: a number, a duration, a weekday, or calendar months."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from bayesd.compiler.language.dates import DATE, DAY, moments_of, utc_offset

_ROUNDING = 0.02  # of a step: numeric times such as 2020.083 for a month are rounded
_MICROSECONDS_A_DAY = 86_400_000_000
_PRECISION: dict[int, Any] = {7: "M", 10: "D", 16: "m", 19: "s"}  # by the length of the text


def _moments(times: np.ndarray) -> np.ndarray:
    return times.astype(np.int64).astype("datetime64[us]")


def _is_month_end(days: np.ndarray) -> np.ndarray:
    return np.asarray((days + DAY).astype("datetime64[M]") != days.astype("datetime64[M]"))


@dataclass(frozen=True)
class TimeStep:
    """Times are floats: the numbers themselves, or microseconds since 1970."""

    unit: Literal["number", "microsecond", "weekday", "month", "month_end"]
    size: float = 1
    example: str = ""  # a date, whose form is that of the dates that are written
    in_utc: bool = False  # a step of whole days follows the local clock, which summer time moves
    day: int = 0  # of the month, if all times have one, such as the 30th, that a short month cuts back

    def read(self, cells: np.ndarray) -> np.ndarray | None:
        """Give None if they are not times of this kind."""
        if self.unit == "number":
            return None if cells.dtype == object and isinstance(cells.flat[0], str) else cells.astype(float)
        moments = moments_of(cells, in_utc=self.in_utc)
        return None if moments is None else moments.astype(np.int64).astype(float)

    def write(self, times: np.ndarray) -> list[Any]:
        if not (match := DATE.fullmatch(self.example)):
            return [int(time) if time.is_integer() else float(f"{time:.12g}") for time in times.tolist()]
        suffix = match[2] or ""
        clocks = _moments(times) + utc_offset(suffix if self.in_utc else "")
        texts = np.datetime_as_string(clocks, _PRECISION.get(len(self.example) - len(suffix), "us")).tolist()
        return [text.replace("T", self.example[10:11] or "T") + suffix for text in texts]

    def after(self, origins: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Give the times that lie so many steps after the origins."""
        if self.unit in ("number", "microsecond"):
            return np.asarray(origins + steps * self.size)
        counts, days = (steps * self.size).astype(np.int64), _moments(origins).astype("datetime64[D]")
        if self.unit == "weekday":
            moved = np.busday_offset(days, counts, "forward")
        else:
            months, counts = days.astype("datetime64[M]"), counts * np.timedelta64(1, "M")
            ends = (months + counts + np.timedelta64(1, "M")).astype("datetime64[D]") - DAY
            into_month = np.maximum(days - months, _is_month_end(days) * (self.day - 1) * DAY)
            moved = ends if self.unit == "month_end" else np.minimum(months + counts + into_month, ends)
        return np.asarray(origins + (moved - days) / DAY * _MICROSECONDS_A_DAY)

    def _distances(self, origins: np.ndarray, times: np.ndarray) -> np.ndarray:
        if self.unit in ("number", "microsecond"):
            return np.asarray(times - origins)
        precision = "datetime64[D]" if self.unit == "weekday" else "datetime64[M]"
        start, end = _moments(origins).astype(precision), _moments(times).astype(precision)
        return np.asarray(np.busday_count(start, end) if self.unit == "weekday" else (end - start).astype(float))

    def between(self, origins: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Count the steps from the origins to the times, with NaN for a time that lies between steps."""
        steps = np.round(self._distances(origins, times) / self.size)
        allowed = _ROUNDING * self.size if self.unit == "number" else 0
        return np.where(abs(self.after(origins, steps) - times) <= allowed, steps, np.nan)

    @property
    def in_words(self) -> str:
        if self.unit == "microsecond":
            units = {"day": _MICROSECONDS_A_DAY, "hour": 3.6e9, "minute": 6e7, "second": 1e6}
            name = next((name for name, length in units.items() if self.size % length == 0), "second")
            count = self.size / units[name]
        else:
            name, count = {"number": "", "month_end": "month"}.get(self.unit, self.unit), self.size
        return f"{count:g} {name}{'s' * (count != 1)}" if name else f"{count:g}"


def clock_of(cells: np.ndarray) -> TimeStep:
    """Give a step whose size is not known yet, with which to read these dates or numbers."""
    if cells.dtype != object or not isinstance(cells.flat[0], str):
        return TimeStep("number")
    step = TimeStep("microsecond", example=max(cells[::-1], key=len))
    local = step.read(cells) if len(step.example) > 16 and not step.example[-6:].replace(".", "").isdigit() else None
    return replace(step, in_utc=local is not None and bool(np.ptp(local % _MICROSECONDS_A_DAY)))


def step_between(clock: TimeStep, earlier: np.ndarray, later: np.ndarray) -> TimeStep:
    """Find the step from the times of neighbouring rows: their smallest spacing, by the calendar if that fits."""
    if not len(later):
        return replace(clock, size=1 if clock.unit == "number" else _MICROSECONDS_A_DAY)
    smallest = replace(clock, size=float((later - earlier).min()))
    if clock.unit == "number":
        return replace(clock, size=float((later - earlier).sum() / np.round((later - earlier) / smallest.size).sum()))
    days = _moments(np.append(earlier, later)).astype("datetime64[D]")
    day_counts = (later - earlier) / _MICROSECONDS_A_DAY
    if day_counts.min() >= 28:
        is_end, numbers = _is_month_end(days), 1 + (days - days.astype("datetime64[M]")) // DAY
        day = int(numbers.max()) if (is_end | (numbers == numbers.max())).all() else 0
        monthly = replace(clock, unit="month_end" if is_end.all() else "month", day=day if day > 28 else 0)
        monthly = replace(monthly, size=max(float(monthly._distances(earlier, later).min()), 1))
        if not (np.isnan(monthly.between(earlier, later)) & np.isnan(monthly.between(later, earlier))).any():
            return monthly
    if np.is_busday(days).all() and not (day_counts % 1).any():
        weekdays = replace(clock, unit="weekday")._distances(earlier, later)
        if weekdays.min() == 1 and (weekdays != day_counts).any():
            return replace(clock, unit="weekday")
    return smallest
