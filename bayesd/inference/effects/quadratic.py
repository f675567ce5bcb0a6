"""A quadratic log density of the latents, from sparse affine forms, as the entries of a sparse system."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import sparse

from bayesd.compiler.graph.elimination import minimum_degree
from bayesd.compiler.graph.kernels import matmul
from bayesd.compiler.graph.layout import Index, broadcast_to, concatenate, gather, scatter
from bayesd.compiler.graph.node import Node, constant, eliminate_common_subexpressions, mutable_input
from bayesd.compiler.graph.program import Program
from bayesd.compiler.graph.sparse import SparseGaussian
from bayesd.execution.jit import compiled
from bayesd.inference.effects.affine import OFFSET, Form, NoAffineForm

_MAX_GRAM_PRODUCTS = 3e8  # about a second, for each move of the reference
_PRODUCTS_AT_ONCE = 4e6
_DENSE_SHARE = 1 / 8  # of the entries: a vector pass over all is then quicker than picking those out
_MAX_DENSE_PAIRS = 32  # each has code of its own
_MIN_CROWD = 12  # of terms in one entry, from which a row of a matrix product sums them quicker


@dataclass
class Expanded:
    """One statement's log density: minus half the sum of the squared `residuals`, plus the sum of the `linear` rows."""

    residuals: list[Form]
    linear: Form = field(default_factory=dict)
    is_coupled: bool = True  # if not, each latent sees the others as fixed at their reference


@compiled
def _gram_entries(
    cells: np.ndarray,
    columns: np.ndarray,
    order: np.ndarray,
    ends: np.ndarray,
    starts: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
) -> np.ndarray:
    entries, row, at = np.empty(len(left)), np.zeros(len(starts)), 0
    while at < len(left):
        column = left[at]
        for entry in range(starts[column], starts[column + 1]):
            for other in range(order[entry], ends[entry]):
                row[np.uint64(columns[other])] += cells[order[entry]] * cells[other]
        while at < len(left) and left[at] == column:
            entries[at], at = row[right[at]], at + 1
        for entry in range(starts[column], starts[column + 1]):
            for other in range(order[entry], ends[entry]):
                row[np.uint64(columns[other])] = 0
    return entries


