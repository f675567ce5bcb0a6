"""Sums out discrete unknowns by variable elimination, and draws them again by backward sampling."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, reduce
from itertools import combinations

import numpy as np

from bayesd.compiler.distributions.base import JointDraws
from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.elimination import minimum_degree
from bayesd.compiler.graph.gradient import gradient
from bayesd.compiler.graph.layout import Index, broadcast_to, concatenate, gather, reshape, scatter
from bayesd.compiler.graph.messages import MessageTree, spread
from bayesd.compiler.graph.node import Node, placeholder, rewrite
from bayesd.compiler.graph.program import Program, work_of
from bayesd.compiler.graph.reductions import max_over, total
from bayesd.compiler.marginal.factors import Potential
from bayesd.compiler.marginal.tables import Tables, TooManyTerms, Variables, check_terms
from bayesd.compiler.model.model import Term
from bayesd.core.limits import LIMITS
from bayesd.execution.jit import compiled

_FLOOR = 300  # how far below its best an observation's factor may lie and still not underflow
_ENTRIES_AT_ONCE = 1 << 21


def _padded(rows: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """Give the values of each of so many rows, filled up with -1. `rows` must be sorted."""
    columns = np.arange(len(rows)) - np.searchsorted(rows, rows)
    check_terms(count * (columns.max() + 1.0))
    table = np.full((count, columns.max() + 1), -1)
    table[rows, columns] = values
    return table


class Summation:
    """Each variable has a clique: a table over itself and those that are left around it when it is summed out."""

    def __init__(self, variables: Variables, factors: Sequence[Potential]) -> None:
        self._variables, self._factors, size = variables, factors, len(variables)
        pairs = [np.empty((2, 0), np.int64)]
        for scopes in (factor.tables.scopes.T for factor in factors):
            pairs += [np.array(pair)[:, (pair[0] >= 0) & (pair[1] >= 0)] for pair in combinations(scopes, 2)]
        firsts, seconds = np.hstack(pairs)
        if (order := minimum_degree(size, firsts, seconds, LIMITS.max_summed_terms)) is None:
            raise TooManyTerms
        self._ranks, is_kept = order.rank, order.rows < size
        scopes = _padded(order.columns[is_kept], np.argsort(order.rank)[order.rows[is_kept]], size)
        scopes = np.column_stack([scopes, np.full(size, -1)])
        self._cliques = cliques = Tables(scopes, variables.counts[scopes])
        self._separators = separators = Tables(scopes[:, 1:], cliques.counts[:, 1:])
        self._parents = self._hosts(separators)
        targets, sources = cliques.projected(self._parents, separators)
        by_target = np.argsort(targets, kind="stable")
        starts = np.append(0, np.cumsum(np.repeat(cliques.counts[:, 0], separators.sizes)))
        self._tree = MessageTree(starts, targets[by_target], sources[by_target])
        self._roots = separators.starts[:-1][self._parents < 0]
        self._links = [cliques.projected(self._hosts(factor.tables), factor.tables) for factor in factors]

    def _hosts(self, tables: Tables) -> np.ndarray:
        """A table belongs to the clique of its variable that goes first."""
        first = self._ranks[tables.scopes].min(axis=1)
        return np.where(first < len(self._variables), first, -1)

    def _entries(self, logs: Sequence[Node], wanted: np.ndarray) -> Node:
        """Add up the factors at these entries of the cliques."""
        places = np.full(self._cliques.size, -1)
        places[wanted] = np.arange(len(wanted))
        parts = [
            spread(gather(log_values, factor.places[matches[is_own]]), places[entries[is_own]], len(wanted))
            for log_values, factor, (entries, matches) in zip(logs, self._factors, self._links, strict=True)
            if (is_own := places[entries] >= 0).any()
        ]
        return reduce(ew.add, parts, broadcast_to(0, wanted.shape))

    def _log_sums(self, logs: Sequence[Node]) -> Node:
        levels = [0] * len(self._parents)
        for clique, parent in enumerate(self._parents.tolist()):
            if parent >= 0:
                levels[parent] = max(levels[parent], levels[clique] + 1)
        if blocks := self._tree.by_level(np.repeat(levels, self._separators.sizes)):
            messages = self._tree.messages_by_level(blocks, [self._entries(logs, block.ravel()) for block in blocks])
        else:
            messages = self._tree.messages(self._entries(logs, np.arange(self._cliques.size)))
        sums = [gather(messages, self._roots)]
        for log_values, factor in zip(logs, self._factors, strict=True):
            if (is_alone := self._hosts(factor.tables) < 0).any():
                sums.append(gather(log_values, factor.places[factor.tables.starts[:-1][is_alone]]))
        return concatenate(sums)

    @cached_property
    def log_sums(self) -> Node:
        """There is one for each set of unknowns that are tied together, and for each element that uses none."""
        return self._log_sums([factor.logs for factor in self._factors])

    def left_out(self, term: Term) -> Node | None:
        """Give each element's log density given all the others; None if it must be taken given the discrete draws."""
        array = [factor for factor in self._factors if factor.term is term]
        if len(array) != 1 or array[0].is_merged or len(array[0].tables.sizes) != term.pointwise.size:
            return None
        tables, floored = array[0].tables, placeholder(array[0].logs.shape)
        log_sum = total(self._log_sums([floored if factor is array[0] else factor.logs for factor in self._factors]))
        columns = np.minimum(np.arange(tables.sizes.max()), tables.sizes[:, None] - 1)
        check_terms(columns.size)
        best = max_over(gather(array[0].logs, array[0].places[tables.starts[:-1, None] + columns]), 1)
        owners = tables.owners[np.argsort(array[0].places)]
        ratios = gradient(log_sum, floored) * ew.exp(gather(best, owners) - floored)
        densities = best - ew.log(scatter([(ratios, Index(owners))], best.shape))
        # An entry of -inf has no posterior share, but would have one without this observation.
        (result,) = rewrite([densities], {floored: ew.maximum(array[0].logs, gather(best, owners) - _FLOOR)})
        return reshape(result, term.pointwise.shape)

    @cached_property
    def _shares(self) -> Node:
        entries = self._entries([factor.logs for factor in self._factors], np.arange(self._cliques.size))
        return self._tree.shares(entries, self._tree.messages(entries))

    @property
    def operations(self) -> int:
        return 10 * self._cliques.size + work_of([self._shares])

    def draw(self, joint_draws: JointDraws) -> dict[Node, np.ndarray]:
        """Add the unknowns to `joint_draws`, and give each element's probabilities, added up over the draws."""
        cliques, tree, variables = self._cliques, self._tree, self._variables
        known = joint_draws.needed_by([self._shares])
        program, masses = Program(list(known), [self._shares]), np.zeros(cliques.size)
        choices = np.zeros((joint_draws.count, len(variables) + 1), np.int32)
        for start in range(0, joint_draws.count, step := max(_ENTRIES_AT_ONCE // cliques.size, 1)):
            own = choices[start : start + step]
            shares = program.batch(*(each[start : start + step] if len(each) > 1 else each for each in known.values()))[
                0
            ]
            shares, uniforms = (
                np.array(np.broadcast_to(shares, (len(own), cliques.size))),
                joint_draws.rng.random(own.shape),
            )
            _sample(shares, uniforms, cliques.scopes, cliques.strides, cliques.starts, cliques.counts, own)
            _add_masses(shares, self._roots, tree.owners, tree.targets, tree.sources, masses)
        firsts, heads = np.append(0, np.cumsum(variables.counts)), cliques.scopes[cliques.owners, 0]
        sums = np.bincount(firsts[heads] + cliques.choices(np.arange(cliques.size), heads), masses, firsts[-1])
        probabilities = {}
        for node, parameter in variables.parameters.items():
            numbers, values = variables.numbers[node], parameter.values
            fixed = np.full(node.size, np.nan) if parameter.fixed is None else parameter.fixed.ravel()
            joint_draws.known[node] = np.where(numbers < 0, fixed, values[choices[:, numbers]]).reshape(-1, *node.shape)
            free = sums[firsts[numbers.clip(0), None] + np.arange(len(values))]
            probabilities[node] = np.where(numbers[:, None] < 0, joint_draws.count * (fixed[:, None] == values), free)
        return probabilities


@compiled
def _sample(
    shares: np.ndarray,
    uniforms: np.ndarray,
    scopes: np.ndarray,
    strides: np.ndarray,
    starts: np.ndarray,
    counts: np.ndarray,
    choices: np.ndarray,
) -> None:
    for draw in range(len(shares)):
        for clique in range(len(scopes) - 1, -1, -1):
            first, rest, choice = starts[clique], uniforms[draw, clique], 0
            for column in range(1, scopes.shape[1]):
                first += choices[draw, scopes[clique, column]] * strides[clique, column]
            for value in range(counts[clique, 0]):
                if rest >= 0 and shares[draw, first + value] > 0:  # rounding must not lead to an impossible value
                    choice, rest = value, rest - shares[draw, first + value]
            choices[draw, scopes[clique, 0]] = choice


@compiled
def _add_masses(
    shares: np.ndarray,
    roots: np.ndarray,
    owners: np.ndarray,
    targets: np.ndarray,
    sources: np.ndarray,
    masses: np.ndarray,
) -> None:
    for draw in range(len(shares)):
        reached = np.zeros(owners[-1] + 1)
        for root in roots:
            reached[root] = 1.0
        for link in range(len(targets) - 1, -1, -1):
            reached[sources[link]] += reached[owners[targets[link]]] * shares[draw, targets[link]]
        for entry in range(len(owners)):
            masses[entry] += reached[owners[entry]] * shares[draw, entry]
