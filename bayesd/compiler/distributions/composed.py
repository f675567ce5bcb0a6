"""Distributions that are built from others."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from bayesd.compiler.distributions.base import Distribution, JointDraws, argument, family
from bayesd.compiler.distributions.categories import choices
from bayesd.compiler.distributions.expectation import score_roots
from bayesd.compiler.distributions.information import Step
from bayesd.compiler.distributions.real import Normal, Symmetric
from bayesd.compiler.distributions.structured import SIMPLEX, Increasing, check_length
from bayesd.compiler.distributions.supports import REAL, Counts, Interval, Support
from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.layout import broadcast_shapes, broadcast_to, reshape, select, transpose
from bayesd.compiler.graph.node import Node, Operand, Shape, constant, placeholder
from bayesd.compiler.graph.program import Program
from bayesd.compiler.graph.reductions import sum_over
from bayesd.core.errors import InputError

_REJECTION_ROUNDS = 25


def _interval_of(part: Distribution, whole: str) -> Interval:
    support = part.support
    if part.event_rank or part.is_chain or not isinstance(support, Interval):
        raise InputError(f"`{whole}` needs a distribution of single numbers, which `{part.name}` is not.")
    return support


class Wrapping(Distribution):
    """Built on one distribution, `D`."""

    D: Distribution

    @property
    def has_moving_bound(self) -> bool:
        return self.D.has_moving_bound

    def stretched(self, factor: float) -> Distribution | None:
        inner = self.D.stretched(factor)
        return inner and self._with(D=inner)

    def __post_init__(self) -> None:
        if self.D.has_atom:
            raise InputError(f"`{self.name}` cannot hold a `{self.D.name}` of amounts. Put it inside that instead.")
        self.interval  # noqa: B018 (refuses a distribution of vectors)
        self.is_discrete, self.is_proper = self.D.is_discrete, self.D.is_proper
        self.is_observed_only = self.is_observed_only or self.D.is_observed_only

    @property
    def interval(self) -> Interval:
        return _interval_of(self.D, self.name)

    @property
    def parts(self) -> list[Distribution]:
        return [self.D]

    @property
    def smallest_shape(self) -> Shape:
        own = (getattr(self, name).shape for name, declared in self.arguments.items() if declared.domain)
        return broadcast_shapes(self.D.smallest_shape, *own)


@family("truncated")
class Truncated(Wrapping):
    """`D` within the bounds, which are included, and renormalised. For late entry, `lower` is the time of entry."""

    D: Distribution = argument(None, "normal(0.3, 1.7)")
    lower: Node = argument(REAL, -0.5, unless_given=-math.inf)
    upper: Node = argument(REAL, 2.5, unless_given=math.inf)

    @property
    def support(self) -> Interval:
        own, inner = Interval(self.lower, self.upper), self.interval
        lower = ew.maximum(own.lower, inner.lower) if own.lower and inner.lower else own.lower or inner.lower
        upper = ew.minimum(own.upper, inner.upper) if own.upper and inner.upper else own.upper or inner.upper
        if self.is_discrete:
            return Counts(upper and ew.floor(upper), lower and -ew.floor(-lower))
        return Interval(lower, upper)

    def check(self) -> None:
        if not self.is_proper:
            raise InputError(f"`{self.D.name}` is improper, so it cannot be renormalised. Write flat(lower=, upper=).")
        log_mass = self._log_mass()
        support = self.support
        is_empty = support.upper < support.lower if support.lower and support.upper else constant(0)
        if any(test.is_constant and test.value.any() for test in (is_empty, ew.equal(log_mass, -math.inf))):
            raise InputError(
                f"`{self.D.name}` has no mass between the bounds of `truncated`. Check `lower` and `upper`."
            )

    @property
    def has_moving_bound(self) -> bool:
        return self.D.has_moving_bound or not (self.lower.is_constant and self.upper.is_constant)

    @property
    def _just_below(self) -> Node:
        return -ew.floor(-self.lower) - 1 if self.is_discrete else self.lower

    def _log_mass(self) -> Node:
        return self.D.log_between(self._just_below, self.upper)

    def log_validity(self) -> Node:
        return super().log_validity() + ew.where(self._just_below < self.upper, 0, -math.inf)

    def log_density(self, x: Node) -> Node:
        return self.D.log_density_anywhere(x) - self._log_mass()

    def log_below(self, x: Node) -> Node:
        return self.D.log_between(self._just_below, x) - self._log_mass()

    def log_above(self, x: Node) -> Node:
        return self.D.log_between(x, self.upper) - self._log_mass()

    def log_between(self, after: Node, up_to: Node) -> Node:
        inside = self.D.log_between(ew.maximum(after, self._just_below), ew.minimum(up_to, self.upper))
        return inside - self._log_mass()

    def location_scale(self) -> tuple[Operand, Operand] | None:
        """Those of `D` if its centre is well inside the bounds; a centre that is not is moved inside."""
        if not isinstance(self.D, Symmetric):
            return None
        mu, sigma, lower, upper = self.D.mu, self.D.sigma, self.support.lower, self.support.upper
        location, scale = constant(0), constant(0)
        for bound, sign in ((lower, 1), (upper, -1)):
            if bound:
                distance = sign * (mu - bound)
                reach = ew.sqrt(ew.square(distance) + 2 * ew.square(sigma))
                inside = ew.where(distance > 0, (reach + distance) / 2, ew.square(sigma) / (reach - distance))
                location, scale = location + (sign if lower else 1) * ew.log(inside), scale + sigma / (inside + sigma)
        return (location, scale) if lower or upper else (mu, sigma)

    def mean(self, joint_draws: JointDraws, shape: Shape) -> np.ndarray | None:
        """It is known for a normal, and for counts that only lack their zero."""
        if isinstance(self.D, Normal):
            low, high = (Normal(self.D.mu, self.D.sigma).log_density(end) for end in (self.lower, self.upper))
            mean = self.D.mu + ew.square(self.D.sigma) * (
                ew.exp(low - self._log_mass()) - ew.exp(high - self._log_mass())
            )
            return joint_draws.evaluate([broadcast_to(mean, shape)])[0]
        lacks_zero = self.is_discrete and self.lower.equals(1) and self.upper.equals(math.inf)
        if lacks_zero and self.interval.lower and self.interval.lower.equals(0):
            whole, (log_mass,) = (
                self.D.mean(joint_draws, shape),
                joint_draws.evaluate([broadcast_to(self._log_mass(), shape)]),
            )
            return None if whole is None else whole / np.exp(log_mass)
        return None

    def draw(self, joint_draws: JointDraws, shape: Shape) -> np.ndarray:
        lower, upper = joint_draws.evaluate([broadcast_to(bound, shape) for bound in (self.lower, self.upper)])
        draws = np.full((joint_draws.count, *shape), np.nan)
        for _ in range(1 if _holds_truncation(self.D) else _REJECTION_ROUNDS):  # rounds within rounds would multiply
            tried = self.D.draw(joint_draws, shape)
            draws = np.where(np.isnan(draws) & (lower <= tried) & (tried <= upper), tried, draws)
            unfinished = np.flatnonzero(np.isnan(draws).reshape(joint_draws.count, -1).any(axis=1))
            if not len(unfinished):
                return draws
        known = [values if len(values) == 1 else values[unfinished] for values in joint_draws.known.values()]
        x = placeholder(shape)
        log_cdf = Program([*joint_draws.known, x], [broadcast_to(self.log_cdf(x), shape)])
        wanted = -joint_draws.rng.standard_exponential((len(unfinished), *shape))
        inverted = least_where(lambda values: log_cdf.batch(*known, values)[0] >= wanted, wanted.shape)
        draws[unfinished] = np.where(np.isnan(draws[unfinished]), inverted, draws[unfinished])
        return draws

    def unit_information(self, step: Step) -> list[Node] | None:
        plain = self.D
        while isinstance(plain, Truncated):
            plain = plain.D
        return None if plain.parts or plain.is_categorical else score_roots(plain, self.support, step)


def _holds_truncation(distribution: Distribution) -> bool:
    return isinstance(distribution, Truncated) or any(map(_holds_truncation, distribution.parts))


def least_where(holds: Callable[[np.ndarray], np.ndarray], shape: Shape) -> np.ndarray:
    """Bisects over the bit patterns of doubles, which needs no bracket and finds whole numbers exactly."""

    def number(rank: np.ndarray) -> np.ndarray:
        return np.copysign(np.abs(rank).view(float), rank)

    high = np.full(shape, np.float64(np.inf).view(np.int64))
    low = -high
    for _ in range(64):
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        is_high = holds(number(middle))
        low, high = np.where(is_high, low, middle), np.where(is_high, middle, high)
    return number(high)


class _Flags(Counts):
    def describe(self) -> str:
        return "0 or 1 for each row, as in `right=(t >= 30)`"


class _UnlessLimit(Interval):
    """A value that is only a limit may lie anywhere."""

    def __init__(self, interval: Interval, is_limit: Node) -> None:
        super().__init__(interval.lower, interval.upper)
        self._interval, self._is_limit = interval, is_limit

    def describe(self) -> str:
        return self._interval.describe()

    def contains(self, x: Node) -> Node:
        return self._interval.contains(x) | self._is_limit


@family("censored")
class Censored(Wrapping):
    """Observed only: `D`, but the true value is at most the one given where `left` is 1, and at least it where `right`
    is 1. In other rows it lies between that and `upto`, where `upto` is larger."""

    D: Distribution = argument(None, "weibull(1.6, 1.7)")
    left: Node = argument(_Flags(1), 0, unless_given=0)
    right: Node = argument(_Flags(1), 1, unless_given=0)
    upto: Node = argument(REAL, 3.5, unless_given=-math.inf)
    is_observed_only = True
    is_censored = True

    @property
    def support(self) -> Support:
        return _UnlessLimit(self.interval, self.left | self.right | (self.upto > -math.inf))

    def check(self) -> None:
        is_both = self.left & self.right
        if not (is_both.is_constant and self.upto.is_constant):
            raise InputError("`left`, `right` and `upto` of `censored` are columns: they cannot hold parameters.")
        if is_both.value.any():
            raise InputError(f"Row {np.argmax(is_both.value)} (counting from 0) is censored on both sides. Choose one.")

    def log_density(self, x: Node) -> Node:
        result = self.D.log_density(x)
        if not self.upto.equals(-math.inf):
            result = ew.where(
                x < self.upto, self._log_within(x), ew.where(self.interval.contains(x), result, -math.inf)
            )
        if self.left.value.any():
            result = ew.where(self.left, self.D.log_cdf(x), result)
        if self.right.value.any():
            result = ew.where(self.right, self.D.log_sf(-ew.floor(-x) - 1 if self.is_discrete else x), result)
        return broadcast_to(result, broadcast_shapes(x.shape, self.smallest_shape))

    def _log_within(self, x: Node) -> Node:
        is_reversed = (self.upto < x) & (1 - (self.left | self.right))
        if is_reversed.is_constant and is_reversed.value.any():
            raise InputError(
                f"In row {np.argmax(is_reversed.value)} (counting from 0), `upto` is below the value. Give the "
                "interval's upper end, or for an exact value that value again."
            )
        return self.D.log_between(-ew.floor(-x) - 1 if self.is_discrete else x, self.upto)

    def mid_cdf(self, x: Node) -> Node:
        """All true values beyond a limit count as equal to it."""
        start = ew.exp(self.D.log_cdf(-ew.floor(-x) - 1 if self.is_discrete else x))
        end = ew.exp(self.D.log_cdf(ew.where(self.left, x, ew.maximum(x, self.upto))))
        return (ew.where(self.left, 0, start) + ew.where(self.right, 1, end)) / 2

    def completed(self, joint_draws: JointDraws, x: Node) -> np.ndarray:
        """Give these values, flat, with draws of the true ones in the places of limits."""
        values, at = np.tile(x.value.ravel(), (joint_draws.count, 1)), np.flatnonzero(self.is_limit(x))
        if len(at):
            lower, upper = (
                ew.where(self.left, -math.inf, x),
                ew.where(self.right, math.inf, ew.where(self.left, x, self.upto)),
            )
            values[:, at] = Truncated(self.D, lower, upper).at(at, x.shape).draw(joint_draws, at.shape)
        return values

    def is_limit(self, x: Node) -> np.ndarray:
        """Say which of these values are not the true ones."""
        return broadcast_to(self.left | self.right | (x < self.upto), x.shape).value > 0

    def log_below(self, x: Node) -> Node:
        return self.D.log_below(x)

    def log_above(self, x: Node) -> Node:
        return self.D.log_above(x)

    def draw(self, joint_draws: JointDraws, shape: Shape) -> np.ndarray:
        """True values: how they would be censored is not part of the model."""
        return self.D.draw(joint_draws, shape)


@family("ordered")
class Ordered(Wrapping):
    """An increasing vector: draws from one `D`, sorted."""

    D: Distribution = argument(None, "normal(0.3, 1.7)")
    event_rank = 1
    needs_statement = True

    @property
    def support(self) -> Support:
        return Increasing(self.interval)

    def check(self) -> None:
        if self.D.smallest_shape or self.is_discrete:
            raise InputError("`ordered` needs one continuous distribution with single numbers as its arguments.")

    def check_fits(self, shape: Shape, name: str) -> None:
        check_length(shape, name, self.name)

    def log_density(self, x: Node) -> Node:
        return sum_over(broadcast_to(self.D.log_density(x), x.shape), -1) + math.lgamma(x.shape[-1] + 1)

    def draw(self, joint_draws: JointDraws, shape: Shape) -> np.ndarray:
        return np.sort(self.D.draw(joint_draws, shape), axis=-1)

    def information(self, step: Step, shape: Shape) -> list[Node] | None:
        """Sorting draws loses nothing."""
        return self.D.information(step, shape)


@family("mixture")
class Mixture(Distribution):
    """Each element is from one of the distributions, with these chances. In `[w, 1 - w]`, `w` may be a column."""

    weights: Node = argument(SIMPLEX, [0.3, 0.7], rank=1)
    components: list[Distribution] = argument(None, ["normal(-1, 0.5)", "normal(0.3, 1.7)"])

    def __post_init__(self) -> None:
        first = self.components[0]
        self.has_atom = first.has_atom
        if len({(part.is_discrete, part.has_atom, part.event_rank) for part in self.parts}) > 1:
            raise InputError("A `mixture` cannot mix counts with continuous numbers, nor numbers with vectors.")
        self.is_discrete, self.event_rank = first.is_discrete, first.event_rank
        self.is_proper = all(part.is_proper for part in self.parts)
        self.is_observed_only = any(part.is_observed_only for part in self.parts)

    @classmethod
    def signature(cls) -> str:
        return "mixture(weights, D1, D2, ...)"

    @classmethod
    def bind(cls, positional: Sequence[Any], named: Mapping[str, Any]) -> Distribution:
        given = [*([named["weights"]] if "weights" in named else []), *positional]
        weights, *components = [*given, *(value for name, value in named.items() if name != "weights")] or [None]
        count = len(components)
        if not isinstance(weights, Node) or not components or any(isinstance(part, Node) for part in components):
            raise InputError("Write `mixture` as in mixture([w, 1 - w], normal(0, 1), normal(3, 1)).")
        if weights.shape[:1] == (count,):
            weights = transpose(weights)
        if weights.shape[-1:] != (count,):
            raise InputError(f"The weights have shape {weights.shape}, but there are {count} distributions to weigh.")
        cls._check_argument("weights", SIMPLEX, weights)
        return cls(weights, components)

    @property
    def parts(self) -> list[Distribution]:
        return self.components

    @property
    def smallest_shape(self) -> Shape:
        own = self.weights.shape[:-1] and self.weights.shape[:-1] + (1,) * self.event_rank
        return broadcast_shapes(own, *(part.smallest_shape for part in self.parts))

    def check_fits(self, shape: Shape, name: str) -> None:
        for part in self.parts:
            part.check_fits(shape, name)
        super().check_fits(shape, name)

    @property
    def support(self) -> Support:
        if self.event_rank:
            supports = [part.support for part in self.parts]
            return supports[0] if len(set(map(type, supports))) == 1 else REAL
        intervals = [_interval_of(part, self.name) for part in self.parts]
        lowers, uppers = [i.lower for i in intervals if i.lower], [i.upper for i in intervals if i.upper]
        lower = reduce(ew.minimum, lowers) if len(lowers) == len(intervals) else None
        upper = reduce(ew.maximum, uppers) if len(uppers) == len(intervals) else None
        return Counts(upper, lower) if self.is_discrete else Interval(lower, upper)

    def _log_weighted(self, log_value: Callable[[Distribution], Node]) -> Node:
        terms = [ew.log(select(self.weights, (..., at))) + log_value(part) for at, part in enumerate(self.parts)]
        return reduce(ew.logaddexp, terms)

    def log_density(self, x: Node) -> Node:
        return self._log_weighted(lambda part: ew.where(part.support.contains(x), part.log_density(x), -math.inf))

    def log_below(self, x: Node) -> Node:
        return self._log_weighted(lambda part: part.log_cdf(x))

    def log_above(self, x: Node) -> Node:
        return self._log_weighted(lambda part: part.log_sf(x))

    def log_between(self, after: Node, up_to: Node) -> Node:
        return self._log_weighted(lambda part: part.log_between(after, up_to))

    def mean(self, joint_draws: JointDraws, shape: Shape) -> np.ndarray | None:
        means = [part.mean(joint_draws, shape) for part in self.parts]
        shares = (select(self.weights, (..., at)) for at in range(len(means)))
        weights = [broadcast_to(reshape(share, share.shape + (1,) * self.event_rank), shape) for share in shares]
        terms = [
            weight * mean for weight, mean in zip(joint_draws.evaluate(weights), means, strict=True) if mean is not None
        ]
        return reduce(np.add, terms) if len(terms) == len(means) else None

    def observing(self, value: Node) -> Distribution:
        return Mixture(self.weights, [part.observing(value) for part in self.parts])

    def draw(self, joint_draws: JointDraws, shape: Shape) -> np.ndarray:
        leading, weights = shape[: len(shape) - self.event_rank], self.weights
        (shares,) = joint_draws.evaluate(
            [reshape(weights, (1,) * (len(leading) + 1 - len(weights.shape)) + weights.shape)]
        )
        chosen = choices(joint_draws.rng, (joint_draws.count, *leading), shares).reshape(
            -1, *leading, *[1] * self.event_rank
        )
        draws = self.parts[0].draw(joint_draws, shape)
        for at, part in enumerate(self.parts[1:], 1):
            draws = np.where(chosen == at, part.draw(joint_draws, shape), draws)
        return draws
