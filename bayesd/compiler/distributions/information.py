"""What families share in giving their expected information.

Information is given by its *roots*: nodes, linear in a small step of the parameters, whose squares add up to the
information along that step. Roots keep twice the digits that the matrix itself would.
"""

import math
from typing import Protocol

import numpy as np

from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.node import Node, Shape


class Step(Protocol):
    """A small step of the parameters from a known point."""

    def of(self, node: Node) -> Node:
        """How far the node moves, to first order."""

    def start(self, node: Node) -> np.ndarray:
        """The node's value before the step."""

    def spend(self, operations: float) -> None:
        """Announce numerical work, which may be refused."""


def repeated(root: Node, shape: Shape) -> Node:
    """Give a root as informative as `root` broadcast to this shape, without its size."""
    return root * math.sqrt(math.prod(shape) / root.size)


def root_of(information: Node) -> Node:
    """Of a difference that rounding can make negative."""
    return ew.sqrt(ew.maximum(information, 0))


def over_root(change: Node, log_variance: Node) -> Node:
    """A change in a mean, in standard deviations. No change is zero even where the variance is."""
    return ew.multiply_no_nan(change, ew.exp(-0.5 * log_variance))


def gamma_roots(step: Step, shape: Node, rate: Node) -> list[Node]:
    of_mean = ew.sqrt(shape) * (step.of(shape) / shape - step.of(rate) / rate)
    return [of_mean, root_of(ew.trigamma(shape) - 1 / shape) * step.of(shape)]


def t_spread_roots(step: Step, nu: Node, log_determinant_change: Node, size: int) -> list[Node]:
    """Give the information roots of a Student-t's `nu`, and of the overall size of its scale matrix."""
    wider = nu + size
    of_size, shared = nu / (2 * size * (wider + 2)), -1 / (wider * (wider + 2))
    of_nu = (ew.trigamma(nu / 2) - ew.trigamma(wider / 2)) / 4 + size * (wider + 4) * shared / (2 * nu)
    return [
        ew.sqrt(of_size) * (log_determinant_change + shared / of_size * step.of(nu)),
        root_of(of_nu - ew.square(shared) / of_size) * step.of(nu),
    ]
