"""Every route that is answered at once, by its path."""

from typing import Any

from service.operations import Operation
from service.routes import conjugate, gaussian, models, probability

_TABLES: list[Any] = [conjugate.OPERATIONS, probability.OPERATIONS, gaussian.OPERATIONS, models.OPERATIONS]
OPERATIONS: dict[str, Operation[Any]] = {operation.path: operation for table in _TABLES for operation in table}
