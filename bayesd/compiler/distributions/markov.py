"""A Markov chain over rows."""

import numpy as np

from bayesd.compiler.distributions.base import Distribution, JointDraws, argument, family
from bayesd.compiler.distributions.categories import Categorical, choices
from bayesd.compiler.distributions.structured import SIMPLEX
from bayesd.compiler.distributions.supports import Counts, Support
from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.layout import broadcast_to, concatenate, reshape, select
from bayesd.compiler.graph.lookup import take
from bayesd.compiler.graph.node import Node, Shape, constant
from bayesd.compiler.graph.recurrence import shifted
from bayesd.core.errors import InputError

_EXAMPLE_TRANSITION = [[0.8, 0.2], [0.3, 0.7]]


@family("markov")
class Markov(Distribution):
    """A state from 0 for each row. After the state i, the next has the shares in row i of `transition`. The first of
    each group of `by` has those of `initial`, by default all equal. Where transitions vary, `markov(P0, P1, ...)`
    takes a matrix for each state of origin, with the shares of the states that each row moves into."""

    transition: Node = argument(SIMPLEX, _EXAMPLE_TRANSITION, rank=2)
    initial: Node = argument(SIMPLEX, [0.5, 0.5], rank=1)

    is_discrete = is_categorical = is_chain = needs_statement = True

    @classmethod
    def signature(cls) -> str:
        return "markov(transition, initial=, by=)"

    def check(self) -> None:
        if len(self.initial.shape) != 1 or self.transition.shape != (self.count * self.periods, self.count):
            raise InputError(
                f"`markov` needs a square `transition` and an `initial` with a share for each of its rows, not the "
                f"shapes {self.transition.shape} and {self.initial.shape}. Declare it as `P[2, 2] ~ dirichlet(1)`."
            )

    @property
    def periods(self) -> int:
        """Count the rows of `transition` for each state of origin."""
        return 1

    def link(self, above: np.ndarray, before: Node) -> None:
        """`above` is the row above each row or -1. There, `before` has the state, or the number of states for none."""
        self.above, self.before = above, before

    @property
    def count(self) -> int:
        return self.initial.size

    @property
    def support(self) -> Support:
        return Counts(self.initial.size - 1)

    @property
    def smallest_shape(self) -> Shape:
        return self.above.shape

    @property
    def _shares(self) -> Node:
        return concatenate([self.transition, self.initial])

    def given(self, previous: Node) -> Categorical:
        """Give each row's distribution after these states."""
        previous = reshape(previous, (previous.size, 1))
        if self.periods == 1:
            step = Categorical(take(self._shares, previous * self.count + np.arange(self.count)))
        else:
            tables = (
                select(self.transition, rows) for rows in np.arange(self.transition.shape[0]).reshape(self.count, -1)
            )
            step = Categorical(
                sum((ew.equal(previous, at) * it for at, it in enumerate([*tables, self.initial])), constant(0))
            )
        step.labels = self.labels
        return step

    def log_density(self, x: Node) -> Node:
        count = self.initial.size
        states = ew.where(x > 0, ew.minimum(ew.floor(x), count - 1), 0)
        return take(ew.log(self._shares), self._place(shifted(states, self.above, self.before)) * count + states)

    def _place(self, previous: Node) -> Node:
        """Give each row's place among the rows of `_shares`."""
        if self.periods == 1:
            return previous
        return ew.minimum(previous * self.periods + np.arange(self.periods), self.transition.shape[0])

    def draw(self, joint_draws: JointDraws, shape: Shape) -> np.ndarray:
        count, every = self.initial.size, np.arange(joint_draws.count)
        shares, before = joint_draws.evaluate([self._shares, broadcast_to(self.before, shape)])
        last_row = self.transition.shape[0]
        shares = np.broadcast_to(shares.reshape(-1, last_row + 1, count), (joint_draws.count, last_row + 1, count))
        states = np.empty((len(self.above), joint_draws.count), np.int64)
        for row, above in enumerate(self.above.tolist()):
            last = states[above] if above >= 0 else before[:, row].astype(np.int64)
            place = np.minimum(last * self.periods + row % self.periods, last_row)
            states[row] = choices(joint_draws.rng, every.shape, shares[every, place])
        return states.T.astype(float)


class VaryingMarkov(Markov):
    """For each state of origin in turn, `transition` has a row for each row of the chain."""

    @property
    def periods(self) -> int:
        return self.transition.shape[0] // self.count
