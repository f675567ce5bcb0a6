"""The FastAPI application."""

import logging
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline
from prometheus_client import CollectorRegistry
from redis import RedisError

from bayesd import __version__
from jobs.backend import Backend
from jobs.durability import warn_unless_durable
from jobs.settings import Settings
from service.compute.batch import BATCH_PATH
from service.compute.pool import ComputePool
from service.endpoints.catalogue import ENDPOINTS, MODEL_QUESTIONS, QUESTIONS
from service.http.access import GUARDED_PREFIXES, Gate
from service.http.addressing import Canonical, WithRootPath
from service.http.errors import install_error_handlers, problem_responses
from service.http.openapi import complete_document
from service.jobs.housekeeping import Housekeeping
from service.jobs.model_indexes import ModelIndexes
from service.jobs.orphans import Orphans
from service.jobs.watcher import JobWatcher
from service.routes import (
    asking,
    at_once,
    callbacks,
    datasets,
    draws,
    health,
    jobs,
    metrics,
    model_questions,
    models,
    page,
    table,
)
from service.routes.model_metrics import ModelMetrics
from service.routes.shortcut import Shortcut
from service.routes.traffic import Traffic

log = logging.getLogger(__name__)


def _only_reads(method: str, path: str) -> bool:
    """A computation that stores nothing counts as reading."""
    if method != "POST":
        return method == "GET" and path != callbacks.SECRET_PATH
    return (
        path in ENDPOINTS
        or path == BATCH_PATH
        or (path.startswith("/v1/jobs/") and path.split("/", 4)[-1] in QUESTIONS)
        or (path.startswith("/v1/models/") and path.split("/", 4)[4:] in ([name] for name in MODEL_QUESTIONS))
    )


def create_app(settings: Settings, compute_pool: ComputePool) -> FastAPI:
    backend = Backend(settings, client_waits=True)
    indexes, orphans, housekeeping = ModelIndexes(backend), Orphans(backend), Housekeeping(backend)
    watcher = JobWatcher(backend, indexes.forget)

    def look_at_store() -> None:
        backend.store.make_private()
        with suppress(OSError, RedisError):  # `/readyz` reports these
            backend.store.probe()  # writes the marker file that the workers wait for
            for warning in orphans.warnings():
                log.warning("%s", warning)
        if settings.redis_dir is None:
            warn_unless_durable(backend.redis)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with watcher.listening(), compute_pool.running(), housekeeping.running():
            threading.Thread(target=look_at_store, daemon=True).start()
            yield

    app = FastAPIOffline(
        title="bayesd",
        summary="Bayesian inference as a REST service.",
        version=__version__,
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
        generate_unique_id_function=lambda route: route.name,
        lifespan=lifespan,
        redirect_slashes=False,
    )
    app.state.backend = backend
    app.state.watcher = watcher
    app.state.compute_pool = compute_pool
    app.state.orphans = orphans
    app.state.model_indexes = indexes
    app.state.model_metrics = ModelMetrics(backend)
    app.add_middleware(WithRootPath)
    app.add_middleware(Shortcut)
    for router in (
        at_once.router,
        datasets.router,
        jobs.router,
        callbacks.router,
        draws.router,
        table.router,
        asking.router,
        models.router,
        model_questions.router,
        health.router,
        metrics.router,
        page.router,
    ):
        app.include_router(router)
    install_error_handlers(app)
    complete_document(app, GUARDED_PREFIXES, problem_responses(401, 403, 429))
    app.state.metrics = CollectorRegistry()
    app.state.metrics.register(metrics.ServiceCollector(backend, housekeeping))
    # `add_middleware` would put these inside the layer that answers an unexpected error, and that needs an id too.
    counted = Traffic(Gate(app.build_middleware_stack(), settings, _only_reads), app.state.metrics, app.routes)
    app.middleware_stack = Canonical(counted, settings.root_path)
    return app
