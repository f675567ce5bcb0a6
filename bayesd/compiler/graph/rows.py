"""Treats an elementwise expression as a table: finds what varies between rows, and evaluates a subset of the rows."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesd.compiler.graph.elementwise import Elementwise
from bayesd.compiler.graph.kernels import product
from bayesd.compiler.graph.layout import GATHER, RESHAPE, broadcast_to, gather, repeated_scalar, reshape
from bayesd.compiler.graph.node import Node, constant, toposort


class Cells(NamedTuple):
    """A partition of the rows into cells of identical rows."""

    firsts: np.ndarray  # one representative row of each cell
    of_row: np.ndarray


def is_design_product(node: Node) -> bool:
    """Whether this is a known matrix times a vector."""
    return node.op is product and node.args[0].is_constant and node.shape[1] == 1


class _Sources:
    """Tells `toposort` to stop at the nodes that are not computed row by row."""

    def __contains__(self, node: object) -> bool:
        assert isinstance(node, Node)
        return node.size == 1 or not (isinstance(node.op, Elementwise) or node.op is RESHAPE)


SOURCES = _Sources()


def keys_of(nodes: Sequence[Node]) -> list[np.ndarray] | None:
    """Key columns: rows that agree in all of them have the same values. None if every row may differ."""
    keys = []
    for node in toposort(nodes, SOURCES):
        if node not in SOURCES or repeated_scalar(node):
            continue
        if node.is_constant:
            keys.append(node.value.ravel())
        elif node.op is GATHER:
            keys.append(node.detail.positions)
        elif is_design_product(node):
            keys.extend(node.args[0].value.T)
        else:
            return None
    return keys


def _hashes(keys: Sequence[np.ndarray], rows: np.ndarray | slice) -> np.ndarray:
    hashes = np.zeros(1, np.uint64)
    for key in keys:
        hashes = (hashes ^ np.ascontiguousarray(key[rows]).view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
    return hashes


def cells_of(keys: Sequence[np.ndarray], most: float) -> Cells | None:
    """Group the rows by their keys.

    None if there would be more than `most` cells, which must be well below the number of rows.
    """
    count = len(keys[0])
    if count > 1000:
        # If rows were often repeated, a sample of this size would hold dozens of duplicates.
        sample = np.random.default_rng(0).choice(count, int(10 * math.sqrt(count)), replace=False)
        if len(np.unique(_hashes(keys, sample))) > len(sample) - 5:
            return None
    _, firsts, of_row = np.unique(_hashes(keys, slice(None)), return_index=True, return_inverse=True)
    if len(firsts) > most or not all(np.array_equal(key[firsts][of_row], key, equal_nan=True) for key in keys):
        return None
    order = np.lexsort([key[firsts] for key in keys[::-1]])  # so that groups are read in their order
    return Cells(firsts[order], np.argsort(order)[of_row])


def on_rows(nodes: Sequence[Node], rows: np.ndarray) -> list[Node]:
    """The nodes' elements at these flat positions, without computing the others. Scalars stay scalars."""
    new: dict[Node, Node] = {}
    for node in toposort(nodes, SOURCES):
        if scalar := repeated_scalar(node):
            new[node] = scalar
        elif node.op is RESHAPE:
            new[node] = new[node.args[0]]
        elif isinstance(node.op, Elementwise):
            new[node] = node.op(*(new[arg] for arg in node.args))
        elif is_design_product(node):
            new[node] = reshape(product(constant(node.args[0].value[rows]), node.args[1]), rows.shape)
        else:
            new[node] = gather(node, rows)
    return [new[node] for node in nodes]


def rows_of(node: Node, rows: np.ndarray) -> Node:
    """Give `node[rows]`, without computing its other rows."""
    if node.is_constant:
        return constant(node.value[rows])
    width, shape = node.size // node.shape[0], (len(rows), *node.shape[1:])
    (picked,) = on_rows([node], (rows[:, None] * width + np.arange(width)).ravel())
    return reshape(picked, shape) if picked.shape else broadcast_to(picked, shape)