def _numbered(parts: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Give the distinct keys, and the position of each among them, in less memory than `np.unique` takes."""
    keys = np.concatenate([np.empty(0, int), *parts])
    ordered = np.sort(keys)
    ordered = np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]])
    return ordered, np.searchsorted(ordered, keys)


class _Design:
    """Forms as the rows of one matrix, with a column for each latent under each coefficient in each form."""

    def __init__(self, forms: Sequence[Form], size: int, first_of: dict[Node, int]) -> None:
        parts = [(number, part, scale) for number, form in enumerate(forms) for part, scale in form.items()]
        shape = (len(forms) or 1, sum(node.size for node in first_of) or 1, size + 1)
        keys = (
            np.ravel_multi_index((number, first_of[part.coefficient] + part.at, part.columns % (size + 1)), shape)
            for number, part, _ in parts
        )
        distinct, self.columns = _numbered(keys)
        self.form, self.coefficient, self.latent = np.unravel_index(distinct, shape)
        values = [broadcast_to(part.scaled_values(scale), part.rows.shape) for _, part, scale in parts]
        self._values = Program([], eliminate_common_subexpressions(values))

    def values(self) -> np.ndarray:
        values = np.concatenate([[], *self._values()])
        values[~np.isfinite(values)] = 0
        return values


class _SquaredDesign(_Design):
    """A design whose X'X is wanted. Only that needs its sparsity pattern, which takes much memory."""

    def __init__(self, forms: Sequence[Form], size: int, first_of: dict[Node, int]) -> None:
        super().__init__(forms, size, first_of)
        heights = np.cumsum([0, *(max((part.rows.max() + 1 for part in form), default=0) for form in forms)])
        self._shape = height, width = heights[-1], len(self.latent)
        parts = [(heights[number], part.rows) for number, form in enumerate(forms) for part in form]
        columns = np.split(self.columns, np.cumsum([len(rows) for _, rows in parts], dtype=int))
        cells, self._cell_of = _numbered(
            (first + rows) * width + own for (first, rows), own in zip(parts, columns, strict=False)
        )
        self._pattern = cells % max(width, 1), np.searchsorted(cells, np.arange(height + 1) * width)

    def pairs(self, size: int, is_coupled: np.ndarray, most: float) -> tuple[np.ndarray, np.ndarray]:
        """Give the columns of the entries of X'X that are needed, on or above its diagonal.

        They are found some columns at a time, so that too many are noticed before they fill the memory.
        """
        pattern = sparse.csr_array((np.ones(len(self._pattern[0])), *self._pattern), self._shape)
        transposed = pattern.T.tocsr()
        products = np.cumsum(transposed @ np.diff(pattern.indptr))
        if products[-1:].sum() > _MAX_GRAM_PRODUCTS:
            raise NoAffineForm
        starts = np.flatnonzero(np.diff(products // _PRODUCTS_AT_ONCE, prepend=-1))
        found, count = [np.empty((2, 0), np.int64)], 0
        for start, stop in pairwise([*starts, len(products)]):
            left, right = (transposed[start:stop] @ pattern).tocoo().coords
            left = left + start
            rows, columns = self.latent[left], self.latent[right]
            is_needed = is_coupled[left] | (np.maximum(rows, columns) == size) | (rows == columns)
            found.append(np.array([left, right])[:, (left <= right) & (np.minimum(rows, columns) < size) & is_needed])
            if (count := count + found[-1].shape[1]) > most:
                raise NoAffineForm
        left, right = np.hstack(found)
        return left, right

    @cached_property
    def _cells_by_column(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Give the cells in the order of columns, where the row of each ends, and where each column starts."""
        columns, row_starts = self._pattern
        order = np.argsort(columns, kind="stable")
        ends = np.repeat(row_starts[1:], np.diff(row_starts))[order]
        return order, ends, np.searchsorted(columns[order], np.arange(self._shape[1] + 1))

    def gram(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Give these entries of X'X, on or above its diagonal and in the order of `left`."""
        cells = np.bincount(self._cell_of, self.values()).astype(float, copy=False)
        return _gram_entries(cells, self._pattern[0], *self._cells_by_column, left, right)


class Quadratic:
    """`gaussian` is the density of the latents less their reference. Call `refresh` when the reference has moved.

    Sums over the rows of the data are made in `refresh`, so that a gradient pays only for their coefficients.
    """

    def __init__(self, terms: Sequence[Expanded], size: int, max_work: float) -> None:
        residuals = [form for term in terms for form in term.residuals]
        linear = [{p: scale for p, scale in term.linear.items() if (p.columns != OFFSET).any()} for term in terms]
        coefficients = list(
            dict.fromkeys([constant(1), *(part.coefficient for form in residuals + linear for part in form)])
        )
        first_of = dict(zip(coefficients, np.cumsum([0, *(node.size for node in coefficients)]).tolist(), strict=False))
        squared = self._squared = _SquaredDesign(residuals, size, first_of)
        summed = self._summed = _Design(linear, size, first_of)

        is_coupled = np.array([term.is_coupled for term in terms for _ in term.residuals])[squared.form]
        left, right = squared.pairs(size, is_coupled, max_work)
        rows, columns = squared.latent[left], squared.latent[right]
        is_side = np.maximum(rows, columns) == size
        elimination = minimum_degree(size, rows[~is_side], columns[~is_side], max_work - len(rows), may_fill=True)
        if elimination is None:
            raise NoAffineForm
        self.rank = elimination.rank[:-1]
        self._pairs = left, right
        self._signs = np.where(is_side, -1, 1 + ((rows == columns) & (left != right)))
        self._slopes = np.flatnonzero(summed.latent < size)

        rows, columns = np.append(rows, summed.latent[self._slopes]), np.append(columns, [size] * len(self._slopes))
        positions = elimination.positions(elimination.rank[rows], elimination.rank[columns.astype(int)])
        first = np.append(squared.coefficient[left], summed.coefficient[self._slopes])
        second = np.append(squared.coefficient[right], np.zeros(len(self._slopes), int))
        entries = self._assembled(concatenate(coefficients), first, second, positions, len(elimination.rows))
        self.gaussian = SparseGaussian(entries, elimination)

    def _assembled(
        self, coefficients: Node, first: np.ndarray, second: np.ndarray, positions: np.ndarray, count: int
    ) -> Node:
        """The entries, where each term adds its weight times two coefficients to its position."""
        keys = np.minimum(first, second) * coefficients.size + np.maximum(first, second)
        pairs, pair_of, uses = np.unique(keys, return_inverse=True, return_counts=True)
        products = gather(coefficients, pairs // coefficients.size) * gather(coefficients, pairs % coefficients.size)
        entries = broadcast_to(0, (count,))
        # Each mutable input, with its terms and their places.
        self._weights: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

        def weights_of(terms: np.ndarray, places: np.ndarray, shape: tuple[int, ...]) -> Node:
            weights = mutable_input(shape)
            self._weights.append((weights.detail.reshape(-1), terms, places))
            return weights

        is_dense = (uses > _DENSE_SHARE * count) & (np.argsort(np.argsort(-uses, kind="stable")) < _MAX_DENSE_PAIRS)
        for pair in np.flatnonzero(is_dense):
            terms = np.flatnonzero(pair_of == pair)
            entries = entries + weights_of(terms, positions[terms], (count,)) * gather(products, int(pair))
        is_left = ~is_dense[pair_of]
        is_crowded = np.bincount(positions[is_left], minlength=count) > max(_DENSE_SHARE * len(pairs), _MIN_CROWD)
        if len(terms := np.flatnonzero(is_left & is_crowded[positions])):
            crowded, rows = np.unique(positions[terms], return_inverse=True)
            weights = weights_of(terms, rows * len(pairs) + pair_of[terms], (len(crowded), len(pairs)))
            entries = entries + scatter([(matmul(weights, products), Index(crowded))], (count,))
        if len(terms := np.flatnonzero(is_left & ~is_crowded[positions])):
            cells, places = np.unique(pair_of[terms] * count + positions[terms], return_inverse=True)
            weighted = weights_of(terms, places, cells.shape) * gather(products, cells // count)
            entries = entries + scatter([(weighted, Index(cells % count))], (count,))
        return entries

    def refresh(self) -> None:
        squares = self._squared.gram(*self._pairs) * self._signs
        slopes = np.bincount(self._summed.columns, self._summed.values())[self._slopes]
        values = np.append(squares, slopes)
        for weights, terms, places in self._weights:
            weights[:] = np.bincount(places, values[terms], len(weights))
