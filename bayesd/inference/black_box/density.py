"""A model's log density at batches of points, each of which is computed once."""

import numpy as np

from bayesd.compiler.graph.external import external_calls, has_derivatives
from bayesd.compiler.graph.gradient import gradient
from bayesd.compiler.graph.node import Node
from bayesd.compiler.graph.program import Program
from bayesd.compiler.model.model import Model
from bayesd.execution.context import RunContext


class BatchDensity:
    """Checkpoints hold all that it has computed. A resumed run repeats its steps, and finds the values here."""

    def __init__(self, model: Model, log_density: Node, context: RunContext) -> None:
        self.model, self.size = model, model.dimension
        self._program = Program([model.unconstrained], [log_density])
        points, values = context.journal.recall("evaluations") or (np.empty((0, self.size)), np.empty(0))
        self._known = dict(zip(map(np.ndarray.tobytes, points), values.tolist(), strict=True))
        context.journal.keep("evaluations", self._state)
        self.slopes: Program | None = None
        if all(map(has_derivatives, external_calls(log_density))):
            self.slopes = Program([model.unconstrained], [gradient(log_density, model.unconstrained)])

    def _state(self) -> tuple[np.ndarray, np.ndarray]:
        return np.frombuffer(b"".join(self._known)).reshape(-1, self.size), np.array(list(self._known.values()))

    @property
    def evaluations(self) -> int:
        return len(self._known)

    def best(self) -> np.ndarray:
        points, values = self._state()
        return np.array(points[values.argmax()]) if len(values) else np.zeros(self.size)

    @np.errstate(all="ignore")
    def __call__(self, points: np.ndarray) -> np.ndarray:
        """Where it is not a finite number, the density is zero."""
        keys = list(map(np.ndarray.tobytes, points))
        if new := [at for at, key in enumerate(keys) if key not in self._known]:
            values = np.broadcast_to(self._program.batch(points[new])[0], len(new))
            self._known.update(
                zip((keys[at] for at in new), np.where(np.isfinite(values), values, -np.inf).tolist(), strict=True)
            )
        return np.array([self._known[key] for key in keys])
