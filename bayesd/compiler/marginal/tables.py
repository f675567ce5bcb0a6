"""Discrete unknowns by number, and tables over sets of them."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from bayesd.compiler.graph.elimination import ranges
from bayesd.compiler.graph.node import Node
from bayesd.compiler.model.model import Parameter
from bayesd.core.limits import LIMITS


class TooManyTerms(Exception):
    """A sum over discrete unknowns would pass the limit max_summed_terms."""


def check_terms(terms: float) -> None:
    if terms > LIMITS.max_summed_terms:
        raise TooManyTerms


class Variables:
    """Each free element of a discrete unknown has a number. The number -1 stands for none, and has one value."""

    def __init__(self) -> None:
        self.numbers: dict[Node, np.ndarray] = {}  # of each element, flat
        self.parameters: dict[Node, Parameter] = {}
        self.counts = np.ones(1, np.int64)  # of values

    def __len__(self) -> int:
        return len(self.counts) - 1

    def add(self, parameter: Parameter) -> None:
        is_free = parameter.is_free.ravel()
        self.numbers[parameter.node] = np.where(is_free, len(self) + np.cumsum(is_free) - 1, -1)
        self.parameters[parameter.node] = parameter
        self.counts = np.concatenate([self.counts[:-1], np.full(is_free.sum(), len(parameter.values)), [1]])


class Tables:
    """A table for each row of `scopes`, with an entry for each joint value of its variables, the first running fastest.

    The entries of all tables lie end to end.
    """

    def __init__(self, scopes: np.ndarray, counts: np.ndarray) -> None:
        check_terms(counts.prod(axis=1, dtype=float).sum())
        self.scopes, self.counts = scopes, counts
        self.sizes = counts.prod(axis=1)
        self.strides = counts.cumprod(axis=1) // counts
        self.starts = np.append(0, np.cumsum(self.sizes))
        self.size = int(self.starts[-1])

    @cached_property
    def owners(self) -> np.ndarray:
        """Give the table of each entry."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def choices(self, entries: np.ndarray, variables: np.ndarray) -> np.ndarray:
        """Say which of its values each variable has at its entry; the first, if it is not in that table."""
        owners, found = self.owners[entries], np.zeros(len(entries), np.int64)
        within = entries - self.starts[owners]
        for scope, strides, counts in zip(self.scopes.T, self.strides.T, self.counts.T, strict=True):
            found += np.where(scope[owners] == variables, within // strides[owners] % counts[owners], 0)
        return found

    def projected(self, hosts: np.ndarray, parts: Tables) -> tuple[np.ndarray, np.ndarray]:
        """Each of `parts` lies within the table that `hosts` names, unless that is -1. Give the matching entries."""
        hosted = np.flatnonzero(hosts >= 0)
        sizes = self.sizes[hosts[hosted]]
        check_terms(sizes.sum())
        entries, owners = ranges(self.starts[hosts[hosted]], sizes), np.repeat(hosted, sizes)
        matches = parts.starts[owners]
        for scope, strides in zip(parts.scopes.T, parts.strides.T, strict=True):
            matches = matches + self.choices(entries, scope[owners]) * strides[owners]
        return entries, matches
