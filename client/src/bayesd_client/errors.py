"""The client's exceptions and warnings."""

from typing import Any


class BayesdError(Exception):
    """The base of the client's errors."""


class Unreachable(BayesdError):
    """No answer came from the service."""


class ServiceError(BayesdError):
    """The service refused a request. Each of `errors` has a `pointer`, a `message` and maybe a `line` and `column`."""

    def __init__(self, status: int, detail: str, errors: list[dict[str, Any]]) -> None:
        super().__init__(status, detail, errors)
        self.status = status
        self.detail = detail
        self.errors = errors

    def __str__(self) -> str:
        faults = []
        for fault in self.errors:
            line = f", line {fault['line']}, column {fault.get('column') or 1}" if fault.get("line") else ""
            faults.append(f"{fault['pointer'] or 'the request'}{line}: {fault['message']}")
        return "\n".join(faults) or self.detail


class JobFailed(BayesdError):
    """A job ended without a result. `code` is the service's, or `cancelled`."""

    def __init__(self, job_id: str, code: str, detail: str) -> None:
        super().__init__(job_id, code, detail)
        self.job_id = job_id
        self.code = code
        self.detail = detail

    def __str__(self) -> str:
        return f"Job {self.job_id} has no result ({self.code}): {self.detail}"


class ConvergenceWarning(UserWarning):
    """A job has a result that should not be trusted yet."""
