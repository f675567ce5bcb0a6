"""The times at which a solver must stop, so that no step passes over a pulse in the rate.

A rate can only rise and fall again within one step if some part of it turns, switches or passes through its steepest
stretch there. Newton's method gives the time until each part next does so, also where that depends on parameters.
"""

import math
from collections.abc import Iterator, Sequence
from functools import reduce

from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.gradient import push_forward
from bayesd.compiler.graph.layout import broadcast_to
from bayesd.compiler.graph.linearity import is_affine_in, is_linear_in
from bayesd.compiler.graph.lookup import take
from bayesd.compiler.graph.node import Node, constant, inputs_of, toposort
from bayesd.compiler.graph.reductions import min_over

_PERIODS = {ew.sin: math.pi / 2, ew.cos: math.pi / 2, ew.tan: math.pi / 2, ew.floor: 1.0}  # between their stops
_SWITCHES = (ew.less, ew.less_equal, ew.minimum, ew.maximum)
_TURN_AT_ZERO = (ew.square, ew.power, ew.absolute, ew.cosh)
_PRODUCTS = (ew.multiply, ew.divide, ew.power)


class _Stops:
    def __init__(self, time: Node) -> None:
        self._time = time

    def _slope(self, node: Node) -> Node:
        return push_forward(node, constant(1), self._time)

    def _until(self, node: Node, level: Node | float = 0) -> Node:
        return (level - node) / self._slope(node)

    def _log_slope(self, node: Node) -> Node:
        """Give the slope of a node's logarithm, by its factors, since their product may underflow."""
        op, args = node.op, node.args
        if self._time not in inputs_of(node):
            return constant(0)
        if op is ew.exp:
            return self._slope(args[0])
        if op in (ew.multiply, ew.divide):
            return (ew.add if op is ew.multiply else ew.subtract)(*map(self._log_slope, args))
        if op is ew.power and self._time not in inputs_of(args[1]):
            return args[1] * self._log_slope(args[0])
        return self._slope(node) / node

    def of(self, node: Node, moving: list[Node]) -> Iterator[Node]:
        """Yield the times until it stops. `moving` are its arguments that change with time."""
        op, first = node.op, moving[0]
        is_nonlinear = isinstance(op, ew.Elementwise) and not is_linear_in(node, node.args.index(first))
        if op in _PERIODS:
            passed = ew.floor(first / _PERIODS[op])
            yield self._until(first, (passed + (self._slope(first) > 0)) * _PERIODS[op])
        elif op.name == "segment":
            yield from (self._until(first, take(node.args[1], node + end)) for end in (0, 1))
        elif op in _SWITCHES:
            yield self._until(node.args[0] - node.args[1])
        elif len(moving) > 1 and op in (ew.add, ew.subtract, *_PRODUCTS) and not is_affine_in([node], [self._time]):
            yield self._until(self._slope(node))
            if op in _PRODUCTS:
                yield self._until(self._log_slope(node))
        elif op in _TURN_AT_ZERO or (is_nonlinear and is_affine_in([first], [self._time])):
            yield self._until(first)


def time_to_next_stop(rates: Sequence[Node], time: Node, states: Sequence[Node]) -> Node:
    """Give it as a graph of the time and the inputs: infinite if none is in sight, and 0 if there can be none."""
    of_time, of_states, times, stops = {time}, set(states), list[Node](), _Stops(time)
    for node in toposort(rates):
        if not of_states.isdisjoint(node.args):
            of_states.add(node)
        elif moving := [arg for arg in node.args if arg in of_time]:
            of_time.add(node)
            times += stops.of(node, moving)
    ahead = (ew.where(time > 0, time, math.inf) for time in times)
    nearest = [
        min_over(candidates, None) if candidates.size > 1 else broadcast_to(candidates, ()) for candidates in ahead
    ]
    return reduce(ew.minimum, nearest) if nearest else constant(0)
