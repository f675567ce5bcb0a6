"""Counts and times the questions to each published model. A name is its owner's, so not every key sees it."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from itertools import product

from prometheus_client import Counter, Histogram
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from jobs.backend import Backend
from jobs.occasional import Occasional
from service.endpoints.catalogue import MODEL_QUESTIONS
from service.routes.traffic import LATENCY_BUCKETS

_OUTCOMES = {2: "answered", 4: "refused", 5: "failed"}  # by the first digit of the status


class ModelMetrics:
    def __init__(self, backend: Backend) -> None:
        labels = ["owner", "model", "question"]
        self._count = Counter("bayesd_predictions", "Questions to a model", [*labels, "outcome"], registry=None)
        self._seconds = Histogram(
            "bayesd_prediction_seconds", "Time to answer them", labels, buckets=LATENCY_BUCKETS, registry=None
        )
        self._store, self._known, self._lock = backend.store, set[tuple[str, str]](), threading.Lock()
        self._follow_store = Occasional(self._match_store, None)

    def start(self, owner: str, name: str) -> None:
        """Give a model its series, at zero."""
        with self._lock:
            self._known.add((owner, name))
            for question, outcome in product(MODEL_QUESTIONS, _OUTCOMES.values()):
                self._count.labels(owner, name, question, outcome)
                self._seconds.labels(owner, name, question)

    def observe(self, owner: str, name: str, question: str, status: int, seconds: float) -> None:
        if (owner, name) not in self._known:
            self.start(owner, name)
        self._count.labels(owner, name, question, _OUTCOMES[status // 100]).inc()
        self._seconds.labels(owner, name, question).observe(seconds)

    def _match_store(self) -> None:
        known = set(self._known)
        stored = {(owner, name) for owner in self._store.model_owners() for name in self._store.model_names(owner)}
        for owner, name in stored - known:
            self.start(owner, name)
        with self._lock:
            for owner, name in known - stored:
                self._known.remove((owner, name))
                for metric in (self._count, self._seconds):
                    metric.remove_by_labels({"owner": owner, "model": name})

    def seen_by(self, owner: str | None) -> Collector:
        """None sees every owner's models."""
        with suppress(OSError):
            self._follow_store()
        families = [family for metric in (self._count, self._seconds) for family in metric.collect()]
        for family in families:
            family.samples = [sample for sample in family.samples if owner in (None, sample.labels["owner"])]
        return _Families(families)


class _Families(Collector):
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> Iterator[Metric]:
        return iter(self._families)
