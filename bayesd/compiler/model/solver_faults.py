"""What can be wrong with the solution of a model's differential equations."""

from collections.abc import Sequence

import numpy as np

from bayesd.compiler.graph.node import Node, rewrite, toposort
from bayesd.compiler.graph.program import Program
from bayesd.compiler.sequential.ode_system import FAILURE
from bayesd.compiler.sequential.scan import Scan
from bayesd.compiler.sequential.step import Rates
from bayesd.core.errors import InputError, Place
from bayesd.core.schema import ResultWarning, WarningCode

_TIGHTER = 1e-3
_HARMLESS_CHANGE = 0.02  # in the log density
_BEYOND = 1.5  # times a draw's distance from the centre
_OFTEN = 0.05


def solutions_in(outputs: Sequence[Node]) -> dict[Node, Place]:
    return {
        node: node.op.step.place
        for node in toposort(outputs)
        if isinstance(node.op, Scan) and isinstance(node.op.step, Rates)
    }


def _failures(solution: Node, x: Node, points: np.ndarray) -> np.ndarray:
    """Whether the solver fails at each point, although all that it is given is finite."""
    given, solved = Program([x], [solution.args[0], solution]).batch(points)
    return np.asarray(np.isfinite(given).all(axis=1) & ~np.isfinite(solved).all(axis=1))


def refuse_unsolved(density: Node, x: Node, points: np.ndarray) -> None:
    for solution, place in solutions_in([density]).items():
        if _failures(solution, x, points).mean() > 0.5:
            message = f"This `ode` cannot be solved at the starting points: {FAILURE}; or give a `start`."
            raise InputError(message, pointer="/model", place=place)


@np.errstate(invalid="ignore")
def solver_warnings(density: Node, x: Node, points: np.ndarray) -> list[ResultWarning]:
    """Judge the solvers at a posterior's points. No draw lies where one fails, so failures are sought beyond them."""
    found, centre = [], points.mean(axis=0)
    beyond = centre + _BEYOND * np.vstack([points - centre, centre - points])
    for solution, place in solutions_in([density]).items():
        assert isinstance(solution.op, Scan)
        (tight,) = rewrite([density], {solution: solution.op.tightened(_TIGHTER).on_packed(solution.args[0])})
        change = np.fmax.reduce(np.abs(Program([x], [tight - density]).batch(points)[0]))
        if not change <= _HARMLESS_CHANGE:
            effect = f"moves the log density by {change:.2g}" if np.isfinite(change) else "fails"
            message = (
                f"The `ode` on line {place.line} is not solved exactly enough: a tighter tolerance {effect}. If the "
                "system is chaotic, fit shorter stretches with `by=`; if a state nears zero, solve for its log."
            )
            found.append(ResultWarning(code=WarningCode.INEXACT_SOLUTION, message=message))
        if (share := _failures(solution, x, beyond).mean()) > _OFTEN:
            message = (
                f"The `ode` on line {place.line} fails at {share:.0%} of the points tried around the result, and such "
                f"points count as impossible. There {FAILURE}."
            )
            found.append(ResultWarning(code=WarningCode.FAILED_SOLUTION, message=message))
    return found
