"""Distributions of shares, and of choices and counts among categories."""

from abc import abstractmethod
from collections.abc import Callable
from copy import copy
from typing import Any, ClassVar

import numpy as np
import scipy
from numpy.random import Generator

from bayesd.compiler.distributions import densities, special
from bayesd.compiler.distributions.base import Alternative, Distribution, JointDraws, argument, family
from bayesd.compiler.distributions.discrete import BetaBinomial, Binomial
from bayesd.compiler.distributions.information import Step, over_root, repeated, root_of
from bayesd.compiler.distributions.structured import SIMPLEX, CountVector, as_rows, check_length
from bayesd.compiler.distributions.supports import POSITIVE, REAL, Counts, Support
from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.layout import broadcast_shapes, broadcast_to, positions_of, reshape
from bayesd.compiler.graph.lookup import take
from bayesd.compiler.graph.node import Node, Shape, constant
from bayesd.compiler.graph.reductions import along, logsumexp_over, softmax_over, sum_over
from bayesd.core.errors import InputError

_EXAMPLE_SHARES = [0.2, 0.5, 0.3]


def choices(rng: Generator, size: Shape, shares: np.ndarray) -> np.ndarray:
    """Positions along the last axis of `shares`, whose other axes broadcast to `size`."""
    return (rng.random((*size, 1)) > shares.cumsum(axis=-1)[..., :-1]).sum(axis=-1)


@family("dirichlet")
class Dirichlet(Distribution):
    """Shares that sum to 1, with means proportional to `alpha`."""

    alpha: Node = argument(POSITIVE, [1.5, 3.0, 2.2], rank=1)
    event_rank = 1
    symbol = "p"
    support = SIMPLEX

    def check_fits(self, shape: Shape, name: str) -> None:
        check_length(shape, name, self.name)
        super().check_fits(shape, name)

    def log_density(self, x: Node) -> Node:
        return densities.log_dirichlet_density(self.alpha, ew.log(x))

    def standard_scores(self, unconstrained: Node) -> Node:
        """The logits are those of independent gamma variates, less their weighted mean."""
        offsets = SIMPLEX.logits(as_rows(unconstrained)) - ew.positive_digamma(self.alpha)
        weights = broadcast_to(1 / special.rough_trigamma(self.alpha), offsets.shape)
        mean = sum_over(offsets * weights, 1) / sum_over(weights, 1)
        return (offsets - along(mean, offsets.shape, 1)) * ew.sqrt(weights)

    def sample(self, rng: Generator, size: Shape, alpha: Any) -> Any:
        # In logs, since gamma variates of a small shape underflow.
        logs = np.log(rng.standard_gamma(alpha + 1, size)) - rng.standard_exponential(size) / alpha
        weights = np.exp(np.maximum(logs - logs.max(axis=-1, keepdims=True), -700))
        return weights / weights.sum(axis=-1, keepdims=True)

    def scipy(self, alpha: Any) -> Any:
        return scipy.stats.dirichlet(alpha)

    def information(self, step: Step, shape: Shape) -> list[Node] | None:
        # The matrix is a diagonal less a constant; its root is a diagonal less a projection.
        alpha = broadcast_to(self.alpha, broadcast_shapes(self.alpha.shape, shape[-1:]))
        own, change = ew.trigamma(alpha), step.of(alpha)
        whole, length, whole_change = (
            along(sum_over(node, -1), alpha.shape, len(alpha.shape) - 1) for node in (alpha, 1 / own, change)
        )
        projected = (1 - root_of(1 - ew.trigamma(whole) * length)) / length * whole_change
        return [repeated((own * change - projected) / ew.sqrt(own), shape)]


class _Categories(Counts):
    def describe(self) -> str:
        return f"{super().describe()} (counting starts at 0; to use labels, declare `p[column] ~ dirichlet(1)`)"


class Choice(Distribution):
    """One of some categories, by its position. Their `shares` lie along a last axis."""

    is_discrete = True
    is_categorical = True

    @property
    @abstractmethod
    def shares(self) -> Node: ...

    @property
    def count(self) -> int:
        return self.shares.shape[-1]

    @property
    def numbers(self) -> np.ndarray:
        """Give each category's label if that is a number, and otherwise its position."""
        return np.array(
            self.labels if self.labels and not isinstance(self.labels[0], str) else range(self.count), float
        )

    @property
    def support(self) -> Support:
        return _Categories(self.count - 1)

    def _chosen(self, table: Node, x: Node) -> Node:
        """Take the element at x from each of the table's rows. An x outside the support counts as inside."""
        position = ew.where(x > 0, ew.minimum(ew.floor(x), self.count - 1), 0)
        return take(table, position + positions_of(table.shape)[..., 0])

    def _log_sum_where(self, relation: Callable[[Node, Node], Node], x: Node) -> Node:
        """Give the log probability of the categories that x stands in this relation to."""
        is_counted = relation(reshape(x, (*x.shape, 1)), constant(np.arange(self.count)))
        return ew.log(sum_over(is_counted * self.shares, -1))

    def log_below(self, x: Node) -> Node:
        return self._log_sum_where(lambda limit, category: category <= limit, x)

    def log_above(self, x: Node) -> Node:
        return self._log_sum_where(ew.less, x)

    def log_between(self, after: Node, up_to: Node) -> Node:
        end = reshape(up_to, (*up_to.shape, 1))
        return self._log_sum_where(lambda start, category: (start < category) & (category <= end), after)

    def draw(self, joint_draws: JointDraws, shape: Shape) -> np.ndarray:
        shares = self.shares
        (p,) = joint_draws.evaluate([reshape(shares, (1,) * (len(shape) + 1 - len(shares.shape)) + shares.shape)])
        if not (np.abs(p.sum(axis=-1) - 1) < 1e-5).all() or (p < 0).any():
            raise ValueError("the shares are no probabilities")
        return choices(joint_draws.rng, (joint_draws.count, *shape), p).astype(float)

    def information(self, step: Step, shape: Shape) -> list[Node] | None:
        shares = self.shares
        return [repeated(over_root(step.of(shares), ew.log(shares)), (*shape, self.count))]


