"""Distributions of counts."""

import math
from typing import Any, ClassVar

import numpy as np
import scipy
from numpy.random import Generator

from bayesd.compiler.distributions import densities, special
from bayesd.compiler.distributions.base import Alternative, Distribution, argument, check_ordered, family
from bayesd.compiler.distributions.densities import log_beta_density, log_rising
from bayesd.compiler.distributions.expectation import score_roots
from bayesd.compiler.distributions.information import Step, over_root
from bayesd.compiler.distributions.supports import COUNT, NON_NEGATIVE, POSITIVE, PROBABILITY, REAL, Counts, Support
from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.budget import charge
from bayesd.compiler.graph.layout import broadcast_shapes, broadcast_to, reshape
from bayesd.compiler.graph.node import Node, Operand, Shape, constant
from bayesd.compiler.graph.reductions import logsumexp_over
from bayesd.core.errors import InputError


class Discrete(Distribution):
    """A distribution on the whole numbers from zero up."""

    is_discrete = True

    @property
    def support(self) -> Support:
        return COUNT


class Trials(Discrete):
    """A count of successes that each have the probability `p`."""

    p: Node
    alternatives: ClassVar = {"logit": Alternative("p", REAL, ew.inv_logit)}

    @property
    def log_shares(self) -> tuple[Node, Node]:
        """A known `logit` far from zero has left `p` no digits, so it is used as given."""
        logit = self.given_as.get("logit")
        return special.log_shares_at(logit) if logit else special.log_shares(self.p)


def _log_binomial(n: Node, x: Node, log_p: Node, log_q: Node) -> Node:
    return log_beta_density(x + 1, n - x + 1, log_p, log_q) - ew.log1p(n)


@family("bernoulli")
class Bernoulli(Trials):
    """1 with probability `p`, else 0; or the second of two `levels=[...]`, else the first."""

    p: Node = argument(PROBABILITY, 0.3)
    is_yes_or_no = True

    @property
    def support(self) -> Support:
        return Counts(1)

    def log_density(self, x: Node) -> Node:
        if self.p.op is ew.inv_logit:
            return -ew.softplus((1 - 2 * x) * self.p.args[0])
        if self.p.op is ew.normal_cdf:
            return ew.log_normal_cdf((2 * x - 1) * self.p.args[0])
        log_p, log_q = self.log_shares
        return ew.multiply_no_nan(x, log_p) + ew.multiply_no_nan(1 - x, log_q)

    def log_below(self, x: Node) -> Node:
        return self.log_shares[1]

    def log_above(self, x: Node) -> Node:
        return self.log_shares[0]

    @property
    def centre(self) -> Node:
        return self.p

    def sample(self, rng: Generator, size: Shape, p: Any) -> Any:
        return rng.random(size) < p

    def scipy(self, p: Any) -> Any:
        return scipy.stats.bernoulli(p)

    def unit_information(self, step: Step) -> list[Node] | None:
        return Binomial(constant(1), self.p).unit_information(step)


@family("binomial")
class Binomial(Trials):
    """Successes in `n` trials."""

    n: Node = argument(COUNT, 12)
    p: Node = argument(PROBABILITY, 0.3)

    @property
    def number_of_trials(self) -> Node:
        return self.n

    @property
    def support(self) -> Support:
        return Counts(self.n)

    def log_density(self, x: Node) -> Node:
        return _log_binomial(self.n, x, *self.log_shares)

    def log_below(self, x: Node) -> Node:
        return special.log_beta_i(self.n - x, x + 1, -ew.subtract(*self.log_shares))

    def log_above(self, x: Node) -> Node:
        return special.log_beta_i(x + 1, self.n - x, ew.subtract(*self.log_shares))

    @property
    def centre(self) -> Node:
        return self.n * self.p

    def sample(self, rng: Generator, size: Shape, n: Any, p: Any) -> Any:
        return rng.binomial(n.astype(np.int64), p, size)

    def scipy(self, n: Any, p: Any) -> Any:
        return scipy.stats.binom(n, p)

    def unit_information(self, step: Step) -> list[Node] | None:
        return [over_root(step.of(self.p), ew.log(self.p) + ew.log(1 - self.p) - ew.log(self.n))]


