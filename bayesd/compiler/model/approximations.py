"""Whether a model's numerical approximations, such as integrals, are accurate at the values that matter."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from bayesd.compiler.distributions.base import JointDraws
from bayesd.compiler.graph.node import Node, inputs_of
from bayesd.compiler.graph.quadrature import Integral
from bayesd.core.errors import Place
from bayesd.core.schema import ResultWarning, WarningCode

DRAWS_TO_CHECK = 32
DRAWS_FOR_LEAKS = 500
_MATERIAL_SHARE = 0.01
_ACCURACY = 1e-8
_FAILURE = 1e-2


class Approximation(Protocol):
    place: Place

    def warning(self, joint_draws: JointDraws, where: str) -> ResultWarning | None:
        """Say what is wrong at these draws. `where` is a phrase such as "on line 3"."""


@dataclass(eq=False)
class Quadrature:
    place: Place
    integral: Integral
    order: int

    def warning(self, joint_draws: JointDraws, where: str) -> ResultWarning | None:
        (errors,) = joint_draws.evaluate([self.integral.relative_error(self.order)])
        if not (error := np.fmax.reduce(errors, axis=None)) > _ACCURACY:
            return None
        has_failed = error > _FAILURE
        fault = "cannot be trusted" if has_failed else f"is off by {error:.0e} of its size, not under 1e-08"
        message = (
            f"The integral {where} {fault}. Put its limits close around where the integrand matters, split it at a "
            "jump or a kink, or change the variable to remove a singularity."
        )
        code = WarningCode.FAILED_INTEGRAL if has_failed else WarningCode.INEXACT_INTEGRAL
        return ResultWarning(code=code, message=message)


@dataclass(eq=False)
class Leak:
    """Draws that reach the edge of what the model can describe, such as the end of a table."""

    place: Place
    has_leaked: Node
    message: str  # what those draws do, with `{where}` in it

    def warning(self, joint_draws: JointDraws, where: str) -> ResultWarning | None:
        if not inputs_of(self.has_leaked) <= joint_draws.known.keys():  # as within an integral or a recurrence
            return None
        (leaks,) = joint_draws.evaluate([self.has_leaked])
        if not (share := np.mean(leaks.reshape(len(leaks), -1).any(axis=1))) > _MATERIAL_SHARE:
            return None
        message = f"About {share:.0%} of the draws {self.message.replace('{where}', where)}"
        return ResultWarning(code=WarningCode.AT_EDGE, message=message)


def approximation_warnings(
    approximations: Iterable[Approximation], joint_draws: JointDraws, within: str = ""
) -> list[ResultWarning]:
    """`within` names the expression that holds them, if it is not the model's text."""
    found = (
        approximation.warning(joint_draws, f"in `{within}`" if within else f"on line {approximation.place.line}")
        for approximation in approximations
    )
    return [warning for warning in found if warning]
