"""The FastAPI application."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

from bayesd import __version__
from jobs.backend import Backend
from jobs.settings import Settings
from service.calculators.pool import Calculators
from service.endings import Endings
from service.errors import install_error_handlers
from service.openapi import share_definitions
from service.routes import at_once, draws, health, jobs


def create_app(settings: Settings, calculators: Calculators) -> FastAPI:
    backend = Backend(settings)
    endings = Endings(backend)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with endings.listening(), calculators.running():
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
    app.state.endings = endings
    app.state.calculators = calculators
    app.add_middleware(at_once.Shortcut)
    for router in (at_once.router, jobs.router, draws.router, health.router):
        app.include_router(router)
    install_error_handlers(app)
    share_definitions(app)
    return app
