"""What the `bayesd` and `bayesd-worker` commands have in common."""

import gc
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import typer
from pydantic import ValidationError

from jobs.logs import start_logging
from jobs.settings import ENV_PREFIX, Settings


def flag(setting: str) -> Any:
    """The option that overrides a setting."""
    field = Settings.model_fields[setting]
    default = "" if field.default in (None, "") else f", default {field.default}"
    return typer.Option(help=f"{field.description} ({ENV_PREFIX}{setting.upper()}{default}).", show_default=False)


def configure(**flags: Any) -> Settings:
    """Configure this process from the environment and the flags that were given."""
    try:
        settings = Settings(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        faults = (f"{ENV_PREFIX}{str(fault['loc'][0]).upper()}: {fault['msg']}." for fault in error.errors())
        raise SystemExit("\n".join(faults)) from None
    _check_store(settings.storage_location)
    settings.apply()
    start_logging(settings.log_format)
    if settings.plugins:  # a package that is missing stops the start, and not a later request
        import_module("bayesd.execution.plugins").operator_functions()
    return settings


@contextmanager
def loading() -> Iterator[None]:
    """Exempt what is loaded here from garbage collection, which would slow the start and copy a fork's memory pages."""
    gc.disable()
    yield
    gc.freeze()
    gc.enable()


def _check_store(url: str) -> None:
    """Check the store's URL. The message does not quote it, as a wrong one may hold a secret."""
    if "://" not in url or url.startswith("file://"):
        return
    if not re.fullmatch(r"s3://[\w.-]+(/[\w./=-]*)?", url):
        raise SystemExit(
            f"{ENV_PREFIX}STORAGE_URL: give a folder or s3://BUCKET/PREFIX. The keys and the endpoint of S3 go in "
            "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL."
        )
    if find_spec("s3fs") is None:
        raise SystemExit("A store on S3 needs the extra `s3`: run `pip install -r requirements-s3.txt`.")
