"""Decides which loops a graph becomes, in what order, and which arrays must pass through memory."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from bayesd.compiler.graph.elementwise import Elementwise
from bayesd.compiler.graph.kernels import product
from bayesd.compiler.graph.layout import RESHAPE
from bayesd.compiler.graph.node import Node, toposort
from bayesd.compiler.graph.reductions import TOTAL
from bayesd.compiler.graph.rows import is_design_product

_MIN_TILED_ROWS, _MAX_TILED_COLUMNS = 1000, 256
_LONG, _VERY_LONG = 256, 2000  # the numbers of rows from which an unrolled loop repays its compile time
_WORK_OF_BLOCK, _MIN_ROWS_OF_BLOCK, _MAX_BLOCKS = 50_000, 1000, 64


@dataclass
class Loop:
    """One pass over the arrays of one size: it computes `body` in registers, and adds up `totals`."""

    size: int
    body: list[Node]
    totals: list[Node]

    @property
    def work(self) -> int:
        """The number of operations. A matrix product counts one for each column."""
        products = [node for node in self.body if is_tiled_product(node)]
        columns = sum(node.args[1].size for node in products) + sum(node.size for node in self.totals)
        return self.size * (len(self.body) + columns)

    @property
    def interleaving(self) -> int:
        """The number of vectors in one iteration.

        With only one, the processor would stall on long dependency chains.
        """
        return 4 if self.size >= _VERY_LONG else 2 if self.size >= _LONG else 1

    @property
    def blocks(self) -> int:
        """The number of blocks that threads may share.

        It must not depend on the number of threads, or a seed's draws would too.
        """
        return max(min(self.work // _WORK_OF_BLOCK, self.size // _MIN_ROWS_OF_BLOCK, _MAX_BLOCKS), 1)


def flat(node: Node) -> Node:
    """Native code has no shapes, only sizes."""
    return node.args[0] if node.op is RESHAPE else node


def _is_tall(matrix: Node) -> bool:
    return matrix.is_constant and matrix.shape[0] >= _MIN_TILED_ROWS and matrix.shape[1] <= _MAX_TILED_COLUMNS


def is_tiled_product(node: Node) -> bool:
    """Whether this is a tall constant matrix times a vector, which is fused into the loop over the rows."""
    return is_design_product(node) and _is_tall(node.args[0])


def is_total(node: Node) -> bool:
    """Whether a loop accumulates this node.

    A row vector times a tall constant matrix counts as one total for each column, so a gradient reads the matrix once.
    """
    return node.op is TOTAL or (node.op is product and node.shape[0] == 1 and _is_tall(node.args[1]))


def is_streamed(node: Node) -> bool:
    """Whether the node is computed a few elements at a time, inside a loop."""
    return node.size > 1 and (node.op.is_streamed or is_tiled_product(node))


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
        # The users that need a node only to be computable within their loop, and those that need it finished.
        self._streaming_users: dict[Node, list[Node]] = defaultdict(list)
        self._whole_users: dict[Node, list[Node]] = defaultdict(list)
        for node in order:
            for arg in filter(self._rank.__contains__, map(flat, node.args)):
                streams = is_streamed(arg) and (is_total(node) or isinstance(node.op, Elementwise))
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
            if is_total(node):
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
        totals = [goal for goal in goals if is_total(goal)]
        body: set[Node] = set()
        stack = [flat(goal.args[0]) if is_total(goal) else goal for goal in goals]
        while stack:
            node = stack.pop()
            if node in body or not is_streamed(node):
                continue
            if node in self._computed and (isinstance(node.op, Elementwise) or is_tiled_product(node)):
                self.stored.add(node)
                continue
            body.add(node)
            if isinstance(node.op, Elementwise):
                stack.extend(map(flat, node.args))
        self._computed |= body
        self.steps.append(Loop(size, sorted(body, key=self._rank.__getitem__), totals))
        for goal in goals:
            self._release(self._whole_users[goal])
