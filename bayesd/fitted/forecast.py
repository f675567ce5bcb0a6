"""Places the sent rows of a series by their times: steps after its end, or at fitted rows."""

from typing import NoReturn

import numpy as np

from bayesd.compiler.language.values import NotSent, places_of
from bayesd.core.errors import InputError, pointer_to
from bayesd.core.limits import LIMITS
from bayesd.fitted.layout import RowLayout
from bayesd.fitted.model import FittedModel
from bayesd.fitted.sent import SentColumns


class Forecast:
    """Each sent row gets its series, and its number of steps after that series' last fitted row."""

    def __init__(self, model: FittedModel, dimension: str, sent: SentColumns, count: int, *, restart: bool) -> None:
        time, ends = model.spec.dimensions[dimension].time, model.state[f"times {dimension}"]
        assert time
        self._dimension, self._time, self._axis = dimension, time, ends.axes[0]
        self._codes, self._places = self._series(model, sent, count)
        first, last = ends.node.value[self._places].T
        is_fresh = (self._places < 0) | restart
        if time.column not in sent:
            order = np.argsort(self._codes, kind="stable")
            self._ahead = np.empty(count, np.int64)
            self._ahead[order] = 1 + np.arange(count) - np.searchsorted(self._codes[order], self._codes[order])
            start = (
                ends.node.value[:, 0].min()
                if restart
                else time.step.after(ends.node.value[:, 1].max(keepdims=True), np.ones(1))
            )
            self._origins = np.where(is_fresh, start, last)
            self._offsets = is_fresh.astype(np.int64)
            return
        sent.refuse_nulls(time.column)
        if (times := time.step.read(sent.value(time.column).labels(""))) is None:
            self._refuse(
                f"`{time.column}` is the time of the series. Send it as the fit had it, as in {self._shown(last[0])!r}."
            )
        times, earliest = np.broadcast_to(times, count), np.full(self._codes.max() + 1, np.inf)
        np.minimum.at(earliest, self._codes, times)
        self._origins, self._offsets = np.where(is_fresh, earliest[self._codes], last), is_fresh.astype(np.int64)
        steps = time.step.between(self._origins, times)
        for at in np.flatnonzero(~is_fresh & (times < first))[:1]:
            self._refuse(
                f"{self._shown(times[at])} lies before the first fitted time, {self._shown(first[at])}. Ask for a "
                "later one."
            )
        for at in np.flatnonzero(np.isnan(steps))[:1]:
            self._refuse(
                f"{self._shown(times[at])} lies between two steps of the series, which are {time.step.in_words} apart "
                f"from {self._shown(self._origins[at])}. Ask for the time of a step."
            )
        self._ahead = steps.astype(np.int64) + self._offsets
        _, firsts, repeats = np.unique([self._codes, self._ahead], axis=1, return_index=True, return_counts=True)
        for at in firsts[repeats > 1][:1]:
            self._refuse(
                f"Two rows of one series have the time {self._shown(times[at])}. Ask for each case in a request of "
                "its own."
            )

    def _refuse(self, message: str) -> NoReturn:
        raise InputError(message, pointer=pointer_to("data", self._time.column))

    def _shown(self, time: float) -> str:
        return str(self._time.step.write(np.array([time]))[0])

    def _series(self, model: FittedModel, sent: SentColumns, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Give each row's series among the sent ones, and among the fitted ones or -1."""
        if self._time.by is None:
            return np.zeros(count, np.int64), np.zeros(count, np.int64)
        if (by := sent.evaluate(model.expressions[self._time.by])) is None:
            raise NotSent(
                f"The new rows have no `{self._axis.name}`, which says whose series each continues. Send it in `data`.",
                pointer="/data",
            )
        labels, codes = by.coded
        return np.broadcast_to(codes, count), np.broadcast_to(places_of(labels, self._axis)[codes], count)

    @property
    def asks_for_fitted_rows(self) -> bool:
        return bool((self._ahead < 1).any())

    def layout(self, fitted: int, model: FittedModel) -> RowLayout:
        """`fitted` rows stand before the new ones, which come series by series."""
        is_new, lengths = self._ahead > 0, np.zeros(self._codes.max() + 1, np.int64)
        np.maximum.at(lengths, self._codes, self._ahead)
        if lengths.sum() > len(self._codes) + LIMITS.max_predicted_values:
            self._refuse(
                f"These times lie {lengths.sum():,} steps ahead; the limit max_predicted_values is "
                f"{LIMITS.max_predicted_values:,}."
            )
        starts = lengths.cumsum() - lengths
        asked = fitted + starts[self._codes] + self._ahead - 1
        if not is_new.all():
            asked[~is_new] = self._fitted_rows(model, ~is_new)
        sent = np.full(fitted + lengths.sum(), -1)
        sent[asked] = np.arange(len(asked))
        is_skipped, ends = (sent < 0) & (np.arange(len(sent)) >= fitted), np.sort(asked[is_new])
        sent[is_skipped] = sent[ends[np.searchsorted(ends, np.flatnonzero(is_skipped))]]
        rows = sent[fitted:]
        steps = np.arange(len(rows)) - starts[self._codes[rows]] + 1 - self._offsets[rows]
        times = self._time.step.after(self._origins[rows], steps)
        return RowLayout(len(sent), fitted, sent, asked, is_skipped if is_skipped.any() else None, times)

    def _fitted_rows(self, model: FittedModel, chosen: np.ndarray) -> np.ndarray:
        codes = np.zeros(model.spec.dimensions[self._dimension].size, np.int64)
        if self._time.by is not None:
            labels, codes = model.evaluate_data(model.expressions[self._time.by], model.values).coded
            codes = places_of(labels, self._axis)[codes]
        last_rows = np.bincount(codes).cumsum() - 1
        return np.asarray(np.argsort(codes, kind="stable")[last_rows[self._places[chosen]] + self._ahead[chosen]])
