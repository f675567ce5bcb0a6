"""The closed form of a small linear system with constant coefficients, by scaling and squaring."""

import numpy as np

from bayesd.compiler.graph.gradient import push_forward
from bayesd.compiler.graph.linearity import is_affine_in
from bayesd.compiler.graph.node import Node, constant, inputs_of, rewrite
from bayesd.compiler.sequential.step import Rates, RowStep

_SQUARINGS = 32  # enough for a rate times an interval of 8e9
_PLAIN_SQUARINGS = 6  # the last ones are of the exponential itself, which keeps the digits of a long decay
_MAX_PRODUCTS = 12  # in one squaring; a larger system is quicker to integrate

Matrix = dict[tuple[int, int], Node]


def _plus(*matrices: Matrix) -> Matrix:
    result: Matrix = {}
    for matrix in matrices:
        for at, entry in matrix.items():
            result[at] = result[at] + entry if at in result else entry
    return result


def _times(left: Matrix, right: Matrix) -> Matrix:
    return _plus(*({(i, k): a * b} for (i, j), a in left.items() for (middle, k), b in right.items() if middle == j))


def _scaled(matrix: Matrix, factor: Node | float) -> Matrix:
    return {at: entry * factor for at, entry in matrix.items()}


def closed_form(rates: Rates) -> RowStep | None:
    states, size = rates.states, len(rates.states)
    if rates.time in inputs_of(*rates.outputs) or size > _MAX_PRODUCTS or not is_affine_in(rates.outputs, states):
        return None
    # A last state that stays 1 carries the constant terms.
    columns = [[push_forward(rate, constant(1), state) for rate in rates.outputs] for state in states] + [rates.outputs]
    at_zero = [rewrite(column, dict.fromkeys(states, constant(0))) for column in columns]
    is_present = ~np.array([[_is_zero(entry) for entry in column] for column in at_zero]).T
    reach = np.linalg.matrix_power(np.eye(size + 1) + np.vstack([is_present, np.zeros(size + 1)]), size) > 0
    if (reach[:size, :size].astype(int) @ reach[:size]).sum() > _MAX_PRODUCTS:
        return None
    matrix = {(i, j): at_zero[j][i] for i, j in np.argwhere(is_present).tolist()}
    small = _scaled(matrix, (rates.inputs[1] - rates.inputs[0]) * 0.5**_SQUARINGS)
    power = _plus(small, _scaled(_times(small, small), 0.5))  # less the identity, so that small entries keep digits
    identity = {(at, at): constant(1) for at in range(size + 1)}
    for _ in range(_SQUARINGS - _PLAIN_SQUARINGS):
        power = _times(power, _plus(power, _scaled(identity, 2)))
    power = _plus(power, identity)
    for _ in range(_PLAIN_SQUARINGS):
        power = _times(power, power)
    result = _times(power, {(at, 0): state for at, state in enumerate([*states, constant(1)])})
    return RowStep(states, rates.inputs, [result[at, 0] for at in range(size)], rates.active, rates.place)


def _is_zero(entry: Node) -> bool:
    """A product keeps its factor of zero, since the other could be infinite."""
    name, args = entry.op.name, entry.args
    if name in ("add", "subtract", "negative"):
        return all(map(_is_zero, args))
    return entry.equals(0) or (
        name in ("multiply", "times", "divide") and any(map(_is_zero, args[: 1 + (name != "divide")]))
    )
