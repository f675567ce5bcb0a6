"""What takes a state from one row to the next: a function of it, or a rate of change to integrate."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.gradient import push_forward
from bayesd.compiler.graph.layout import concatenate, gather
from bayesd.compiler.graph.node import Node, constant, placeholder, rewrite
from bayesd.compiler.native.function import CompiledFunction
from bayesd.core.errors import Place

TOLERANCE = 1e-7


@dataclass(eq=False)
class Step:
    """The outputs are graphs of scalar placeholders: the states, the inputs and `time`."""

    states: list[Node]
    inputs: list[Node]
    outputs: list[Node]
    active: list[Node]  # the states and inputs that depend on parameters
    place: Place
    time: Node | None = None  # if set, the outputs are rates, and the first two inputs are the ends of the interval
    equations: int = 0  # the states are blocks of this length: the solution, and then its sensitivities
    tolerance: float = TOLERANCE

    @cached_property
    def function(self) -> CompiledFunction:
        numbers = [*self.states, *self.inputs, self.time or placeholder(())]
        x = placeholder((len(numbers),))
        (written,) = rewrite([concatenate(self.outputs)], {own: gather(x, at) for at, own in enumerate(numbers)})
        return CompiledFunction(x, constant(0), written, "native")

    def _slopes(self, wrt: Node) -> list[Node]:
        return [push_forward(output, constant(1), wrt) for output in self.outputs]

    @cached_property
    def differentiated(self) -> tuple[Step, list[float]]:
        """Give a step whose last outputs are this one's slopes in each active number, and its added states' starts."""
        if not self.time:
            return replace(self, outputs=[slope for wrt in self.active for slope in self._slopes(wrt)]), []
        in_states = [self._slopes(state) for state in self.states]
        states, rates, starts = list(self.states), list(self.outputs), []
        for wrt in self.active:
            sensitivities = [placeholder(()) for _ in self.states]
            own = [constant(0)] * len(self.states) if wrt in self.states else self._slopes(wrt)
            for slopes, sensitivity in zip(in_states, sensitivities, strict=True):
                own = [rate + ew.multiply_no_nan(slope, sensitivity) for rate, slope in zip(own, slopes, strict=True)]
            states, rates = states + sensitivities, rates + own
            starts += [float(state is wrt) for state in self.states]
        return replace(self, states=states, outputs=rates), starts
