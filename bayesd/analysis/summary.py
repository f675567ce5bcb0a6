"""Summaries of quantities from their draws."""

from __future__ import annotations

import numpy as np

from bayesd.analysis.density import MOST_PIECES, mode_and_region
from bayesd.analysis.diagnostics import Mixing, mixing
from bayesd.schema import ChainSummary

_VALUES_AT_ONCE = 1 << 20


def _quantiles(ordered: np.ndarray, shares: list[float]) -> np.ndarray:
    at = np.array(shares) * (ordered.shape[1] - 1)
    below, above = ordered[:, np.floor(at).astype(int)], ordered[:, np.ceil(at).astype(int)]
    return np.where(below == above, below, below + (above - below) * (at % 1))


def summarise(values: np.ndarray, level: float, measured: Mixing | None = None) -> list[ChainSummary]:
    """`values` is (quantity, chain, draw)."""
    measured = mixing(values) if measured is None else measured
    r_hat, ess_bulk, ess_tail, mcse = (measure.tolist() for measure in measured)
    count = values.shape[1] * values.shape[2]
    summaries: list[ChainSummary] = []
    region = np.empty((MOST_PIECES, 2))
    step = max(1, _VALUES_AT_ONCE // count)
    for start in range(0, len(values), step):
        ordered = np.sort(values[start : start + step].reshape(-1, count), axis=1)
        ordered[np.isnan(ordered[:, -1])] = np.nan
        with np.errstate(all="ignore"):
            means = ordered.mean(axis=1)
            sds = np.sqrt(np.square(ordered - means[:, None]).sum(axis=1) / np.float64(count - 1))
            quantiles = _quantiles(ordered, [(1 - level) / 2, 0.5, (1 + level) / 2])
        for row, mean, sd, (low, median, high) in zip(
            ordered, means.tolist(), sds.tolist(), quantiles.tolist(), strict=True
        ):
            at = len(summaries)
            mode, pieces = mode_and_region(row, level, float(min(count, ess_bulk[at])), region)
            summaries.append(
                ChainSummary(
                    mean=mean,
                    sd=sd,
                    median=median,
                    mode=mode,
                    interval=(low, high),
                    hdi=region[:pieces].tolist(),
                    mcse=0.0 if row[0] == row[-1] else mcse[at],
                    ess_bulk=ess_bulk[at],
                    ess_tail=ess_tail[at],
                    r_hat=r_hat[at],
                )
            )
    return summaries