def _softmax(logits: Node) -> Node:
    return reshape(softmax_over(as_rows(logits), 1), logits.shape) if logits.shape else logits


@family("categorical")
class Categorical(Choice):
    """A position in `p`, counting from 0; or a label, if `p` is labelled or `levels=[...]` lists them. `p` or `logit`
    may have a row for each value."""

    p: Node = argument(SIMPLEX, _EXAMPLE_SHARES, rank=1)
    alternatives: ClassVar = {"logit": Alternative("p", REAL, _softmax)}

    def check(self) -> None:
        if not self.p.shape:
            raise InputError("`logit` of `categorical` needs a number for each category, as in [0, a, b].")

    @property
    def shares(self) -> Node:
        return self.p

    @property
    def smallest_shape(self) -> Shape:
        return self.p.shape[:-1]

    def log_density(self, x: Node) -> Node:
        if logits := self.given_as.get("logit"):
            return self._chosen(logits, x) - reshape(logsumexp_over(as_rows(logits), 1), self.smallest_shape)
        return self._chosen(ew.log(self.p), x)

    def scipy(self, p: Any) -> Any:
        return scipy.stats.rv_discrete(values=(np.arange(len(p)), p))()


class CountsOfTotal(Distribution):
    """A count for each element of its one argument. Their sum is taken as given."""

    event_rank = 1
    is_discrete = True
    trials = np.ones((), np.int64)
    needs_observed_total = True

    @property
    def support(self) -> Support:
        return CountVector()

    def check_fits(self, shape: Shape, name: str) -> None:
        if not shape or shape[-1:] != self.nodes[0].shape[-1:]:
            raise InputError(f"`{name}` has shape {shape}, but needs a count for each share, {self.nodes[0].shape}.")
        super().check_fits(shape, name)

    def observing(self, value: Node) -> Distribution:
        if not value.is_constant:
            raise InputError(f"`{self.name}` takes its totals from the data. Send any counts with the planned totals.")
        again = copy(self)
        again.trials = value.value.sum(axis=-1).clip(0, 2**62).astype(np.int64)
        return again

    def mean(self, joint_draws: JointDraws, shape: Shape) -> np.ndarray | None:
        (weights,) = joint_draws.evaluate([broadcast_to(self.nodes[0], shape)])
        return np.asarray(self.trials[..., None] * weights / weights.sum(axis=-1, keepdims=True))

    @abstractmethod
    def margins(self, trials: Node) -> list[Distribution]:
        """Give the distribution of each count, for known arguments."""


@family("multinomial")
class Multinomial(CountsOfTotal):
    """Observed only: a count for each share in `p`. Their sum is taken as given."""

    p: Node = argument(SIMPLEX, _EXAMPLE_SHARES, rank=1)

    def margins(self, trials: Node) -> list[Distribution]:
        return [Binomial(trials, constant(share)) for share in self.p.value.clip(0, 1)]

    def log_density(self, x: Node) -> Node:
        ways = densities.log_rising(sum_over(x, -1) + 1, x.shape[-1] - 1)
        return densities.log_dirichlet_density(x + 1, ew.log(self.p)) - ways

    def sample(self, rng: Generator, size: Shape, p: Any) -> Any:
        return rng.multinomial(self.trials, p / p.sum(axis=-1, keepdims=True), size[:-1])

    def scipy(self, p: Any) -> Any:
        return scipy.stats.multinomial(self.trials, p)

    def information(self, step: Step, shape: Shape) -> list[Node] | None:
        return [repeated(over_root(step.of(self.p), ew.log(self.p)) * np.sqrt(self.trials)[..., None], shape)]


@family("dirichlet_multinomial")
class DirichletMultinomial(CountsOfTotal):
    """Observed only: `multinomial` counts whose shares are from dirichlet(alpha), anew for each row."""

    alpha: Node = argument(POSITIVE, [1.5, 3.0, 2.2], rank=1)

    def margins(self, trials: Node) -> list[Distribution]:
        alpha = self.alpha.value
        return [
            BetaBinomial(trials, constant(weight), constant(np.delete(alpha, at).sum()))
            for at, weight in enumerate(alpha)
        ]

    def check(self) -> None:
        if self.alpha.shape[-1:] < (2,):
            raise InputError("`alpha` of `dirichlet_multinomial` needs a number for each of two categories or more.")

    def log_density(self, x: Node) -> Node:
        def log_ways(weight: Node, count: Node) -> Node:
            return densities.log_rising(weight, count) - ew.positive_lgamma(count + 1)

        return sum_over(log_ways(self.alpha, x), -1) - log_ways(sum_over(self.alpha, -1), sum_over(x, -1))

    def sample(self, rng: Generator, size: Shape, alpha: Any) -> Any:
        return rng.multinomial(self.trials, Dirichlet(self.alpha).sample(rng, size, alpha))

    def scipy(self, alpha: Any) -> Any:
        return scipy.stats.dirichlet_multinomial(alpha, self.trials)
