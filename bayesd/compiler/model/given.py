"""Values that a request gives for parameters, by name or by element."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bayesd.compiler.model.model import Parameter
from bayesd.core.draws import Axis, element_names
from bayesd.core.errors import InputError, pointer_to, suggestion


def values_for(
    name: str, axes: tuple[Axis, ...], given: Mapping[str, Any], field: str, members: Sequence[str] = ()
) -> tuple[np.ndarray, list[str]]:
    """One parameter's values, NaN where none is given, and the keys that gave them."""
    values = np.full([axis.size for axis in axes], np.nan)
    keys = [name] if name in given else []
    if keys:
        try:
            values[...] = np.broadcast_to(given[name], values.shape)
            for at, axis in enumerate(axes):
                values = values.take(np.array(axis.keys), at) if axis.is_reordered else values
        except ValueError:
            message = f"`{name}` has shape {values.shape}; in `{field}`, give it that shape or one number."
            raise InputError(message, pointer=pointer_to(field, name)) from None
    if members or (axes and any(key.startswith(f"{name}[") for key in given)):
        for at, element in enumerate(members or element_names(name, axes)):
            if element in given:
                if isinstance(given[element], list):
                    raise InputError(f"`{element}` is one number, not a list.", pointer=pointer_to(field, element))
                values.flat[at] = given[element]
                keys.append(element)
    return values, keys


def refuse_unknown(given: Mapping[str, Any], used: set[str], known: Sequence[str], field: str) -> None:
    for key in given:
        if key not in used:
            hint = suggestion(key, known) or f" The parameters are {', '.join(known[:10]) or 'none'}."
            if "[" in key:
                hint += " An element is named as in results, without quotes or spaces: `b[0]`, `a[control]`."
            raise InputError(
                f"`{field}` names `{key}`, which is no free parameter.{hint}", pointer=pointer_to(field, key)
            )


def given_values(parameters: Sequence[Parameter], given: Mapping[str, Any], field: str) -> dict[Parameter, np.ndarray]:
    """The values of each parameter that `given` mentions."""
    found, used = {}, set()
    for parameter in parameters:
        values, keys = values_for(parameter.name, parameter.axes, given, field, parameter.members)
        if keys:
            found[parameter] = values
            used.update(keys)
    refuse_unknown(given, used, [name for parameter in parameters for name in parameter.reported_names], field)
    return found
