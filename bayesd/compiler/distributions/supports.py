"""Where a distribution lives, and the map onto it from unconstrained space."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.layout import reshape
from bayesd.compiler.graph.node import Node, Operand, Shape, as_node, constant
from bayesd.core.errors import InputError


class Support(ABC):
    @abstractmethod
    def describe(self) -> str:
        """A phrase that completes "must be ..."."""

    @abstractmethod
    def contains(self, x: Node) -> Node:
        """0 or 1, for each element or each vector or matrix."""

    def free_size(self, shape: Shape) -> int:
        return math.prod(shape)

    def constrain(self, unconstrained: Node, shape: Shape) -> tuple[Node, Node]:
        """The value at the unconstrained vector `unconstrained`, and terms that sum to the log Jacobian."""
        raise InputError(f"A parameter cannot be {self.describe()}.")

    def unconstrain(self, x: Node) -> Node:
        raise InputError(f"A parameter cannot be {self.describe()}.")


def _bound(operand: Operand | None) -> Node | None:
    node = None if operand is None else as_node(operand)
    return None if node is None or (node.is_constant and np.isinf(node.value).all()) else node


def _show(bound: Node) -> str:
    return f"{bound.value.item():g}" if bound.is_constant and bound.size == 1 else "its bound"


class Interval(Support):
    """Each element lies between bounds, which may be absent or depend on parameters."""

    def __init__(self, lower: Operand | None = None, upper: Operand | None = None, *, is_open: bool = False) -> None:
        self.lower = _bound(lower)
        self.upper = _bound(upper)
        self.is_open = is_open

    def describe(self) -> str:
        words = ("above", "below") if self.is_open else ("at least", "at most")
        bounds = zip(words, (self.lower, self.upper), strict=True)
        return " and ".join(f"{word} {_show(bound)}" for word, bound in bounds if bound) or "a real number"

    def contains(self, x: Node) -> Node:
        before = ew.less if self.is_open else ew.less_equal
        tests = [before(a, b) for a, b in ((self.lower, x), (x, self.upper)) if a and b]
        return constant(1) if not tests else tests[0] if len(tests) == 1 else tests[0] & tests[1]

    def constrain(self, unconstrained: Node, shape: Shape) -> tuple[Node, Node]:
        unconstrained = reshape(unconstrained, shape)
        if any(bound and bound.is_constant and np.isinf(bound.value).any() for bound in (self.lower, self.upper)):
            raise InputError("A parameter's bounds must be all finite or all infinite. Declare two parameters instead.")
        if self.lower and self.upper:
            width = self.upper - self.lower
            return self.lower + width * ew.inv_logit(unconstrained), ew.log(width) - ew.softplus(
                unconstrained
            ) - ew.softplus(-unconstrained)
        if self.lower:
            return self.lower + ew.exp(unconstrained), unconstrained
        if self.upper:
            return self.upper - ew.exp(unconstrained), unconstrained
        return unconstrained, constant(0)

    def unconstrain(self, x: Node) -> Node:
        if self.lower and self.upper:
            return ew.log(x - self.lower) - ew.log(self.upper - x)
        if self.lower:
            return ew.log(x - self.lower)
        return ew.log(self.upper - x) if self.upper else x


class Counts(Interval):
    def __init__(self, upper: Operand | None = None, lower: Operand | None = 0) -> None:
        super().__init__(lower, upper)

    def describe(self) -> str:
        return f"a whole number, {super().describe()}"

    def contains(self, x: Node) -> Node:
        return super().contains(x) & ew.equal(ew.floor(x), x)


@dataclass(frozen=True)
class Violation:
    """The first place where constant values leave a support."""

    position: tuple[int, ...]
    value: float | None

    def __str__(self) -> str:
        shown = "is not" if self.value is None else f"is {self.value:g}"
        if not self.position:
            return f"it {shown}"
        return (
            f"{', column '.join([f'row {self.position[0]}', *map(str, self.position[1:])])} (counting from 0) {shown}"
        )


def violation(support: Support, x: Node, ignored: np.ndarray | None = None) -> Violation | None:
    """What can be told from data alone; None also where it depends on parameters."""
    is_elementwise = isinstance(support, Interval)
    if is_elementwise and not x.is_constant:
        return None
    contained = support.contains(x)
    if not contained.is_constant:
        return None
    inside = contained.value
    if is_elementwise:
        inside, values = np.broadcast_arrays(inside.astype(bool) & ~np.isnan(x.value), x.value)
    else:
        values = None
    inside = inside if ignored is None else inside | ignored
    if inside.all():
        return None
    position = tuple(map(int, np.unravel_index(np.argmin(inside), inside.shape)))
    return Violation(position, None if values is None else float(values[position]))


REAL = Interval()
POSITIVE = Interval(0, is_open=True)
NON_NEGATIVE = Interval(0)
PROBABILITY = Interval(0, 1)
COUNT = Counts()
