"""What answers questions about new rows: one fitted model, or with `each`, one for each label of a column."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from bayesd.core.schema import ResultWarning
from bayesd.fitted.model import FittedModel


class Fit(NamedTuple):
    model: FittedModel
    warnings: list[ResultWarning]  # which anything computed from it must pass on
    cache: dict[Hashable, Any] | None = None  # for what questions can use again, if the model stays in memory


@dataclass(frozen=True)
class Fits:
    """A part is read when it is called, and is None if its fit failed. Without `each`, the only label is empty."""

    each: str | None
    parts: Mapping[str, Callable[[], Fit] | None]

    @classmethod
    def of_one(cls, read: Callable[[], Fit]) -> "Fits":
        return cls(None, {"": read})

    @property
    def fitted(self) -> dict[str, Callable[[], Fit]]:
        return {label: read for label, read in self.parts.items() if read}

    def first(self) -> Fit:
        return next(iter(self.fitted.values()))()
