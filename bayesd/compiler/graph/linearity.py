"""Which operations are linear in which of their arguments."""

from collections.abc import Iterable, Sequence

from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.kernels import product, row_cumsum
from bayesd.compiler.graph.layout import FILL, GATHER, RESHAPE, SCATTER
from bayesd.compiler.graph.linear_algebra import solve_lower
from bayesd.compiler.graph.node import Node, toposort
from bayesd.compiler.graph.reductions import TOTAL

_PRODUCTS = (ew.multiply, ew.multiply_no_nan)


def is_linear_in(node: Node, position: int) -> bool:
    """Whether the node is linear in this argument while the others are held fixed."""
    op = node.op
    if op in (ew.divide, solve_lower):
        return position == (op is solve_lower)
    if op is ew.where:
        return position > 0 and node.args[0].is_constant
    linear = RESHAPE, FILL, GATHER, SCATTER, TOTAL, row_cumsum, ew.add, ew.subtract, ew.negative
    return is_product(node) or op in linear


def is_product(node: Node) -> bool:
    """Whether one argument scales the other."""
    return node.op in (*_PRODUCTS, ew.divide, product, solve_lower)


def is_affine_in(outputs: Sequence[Node], inputs: Iterable[Node]) -> bool:
    """Whether the outputs are affine in all these inputs together."""
    dependent = set(inputs)
    for node in toposort(outputs):
        if positions := [at for at, arg in enumerate(node.args) if arg in dependent]:
            dependent.add(node)
            if not all(is_linear_in(node, at) for at in positions) or (len(positions) > 1 and is_product(node)):
                return False
    return True