def _poisson_draws(rng: Generator, size: Shape, rate: Any) -> Any:
    """NumPy refuses enormous rates, at which the normal limit is exact to rounding."""
    is_huge = rate > 1e15
    limit = rate + np.sqrt(rate) * rng.standard_normal(size)
    return np.where(is_huge, limit, rng.poisson(np.where(is_huge, 0, rate), size))


@family("poisson")
class Poisson(Discrete):
    """A count with mean `rate`."""

    rate: Node = argument(NON_NEGATIVE, 3.5)
    alternatives: ClassVar = {"log_rate": Alternative("rate", REAL, ew.exp)}

    @property
    def _log_rate(self) -> Node:
        return self.given_as.get("log_rate") or ew.log(self.rate)

    def log_density(self, x: Node) -> Node:
        return densities.log_gamma_density(x + 1, self._log_rate, self.rate)

    def log_below(self, x: Node) -> Node:
        return special.log_gamma_q(x + 1, self._log_rate, self.rate)

    def log_above(self, x: Node) -> Node:
        return special.log_gamma_p(x + 1, self._log_rate, self.rate)

    @property
    def centre(self) -> Node:
        return self.rate

    def sample(self, rng: Generator, size: Shape, rate: Any) -> Any:
        return _poisson_draws(rng, size, rate)

    def scipy(self, rate: Any) -> Any:
        return scipy.stats.poisson(rate)

    def unit_information(self, step: Step) -> list[Node] | None:
        return [over_root(step.of(self.rate), ew.log(self.rate))]


@family("negative_binomial")
class NegativeBinomial(Discrete):
    """A count with mean `mu` and variance mu + mu^2 / phi."""

    mu: Node = argument(NON_NEGATIVE, 3.5)
    phi: Node = argument(POSITIVE, 2.2)

    def log_density(self, x: Node) -> Node:
        if densities.may_be_large(x):
            log_p, log_q = special.log_shares_at(ew.log(self.phi) - ew.log(self.mu))
            return log_beta_density(self.phi, x + 1, log_p, log_q) + log_p - ew.log(self.phi + x)
        kernel = special.xlogy(x, self.mu) - x * ew.log(self.phi) - (x + self.phi) * ew.log1p(self.mu / self.phi)
        return kernel + log_rising(self.phi, x) - ew.positive_lgamma(x + 1)

    def log_below(self, x: Node) -> Node:
        return special.log_beta_i(self.phi, x + 1, ew.log(self.phi) - ew.log(self.mu))

    def log_above(self, x: Node) -> Node:
        return special.log_beta_i(x + 1, self.phi, ew.log(self.mu) - ew.log(self.phi))

    def sample(self, rng: Generator, size: Shape, mu: Any, phi: Any) -> Any:
        return _poisson_draws(rng, size, rng.standard_gamma(phi, size) * mu / phi)

    def scipy(self, mu: Any, phi: Any) -> Any:
        return scipy.stats.nbinom(phi, phi / (phi + mu))

    def unit_information(self, step: Step) -> list[Node] | None:
        if self.phi.is_constant:
            return [over_root(step.of(self.mu), ew.log(self.mu) + ew.log1p(self.mu / self.phi))]
        return score_roots(self, COUNT, step)


