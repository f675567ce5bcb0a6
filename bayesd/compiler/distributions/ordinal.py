"""Ordered categories: the interval between cutpoints in which a noisy score falls."""

from abc import abstractmethod
from typing import Any

import numpy as np
import scipy

from bayesd.compiler.distributions.base import argument, family
from bayesd.compiler.distributions.categories import Choice
from bayesd.compiler.distributions.structured import Increasing, as_rows, side_by_side
from bayesd.compiler.distributions.supports import REAL
from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.layout import broadcast_shapes, broadcast_to, reshape
from bayesd.compiler.graph.node import Node, Shape, constant
from bayesd.compiler.graph.reductions import sum_over
from bayesd.core.errors import InputError

_FAR = 1e100  # the outer cutpoints, which are finite so that no derivative meets infinity


class Ordinal(Choice):
    eta: Node
    cutpoints: Node

    def check(self) -> None:
        if not self.cutpoints.shape:
            raise InputError(f"`cutpoints` of `{self.name}` must be a vector: `cut[3] ~ ordered(normal(0, 3))`.")

    @abstractmethod
    def _log_share(self, low: Node, high: Node, width: Node) -> Node:
        """Give the log probability that the noise lies between these ends, whose distance is `width`."""

    @property
    def count(self) -> int:
        return self.cutpoints.shape[-1] + 1

    @property
    def smallest_shape(self) -> Shape:
        return broadcast_shapes(self.eta.shape, self.cutpoints.shape[:-1])

    @property
    def _ends(self) -> tuple[Node, Node]:
        rows, shape = as_rows(self.cutpoints), (*self.cutpoints.shape[:-1], self.count)
        far = broadcast_to(_FAR, (rows.shape[0], 1))
        return reshape(side_by_side(-far, rows), shape), reshape(side_by_side(rows, far), shape)

    @property
    def shares(self) -> Node:
        (low, high), eta = self._ends, reshape(self.eta, (*self.eta.shape, 1))
        return ew.exp(self._log_share(low - eta, high - eta, high - low))

    @property
    def centre(self) -> Node:
        return sum_over(self.shares * self.numbers, -1)

    def log_density(self, x: Node) -> Node:
        low, high = self._ends
        return self._log_share(
            self._chosen(low, x) - self.eta, self._chosen(high, x) - self.eta, self._chosen(high - low, x)
        )

    @staticmethod
    def _with_cdf(cdf: Any, eta: Any, cutpoints: Any) -> Any:
        shares = np.diff(cdf(np.subtract(cutpoints, eta)), prepend=0, append=1)
        return scipy.stats.rv_discrete(values=(np.arange(len(shares)), shares))()


class _Cutpoints(Increasing):
    def contains(self, x: Node) -> Node:
        return super().contains(x) if x.shape[-1:] > (1,) else constant(1)

    def describe(self) -> str:
        return "increasing, as `cut[3] ~ ordered(normal(0, 3))` is"


@family("ordered_logistic")
class OrderedLogistic(Ordinal):
    """A code from 0, or one of `levels=[...]`, with P(code <= k) = inv_logit(cutpoints[k] - eta)."""

    eta: Node = argument(REAL, 0.3)
    cutpoints: Node = argument(_Cutpoints(REAL), [-1.0, 0.4, 2.0], rank=1)

    def _log_share(self, low: Node, high: Node, width: Node) -> Node:
        return ew.log1mexp(-width) - ew.softplus(low) - ew.softplus(-high)

    def scipy(self, eta: Any, cutpoints: Any) -> Any:
        return self._with_cdf(scipy.special.expit, eta, cutpoints)


@family("ordered_probit")
class OrderedProbit(Ordinal):
    """A code from 0, or one of `levels=[...]`, with P(code <= k) = normal_cdf(cutpoints[k] - eta)."""

    eta: Node = argument(REAL, 0.3)
    cutpoints: Node = argument(_Cutpoints(REAL), [-1.0, 0.4, 2.0], rank=1)

    def _log_share(self, low: Node, high: Node, width: Node) -> Node:
        is_upper = low + high > 0  # the difference keeps its digits in the lower tail
        inner, outer = (ew.log_normal_cdf(ew.where(is_upper, -a, b)) for a, b in ((low, high), (high, low)))
        return inner + ew.log1mexp(outer - inner)

    def scipy(self, eta: Any, cutpoints: Any) -> Any:
        return self._with_cdf(scipy.special.ndtr, eta, cutpoints)
