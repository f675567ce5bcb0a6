"""The FastAPI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

from bayesd import __version__
from jobs.backend import Backend
from jobs.settings import Settings
from service.compute.pool import Calculators
from service.http.access import GUARDED_PREFIXES, Gate
from service.http.errors import install_error_handlers, problem_responses
from service.http.openapi import complete_document
from service.jobs.watcher import JobWatcher
from service.routes import asking, at_once, datasets, draws, health, jobs, metrics, page
from service.routes.traffic import RequestCounts, Traffic


def create_app(settings: Settings, calculators: Calculators) -> FastAPI:
    backend = Backend(settings, client_waits=True)
    watcher = JobWatcher(backend)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with watcher.listening(), calculators.running():
            yield

    app = FastAPIOffline(
        title="bayesd",
        summary="Bayesian inference as a REST service.",
        version=__version__,
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
        generate_unique_id_function=lambda route: route.name,
        lifespan=lifespan,
    )
    app.state.backend = backend
    app.state.watcher = watcher
    app.state.calculators = calculators
    app.add_middleware(at_once.Shortcut)
    for router in (
        at_once.router,
        datasets.router,
        jobs.router,
        draws.router,
        asking.router,
        health.router,
        metrics.router,
        page.router,
    ):
        app.include_router(router)
    install_error_handlers(app)
    complete_document(app, GUARDED_PREFIXES, problem_responses(401, 403, 429))
    app.state.request_counts = RequestCounts()
    # `add_middleware` would put these inside the layer that answers an unexpected error, and that needs an id too.
    app.middleware_stack = Traffic(Gate(app.build_middleware_stack(), settings), app.state.request_counts)
    return app
