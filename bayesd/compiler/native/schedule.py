"""Decides which loops a graph becomes, in what order, and which arrays must pass through memory."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from bayesd.compiler.graph.elementwise import Elementwise
from bayesd.compiler.graph.layout import RESHAPE
from bayesd.compiler.graph.node import Node, toposort
from bayesd.compiler.graph.reductions import TOTAL


@dataclass
class Loop:
    """One pass over the arrays of one size: it computes `body` in registers, and adds up `totals`."""

    size: int
    body: list[Node]
    totals: list[Node]


def flat(node: Node) -> Node:
    """Native code has no shapes, only sizes."""
    return node.args[0] if node.op is RESHAPE else node


def is_streamed(node: Node) -> bool:
    """Whether the node is computed a few elements at a time, inside a loop."""
    return node.size > 1 and node.op.is_streamed


class Schedule:
    """`steps` are loops and single nodes. `stored` are the streamed nodes that something reads from memory.

    Of the loops that could run, the shortest goes first: the long ones then find more of their work ready, and
    pass over the data fewer times.
    """

    def __init__(self, outputs: Sequence[Node]) -> None:
        self.steps: list[Loop | Node] = []
        self.stored = {flat(node) for node in outputs}
        order = [node for node in toposort(outputs) if node.op is not RESHAPE and node.args]
        self._rank = {node: rank for rank, node in enumerate(order)}
        self._computed: set[Node] = set()
        self._waiting_for: dict[Node, int] = defaultdict(int)
        # Who waits for a node to be computable within a loop, and who waits for it to be finished.
        self._streaming_users: dict[Node, list[Node]] = defaultdict(list)
        self._whole_users: dict[Node, list[Node]] = defaultdict(list)
        for node in order:
            for arg in filter(self._rank.__contains__, map(flat, node.args)):
                streams = is_streamed(arg) and (node.op is TOTAL or isinstance(node.op, Elementwise))
                (self._streaming_users if streams else self._whole_users)[arg].append(node)
                self._waiting_for[node] += 1
                if not streams:
                    self.stored.add(arg)
        self._ready = [node for node in reversed(order) if not self._waiting_for[node]]
        self._goals: dict[int, list[Node]] = defaultdict(list)
        self._take_ready()
        while self._goals:
            self._add_loop(min(self._goals))
            self._take_ready()

    def _release(self, users: list[Node]) -> None:
        for user in users:
            self._waiting_for[user] -= 1
            if not self._waiting_for[user]:
                self._ready.append(user)

    def _take_ready(self) -> None:
        while self._ready:
            node = self._ready.pop()
            if node.op is TOTAL:
                self._goals[node.args[0].size].append(node)
            elif is_streamed(node):
                self._release(self._streaming_users[node])
                if node in self._whole_users or (node in self.stored and node not in self._computed):
                    self._goals[node.size].append(node)
            else:
                self.steps.append(node)
                self._release(self._whole_users[node])

    def _add_loop(self, size: int) -> None:
        goals = self._goals.pop(size)
        totals = [goal for goal in goals if goal.op is TOTAL]
        body: set[Node] = set()
        stack = [flat(goal.args[0]) if goal.op is TOTAL else goal for goal in goals]
        while stack:
            node = stack.pop()
            if node in body or not is_streamed(node):
                continue
            if node in self._computed and isinstance(node.op, Elementwise):
                self.stored.add(node)
                continue
            body.add(node)
            if isinstance(node.op, Elementwise):
                stack.extend(map(flat, node.args))
        self._computed |= body
        self.steps.append(Loop(size, sorted(body, key=self._rank.__getitem__), totals))
        for goal in goals:
            self._release(self._whole_users[goal])
