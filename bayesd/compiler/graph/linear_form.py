"""Expresses an array as a linear predictor: known columns times coefficients that are constant overall or by group."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.layout import GATHER, RESHAPE, gather, repeated_scalar, reshape
from bayesd.compiler.graph.node import Node, constant, toposort
from bayesd.compiler.graph.rows import SOURCES, is_design_product

_MAX_TERMS = 200
_MAX_GROUPED = 12


class LinearTerm(NamedTuple):
    """`columns @ coefficient`.

    A group-level coefficient has a value in each row, and multiplies its column elementwise.
    """

    columns: np.ndarray  # (rows or 1, count)
    coefficient: Node
    is_grouped: bool = False

    def one_by_one(self) -> list[LinearTerm]:
        if self.columns.shape[1] == 1:
            return [self]
        return [LinearTerm(self.columns[:, [at]], gather(self.coefficient, at)) for at in range(self.columns.shape[1])]

    def times(self, other: LinearTerm) -> LinearTerm:
        is_grouped = self.is_grouped or other.is_grouped
        return LinearTerm(self.columns * other.columns, self.coefficient * other.coefficient, is_grouped)


@dataclass
class _Form:
    terms: list[LinearTerm]
    is_known: bool = False
    has_columns: bool = True  # if not, any function of it is again one coefficient


_ONES = np.ones((1, 1))


def _coefficient(node: Node) -> _Form:
    scalar = repeated_scalar(node)
    return _Form([LinearTerm(_ONES, scalar or reshape(node, (node.size,)), scalar is None)], has_columns=False)


def _product(left: list[LinearTerm], right: list[LinearTerm]) -> list[LinearTerm] | None:
    """A sum is only multiplied by a single term, since expanding a product of sums could lose digits."""
    left, right = (left, right) if len(right) == 1 and right[0].columns.shape[1] == 1 else (right, left)
    if len(right) > 1 or right[0].columns.shape[1] > 1:
        return None
    if right[0].is_grouped:
        if sum(term.columns.shape[1] for term in left) > _MAX_GROUPED:
            return None
        left = [single for term in left for single in term.one_by_one()]
    return [term.times(right[0]) for term in left]


def _combined(node: Node, forms: list[_Form]) -> list[LinearTerm] | None:
    first, last = forms[0].terms, forms[-1].terms
    negated = [term._replace(columns=-term.columns) for term in last] if node.op in (ew.negative, ew.subtract) else []
    if node.op is ew.negative:
        return negated
    if node.op is ew.add or node.op is ew.subtract:
        return first + (negated or last)
    if node.op is ew.multiply:
        return _product(first, last)
    if node.op is ew.divide and (forms[1].is_known or not forms[1].has_columns):
        return _product(first, [last[0]._replace(columns=1 / last[0].columns, coefficient=1 / last[0].coefficient)])
    return None


def linear_form(output: Node) -> list[LinearTerm] | None:
    forms: dict[Node, _Form] = {}
    for node in toposort([output], SOURCES):
        if repeated_scalar(node) or node.op is GATHER:
            forms[node] = _coefficient(node)
        elif node.is_constant:
            forms[node] = _Form([LinearTerm(node.value.reshape(-1, 1), constant(1))], is_known=True)
        elif is_design_product(node):
            matrix, vector = node.args
            forms[node] = _Form([LinearTerm(matrix.value, reshape(vector, (vector.size,) if vector.size > 1 else ()))])
        elif node in SOURCES:
            return None
        elif node.op is RESHAPE:
            forms[node] = forms[node.args[0]]
        else:
            given = [forms[arg] for arg in node.args]
            if not any(form.has_columns for form in given):
                forms[node] = _coefficient(node)
            elif (terms := _combined(node, given)) and len(terms) <= _MAX_TERMS:
                forms[node] = _Form(terms)
            else:
                return None
    terms = forms[output].terms
    return terms if sum(term.is_grouped for term in terms) <= _MAX_GROUPED else None
