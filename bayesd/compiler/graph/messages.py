"""The sum-product algorithm (belief propagation) on the log scale, over a tree of any shape and depth."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
from numba import carray

from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.elimination import packed
from bayesd.compiler.graph.layout import Index, gather, positions_of, reshape, scatter
from bayesd.compiler.graph.node import Node
from bayesd.compiler.graph.recurrence import solve_links
from bayesd.compiler.graph.reductions import logsumexp_over
from bayesd.compiler.graph.sparse import TableKernel

_MAX_LEVELS = 4  # a tree as flat as this is summed level by level, in vector lanes
_MAX_PAIRWISE = 3


@dataclass
class MessageTree:
    """A message is the log-sum-exp of its entries, which lie from one of `starts` to the next.

    Each link adds the earlier message `sources` to the entry `targets`; links are in the order of their targets.
    """

    starts: np.ndarray
    targets: np.ndarray
    sources: np.ndarray

    @staticmethod
    def of(table: Node) -> MessageTree:
        numbers = table.value[0].view(np.uint32).astype(np.int64)
        count, links = numbers[:2]
        starts, targets, sources, _ = np.split(numbers[2:], np.cumsum([count + 1, links + 1, links]))
        return MessageTree(starts, targets[:-1], sources)

    @cached_property
    def _table(self) -> Node:
        return packed(
            [len(self.starts) - 1, len(self.targets)], self.starts, self.targets, self.starts[-1:], self.sources
        )

    @cached_property
    def owners(self) -> np.ndarray:
        """The index of the message that each entry belongs to."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def messages(self, entries: Node) -> Node:
        return reshape(_messages(reshape(entries, (1, entries.size)), self._table), (len(self.starts) - 1,))

    def shares(self, entries: Node, messages: Node) -> Node:
        """Each entry's fraction of its message: the softmax within that message."""
        logs = reshape(entries, (entries.size,))
        if len(self.targets):
            logs = logs + spread(gather(messages, self.sources), self.targets, entries.size)
        return ew.where(logs > -math.inf, ew.exp(logs - gather(messages, self.owners)), 0)

    def by_level(self, levels: np.ndarray) -> list[np.ndarray] | None:
        """Blocks of messages that can be summed together, with each message's entries as a column.

        None if the tree is too deep.
        """
        if levels.max() >= _MAX_LEVELS:
            return None
        sizes = np.diff(self.starts)
        kinds = levels * (sizes.max() + 1) + sizes
        members = (np.flatnonzero(kinds == kind) for kind in np.unique(kinds))
        return [self.starts[group] + np.arange(sizes[group[0]])[:, None] for group in members]

    def messages_by_level(self, blocks: list[np.ndarray], entries: list[Node]) -> Node:
        """The same result as `messages`, computed from the flat entries of each block that `by_level` returned."""
        parts: list[tuple[Node, Index]] = []
        shape = (len(self.starts) - 1,)
        for block, logs in zip(blocks, entries, strict=True):
            places = np.full(self.starts[-1], -1)
            places[block.ravel()] = np.arange(block.size)
            if (is_in_block := places[self.targets] >= 0).any():
                incoming = gather(scatter(parts, shape), self.sources[is_in_block])
                logs = logs + spread(incoming, places[self.targets[is_in_block]], block.size)
            if len(block) <= _MAX_PAIRWISE:
                summed = reduce(ew.logaddexp, (gather(logs, row) for row in positions_of(block.shape)))
            else:
                summed = logsumexp_over(reshape(logs, block.shape), 0)
            parts.append((summed, Index(self.owners[block[0]])))
        return scatter(parts, shape)


def spread(values: Node, targets: np.ndarray, size: int) -> Node:
    """Add the values into a vector of zeros. They are sorted first, which often turns the scatter into a copy."""
    order = np.argsort(targets, kind="stable")
    return scatter([(gather(values, order), Index(targets[order]))], (size,))


def _messages_loop(out: Any, a: Any, b: Any, m: int, k: int, n: int) -> None:
    table = carray(b, n).view(np.uint32)
    count, link = table[0], 0
    starts, targets, sources = table[2:], table[count + 3 :], table[count + 4 + table[1] :]
    for message in range(count):
        top, rest = -math.inf, 0.0
        for entry in range(starts[message], starts[message + 1]):
            value = a[entry]
            while targets[link] == entry:
                value += out[sources[link]]
                link += 1
            if top == -math.inf:
                top = value
            elif value > top:
                top, rest = value, (rest + 1) * math.exp(top - value)
            else:
                rest += math.exp(value - top)
        out[message] = top + math.log(1 + rest)


def _cotangent(g: Node, messages: Node, entries: Node, table: Node) -> Node:
    tree = MessageTree.of(table)
    shares = tree.shares(entries, messages)
    if len(targets := tree.targets[::-1]):
        g = solve_links(g, gather(shares, targets), tree.sources[::-1], tree.owners[targets])
    return reshape(shares * gather(g, tree.owners), entries.shape)


_messages = TableKernel("messages", _messages_loop, lambda given, size: size, _cotangent)
