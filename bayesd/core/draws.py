"""Posterior draws, as samplers hand them over and as they are read back."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

Label = str | int | float


def label_key(label: Label) -> str:
    """Labels that results write alike are one, as 7 and "7" are."""
    return str(int(label) if isinstance(label, bool) or (isinstance(label, float) and label.is_integer()) else label)


@dataclass(frozen=True)
class Axis:
    """One axis of a reported array. A labelled axis is named after the column that its labels came from.

    While a model is lowered, an axis also knows the columns and parameters whose rows it runs over.
    """

    size: int
    name: str | None = None
    labels: tuple[Label, ...] | None = None
    sources: frozenset[str] = field(default=frozenset(), compare=False)
    holds_unknowns: bool = field(default=False, compare=False)  # whether its elements have unknowns of their own
    is_reordered: bool = field(default=False, compare=False)  # its labels are the rows' numbers as they were sent

    def beside(self, other: Axis) -> Axis:
        """This axis, once it has met the other element by element."""
        if other.sources <= self.sources and other.holds_unknowns <= self.holds_unknowns:
            return self
        return Axis(
            self.size, self.name, self.labels, self.sources | other.sources, self.holds_unknowns or other.holds_unknowns
        )

    @property
    def keys(self) -> tuple[Label, ...]:
        return self.labels if self.labels is not None else tuple(range(self.size))

    @cached_property
    def places(self) -> dict[str, int]:
        """The position of each key, by its `label_key`."""
        return {label_key(label): at for at, label in enumerate(self.keys)}

    @property
    def numbers(self) -> np.ndarray | None:
        """The keys as an array, if one of 64-bit integers or of floats holds them exactly."""
        if any(isinstance(key, str) for key in self.keys):
            return None
        numbers = np.array(self.keys)
        return numbers if numbers.dtype.kind in "if" and tuple(numbers.tolist()) == self.keys else None


def element_names(name: str, axes: tuple[Axis, ...]) -> list[str]:
    """`mu`, or `b[0]`, `a[control]`, `cov[0,1]` and so on, in row-major order."""
    if not axes:
        return [name]
    return [f"{name}[{','.join(map(str, keys))}]" for keys in itertools.product(*(axis.keys for axis in axes))]


@dataclass(frozen=True)
class Variable:
    axes: tuple[Axis, ...]
    values: np.ndarray  # (chain, draw, *axes)


@dataclass(frozen=True)
class Draws:
    """Variables are in model order, and their names are users' text. Statistics are (chain, draw), by ArviZ's names."""

    variables: dict[str, Variable]
    statistics: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, int]:
        """Chains and draws."""
        chains, draws = next(iter(self.variables.values())).values.shape[:2]
        return chains, draws

    def element(self, name: str) -> np.ndarray | None:
        """The draws of the element that results call by this name."""
        base = name.partition("[")[0]
        variable = self.variables.get(base)
        if variable is None or name not in (names := element_names(base, variable.axes)):
            return None
        return variable.values.reshape(*self.shape, -1)[:, :, names.index(name)]
