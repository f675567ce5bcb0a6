"""Metrics for Prometheus."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import product

from fastapi import APIRouter, Request, Response
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from prometheus_client.registry import Collector
from redis import RedisError

from jobs.backend import Backend
from jobs.kinds import KINDS
from jobs.records import Status
from jobs.statistics import EMPTY_HISTOGRAM, Histogram
from service.jobs.housekeeping import Housekeeping
from service.routes.dependencies import Owner

router = APIRouter(tags=["health"])


@router.get(
    "/metrics",
    summary="Metrics for Prometheus",
    response_class=Response,
    responses={200: {"content": {"text/plain": {"schema": {"type": "string"}}}}},
)
def metrics(request: Request, owner: Owner) -> Response:
    """All owners' jobs, and the requests that this process answered. Only a `metrics` key sees others' model names."""
    models = request.app.state.model_metrics.seen_by(None if request.scope["sees_all_metrics"] else owner)
    content = generate_latest(request.app.state.metrics) + generate_latest(models)
    return Response(content, media_type=CONTENT_TYPE_PLAIN_0_0_4)


class ServiceCollector(Collector):
    """The metrics that all processes share. They are read from Redis and the store at each scrape."""

    def __init__(self, backend: Backend, housekeeping: Housekeeping) -> None:
        self._backend, self._store_bytes = backend, housekeeping.store_bytes

    def collect(self) -> Iterator[Metric]:
        with suppress(OSError):
            if (size := self._store_bytes()) is not None:
                yield GaugeMetricFamily("bayesd_store_bytes", "The size of all that is stored", value=size)
        try:
            jobs, workers = self._backend.records.statistics(), self._backend.tickets.live_workers()
        except RedisError:
            jobs = None
        yield GaugeMetricFamily("bayesd_redis_up", "Whether Redis answered", value=int(jobs is not None))
        if jobs is None:
            return
        yield GaugeMetricFamily("bayesd_jobs_queued", "Jobs in the queue", value=jobs.queued)
        yield GaugeMetricFamily("bayesd_jobs_running", "Jobs that are running", value=jobs.running)
        outcomes = CounterMetricFamily("bayesd_jobs_ended", "Jobs that have ended", labels=["kind", "status"])
        for labels in product(KINDS, (status.value for status in Status if status.ended)):
            outcomes.add_metric(labels, jobs.outcomes.get(labels, 0))
        yield outcomes
        not_converged = CounterMetricFamily(
            "bayesd_jobs_not_converged", "Jobs that succeeded without converging", labels=["kind"]
        )
        for kind in KINDS:
            not_converged.add_metric([kind], jobs.not_converged.get(kind, 0))
        yield not_converged
        yield GaugeMetricFamily("bayesd_workers", "Workers that are alive, on all machines", value=workers)
        yield _by_kind("bayesd_job_wait_seconds", "From submission to the first start", jobs.waits)
        yield _by_kind("bayesd_job_duration_seconds", "From the first start to the end", jobs.durations)


def _by_kind(name: str, meaning: str, histograms: dict[str, Histogram]) -> Metric:
    family = HistogramMetricFamily(name, meaning, labels=["kind"])
    for kind in KINDS:
        histogram = histograms.get(kind, EMPTY_HISTOGRAM)
        family.add_metric([kind], histogram.buckets, histogram.sum)
    return family
