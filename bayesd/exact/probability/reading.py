"""From a Distribution object to what it describes."""

from typing import Any

import numpy as np

from bayesd.compiler.distributions import FAMILIES, Distribution
from bayesd.compiler.distributions.zeros import ExtraZeros
from bayesd.compiler.graph.budget import metered
from bayesd.compiler.graph.node import constant
from bayesd.core.errors import InputError
from bayesd.core.schema import Request
from bayesd.exact.conjugate.priors import MultiNormalGamma, NormalGamma, NormalInverseWishart
from bayesd.exact.probability.arrays import OneArray
from bayesd.exact.probability.joint_priors import WithCovariance, WithPrecision
from bayesd.exact.probability.schema import MAX_PARTS
from bayesd.exact.probability.variable import OneNumber, RandomVariable

MAX_NESTING = 2


def _bound(spec: Any, pointer: str, parts: list[str], depth: int = 0) -> Distribution:
    """`parts` collects the pointers of the distributions inside."""
    if depth > MAX_NESTING or len(parts) > MAX_PARTS:
        message = f"A distribution can be built from {MAX_PARTS} others, {MAX_NESTING} levels deep. Use fewer."
        raise InputError(message, pointer=pointer)

    def part(inner: Request, where: str) -> Distribution:
        parts.append(where)
        return _bound(inner, where, parts, depth + 1)

    family = FAMILIES[spec.type]
    positional: list[Distribution] = []
    named: dict[str, Any] = {}
    for name in [*family.arguments, *family.alternatives]:
        value, where = getattr(spec, name), f"{pointer}/{name}"
        if value is None:
            continue
        if name in family.arguments and family.arguments[name].domain is None:
            if isinstance(value, list):
                positional += [part(item, f"{where}/{at}") for at, item in enumerate(value)]
            else:
                named[name] = part(value, where)
            continue
        try:
            array = np.array([value[key] for key in sorted(value)] if isinstance(value, dict) else value, dtype=float)
        except ValueError:
            raise InputError(f"The rows of `{name}` differ in length. Give a square matrix.", pointer=where) from None
        named[name] = constant(array)
    try:
        distribution = family.bind(positional, named)
        distribution.smallest_shape  # noqa: B018 (refuses arguments of unequal sizes)
    except InputError as error:
        error.pointer = next((f"{pointer}/{name}" for name in named if error.message.startswith(f"`{name}`")), pointer)
        raise
    return distribution


def variable_from(spec: Any, pointer: str) -> RandomVariable:
    if isinstance(spec, NormalGamma | MultiNormalGamma):
        return WithPrecision(spec, pointer)
    if isinstance(spec, NormalInverseWishart):
        return WithCovariance(spec, pointer)
    with metered():
        distribution = _bound(spec, pointer, [])
    if distribution.has_atom and not isinstance(distribution, ExtraZeros):
        raise InputError(
            "A `mixture` of amounts with zeros is not described here. Put it inside one `hurdle`.", pointer=pointer
        )
    if not distribution.event_rank:
        return OneNumber(distribution, pointer)
    labels = next((sorted(value) for _, value in spec if isinstance(value, dict)), [])
    return OneArray(distribution, pointer, labels, getattr(spec, "n", None))
