"""Statistics over all owners' jobs. The transitions in records.lua count them in Redis, so every process agrees."""

from collections.abc import Mapping
from itertools import accumulate
from typing import NamedTuple

# The same as BOUNDS in records.lua.
BUCKET_BOUNDS = ("0.01", "0.05", "0.25", "1", "5", "15", "60", "300", "1800", "7200", "+Inf")


class Histogram(NamedTuple):
    buckets: list[tuple[str, int]]  # each upper bound in seconds, with the cumulative count; the last is "+Inf"
    sum: float


EMPTY_HISTOGRAM = Histogram([(bound, 0) for bound in BUCKET_BOUNDS], 0.0)


class Statistics(NamedTuple):
    queued: int
    running: int
    outcomes: dict[tuple[str, str], int]  # by kind and status
    waits: dict[str, Histogram]  # by kind: from submission to the first start
    durations: dict[str, Histogram]  # by kind: from the first start to the end
    not_converged: dict[str, int]  # by kind


def from_counters(queued: int, running: int, stored: Mapping[bytes, bytes]) -> Statistics:
    """A counter's name is `measure:kind:label`."""
    counters: dict[str, dict[str, dict[str, float]]] = {"outcome": {}, "wait": {}, "duration": {}, "not_converged": {}}
    for name, value in sorted(stored.items()):
        measure, kind, label = name.decode().split(":")
        counters[measure].setdefault(kind, {})[label] = float(value)
    return Statistics(
        queued,
        running,
        {(kind, status): int(n) for kind, counts in counters["outcome"].items() for status, n in counts.items()},
        {kind: _histogram(counts) for kind, counts in counters["wait"].items()},
        {kind: _histogram(counts) for kind, counts in counters["duration"].items()},
        {kind: int(counts["total"]) for kind, counts in counters["not_converged"].items()},
    )


def _histogram(counts: Mapping[str, float]) -> Histogram:
    cumulative = accumulate(int(counts.get(bound, 0)) for bound in BUCKET_BOUNDS)
    return Histogram(list(zip(BUCKET_BOUNDS, cumulative, strict=True)), counts["sum"])
