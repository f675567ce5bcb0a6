"""Which rows to drop for `missing: "drop"`. Columns that the model uses side by side lose the same rows."""

from collections.abc import Iterable

import numpy as np

from bayesd.compiler.language.data import Table, is_null
from bayesd.compiler.language.rows import Alignment
from bayesd.compiler.language.values import alphabetical
from bayesd.core.errors import InputError, pointer_to


class IncompleteRows:
    """The rows with a null, in each of the columns that a model uses."""

    def __init__(self, table: Table, used: Iterable[str]) -> None:
        self._columns = {name: column for name in sorted(used) if (column := table.with_nulls(name)).ndim}
        self._is_missing = {
            name: np.asarray(is_null(column).reshape(len(column), -1).any(axis=1))
            for name, column in self._columns.items()
        }
        self.are_present = any(is_missing.any() for is_missing in self._is_missing.values())

    def _incomplete(self, name: str, others: Iterable[str]) -> tuple[list[str], np.ndarray]:
        """Those of the others that are as long as this column, and the rows in which any of them has a null."""
        alike = [
            column
            for column in self._is_missing
            if column in others and len(self._is_missing[column]) == len(self._is_missing[name])
        ]
        return alike, np.any([self._is_missing[column] for column in alike], axis=0)

    def _refuse_all(self, culprit: str) -> InputError:
        message = f"Every row has a null, most often in `{culprit}`, so none would be left. Fill it in or omit it."
        return InputError(message, pointer=pointer_to("data", culprit))

    def filled_rows(self) -> dict[str, np.ndarray]:
        """Rows for a trial that shows the alignment: a complete row stands in for each of the others."""
        rows = {}
        for name, is_missing in self._is_missing.items():
            if is_missing.all():
                raise self._refuse_all(name)
            is_replaced = self._incomplete(name, self._is_missing)[1]
            if (
                is_replaced.all() or self._columns[name].shape == is_missing.shape * 2
            ):  # a square matrix may be a covariance
                is_replaced = is_missing
            rows[name] = np.where(is_replaced, np.argmin(is_replaced), np.arange(len(is_missing)))
        return rows

    def kept_rows(self, alignment: Alignment) -> tuple[dict[str, np.ndarray], int]:
        """The rows of each column that loses any, and how many are dropped."""
        kept: dict[str, np.ndarray] = {}
        dropped = 0
        for name in sorted(alignment.beside(alignment.observed) & self._is_missing.keys()):
            group = alignment.beside([name])
            columns, is_incomplete = self._incomplete(name, group)
            if name in kept or not is_incomplete.any():
                continue
            culprit = max(columns, key=lambda each: self._is_missing[each].sum())
            tied = alignment.dependent | {
                key: (place, "takes them in order") for key, place in alignment.ordered.items()
            }
            for source in sorted(group & tied.keys()):
                place, how = tied[source]
                raise InputError(
                    f"`{culprit}` has a null, but its row cannot be dropped: the rows are not independent, since the "
                    f'model {how} here. Send "missing": "impute", which keeps the row, or fill in the value.',
                    pointer="/model",
                    place=place,
                )
            if is_incomplete.all():
                raise self._refuse_all(culprit)
            for source in sorted(alignment.steps.keys() & columns):
                labels = self._columns[source]
                left = set(labels[~is_incomplete].flat)
                lost = set(labels[~self._is_missing[source]].flat) - left
                if lost and min(map(alphabetical, lost)) < max(map(alphabetical, left)):
                    raise InputError(
                        f"Dropping the rows with a null in `{culprit}` would remove steps of `{source}`, which the "
                        'model takes in order here. Send "missing": "impute", which keeps those rows.',
                        pointer="/model",
                        place=alignment.steps[source],
                    )
            kept.update(dict.fromkeys(columns, np.flatnonzero(~is_incomplete)))
            dropped += int(is_incomplete.sum())
        return kept, dropped


def renumbering(dropped: int) -> str:
    return f"Rows are numbered without those dropped for missing values: {dropped:,}."
