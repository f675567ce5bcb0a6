"""Draws values whose distributions depend on their own earlier rows, one row after another."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import coo_array, csgraph
from scipy.special import logsumexp, softmax

from bayesd.compiler.distributions.base import Distribution, JointDraws
from bayesd.compiler.graph.layout import broadcast_to, reshape
from bayesd.compiler.graph.node import Node, placeholder, rewrite
from bayesd.compiler.graph.program import Program
from bayesd.compiler.graph.row_slices import RowSlices
from bayesd.compiler.sequential.carries import Carry
from bayesd.compiler.sequential.one_row import MixesRows, OneRow, numbers_in


@dataclass(eq=False)
class Member:
    """A placeholder to draw. Its distribution is a graph of the carries, and of the members before it."""

    node: Node
    distribution: Distribution
    fixed: np.ndarray | None = None  # NaN where it is drawn


class SeriesSampler:
    """With `log_weights`, the log likelihood of each row's known values, it is a bootstrap particle filter.

    Rows that have the same code in any of `groups` are of one series, even if a lag passes over some of them.
    """

    def __init__(
        self,
        members: Sequence[Member],
        carries: Sequence[Carry],
        log_weights: Node | None = None,
        groups: Sequence[np.ndarray] = (),
    ) -> None:
        self._groups = groups
        self._members, self._carries, self._rows = members, carries, len(carries[0].above)
        nodes = [carry.node for carry in carries] + [member.node for member in members]
        if any(node.shape[:1] != (self._rows,) for node in nodes):
            raise MixesRows
        self._moving = {node: placeholder((node.size // self._rows,)) for node in nodes}
        self._one_row = one_row = OneRow(self._moving, self._rows)
        # The placeholders in each member's one-row distribution, with their graphs.
        self._arguments: dict[Node, dict[Node, Node]] = {member.node: {} for member in members}
        self._distributions = [self._for_one_row(member.distribution, member.node) for member in members]
        sources = [one_row.of(carry.source) for carry in carries]
        weights = [one_row.of(log_weights)] if log_weights else []
        self._given = {key: placeholder((len(numbers),)) for key, numbers in one_row.given.items()}
        self._sources, self._weights = self._program(sources), self._program(weights) if weights else None
        # What each filter gives as the log likelihood of each row, but for a constant.
        self.log_likelihoods = placeholder((self._rows,)) if weights else None
        self._programs = [self._program(list(arguments.values())) for arguments in self._arguments.values()]

    @property
    def needs(self) -> list[Node]:
        return [*(node for node, _ in self._given), *(carry.first for carry in self._carries)]

    def _program(self, outputs: list[Node]) -> Program:
        numbers = {
            number: reshape(element, ())
            for key, whole in self._given.items()
            for number, element in zip(self._one_row.given[key], numbers_in([whole]), strict=True)
        }
        return Program([*self._moving.values(), *self._given.values()], rewrite(outputs, numbers))

    def _for_one_row(self, distribution: Distribution, value: Node) -> Distribution:
        if not (batch_rank := len(value.shape) - distribution.event_rank) or distribution.is_chain:
            raise MixesRows

        def converted(argument: Node, rank: int) -> Node:
            has_rows = len(argument.shape) - rank == batch_rank and argument.shape[0] == self._rows
            if argument.is_constant and not has_rows:
                return argument
            node = placeholder((1, *argument.shape[1:]) if has_rows else argument.shape)
            self._arguments[value][node] = self._one_row.of(argument) if has_rows else self._one_row.whole(argument)
            return node

        return distribution.with_arguments(converted)

    @cached_property
    def _links(self) -> tuple[np.ndarray, np.ndarray]:
        """Each pair of a row and an earlier one that it reads."""
        later = np.tile(np.arange(self._rows), len(self._carries))
        earlier = np.concatenate([carry.above for carry in self._carries])
        return later[earlier >= 0], earlier[earlier >= 0]

    @cached_property
    def series_of_rows(self) -> np.ndarray:
        if not (len(self._links[0]) or self._groups):
            return np.arange(self._rows)
        pairs = [self._links]
        for codes in self._groups:
            firsts, inverse = np.unique(codes, return_index=True, return_inverse=True)[1:]
            pairs.append((np.arange(self._rows), firsts[inverse]))
        later, earlier = np.hstack(pairs)
        links = coo_array((np.ones(len(later)), (later, earlier)), (self._rows, self._rows))
        return np.asarray(csgraph.connected_components(links, directed=False)[1])

    def _states_after_each_row(self) -> Iterator[list[int]]:
        """Yield, row by row, the rows of its series so far that later rows will read."""
        last_read, waiting = np.full(self._rows, -1), dict[int, list[int]]()
        np.maximum.at(last_read, self._links[1], self._links[0])
        for row, series in enumerate(self.series_of_rows.tolist()):
            waiting[series] = [other for other in (*waiting.get(series, ()), row) if last_read[other] > row]
            yield waiting[series]

    def _rows_in_step(self) -> list[np.ndarray]:
        """List the rows that are drawn together: the first of every series, then the second. A filter takes one."""
        if self._weights is not None:
            return list(np.arange(self._rows)[:, None])
        order, places = np.argsort(self.series_of_rows, kind="stable"), np.empty(self._rows, np.int64)
        places[order] = np.arange(self._rows) - np.searchsorted(self.series_of_rows[order], self.series_of_rows[order])
        return np.split(np.argsort(places, kind="stable"), np.bincount(places).cumsum()[:-1])

    def _reader(
        self, joint_draws: JointDraws, node: Node, *, is_shared: bool = False
    ) -> Callable[[np.ndarray], np.ndarray]:
        """Give a function from some rows to the node's values in them, which broadcast to (row, draw, element)."""
        if node.size == self._rows and not is_shared:
            slices = RowSlices([node], joint_draws.evaluate)
            return lambda rows: slices.at(rows)[0][..., None]
        (draws,) = joint_draws.evaluate([node])
        by_row = draws.reshape(len(draws), 1 if is_shared else self._rows, -1).swapaxes(0, 1)
        return (lambda _rows: by_row) if is_shared else by_row.__getitem__

    @np.errstate(all="ignore")
    def draw(self, joint_draws: JointDraws, particles: int = 1) -> None:
        """Add the members and the carries to what `joint_draws` knows. Each run of `particles` draws is one filter.

        A row's values are drawn before its weights apply, so they are those predicted from the rows before it.
        """
        count, states = joint_draws.count, self._states_after_each_row()
        given = [self._reader(joint_draws, node, is_shared=is_shared) for node, is_shared in self._given]
        firsts = [self._reader(joint_draws, broadcast_to(carry.first, carry.node.shape)) for carry in self._carries]
        values = {node: np.empty((self._rows, count, one_row.size)) for node, one_row in self._moving.items()}
        sources = [np.empty_like(values[carry.node]) for carry in self._carries]
        likelihoods = np.zeros((count // particles, self._rows if self.log_likelihoods else 0))
        for rows in self._rows_in_step():
            size = len(rows) * count
            now = {node: np.zeros((len(rows), *whole.shape[1:])) for node, whole in values.items()}
            for carry, first, source in zip(self._carries, firsts, sources, strict=True):
                now[carry.node], is_first = source[carry.above[rows]], carry.above[rows] < 0
                if is_first.any():
                    now[carry.node][is_first] = first(rows[is_first])
            parts = (*now.values(), *(read(rows) for read in given))
            inputs = [
                it if it.shape[:2] == (len(rows), count) else np.broadcast_to(it, (len(rows), count, it.shape[2]))
                for it in parts
            ]
            inputs = [part.reshape(size, -1) for part in inputs]
            for member, distribution, program in zip(self._members, self._distributions, self._programs, strict=True):
                known = dict(zip(self._arguments[member.node], program.batch(*inputs), strict=True))
                drawn = distribution.draw(JointDraws(joint_draws.rng, size, known), (1, *member.node.shape[1:]))
                now[member.node][:] = drawn.reshape(len(rows), count, -1)  # in place, so that `inputs` see it
                if member.fixed is not None:
                    fixed = member.fixed[rows].reshape(len(rows), 1, -1)
                    np.copyto(now[member.node], fixed, where=~np.isnan(fixed))
            for node, whole in values.items():
                whole[rows] = now[node]
            for source, value in zip(sources, self._sources.batch(*inputs), strict=True):
                source[rows] = value.reshape(len(rows), count, -1)
            if self._weights is None:
                continue
            state, (logs,) = next(states), self._weights.batch(*inputs)
            if logs.any():
                likelihoods[:, rows[0]] = logsumexp(logs.reshape(-1, particles), axis=1)
                chosen = _resampled(logs.reshape(-1, particles), joint_draws.rng)
                for source in sources:
                    source[state] = source[state][:, chosen]
        joint_draws.known.update({node: it.swapaxes(0, 1).reshape(count, *node.shape) for node, it in values.items()})
        if self.log_likelihoods:
            joint_draws.known[self.log_likelihoods] = np.repeat(likelihoods, particles, axis=0)


def _resampled(log_weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Give the flat position of each particle's parent, by systematic resampling within each row."""
    filters, particles = log_weights.shape
    weights = np.nan_to_num(softmax(log_weights, axis=1), nan=1 / particles)
    offsets = np.arange(filters)[:, None]
    points = offsets + (np.arange(particles) + rng.random((filters, 1))) / particles
    points = rng.permuted(points, axis=1)  # so that any few of the particles are a fair sample
    chosen = np.searchsorted((offsets + weights.cumsum(axis=1).clip(max=1)).ravel(), points)
    return np.asarray(chosen.clip(offsets * particles, (offsets + 1) * particles - 1).ravel())
