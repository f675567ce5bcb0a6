"""What the `bayesd` and `bayesd-worker` commands have in common."""

from __future__ import annotations

from typing import Any

import typer
from pydantic import ValidationError

from jobs.logs import start_logging
from jobs.settings import ENV_PREFIX, Settings


def flag(setting: str) -> Any:
    """The option that overrides a setting."""
    field = Settings.model_fields[setting]
    default = "" if field.default is None else f", default {field.default}"
    return typer.Option(help=f"{field.description} ({ENV_PREFIX}{setting.upper()}{default}).", show_default=False)


def configure(**flags: Any) -> Settings:
    """Set this process up from the environment and the flags that were given."""
    try:
        settings = Settings(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        faults = (f"{ENV_PREFIX}{str(fault['loc'][0]).upper()}: {fault['msg']}." for fault in error.errors())
        raise SystemExit("\n".join(faults)) from None
    settings.apply()
    start_logging(settings.log_format)
    return settings
