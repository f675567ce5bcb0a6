"""What a distribution offers, and how one is declared."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, fields, replace
from itertools import islice
from types import MappingProxyType
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

import numpy as np

from bayesd.compiler.distributions.information import Step, repeated
from bayesd.compiler.distributions.supports import REAL, Interval, Support, violation
from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.layout import FILL, broadcast_shapes, broadcast_to, reshape, select
from bayesd.compiler.graph.node import Node, Operand, Shape, constant, placeholder, toposort
from bayesd.compiler.graph.program import Program
from bayesd.compiler.graph.reductions import sum_over, total
from bayesd.compiler.graph.rows import on_rows, rows_of
from bayesd.compiler.native.evaluator import Evaluator
from bayesd.core.draws import Label
from bayesd.core.errors import InputError, suggestion

FAMILIES: dict[str, type[Distribution]] = {}
_NARROW_WINDOW = 1e-5  # as a share of the tail: across so little of it, the density is a straight line
_Family = TypeVar("_Family", bound="type[Distribution]")


@dataclass(frozen=True)
class Argument:
    """`example` is a valid value, which the tests use. `domain` is None for an argument that is a distribution."""

    name: str
    domain: Support | None
    example: Any
    default: float | None = None
    rank: int = 0  # how many trailing axes belong to one draw


@dataclass(frozen=True)
class Alternative:
    """Another way to give the argument `instead_of`, by name only."""

    instead_of: str
    domain: Support
    convert: Callable[[Node], Node]


def argument(domain: Support | None, example: Any, *, unless_given: float | None = None, rank: int = 0) -> Any:
    return field(metadata={"domain": domain, "example": example, "default": unless_given, "rank": rank})


@dataclass_transform(eq_default=False, field_specifiers=(argument,))
def family(name: str) -> Callable[[_Family], _Family]:
    """Register a distribution. Its fields are its arguments, in positional order."""

    def register(cls: Any) -> Any:
        cls = dataclass(eq=False)(cls)
        cls.name = name
        cls.arguments = {item.name: Argument(item.name, **item.metadata) for item in fields(cls)}
        FAMILIES[name] = cls
        return cls

    return register


@dataclass
class JointDraws:
    """Joint samples of the variables, filled in dependency order. `known` has `count` draws of each node so far."""

    rng: np.random.Generator
    count: int
    known: dict[Node, np.ndarray] = field(default_factory=dict)
    evaluator: Evaluator = field(default_factory=Evaluator)

    def batches(self, size: int) -> Iterator[JointDraws]:
        """Yield `size` draws at a time."""
        for start in range(0, self.count, size):
            known = {node: it if len(it) == 1 else it[start : start + size] for node, it in self.known.items()}
            yield replace(self, count=min(size, self.count - start), known=known)

    def evaluate(self, nodes: Sequence[Node]) -> list[np.ndarray]:
        """With a leading axis of `count` or of 1. The arrays may be views, and must not be written to."""
        if all(node.is_constant for node in nodes):
            return [node.value[None] for node in nodes]
        sources = [node.args[0] if node.op is FILL and node not in self.known else node for node in nodes]
        found = {node: np.asarray(self.known[node], float) for node in sources if node in self.known}
        if computed := [node for node in dict.fromkeys(sources) if node not in found]:
            found.update(zip(computed, self.evaluator(self.needed_by(computed), computed), strict=True))
        count = max(map(len, found.values()))
        return [
            np.broadcast_to(found[source].reshape(-1, *(source.shape or [1] * len(node.shape))), (count, *node.shape))
            for node, source in zip(nodes, sources, strict=True)
        ]

    def needed_by(self, nodes: Sequence[Node]) -> dict[Node, np.ndarray]:
        """Only these are passed on, or the work for each statement would grow with the number of statements."""
        used = {node: self.known[node] for node in toposort(nodes, self.known) if node in self.known}
        return used or dict(islice(self.known.items(), 1))

    def transformed(self, transform: Callable[..., Node], values: np.ndarray) -> np.ndarray:
        """A function from node to node, which may use the nodes drawn so far, applied to each of `values`."""
        given = placeholder(values.shape[1:])
        known = self.needed_by([result := transform(given)])
        return Program([*known, given], [result]).batch(*known.values(), values)[0]


class Distribution(ABC):
    """A distribution whose arguments are nodes.

    A family gives `support`, `log_density` and `sample`, and if it can, `log_below` and `log_above`. These may assume
    valid arguments and an `x` inside the support; `log_density_anywhere`, `log_cdf` and `log_sf` do not.
    """

    name: ClassVar[str]
    arguments: ClassVar[dict[str, Argument]]
    alternatives: ClassVar[dict[str, Alternative]] = {}
    event_rank = 0  # 1 for a distribution of vectors, 2 of matrices
    is_proper = True
    is_discrete = False
    is_observed_only = False
    is_location_family = False  # the density falls with the size of `standard_scores`, and depends on them alone
    is_gaussian = False  # `standard_scores` are exactly standard normal
    is_categorical = False  # a value is a position among shares, or their label
    is_yes_or_no = False
    is_censored = False
    is_chain = False  # each row depends on the one above
    needs_observed_total = False  # to be drawn from
    has_atom = False  # it is continuous but for one value, which has a probability of its own
    needs_statement = False  # it takes its size, rows or labels from a model's statement
    labels: tuple[Label, ...] | None = None  # of the categories
    symbol = "x"  # of a value that has no name
    given_as: Mapping[str, Node] = MappingProxyType({})  # the alternatives that were used, before conversion

    @property
    def support(self) -> Support:
        return REAL

    @abstractmethod
    def log_density(self, x: Node) -> Node:
        """The log density has every normalising constant, and one term for each draw in `x`."""

    def log_below(self, x: Node) -> Node:
        raise InputError(f"`{self.name}` has no cumulative distribution function, which is needed here.")

    def log_above(self, x: Node) -> Node:
        return ew.log1mexp(self.log_below(x))

    def sample(self, *arguments: Any, **_: Any) -> Any:
        """Draws, for `(rng, size, *arguments)` with the arguments as arrays that broadcast to `size`."""
        raise InputError(f"`{self.name}` is improper, so nothing can be drawn from it. Give a proper prior.")

    def scipy(self, *arguments: Any, **_: Any) -> Any:
        """The same distribution in `scipy.stats`, for the arguments as arrays; None if it has none."""
        return None

    @property
    def centre(self) -> Node | None:
        """The mean as a graph, or the median where there is none. Without it, SciPy gives the mean, more slowly."""
        return getattr(self, "mu", None)

    def mean(self, joint_draws: JointDraws, shape: Shape) -> np.ndarray | None:
        """Give the mean at each draw, which is not finite where there is none; None if it is not known."""
        twin = self._twin_at(joint_draws, shape)
        return None if twin is None else np.asarray(twin.mean())

    def expected(self, joint_draws: JointDraws, shape: Shape) -> np.ndarray | None:
        """Give the mean at each draw, or the median if there is not always one."""
        if centre := self.centre:
            return joint_draws.evaluate([broadcast_to(centre, shape)])[0]
        if (means := self.mean(joint_draws, shape)) is None or np.isfinite(means).all():
            return means
        return None if (twin := self._twin_at(joint_draws, shape)) is None else np.asarray(twin.median())

    def _twin_at(self, joint_draws: JointDraws, shape: Shape) -> Any:
        if self.parts or self.event_rank or any(argument.rank for argument in self.arguments.values()):
            return None
        return self.scipy(*joint_draws.evaluate([broadcast_to(node, shape) for node in self.nodes]))

    @property
    def count(self) -> int:
        """Give the number of categories, where a value is one of them."""
        return 2 * self.is_yes_or_no

    @property
    def number_of_trials(self) -> Node | None:
        """This is set where a value counts successes."""
        return None

    @property
    def has_moving_bound(self) -> bool:
        bounds = (own.lower, own.upper) if isinstance(own := self.support, Interval) else ()
        return any(bound and not bound.is_constant for bound in bounds)

    def stretched(self, factor: float) -> Distribution | None:
        """The same with its width multiplied and its support kept; None if it has no such width."""
        return self._with(sigma=vars(self)["sigma"] * factor) if "sigma" in self.arguments else None

    def _with(self, **arguments: Any) -> Distribution:
        return replace(self, **arguments)  # type: ignore[type-var]

    def with_arguments(self, convert: Callable[[Node, int], Node]) -> Self:
        """Give a copy with each argument converted, in its parts too. `convert` also gets the argument's rank."""

        def converted(own: Any, name: str) -> Any:
            if isinstance(own, list):
                return [converted(part, name) for part in own]
            return convert(own, self.arguments[name].rank) if isinstance(own, Node) else own.with_arguments(convert)

        result = copy(self)
        vars(result).update({name: converted(getattr(self, name), name) for name in self.arguments})
        result.given_as = {
            name: converted(given, self.alternatives[name].instead_of) for name, given in self.given_as.items()
        }
        return result

    def at(self, positions: np.ndarray, shape: Shape) -> Distribution:
        """Give the distribution of some of the draws in an array of this shape, by their flat positions."""

        def picked(node: Node, rank: int) -> Node:
            if len(node.shape) <= rank:
                return node
            if not rank:
                return on_rows([broadcast_to(node, shape)], positions)[0]
            own = node.shape[len(node.shape) - rank :]
            whole = reshape(broadcast_to(node, shape + own), (math.prod(shape), *own))
            return select(whole, positions)

        return self.with_arguments(picked)

    def at_rows(self, rows: np.ndarray, shape: Shape) -> Distribution:
        """Give the distribution of some rows of a value of this shape, whose rows are separate draws."""

        def picked(node: Node, rank: int) -> Node:
            if len(node.shape) - rank < len(shape) - self.event_rank or node.shape[0] != shape[0]:
                return node
            return rows_of(node, rows)

        return self.with_arguments(picked)

    def given_elements(self, values: np.ndarray) -> Distribution | None:
        """Give the distribution of a vector's NaN elements, given the others; None if it has no closed form."""
        return None if self.event_rank else self.at(np.flatnonzero(np.isnan(values)), values.shape)

    def place_in_range(self, x: Node) -> Node | None:
        """A flat distribution between bounds places x from 0 to 1, on the scale in which it is flat."""
        return None

    def location_scale(self) -> tuple[Operand, Operand] | None:
        """The rough centre and spread of a draw on its unconstrained scale; None where the family gives none."""
        return None

    def standard_scores(self, unconstrained: Node) -> Node | None:
        """A linear function of an unconstrained draw, whose elements are roughly independent standard normals."""
        moments = self.location_scale()
        return moments and (unconstrained - moments[0]) / moments[1]

    def score_precision(self, scores: Node) -> Node:
        """The precision of a Gaussian that pulls on these scores as this family does: low in a heavy tail."""
        return constant(1)

    def unit_information(self, step: Step) -> list[Node] | None:
        """Roots of the expected information in one number, in shapes that broadcast; None where it has no form."""
        return None

    def information(self, step: Step, shape: Shape) -> list[Node] | None:
        """The same for a whole value of this shape. A family of vectors or matrices gives this instead."""
        roots = self.unit_information(step)
        if roots is not None and self.has_moving_bound:
            raise InputError(
                f"A bound of `{self.name}` depends on parameters, so Fisher information does not describe their "
                "errors. Hold the bound still with `fixed`, or simulate data and sample with an `mcmc` job."
            )
        return roots and [repeated(root, shape) for root in roots]

    def check(self) -> None:  # noqa: B027
        """Refuse arguments that are each valid but do not go together."""

    def observing(self, value: Node) -> Distribution:
        """The distribution of a repetition of this observation."""
        return self

    @property
    def parts(self) -> list[Distribution]:
        """The distributions that this one is built from."""
        return []

    @property
    def nodes(self) -> list[Node]:
        own = [getattr(self, name) for name, declared in self.arguments.items() if declared.domain]
        return own + [node for part in self.parts for node in part.nodes]

    @property
    def smallest_shape(self) -> Shape:
        """The shape of a value, unless it is declared larger."""
        return broadcast_shapes(*(node.shape for node in self.nodes))

    def check_fits(self, shape: Shape, name: str) -> None:
        """Refuse a value of a shape that the arguments do not broadcast up to."""
        try:
            fits = broadcast_shapes(self.smallest_shape, shape) == shape
        except InputError:
            fits = False
        if not fits:
            is_column = (shape[-1:] == (1,)) != (self.smallest_shape[-1:] == (1,))
            advice = (
                "a matrix of one column is not a vector: send a flat list, or take `x[:, 0]`"
                if is_column and len(shape) != len(self.smallest_shape)
                else "check the columns' lengths, or give each row its group's value, as in `a[group]`"
            )
            raise InputError(
                f"`{name}` has shape {shape}, but the arguments of `{self.name}` have shape {self.smallest_shape}. "
                f"They must have its shape or broadcast up to it; {advice}."
            )

    def log_validity(self) -> Node:
        """0, or minus infinity for each draw at which parameters make an argument invalid."""
        penalty = sum((part.log_validity() for part in self.parts), constant(0))
        for name, declared in self.arguments.items():
            node, domain = getattr(self, name), declared.domain
            for other, given in self.given_as.items():
                if declared.rank and self.alternatives[other].instead_of == name:
                    node, domain = given, self.alternatives[other].domain
            if domain and not node.is_constant:
                penalty = penalty + self._penalty(domain, node, declared.rank)
        return penalty

    def _penalty(self, domain: Support, node: Node, rank: int) -> Node:
        penalty = ew.where(domain.contains(node), 0, -math.inf)
        if rank == 1:
            return sum_over(penalty, -1) if isinstance(domain, Interval) and penalty.shape else penalty
        return total(penalty) if rank or self.event_rank else penalty

    def log_density_anywhere(self, x: Node) -> Node:
        return ew.where(self.support.contains(x), self.log_density(x), -math.inf) + self.log_validity()

    def log_cdf(self, x: Node) -> Node:
        """log P(X <= x)."""
        return self._tail(self.log_below, x, -math.inf, 0)

    def log_sf(self, x: Node) -> Node:
        """log P(X > x)."""
        return self._tail(self.log_above, x, 0, -math.inf)

    def mid_cdf(self, x: Node) -> Node:
        """P(X < x) + P(X = x) / 2, which is uniform on average over X even where values are tied."""
        is_tied = constant(1) if self.is_discrete else ew.equal(x, 0) * self.has_atom
        return ew.exp(self.log_cdf(x)) - ew.where(is_tied, ew.exp(self.log_density_anywhere(x)) / 2, 0)

    def log_between(self, after: Node, up_to: Node) -> Node:
        """log P(after < X <= up_to), from the tail in which the difference keeps its digits, if there is one."""
        if after.equals(-math.inf):
            return self.log_cdf(up_to)
        if up_to.equals(math.inf):
            return self.log_sf(after)
        below = self.log_cdf(after)
        is_low = below < -math.log(2)
        larger = ew.where(is_low, self.log_cdf(up_to), self.log_sf(after))
        smaller = ew.where(is_low, below, self.log_sf(up_to))
        gap = ew.where(smaller > -math.inf, ew.minimum(smaller - larger, 0), -math.inf)
        if self.is_discrete:
            after, up_to = ew.floor(after) + 0.5, ew.floor(up_to) + 0.5
        width = ew.maximum(up_to - after, 0)
        by_midpoint = self.log_density(after + width / 2) + ew.log(width)
        return ew.where(gap > -_NARROW_WINDOW, by_midpoint, larger + ew.log1mexp(gap))

    def _tail(self, inside: Callable[[Node], Node], x: Node, at_lower: float, at_upper: float) -> Node:
        value = inside(ew.floor(x) if self.is_discrete else x)
        support = self.support
        assert isinstance(support, Interval)
        lower, upper = support.lower or constant(-math.inf), support.upper or constant(math.inf)
        value = ew.where(x >= upper, at_upper, value)
        return ew.where(x < lower if self.is_discrete else x <= lower, at_lower, value) + self.log_validity()

    def draw(self, joint_draws: JointDraws, shape: Shape) -> np.ndarray:
        """`joint_draws.count` draws of a value of this shape."""
        shaped = [broadcast_to(node, shape) for node in self.nodes]
        with np.errstate(all="ignore"):
            draws = self.sample(joint_draws.rng, (joint_draws.count, *shape), *joint_draws.evaluate(shaped))
        return np.asarray(draws, dtype=float)

    @classmethod
    def signature(cls) -> str:
        def spelt(declared: Argument) -> str:
            others = [name for name, other in cls.alternatives.items() if other.instead_of == declared.name]
            return " | ".join([declared.name, *others]) + ("" if declared.default is None else "=")

        return f"{cls.name}({', '.join(map(spelt, cls.arguments.values()))})"

    @classmethod
    def bind(cls, positional: Sequence[Any], named: Mapping[str, Any]) -> Distribution:
        """The distribution for the arguments as a user gives them, checked as far as data allow."""
        if len(positional) > len(cls.arguments):
            raise InputError(f"`{cls.name}` got {len(positional)} arguments. Write {cls.signature()}.")
        bound: dict[str, Any] = {}
        given_as = {}
        for name, value in [*zip(cls.arguments, positional, strict=False), *named.items()]:
            declared = cls.arguments.get(name) or cls.alternatives.get(name)
            if declared is None:
                hint = suggestion(name, [*cls.arguments, *cls.alternatives])
                raise InputError(f"`{cls.name}` has no argument `{name}`.{hint} Write {cls.signature()}.")
            cls._check_argument(name, declared.domain, value)
            if isinstance(declared, Alternative):
                given_as[name] = value
                name, value = declared.instead_of, declared.convert(value)
            if name in bound:
                raise InputError(f"`{cls.name}` got `{name}` twice, or in two forms. Write {cls.signature()}.")
            bound[name] = value
        for name, declared in cls.arguments.items():
            if name not in bound:
                if declared.default is None:
                    raise InputError(f"`{cls.name}` needs `{name}`. Write {cls.signature()}.")
                bound[name] = constant(declared.default)
        distribution = cls(**bound)
        distribution.given_as = given_as
        distribution.check()
        return distribution

    @classmethod
    def _check_argument(cls, name: str, domain: Support | None, value: Any) -> None:
        if isinstance(value, Node) != (domain is not None):
            kind = "a number or an array" if domain else "a distribution, such as normal(0, 1)"
            raise InputError(f"`{name}` of `{cls.name}` must be {kind}.")
        if domain and (found := violation(domain, value)):
            raise InputError(f"`{name}` of `{cls.name}` must be {domain.describe()}, but {found}.")


def check_ordered(lower: Node, upper: Node, name: str) -> None:
    is_ordered = lower < upper
    if is_ordered.is_constant and not is_ordered.value.all():
        raise InputError(f"`lower` of `{name}` must be below `upper`.")
