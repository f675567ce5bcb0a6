"""Fast paths: cheaper forms that are accurate for ordinary arguments.

Native code uses them, and checks that they held.
"""

from collections.abc import Callable

from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.layout import broadcast_to
from bayesd.compiler.graph.low_rank import in_subspace, whitened_residuals
from bayesd.compiler.graph.node import Node, constant, rewrite, toposort
from bayesd.compiler.graph.reductions import total
from bayesd.compiler.graph.rewrites import optimize

_MIN_SIZE = 1000  # a shortcut that fails once costs a second compilation, which fewer elements would not repay
QuickForm = Callable[..., tuple[Node, Node]]  # returns the value, and where it is not accurate enough
_QUICK_FORMS: dict[object, QuickForm] = {}


def shortcut(quick: QuickForm) -> Callable[..., Node]:
    """Return a function of `(general, *arguments)`, whose value and derivatives are those of `general`."""
    partials = (lambda y, *_: 1, *[None] * quick.__code__.co_argcount)
    marker = ew.Elementwise(quick.__name__, lambda general, *_: general, lambda general, *_: general, partials)
    _QUICK_FORMS[marker] = quick
    return lambda general, *args: (
        marker(general, *args) if general.size >= _MIN_SIZE and not general.is_constant else general
    )


def with_shortcuts(output: Node) -> tuple[Node, Node] | None:
    """The output with its fast paths, and the number of elements for which they fail. None if it has no fast path."""
    order = toposort([output])
    if not any((node.op in _QUICK_FORMS and node.size >= _MIN_SIZE) or whitened_residuals(node) for node in order):
        return None
    failures: dict[Node, Node] = {}

    def taken(node: Node) -> Node:
        if node.op in _QUICK_FORMS:
            value, fails = _QUICK_FORMS[node.op](*node.args[1:])
        elif (white := whitened_residuals(node)) and (found := in_subspace(white)):
            value, fails = found
        else:
            return node
        failures[fails] = total(fails)
        return broadcast_to(value, node.shape)

    (quick,) = rewrite([output], {}, taken)
    return (optimize(quick), sum(failures.values(), constant(0))) if failures else None
