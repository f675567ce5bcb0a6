"""Medians over seeds, and how bayesd stands against the best peer."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import median
from typing import Any

Record = dict[str, Any]


@dataclass(frozen=True)
class Metric:
    key: str
    title: str
    higher_is_better: bool


METRICS = (
    Metric("ess_per_second", "ESS a second, with warm-up (higher is better)", True),
    Metric("new_model_seconds", "Seconds for a new model (lower is better)", False),
)


def distinct(records: list[Record], key: str) -> list[str]:
    return list(dict.fromkeys(record[key] for record in records))


def medians(records: list[Record], model: str, key: str) -> dict[str, float]:
    """Return the median by sampler, leaving out those that failed."""
    values = defaultdict(list)
    for record in records:
        if record["model"] == model and key in record:
            values[record["sampler"]].append(record[key])
    return {sampler: median(runs) for sampler, runs in values.items()}


def advantage(by_sampler: dict[str, float], metric: Metric) -> float | None:
    """Return how many times better bayesd is than the best peer: below 1 is a loss."""
    peers = [value for sampler, value in by_sampler.items() if sampler != "bayesd"]
    if not peers or "bayesd" not in by_sampler:
        return None
    return by_sampler["bayesd"] / max(peers) if metric.higher_is_better else min(peers) / by_sampler["bayesd"]


def rounded(value: float) -> str:
    """Format to three significant figures, without an exponent."""
    return f"{float(f'{value:.3g}'):,.10g}"
