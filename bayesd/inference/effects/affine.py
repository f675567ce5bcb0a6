"""A graph as a sparse affine function of some unknowns, the latents, with coefficients that depend on the others.

What is affine is kept exact. What is not is expanded to first order around a reference point.
"""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.elimination import ranges
from bayesd.compiler.graph.gradient import gradient
from bayesd.compiler.graph.kernels import product, row_cumsum
from bayesd.compiler.graph.layout import FILL, GATHER, RESHAPE, SCATTER, broadcast_to, gather, repeated_scalar, reshape
from bayesd.compiler.graph.linear_algebra import identity, solve_lower
from bayesd.compiler.graph.linearity import is_linear_in, is_product
from bayesd.compiler.graph.node import Node, constant, placeholder, rewrite, toposort
from bayesd.compiler.graph.reductions import TOTAL, total
from bayesd.compiler.graph.rows import cells_of, keys_of, on_rows
from bayesd.compiler.graph.sparse import TableKernel
from bayesd.compiler.sequential.scan import Scan

OFFSET = -1  # the column of terms that hold no latent
_ONE = constant(1)
_MAX_NONZEROS = 20_000_000
SUMS = (ew.add, ew.subtract)
NOT_MONOTONE = (ew.square, ew.absolute, ew.sin, ew.cos)


class NoAffineForm(Exception):
    """The graph has an operation that is not expanded here, or its form would be too large."""


@dataclass(frozen=True, eq=False)
class Nonzeros:
    """Each adds `value * coefficient[at] * (latent[column] - its reference)` to its row. `values` are known."""

    rows: np.ndarray
    columns: np.ndarray
    at: np.ndarray
    values: Node
    coefficient: Node = _ONE

    @cached_property
    def by_row(self) -> np.ndarray:
        return np.argsort(self.rows, kind="stable")

    def scaled_values(self, scale: Node) -> Node:
        return ew.multiply_no_nan(self.values, gather(scale, self.rows))


# A sum of sparse matrices, each with a known scale for its rows. Paths that fork and meet again then share a matrix.
Form = dict[Nonzeros, Node]


def _flat(node: Node) -> Node:
    return repeated_scalar(node) or reshape(node, (node.size,))


def _offsets(node: Node) -> Form:
    rows = np.arange(node.size)
    return {} if _flat(node).equals(0) else {Nonzeros(rows, np.full(node.size, OFFSET), 0 * rows, _flat(node)): _ONE}


def _summed(*forms: Form) -> Form:
    result: Form = {}
    for form in forms:
        for part, scale in form.items():
            result[part] = result[part] + scale if part in result else scale
    return result


def scaled(form: Form, factor: Node) -> Form:
    factor = _flat(factor)
    return {} if factor.equals(0) else {part: ew.multiply_no_nan(scale, factor) for part, scale in form.items()}


def _moved(form: Form, sources: np.ndarray, targets: np.ndarray) -> Form:
    """Add each source row to its target row."""
    result = {}
    for part, scale in form.items():
        ordered = part.rows[part.by_row]
        firsts = np.searchsorted(ordered, sources)
        counts = np.searchsorted(ordered, sources, "right") - firsts
        if counts.sum() > _MAX_NONZEROS:
            raise NoAffineForm
        taken, rows = part.by_row[ranges(firsts, counts)], np.repeat(targets, counts)
        values = part.scaled_values(scale)
        if values.is_constant and values.shape:  # zeros in a design matrix keep the system sparse
            is_kept = values.value[taken] != 0
            taken, rows = taken[is_kept], rows[is_kept]
        if len(taken):
            moved = Nonzeros(rows, part.columns[taken], part.at[taken], _flat(gather(values, taken)), part.coefficient)
            result[moved] = _ONE
    return result


def _spread(form: Form, arg: Node, node: Node) -> Form:
    """The form of an argument, in the rows of its user."""
    return form if arg.size == node.size else _moved(form, np.zeros(node.size, np.int64), np.arange(node.size))


def _partial_sums(node: Node, known: Container[Node], is_split: Callable[[Node], bool]) -> list[Node]:
    """List the nodes of `a + b + c + ...` that are not known yet, shortest first, so that none needs deep recursion."""
    chain = []
    while node not in known:
        chain.append(node)
        if node.op not in SUMS or not is_split(node):
            break
        node = node.args[0]
    return chain[::-1]


