"""The `bayesd-worker` command."""

from pathlib import Path
from typing import Annotated

import typer

from jobs.command_line import configure, flag, loading
from jobs.connection import require_channels

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.command()
def work(
    redis_url: Annotated[str | None, flag("redis_url")] = None,
    storage_url: Annotated[str | None, flag("storage_url")] = None,
    data_dir: Annotated[Path | None, flag("data_dir")] = None,
    workers: Annotated[int | None, flag("workers")] = None,
    engine: Annotated[str | None, flag("engine")] = None,
    threads: Annotated[int | None, flag("threads")] = None,
) -> None:
    """Run the jobs of a `bayesd serve` that has the same Redis and the same store."""
    settings = configure(
        redis_url=redis_url, storage_url=storage_url, data_dir=data_dir, workers=workers, engine=engine, threads=threads
    )
    if settings.redis_url is None:
        raise SystemExit("Workers need the API's Redis: give --redis-url, or run `bayesd serve`, which has its own.")
    if settings.workers == 0:
        raise SystemExit("There is nothing to run with 0 workers: give --workers 1 or more.")

    require_channels(settings.redis_url)
    with loading():
        from worker.supervisor import prepare_to_fork, supervise

        prepare_to_fork()
    supervise()
