"""Whether a model's numerical integrals are accurate at the values that matter."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from bayesd.compiler.distributions.base import JointDraws
from bayesd.compiler.graph.quadrature import Integral
from bayesd.core.errors import Place
from bayesd.core.schema import ResultWarning, WarningCode

DRAWS_TO_CHECK = 32
_ACCURACY = 1e-8
_FAILURE = 1e-2


@dataclass(eq=False)
class Approximation:
    place: Place
    integral: Integral
    order: int


def integral_warnings(
    approximations: Iterable[Approximation], joint_draws: JointDraws, within: str = ""
) -> list[ResultWarning]:
    """`within` names the expression that holds them, if it is not the model's text."""
    found = []
    for approximation in approximations:
        (errors,) = joint_draws.evaluate([approximation.integral.relative_error(approximation.order)])
        if (error := np.fmax.reduce(errors, axis=None)) > _ACCURACY:
            has_failed = error > _FAILURE
            fault = "cannot be trusted" if has_failed else f"is off by {error:.0e} of its size, not under 1e-08"
            where = f"in `{within}`" if within else f"on line {approximation.place.line}"
            message = (
                f"The integral {where} {fault}. Put its limits close around where the integrand matters, split it at a "
                "jump or a kink, or change the variable to remove a singularity."
            )
            code = WarningCode.FAILED_INTEGRAL if has_failed else WarningCode.INEXACT_INTEGRAL
            found.append(ResultWarning(code=code, message=message))
    return found
