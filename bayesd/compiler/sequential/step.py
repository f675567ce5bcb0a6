"""What takes a state from one row to the next: a function of it, or a rate of change to integrate."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.budget import metered
from bayesd.compiler.graph.gradient import push_forward
from bayesd.compiler.graph.layout import broadcast_to, concatenate
from bayesd.compiler.graph.node import Node, Operand, constant, placeholder, rewrite, toposort
from bayesd.compiler.graph.reductions import total
from bayesd.compiler.graph.rows import on_rows
from bayesd.compiler.native.function import CompiledFunction
from bayesd.compiler.sequential.stops import time_to_next_stop
from bayesd.core.errors import Place

_TOLERANCE = 1e-7
# The pair of Dormand and Prince (1980). Its last stage is the result.
_STAGES = (
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
_ERROR = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)


def dot(left: Sequence[Operand], right: Sequence[Operand]) -> Node:
    """Add up the products, in which a zero wins over an infinity."""
    return reduce(ew.add, map(ew.multiply_no_nan, left, right), constant(0))


@dataclass(eq=False)
class RowStep:
    """The outputs are graphs of the states and the inputs, which are scalar placeholders."""

    states: list[Node]
    inputs: list[Node]
    outputs: list[Node]
    active: list[Node]  # the states and inputs that depend on parameters
    place: Place

    @cached_property
    def function(self) -> CompiledFunction:
        return CompiledFunction.of_arguments([*self.states, *self.inputs], constant(0), self.outputs)

    @property
    def settings(self) -> Sequence[float]:
        """The solver's: the explicit step's address and scratch, the tolerance, the blocks' length, and the blocks."""
        return 0, 0, 0, 0

    @property
    def operations(self) -> int:
        return self.function.operations

    @cached_property
    @metered()
    def differentiated(self) -> tuple[RowStep, list[float]]:
        """Give a step that ends in each output's slope in each active number, and the starts of its added states."""
        slopes = [push_forward(output, constant(1), wrt) for output in self.outputs for wrt in self.active]
        return replace(self, outputs=slopes), []


@dataclass(eq=False)
class Rates(RowStep):
    """The outputs are the states' rates at `time`, and the first two inputs are the ends of the interval.

    A state's sensitivities are one vector, so that they fill the processor's lanes.
    """

    time: Node
    blocks: np.ndarray  # positions among the states' numbers: the solution, then each set of its sensitivities
    tolerance: float = _TOLERANCE

    @cached_property
    def function(self) -> CompiledFunction:
        """It writes the rates, and returns the time until the solver must next stop."""
        stop = time_to_next_stop(self.outputs[: self.blocks.shape[1]], self.time, self.states)
        return CompiledFunction.of_arguments([*self.states, *self.inputs, self.time], stop, self._shaped(self.outputs))

    def _shaped(self, nodes: Sequence[Node]) -> list[Node]:
        return [broadcast_to(node, state.shape) for node, state in zip(nodes, self.states, strict=True)]

    @cached_property
    @metered()
    def explicit(self) -> CompiledFunction:
        """It writes the next state and its error, and returns the step times an estimate of the largest eigenvalue."""
        h, earliest, latest = (placeholder(()) for _ in range(3))
        stages, rates = [self.states], []
        for share, weights in zip((0, *map(sum, _STAGES)), (*_STAGES, _ERROR), strict=True):
            time = ew.minimum(ew.maximum(self.time + share * h, earliest), latest)
            rates.append(rewrite(self.outputs, {**dict(zip(self.states, stages[-1], strict=True)), self.time: time}))
            changes = self._shaped([h * dot(weights, own) for own in zip(*rates, strict=True)])
            stages.append(changes if weights is _ERROR else [*map(ew.add, self.states, changes)])

        def distance(one: list[Node], other: list[Node]) -> Node:
            gaps = [*map(ew.absolute, map(ew.subtract, one, other))]
            return sum(
                (
                    total(reduce(ew.add, [gap for gap in gaps if gap.shape == shape]))
                    for shape in {gap.shape for gap in gaps}
                ),
                constant(0),
            )

        stiffness = h * distance(rates[6], rates[5]) / distance(stages[6], stages[5])
        return CompiledFunction.of_arguments(
            [*self.states, *self.inputs, self.time, h, earliest, latest], stiffness, stages[6] + stages[7]
        )

    @property
    def settings(self) -> Sequence[float]:
        explicit = self.explicit
        return explicit.address, len(explicit.new_scratch()), self.tolerance, self.blocks.shape[1], *self.blocks.flat

    @property
    def operations(self) -> int:
        return 5 * self.explicit.operations  # a guess at the steps in a row

    def _in_scalars(self) -> tuple[list[Node], list[Node]]:
        states: list[Node] = []
        rates, numbers = [], {}
        for state, rate in zip(self.states, self._shaped(self.outputs), strict=True):
            stages = [placeholder(()) for _ in range(state.size)] if state.shape else [state]
            states, numbers[state] = states + stages, concatenate(stages) if state.shape else state
            rates += [on_rows([rate], np.array(at))[0] for at in range(state.size)] if state.shape else [rate]
        return states, rewrite(rates, numbers)

    @cached_property
    @metered()
    def differentiated(self) -> tuple[RowStep, list[float]]:
        (states, rates), count = self._in_scalars(), len(self.active)
        seeds = dict(zip(self.active, np.eye(count), strict=True))
        sensitivities = [placeholder((count,)) for _ in states]
        moving = {wrt: constant(seed) for wrt, seed in seeds.items()} | dict(zip(states, sensitivities, strict=True))
        stages = []
        for rate in rates:
            used = [node for node in toposort([rate]) if node in moving]
            stages.append(dot([push_forward(rate, constant(1), wrt) for wrt in used], [moving[wrt] for wrt in used]))
        added = len(states) + count * self.blocks + np.arange(count)[:, None, None]
        blocks = np.vstack([self.blocks, *added])
        starts = [start for state in states for start in seeds.get(state, np.zeros(count)).tolist()]
        return replace(self, states=states + sensitivities, outputs=rates + stages, blocks=blocks), starts
