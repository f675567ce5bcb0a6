"""Refuses a model that is too large while it is being built, before its memory is allocated."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from bayesd.core.errors import InputError
from bayesd.core.limits import LIMITS


@dataclass
class Spent:
    nodes: int = 0
    elements: int = 0
    operations: int = 0


_spent: ContextVar[Spent | None] = ContextVar("spent", default=None)
_LIMIT_OF = {"nodes": "max_graph_nodes", "elements": "max_total_elements", "operations": "max_operations"}


@contextmanager
def metered() -> Iterator[Spent]:
    """Apply the limits on a whole model to everything that is built inside this block."""
    spent = Spent()
    token = _spent.set(spent)
    try:
        yield spent
    finally:
        _spent.reset(token)


def charge(shape: tuple[int, ...], operations: int = 0) -> None:
    """Account for an array that is about to be made."""
    size = math.prod(shape)
    if size > LIMITS.max_array_elements:
        raise InputError(
            f"An array of shape {shape} is too large: the limit max_array_elements is {LIMITS.max_array_elements:,}. "
            "Check for a column broadcast against a row."
        )
    spent = _spent.get()
    if spent is None:
        return
    spent.nodes += 1
    spent.elements += size
    spent.operations += operations or size
    for what, limit in _LIMIT_OF.items():
        if getattr(spent, what) > getattr(LIMITS, limit):
            raise InputError(
                f"The model needs more than {getattr(LIMITS, limit):,} {what} (the limit {limit}). "
                "Use fewer or smaller arrays, and write repeated statements as one on an array."
            )
