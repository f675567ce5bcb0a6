"""Rewrites that make a graph cheaper without changing its values. They match operations, never models."""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.kernels import matmul
from bayesd.compiler.graph.layout import GATHER, broadcast_to, concatenate, gather, gather_by, reshape
from bayesd.compiler.graph.linear_form import LinearTerm, linear_form
from bayesd.compiler.graph.node import Node, constant, rewrite, toposort
from bayesd.compiler.graph.reductions import TOTAL, total
from bayesd.compiler.graph.rows import SOURCES, cells_of, is_design_product, keys_of, on_rows
from bayesd.core.matrices import triangular_factor

_MIN_ROWS = 32
_MIN_ROWS_TO_SORT, _ROWS_A_GROUP = 5000, 20
_MAX_COLUMNS = 2000
_MAX_FUSED_COLUMNS = 8


def _weighted(columns: Sequence[np.ndarray], coefficients: Sequence[Node]) -> Node:
    return reduce(
        ew.add, (constant(column) * coefficient for column, coefficient in zip(columns, coefficients, strict=True))
    )


def _times_coefficients(matrix: np.ndarray, terms: Sequence[LinearTerm]) -> Node:
    """Multiply the terms' coefficients by a matrix whose columns are in the same order as the terms' columns."""
    if matrix.shape[1] > _MAX_FUSED_COLUMNS:
        return matmul(constant(matrix), concatenate([term.coefficient for term in terms]))
    return _weighted(list(matrix.T), [single.coefficient for term in terms for single in term.one_by_one()])


@np.errstate(all="ignore")
def reduced_residuals(residuals: Node) -> list[Node] | None:
    """Give shorter arrays with the same sum of squares. QR leaves one row for each column in each group."""
    count, terms = residuals.size, linear_form(residuals)
    if terms is None or not all(np.isfinite(term.columns).all() for term in terms):
        return None
    grouped, shared = ([term for term in terms if term.is_grouped == kind] for kind in (True, False))
    blocks = [term.columns for term in shared]
    if sum(block.shape[1] for block in blocks) > min(count / 2, _MAX_COLUMNS):
        return None
    parts = []
    if grouped:
        coefficients = [term.coefficient for term in grouped]
        keys = keys_of(coefficients)
        if not keys or not (cells := cells_of(keys, count / (1.5 * len(grouped)))):
            return None
        coefficients = on_rows(coefficients, cells.firsts)
        singles = [column for term in grouped + shared for column in term.columns.T]
        columns = np.array([np.broadcast_to(column, count) for column in singles])
        # Modified Gram-Schmidt, in all cells at once.
        for at in range(len(grouped)):
            lengths = np.sqrt(np.bincount(cells.of_row, np.square(columns[at])))
            unit = columns[at] / np.where(lengths > 0, lengths, 1)[cells.of_row]
            along = [lengths]
            for column in columns[at + 1 :]:
                along.append(np.bincount(cells.of_row, unit * column))
                column -= unit * along[-1][cells.of_row]
            remaining = len(grouped) - at
            row = _weighted(along[:remaining], coefficients[at:])
            row = row + _times_coefficients(np.array(along[remaining:]).T, shared) if shared else row
            parts.append(row)
        blocks = [columns[len(grouped) :].T]
    return [*parts, _times_coefficients(triangular_factor(blocks, count), shared)] if shared else parts


def sufficient_statistics(node: Node) -> Node | None:
    """Reduce the sum of squares of a linear predictor."""
    if node.op is not TOTAL or (squares := node.args[0]).size < _MIN_ROWS:
        return None
    parts = reduced_residuals(squares.args[0]) if squares.op is ew.square else None
    return sum((total(ew.square(part)) for part in parts), constant(0)) if parts else None


