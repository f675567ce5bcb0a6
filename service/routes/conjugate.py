"""Conjugate updates and comparisons of arms."""

from typing import Any

from service.operations import Operation

OPERATIONS: list[Operation[Any]] = []
