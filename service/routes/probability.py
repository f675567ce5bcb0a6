"""Bayes' rule, tables, distributions and decisions."""

from typing import Any

from service.operations import Operation

OPERATIONS: list[Operation[Any]] = []
