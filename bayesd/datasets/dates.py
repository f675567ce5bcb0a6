"""Dates, rewritten as ISO 8601 text, so that one day has one label and labels sort by time."""

import re
from contextlib import suppress
from datetime import datetime

from bayesd.core.schema import WarningCode
from bayesd.datasets.schema import DateOrder, Reading, shown

_DAYS = {
    None: ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y"),
    DateOrder.DAY_FIRST: ("%d %m %Y", "%d %m %y"),
    DateOrder.MONTH_FIRST: ("%m %d %Y", "%m %d %y"),
}
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_PUNCTUATION = re.compile(r"[-/.,\s]+|(?<=\d)T(?=\d)")
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?( ?(Z|UTC|[+-]\d\d(:?\d\d)?))?)?")
_SHORT_VERSION = re.compile(r"\d+\.\d+\.\d\d?")  # as likely a section's number as a date


def iso_dates(name: str, labels: list[str], reading: Reading) -> list[str] | None:
    """The labels as ISO 8601 dates. None if any label is not a date, or if the order of day and month is ambiguous.

    A timestamp with a UTC offset keeps its clock and that offset.
    """
    if not labels or _SHORT_VERSION.fullmatch(labels[0]):
        return None
    readings: list[list[datetime]] = []
    if all(map(_ISO.fullmatch, labels)):
        with suppress(ValueError):
            readings.append([datetime.fromisoformat(label.replace("UTC", "Z")) for label in labels])
    else:
        for order in [reading.options.date_order] if reading.options.date_order else list(DateOrder):
            with suppress(ValueError):
                forms = [day + time for day in _DAYS[order] + _DAYS[None] for time in _TIMES]
                readings.append([_parse_date(label, forms) for label in labels])
    if not readings:
        return None
    if readings[0] != readings[-1]:
        reading.warn(
            WarningCode.GUESSED_READING,
            f"The dates in `{name}`, such as {shown(labels[0])}, may have the day or the month first, so they stay as "
            "written. Give `date_order=day_first` or `date_order=month_first`.",
        )
        return None
    return [moment.isoformat().removesuffix("T00:00:00") for moment in readings[0]]


def _parse_date(label: str, forms: list[str]) -> datetime:
    """Parse a label. The format that fits moves to the front of `forms`, as the next label most likely has it too."""
    words = _PUNCTUATION.sub(" ", label)
    for at, form in enumerate(forms):
        with suppress(ValueError):
            moment = datetime.strptime(words, form)
            forms.insert(0, forms.pop(at))
            return moment
    raise ValueError(label)
