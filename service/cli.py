"""The `bayesd` command."""

from pathlib import Path
from typing import Annotated

import typer

from bayesd import __version__
from jobs.command_line import configure, flag
from service.server import run_service

app = typer.Typer(
    help="Bayesian inference as a REST service.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
def serve(
    host: Annotated[str | None, flag("host")] = None,
    port: Annotated[int | None, flag("port")] = None,
    root_path: Annotated[str | None, flag("root_path")] = None,
    data_dir: Annotated[Path | None, flag("data_dir")] = None,
    workers: Annotated[int | None, flag("workers")] = None,
    redis_url: Annotated[str | None, flag("redis_url")] = None,
    storage_url: Annotated[str | None, flag("storage_url")] = None,
    engine: Annotated[str | None, flag("engine")] = None,
    threads: Annotated[int | None, flag("threads")] = None,
    allow_open_access: Annotated[bool | None, flag("allow_open_access")] = None,
) -> None:
    """Run the API, its workers and a private Redis. Ctrl-C stops them all."""
    settings = configure(
        host=host,
        port=port,
        root_path=root_path,
        data_dir=data_dir,
        workers=workers,
        redis_url=redis_url,
        storage_url=storage_url,
        engine=engine,
        threads=threads,
        allow_open_access=allow_open_access,
    )
    if settings.is_exposed_by_accident:
        raise SystemExit(
            f"Without API keys, anyone who reaches {settings.reachable_at} could read and run jobs. Set "
            "BAYESD_API_KEYS, or give --allow-open-access (BAYESD_ALLOW_OPEN_ACCESS=true) if something else guards "
            "the service."
        )
    run_service(settings)


@app.command()
def version() -> None:
    """Print the version."""
    typer.echo(__version__)
