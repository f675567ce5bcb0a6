"""A loss written as an expression in `theta`."""

import numpy as np

from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.budget import metered
from bayesd.compiler.graph.node import Node, placeholder, toposort
from bayesd.compiler.graph.program import Program
from bayesd.compiler.language.data import Table
from bayesd.compiler.language.expressions import Evaluator
from bayesd.compiler.language.parser import one_expression
from bayesd.compiler.language.syntax import Expression
from bayesd.compiler.language.values import plain
from bayesd.core.errors import InputError
from bayesd.exact.univariate.continuous import sign_changes
from bayesd.exact.univariate.scalar import Elementwise, Expectation, Integrand
from bayesd.execution.deadline import Deadline, estimated_seconds

MAX_BREAKS = 200
_COMPARING = (ew.less, ew.less_equal, ew.equal, ew.not_equal, ew.minimum, ew.maximum)
_SPECIAL_AT_ZERO = (ew.absolute, ew.square, ew.power, ew.sqrt, ew.log, ew.log2, ew.log10, ew.inv_logit, ew.tanh)


def _lowered(expression: Expression, theta: Node) -> Node:
    scope = Evaluator(Table({}))
    scope.values["theta"] = plain(theta)
    node = scope.evaluate(expression).node
    if node.shape:
        raise InputError(f"A loss is one number, but this has shape {node.shape}. Add it up with `sum`.")
    return node


def _switches(loss: Node) -> list[Node]:
    """The loss is smooth except where one of these is zero. Inner ones come first."""
    found = []
    for node in toposort([loss]):
        if node.op in _COMPARING:
            found.append(node.args[0] - node.args[1])
        elif node.op in _SPECIAL_AT_ZERO or node.op is ew.divide:
            found.append(node.args[node.op is ew.divide])
    return [node for node in dict.fromkeys(found) if not node.is_constant]


def loss_from(text: str, pointer: str, deadline: Deadline) -> Integrand | Expectation:
    """A loss that does not depend on `theta` is its own expectation."""
    theta = placeholder(())
    deadline.is_over()
    try:
        with metered(), one_expression(text, pointer) as expression:
            loss = _lowered(expression, theta)
    except InputError as error:
        error.message = error.message.replace(
            "is not in the data and the model does not define it.", "is unknown: a loss can use only `theta`."
        ).removesuffix(" Add it to one of them.")
        raise
    if loss.is_constant:
        return Expectation(float(loss.value))

    def element_of(node: Node, at: int) -> Elementwise:
        program = Program([theta], [node])

        def evaluate(x: np.ndarray) -> np.ndarray:
            deadline.is_over()
            deadline.expect(estimated_seconds(len(program), program.operations * len(x)))
            return program.batch(x)[0].reshape(len(x), node.size)[:, at] if len(x) else x

        return evaluate

    def breaks(grid: np.ndarray) -> np.ndarray:
        found = np.empty(0)
        for switch in _switches(loss):
            for at in range(switch.size):
                # With the inner breaks in the grid, a window such as abs(theta - 1) < 1e-6 is not stepped over.
                found = np.union1d(found, sign_changes(element_of(switch, at), np.union1d(grid, found)))
                if len(found) > MAX_BREAKS:
                    raise InputError(f"This loss has over {MAX_BREAKS} jumps and kinks. Smooth it.", pointer=pointer)
        return found

    return Integrand(element_of(loss, 0), breaks)