def split_by_condition(node: Node) -> Node | None:
    """Where the data choose between two expressions, as censoring does, compute each only in its own rows."""
    if node.op is not TOTAL or (chosen := node.args[0]).op is not ew.where or chosen.size < _MIN_ROWS:
        return None
    if not chosen.args[0].is_constant or chosen.args[0].size != chosen.size:
        return None
    holds, result = chosen.args[0].value.ravel() != 0, constant(0)
    for branch, rows in zip(chosen.args[1:], map(np.flatnonzero, (holds, ~holds)), strict=True):
        if len(rows):
            part = total(broadcast_to(on_rows([branch], rows)[0], rows.shape))
            result = result + optimize(part, [split_by_condition])
    return result


def merged_rows(node: Node) -> Node | None:
    """Compute identical rows once, and weight them by their count."""
    if node.op is not TOTAL or node.args[0].size < _MIN_ROWS:
        return None
    keys = keys_of(node.args)
    if not keys or not (cells := cells_of(keys, 0.6 * node.args[0].size)):
        return None
    return total(broadcast_to(on_rows(node.args, cells.firsts)[0], cells.firsts.shape) * np.bincount(cells.of_row))


def sorted_by_group(output: Node) -> Node:
    """Put the rows of each group together, so that the gradient adds them up in registers.

    All totals over the same groups are sorted at once, since they may share their work.
    """
    together: dict[object, tuple[np.ndarray, list[Node]]] = {}
    for node in toposort([output]):
        if node.op is TOTAL and node.args[0].size >= _MIN_ROWS_TO_SORT and keys_of(node.args):
            gathers = (it for it in toposort(node.args, SOURCES) if it.op is GATHER)
            picks = [it for it in gathers if _ROWS_A_GROUP < _ROWS_A_GROUP * it.args[0].size < it.size]
            if picks and all((np.diff(pick.detail.positions) < 0).any() for pick in picks):
                index = min(picks, key=lambda pick: pick.args[0].size).detail
                together.setdefault(index.key, (index.positions, []))[1].append(node)
    replaced: dict[Node, Node] = {}
    for groups, totals in together.values():
        rows = on_rows([node.args[0] for node in totals], np.argsort(groups, kind="stable"))
        replaced.update(zip(totals, map(total, rows), strict=True))
    return rewrite([output], replaced)[0]


def fused_columns(node: Node) -> Node | None:
    """Fuse a narrow matrix-vector product into the loop that uses it, which saves two separate passes."""
    if not is_design_product(node) or node.args[1].size > _MAX_FUSED_COLUMNS:
        return None
    matrix, vector = node.args
    columns = list(np.ascontiguousarray(matrix.value.T))
    sums = _weighted(columns, [gather(vector, at) for at in range(vector.size)])
    return reshape(broadcast_to(sums, (node.size,)), node.shape)


def before_gather(node: Node) -> Node | None:
    """Rewrite `f(a[index])` as `f(a)[index]` where `a` is much shorter than the index."""
    if not isinstance(node.op, ew.Elementwise):
        return None
    picked = [arg for arg in node.args if arg.size > 1]
    if not picked or any(arg.op is not GATHER or 2 * arg.args[0].size > arg.size for arg in picked):
        return None
    index, size = picked[0].detail, picked[0].args[0].size
    if any(arg.args[0].size != size or (arg.detail is not index and arg.detail.key != index.key) for arg in picked):
        return None
    if len(np.unique(index.positions)) < size:  # an element that no row picks may be outside the function's domain
        return None
    return gather_by(
        node.op(*(reshape(arg.args[0], (size,)) if arg.size > 1 else arg for arg in node.args)), index, node.shape
    )


Rule = Callable[[Node], Node | None]
RULES: tuple[Rule, ...] = (split_by_condition, sufficient_statistics, merged_rows, fused_columns, before_gather)


def optimize(output: Node, rules: Sequence[Rule] = RULES) -> Node:
    with np.errstate(all="ignore"):
        for rule in rules:
            (output,) = rewrite([output], {}, lambda node, rule=rule: rule(node) or node)  # type: ignore[misc]
    return sorted_by_group(output) if rules is RULES else output