@family("beta_binomial")
class BetaBinomial(Discrete):
    """Successes in `n` trials whose `p` is from beta(a, b)."""

    n: Node = argument(COUNT, 12)
    a: Node = argument(POSITIVE, 2.5)
    b: Node = argument(POSITIVE, 1.5)

    @property
    def number_of_trials(self) -> Node:
        return self.n

    @property
    def support(self) -> Support:
        return Counts(self.n)

    def _log_odds_above(self, x: Node) -> Node:
        """There is no closed form: add up the counts on each side of x."""
        if not self.n.is_constant:
            raise InputError("The tail of `beta_binomial` needs an `n` that does not depend on parameters.")
        shape = broadcast_shapes(x.shape, self.smallest_shape)
        x, n, a, b = (reshape(broadcast_to(node, shape), (math.prod(shape), 1)) for node in (x, *self.nodes))
        charge((x.size, int(n.value.max()) + 1))
        counts = constant(np.arange(n.value.max() + 1))
        terms = ew.where(counts <= n, BetaBinomial(n, a, b).log_density(counts), -math.inf)
        above, below = (logsumexp_over(ew.where(side, terms, -math.inf), 1) for side in (counts > x, counts <= x))
        return reshape(above - below, shape)

    def log_density(self, x: Node) -> Node:
        n, a, b = self.nodes
        if not densities.may_be_large(n):
            log_choose = -ew.log1p(n) - densities.log_beta(x + 1, n - x + 1)
            return log_rising(a, x) + log_rising(b, n - x) - log_rising(a + b, n) + log_choose
        # By Bayes' rule, which holds at any p. The posterior's mean keeps each term small.
        after = a + x, b + (n - x)
        shares = special.log_shares_at(ew.stop_gradient(ew.log(after[0] / after[1])))
        return _log_binomial(n, x, *shares) + log_beta_density(a, b, *shares) - log_beta_density(*after, *shares)

    def log_below(self, x: Node) -> Node:
        return -ew.softplus(self._log_odds_above(x))

    def log_above(self, x: Node) -> Node:
        return -ew.softplus(-self._log_odds_above(x))

    def sample(self, rng: Generator, size: Shape, n: Any, a: Any, b: Any) -> Any:
        return rng.binomial(n.astype(np.int64), rng.beta(a, b, size))

    def scipy(self, n: Any, a: Any, b: Any) -> Any:
        return scipy.stats.betabinom(n, a, b)

    def unit_information(self, step: Step) -> list[Node] | None:
        return score_roots(self, Counts(self.n), step)


@family("geometric")
class Geometric(Discrete):
    """The failures before a first success, from 0, where each trial succeeds with probability `p`."""

    p: Node = argument(PROBABILITY, 0.3)

    def log_density(self, x: Node) -> Node:
        return ew.log(self.p) + ew.multiply_no_nan(x, ew.log1p(-self.p))

    def log_below(self, x: Node) -> Node:
        return ew.log1mexp(self.log_above(x))

    def log_above(self, x: Node) -> Node:
        return (x + 1) * ew.log1p(-self.p)

    def sample(self, rng: Generator, size: Shape, p: Any) -> Any:
        return rng.geometric(p, size) - 1

    def scipy(self, p: Any) -> Any:
        return scipy.stats.geom(p, -1)

    def unit_information(self, step: Step) -> list[Node] | None:
        return [over_root(step.of(self.p), 2 * ew.log(self.p) + ew.log1p(-self.p))]


_WHOLE = Counts(None, None)


@family("discrete_uniform")
class DiscreteUniform(Discrete):
    """Even over the whole numbers from `lower` to `upper`, both included."""

    lower: Node = argument(_WHOLE, 0)
    upper: Node = argument(_WHOLE, 12)

    @property
    def support(self) -> Support:
        return Counts(self.upper, self.lower)

    def check(self) -> None:
        check_ordered(self.lower, self.upper + 1, self.name)
        if any(node.is_constant and np.isinf(node.value).any() for node in self.nodes):
            raise InputError("The bounds of `discrete_uniform` must be finite.")

    def _log_share(self, count: Operand) -> Node:
        return ew.log(count / (self.upper - self.lower + 1))

    def log_density(self, x: Node) -> Node:
        return broadcast_to(self._log_share(1), broadcast_shapes(x.shape, self.smallest_shape))

    def log_below(self, x: Node) -> Node:
        return self._log_share(x - self.lower + 1)

    def log_above(self, x: Node) -> Node:
        return self._log_share(self.upper - x)

    def sample(self, rng: Generator, size: Shape, lower: Any, upper: Any) -> Any:
        return lower + np.floor(rng.random(size) * (upper - lower + 1))

    def scipy(self, lower: Any, upper: Any) -> Any:
        return scipy.stats.randint(lower, np.add(upper, 1))

    def unit_information(self, step: Step) -> list[Node] | None:
        return []
