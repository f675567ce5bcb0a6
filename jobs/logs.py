"""Log lines for every process. Give a job's id as `extra={"job_id": ...}`."""

import json
import logging
import sys
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any, Literal

_FIELDS = ("job_id", "dataset_id", "owner", "status", "converged")

LogFormat = Literal["json", "text"]

# Set by the API for the duration of a request.
request_id: ContextVar[str | None] = ContextVar("request_id", default=None)


def start_logging(log_format: LogFormat | None) -> None:
    """With no format given, a terminal gets text and anything else JSON."""
    as_text = log_format == "text" if log_format else sys.stderr.isatty()
    handler = logging.StreamHandler()
    text = TextLines("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S")
    handler.setFormatter(text if as_text else JsonLines())
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    for package in ("service", "worker", "jobs"):
        logging.getLogger(package).setLevel(logging.INFO)


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": record.getMessage(),
            **_ids(record),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


class TextLines(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        ids = (f" {name}={value}" for name, value in _ids(record).items() if str(value) not in record.message)
        return super().formatMessage(record) + "".join(ids)


def _ids(record: logging.LogRecord) -> dict[str, Any]:
    given = {name: getattr(record, name) for name in _FIELDS if hasattr(record, name)}
    return ({"request_id": request_id.get()} if request_id.get() else {}) | given
