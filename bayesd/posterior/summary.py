"""Summaries of quantities from their draws. One sort of each quantity serves these and the diagnostics."""

from __future__ import annotations

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from bayesd.core.draws import Variable, element_names
from bayesd.core.schema import ChainSummary
from bayesd.execution.jit import compiled
from bayesd.posterior.density import MAX_PIECES, mode_and_region
from bayesd.posterior.diagnostics import Mixing, measure_mixing, rank_scores
from bayesd.posterior.ranking import ranked

_VALUES_AT_ONCE = 1 << 16  # few enough to stay in the processor's cache


class Measures:
    """An array each, by quantity, of `values` that are (quantity, chain, draw)."""

    def __init__(self, values: np.ndarray, level: float, threads: int = 1) -> None:
        quantities, chains, draws = values.shape
        mixing, self._table = np.full((quantities, 4), np.nan), np.empty((quantities, 9))
        self._regions, self._pieces = np.empty((quantities, MAX_PIECES, 2)), np.empty(quantities, np.int64)
        scores = rank_scores(chains, draws)
        step = max(1, _VALUES_AT_ONCE // (chains * draws))

        def measure(start: int) -> None:
            part = slice(start, start + step)
            # Numba would compile its loops again for an array that is read-only.
            rows = np.require(values[part], float, ["C", "W"]).reshape(-1, chains * draws)
            ordered, orders = ranked(rows)
            measure_mixing(rows, ordered, orders, scores, chains, mixing[part])
            _describe(ordered, float(level), mixing[part], self._table[part], self._regions[part], self._pieces[part])

        starts = range(0, quantities, step)
        if min(threads, len(starts)) > 1:
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(measure, starts))
        else:
            list(map(measure, starts))
        self.mixing = Mixing(*mixing.T)
        self.mean, self.sd, self.lowest, self.highest = self._table.T[:4]
        self.is_yes_or_no = self._table[:, -1] > 0

    def summaries(self) -> list[ChainSummary]:
        rows = zip(
            self._table.tolist(), np.transpose(self.mixing).tolist(), self._regions, self._pieces.tolist(), strict=True
        )
        return [
            ChainSummary(
                mean=mean,
                sd=sd,
                median=median,
                mode=mode,
                interval=(low, high),
                hdi=region[:pieces].tolist(),
                mcse=0.0 if lowest == highest else mcse,
                ess_bulk=bulk,
                ess_tail=tail,
                r_hat=r_hat,
            )
            for (mean, sd, lowest, highest, low, median, high, mode, _), (
                r_hat,
                bulk,
                tail,
                mcse,
            ), region, pieces in rows
        ]


def summarise(values: np.ndarray, level: float) -> list[ChainSummary]:
    """`values` is (quantity, chain, draw)."""
    return Measures(values, level).summaries()


def summaries_by_element(variables: dict[str, Variable], level: float) -> dict[str, ChainSummary]:
    found: dict[str, ChainSummary] = {}
    for name, variable in variables.items():
        values = np.moveaxis(variable.values.reshape(*variable.values.shape[:2], -1), 2, 0)
        found.update(zip(element_names(name, variable.axes), summarise(values, level), strict=True))
    return found


@compiled
def _quantile(ordered: np.ndarray, share: float) -> float:
    at = share * (len(ordered) - 1)
    below, above = ordered[math.floor(at)], ordered[math.ceil(at)]
    return float(below if below == above else below + (above - below) * (at % 1))


@compiled
def _describe(
    ordered: np.ndarray, level: float, mixing: np.ndarray, table: np.ndarray, regions: np.ndarray, pieces: np.ndarray
) -> None:
    count = ordered.shape[1]
    for at in range(len(ordered)):
        row = ordered[at]
        if math.isnan(row[-1]):
            row[:] = math.nan
        median = _quantile(row, 0.5)
        # Summing from the median keeps a constant exact, and a large offset from swamping the spread.
        origin = median if math.isfinite(median) else 0.0
        total, squares, yes_or_no = 0.0, 0.0, 0
        for draw in range(count):
            total += row[draw] - origin
            yes_or_no += (row[draw] == 0) | (row[draw] == 1)
        mean = origin + total / count
        for draw in range(count):
            squares += (row[draw] - mean) ** 2
        ess = mixing[at, 1] if mixing[at, 1] < count else float(count)  # also where it is undefined
        mode, pieces[at] = mode_and_region(row, level, ess, regions[at])
        out = table[at]
        out[0], out[1], out[2], out[3] = mean, math.sqrt(squares / (count - 1)), row[0], row[-1]
        out[4], out[5], out[6] = _quantile(row, (1 - level) / 2), median, _quantile(row, (1 + level) / 2)
        out[7], out[8] = mode, yes_or_no == count
