"""One chain as it was read, in any format."""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from bayesd.core.draws import Axis, Label, Variable
from bayesd.core.errors import InputError
from bayesd.core.limits import LIMITS

_ELEMENT = re.compile(r"(.+?)(?:\[([^\[\]]+)\]|((?:\.\d+)+))")


@dataclass
class Chain:
    """Arrays run over the draws. `variables` have a leading axis of one chain, as those of `Draws` have."""

    variables: dict[str, Variable]
    weights: np.ndarray | None = None
    statistics: dict[str, np.ndarray] = field(default_factory=dict)  # `lp` and `diverging`, where they are known

    def __len__(self) -> int:
        return int(next(iter(self.variables.values())).values.shape[1])


def check_size(values: int) -> None:
    if values > LIMITS.max_dataset_cells:
        raise InputError(
            f"The chains hold over {LIMITS.max_dataset_cells:,} numbers (the limit max_dataset_cells). Thin them, or "
            "leave out some columns."
        )


def _axis(keys: Sequence[str]) -> Axis:
    """The file's own indices stay, so that `theta.1` of Stan is `theta[1]`."""
    labels: list[Label] = [int(key) if re.fullmatch(r"0|[1-9]\d{0,14}", key) else key for key in dict.fromkeys(keys)]
    return Axis(len(labels), labels=None if labels == list(range(len(labels))) else tuple(labels))


def variables_of(names: Sequence[str], table: np.ndarray) -> dict[str, Variable]:
    """Join the columns that are all the elements of a vector or a matrix, as `b.1` and `b.2` or `b[a]` and `b[c]`."""
    if len(set(names)) < len(names) or not all(names):
        raise InputError("Two columns have the same name, or one has none. Give each its own.")
    members: dict[str, dict[tuple[str, ...], int]] = {}
    for at, name in enumerate(names):
        found = _ELEMENT.fullmatch(name)
        keys = (
            ()
            if not found
            else tuple(key.strip() for key in found[2].split(","))
            if found[2]
            else tuple(found[3].split(".")[1:])
        )
        members.setdefault(found[1] if found else name, {})[keys] = at
    variables = {}
    for base, columns in members.items():
        keys_by_axis = [list(dict.fromkeys(keys)) for keys in zip(*columns, strict=False)]
        sizes = list(map(len, keys_by_axis))
        if len({len(keys) for keys in columns}) == 1 and len(sizes) <= 2 and math.prod(sizes) == len(columns):
            order = [columns[keys] for keys in itertools.product(*keys_by_axis)]
            variables[base] = Variable(tuple(map(_axis, keys_by_axis)), table[:, order].reshape(1, len(table), *sizes))
        else:
            variables |= {".".join([base, *keys]): Variable((), table[None, :, at]) for keys, at in columns.items()}
    return variables
