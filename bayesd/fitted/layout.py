"""How the rows that a prediction evaluates relate to the fitted rows, the sent rows and the rows of the answer."""

from dataclasses import dataclass

import numpy as np


@dataclass
class RowLayout:
    """The rows of one dimension: the fitted ones, if they are needed, and then the new ones."""

    size: int
    fitted: int = 0
    sent: np.ndarray | None = None  # for each row, the sent row that gives its values, or -1. By default, its own
    asked: np.ndarray | None = None  # the rows of the answer, in its order. By default, all
    is_skipped: np.ndarray | None = None  # the steps on the way to a later one, which borrow its values
    times: np.ndarray | None = None  # of the new rows
    copies_fitted: bool = False  # the new rows are the fitted ones again, but for the columns that are set
    is_optional: bool = False  # no column of this dimension was sent, but one of the same table

    @property
    def new(self) -> int:
        return self.size - self.fitted

    @property
    def asked_rows(self) -> np.ndarray:
        return np.arange(self.size) if self.asked is None else self.asked