class Expansion:
    """`references` has a known node for every unknown, and `columns` the column of each element of the latents."""

    def __init__(self, references: Mapping[Node, Node], columns: Mapping[Node, np.ndarray]) -> None:
        self._references = dict(references)
        self._columns = columns
        self._varying, self._latent = set(references), set(columns)
        self._nonlinear: set[Node] = set()
        self._turning: set[Node] = set()  # linear in something that rises and falls, where no tangent would do
        self._seen = set(references)
        self._forms: dict[Node, Form] = {}
        self._changes: dict[Node, Form] = {}
        self._products: dict[tuple[Node, Node], Node] = {}

    def _classify(self, output: Node) -> None:
        for node in toposort([output], self._seen):
            if node in self._seen:
                continue
            self._seen.add(node)
            if not self._varying.isdisjoint(node.args):
                self._varying.add(node)
                turns = node.op in NOT_MONOTONE and node.args[0].op is not ew.exp
                if turns or any(arg in self._turning and is_linear_in(node, at) for at, arg in enumerate(node.args)):
                    self._turning.add(node)
            if latent := [at for at, arg in enumerate(node.args) if arg in self._latent]:
                self._latent.add(node)
                is_affine = all(is_linear_in(node, at) and node.args[at] not in self._nonlinear for at in latent)
                if not is_affine or (len(latent) > 1 and is_product(node)):
                    self._nonlinear.add(node)

    def has_latents(self, node: Node) -> bool:
        self._classify(node)
        return node in self._latent

    def is_affine(self, node: Node) -> bool:
        self._classify(node)
        return node not in self._nonlinear

    def at_reference(self, node: Node) -> Node:
        order = toposort([node], self._references)
        self._references.update(zip(order, rewrite(order, self._references), strict=True))
        return self._references[node]

    def form(self, node: Node) -> Form:
        """The node's value: exact where it is affine, and otherwise to first order."""
        if node not in self._forms and not self.is_affine(node):
            self._forms[node] = self._expanded(node)
        for part in _partial_sums(node, self._forms, lambda it: it in self._varying):
            self._forms[part] = self._form(part)
        return self._forms[node]

    def _expanded(self, node: Node) -> Form:
        """A scale stays exact around a nonlinear mean, since it may change by orders of magnitude."""
        if node.op is ew.divide and node.args[1] not in self._latent:
            return self._times(_spread(self.form(node.args[0]), node.args[0], node), node.args[1], -1)
        return _summed(self.change(node), _offsets(self.at_reference(node)))

    def _form(self, node: Node) -> Form:
        if node not in self._varying:
            return _offsets(node)
        if node in self._columns:
            rows = np.arange(node.size)
            own = Nonzeros(rows, self._columns[node], 0 * rows, _ONE)
            return _summed({own: _ONE}, _offsets(self._references[node]))
        carriers = self._latent if node in self._latent else self._varying
        moving = [at for at, arg in enumerate(node.args) if arg in carriers]
        if node not in self._latent:
            is_elementwise = node.op not in (product, solve_lower, row_cumsum, TOTAL, SCATTER)
            is_design = node.op is product and len(moving) == 1
            if node.size == 1 or not moving or not is_linear_in(node, moving[0]) or not (is_elementwise or is_design):
                return self._times(_offsets(broadcast_to(1, node.shape)), node)
        if is_product(node) and isinstance(node.op, ew.Elementwise):
            carrier, factor = node.args[moving[0]], node.args[1 - moving[0]]
            form = _spread(self.form(carrier), carrier, node)
            return self._times(form, factor, -1 if node.op is ew.divide else 1)
        if is_product(node):
            return self._matrix_product(node, moving[0], self.form(node.args[moving[0]]), node.args[1 - moving[0]])
        return self._linear(node, [self.form(arg) for arg in node.args])

    def _linear(self, node: Node, forms: list[Form]) -> Form:
        """Apply an operation that is linear in all these arguments together, or its derivative at the reference."""
        op, rows = node.op, np.arange(node.size)
        if isinstance(op, ew.Elementwise):
            pairs = zip(op.partials, forms, strict=True)
            slopes = [partial(node, *node.args) if partial and form else None for partial, form in pairs]
            return _summed(
                *(
                    scaled(_spread(form, arg, node), self.at_reference(ew.add(slope, 0)))
                    for arg, form, slope in zip(node.args, forms, slopes, strict=True)
                    if slope
                )
            )
        if op is RESHAPE or op is FILL:
            return _spread(forms[0], node.args[0], node)
        if op is GATHER:
            return _moved(forms[0], node.detail.positions, rows)
        if op is TOTAL:
            return _moved(forms[0], np.arange(node.args[0].size), np.zeros(node.args[0].size, np.int64))
        if op is SCATTER:
            parts = zip(node.args, forms, node.detail, strict=True)
            return _summed(*(_moved(form, np.arange(arg.size), index.positions) for arg, form, index in parts))
        if op is row_cumsum and node.size * node.shape[1] < _MAX_NONZEROS:
            later, earlier = np.tril_indices(node.shape[1])
            firsts = rows[:: node.shape[1], None]
            return _moved(forms[0], (firsts + earlier).ravel(), (firsts + later).ravel())
        raise NoAffineForm

    def _matrix_product(self, node: Node, position: int, form: Form, other: Node) -> Form:
        """`form` is that of the argument at `position`."""
        (count, width), inner = node.shape, node.args[0].shape[1]
        if count * inner * width > _MAX_NONZEROS:
            raise NoAffineForm
        indices = np.indices((count, inner, width)).reshape(3, -1)
        if node.op is solve_lower:  # the inverse is lower triangular too
            other, indices = solve_lower(other, identity(count)), indices[:, indices[1] <= indices[0]]
        row, middle, column = indices
        places, steps = (row * inner + middle, middle * width + column), np.arange(len(row))
        terms = self._times(_moved(form, places[position], steps), gather(other, places[1 - position]))
        return _moved(terms, steps, row * width + column)

    def _times(self, form: Form, factor: Node, power: int = 1) -> Form:
        """Multiply by a node without latents, or divide by it. What is known in it stays out of the coefficients."""
        factor = _flat(factor)
        source = factor.args[0] if factor.op is RESHAPE else factor
        self._classify(factor)
        if factor not in self._varying:
            return scaled(form, factor**power)
        if factor.shape and source.op in (ew.multiply, ew.divide) and not self._varying.issuperset(source.args):
            second_power = -power if source.op is ew.divide else power
            return self._times(self._times(form, source.args[0], power), source.args[1], second_power)
        positions = np.arange(factor.size)
        if source.op is GATHER and factor.shape:
            source, positions = source.args[0], source.detail.positions
        elif factor.shape and (keys := keys_of([source])) and (cells := cells_of(keys, 0.6 * factor.size)):
            source, positions = on_rows([source], cells.firsts)[0], cells.of_row
        source, result = _flat(source) ** power, {}
        for part, scale in form.items():
            if not source.shape and not part.coefficient.shape:
                at = part.at
                coefficient = self._products.setdefault((part.coefficient, source), part.coefficient * source)
            else:
                own = positions[part.rows] if source.shape else 0
                pairs, at = np.unique(part.at * source.size + own, return_inverse=True)
                coefficient = _flat(
                    gather(part.coefficient, pairs // source.size) * gather(source, pairs % source.size)
                )
            result[Nonzeros(part.rows, part.columns, at, part.values, coefficient)] = scale
        return result

    def change(self, node: Node) -> Form:
        """The node's value less that at the reference, to first order in whatever is not affine in latents."""
        self._classify(node)
        for part in _partial_sums(node, self._changes, self._is_changed_by_parts):
            self._changes[part] = self._change(part)
        return self._changes[node]

    def change_of_total(self, node: Node, long: int) -> Form:
        """Give rows with the same sum as those of `change`, without a row for each element of the node.

        The derivative is taken in reverse mode, back to the first nodes that are shorter than `long`.
        """
        self._classify(node)
        short = {part for part in toposort([node]) if part.size < long}
        inputs = {
            part: placeholder(part.shape) for part in toposort([node], short) if part in short and part in self._varying
        }
        (summed,) = rewrite([total(node)], inputs)
        slopes = rewrite(
            [gradient(summed, given) for given in inputs.values()], {new: old for old, new in inputs.items()}
        )
        return _summed(
            *(scaled(self.change(part), self.at_reference(slope)) for part, slope in zip(inputs, slopes, strict=True))
        )

    def linear_in_changes(self, node: Node, changes: Mapping[Node, Node]) -> Form:
        """Expand a node that is linear in placeholders, which stand for the changes of the keys of `changes`."""
        for changed, change in changes.items():
            self._changes[change] = self.change(changed)
        for kind in (self._seen, self._varying, self._latent, self._nonlinear):
            kind.update(changes.values())
        return self.change(self.at_reference(node))

    def _is_changed_by_parts(self, node: Node) -> bool:
        is_expandable = isinstance(node.op, ew.Elementwise) or node.op in (RESHAPE, FILL, GATHER, SCATTER)
        is_exact = node in self._latent or node in self._turning or not is_expandable
        return node in self._nonlinear or (node in self._varying and not is_exact)

    def _change(self, node: Node) -> Form:
        if node not in self._varying or node.op is ew.stop_gradient:
            return {}
        if not self._is_changed_by_parts(node):
            return _summed(self.form(node), _offsets(-self.at_reference(node)))
        if isinstance(
            node.op, TableKernel
        ):  # its dense form is not afforded, so the data are taken to say nothing through it
            return {}
        if isinstance(node.op, Scan):
            given, rows = self.change(node.args[0]), np.arange(node.size)
            pairs = node.op.group_slopes(node)
            return _summed(*(scaled(_moved(given, form, rows), self.at_reference(slopes)) for slopes, form in pairs))
        if node.op is product:
            return _summed(
                *(
                    self._matrix_product(node, at, self.change(node.args[at]), self.at_reference(node.args[1 - at]))
                    for at in range(2)
                )
            )
        partials = node.op.partials if isinstance(node.op, ew.Elementwise) else node.args
        changes = [self.change(arg) if has else {} for arg, has in zip(node.args, partials, strict=True)]
        return self._linear(node, changes)
