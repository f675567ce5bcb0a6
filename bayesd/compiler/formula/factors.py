"""Variables that are taken as labels: which labels they have, in which order, and how the language tests for each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayesd.compiler.formula.build import code
from bayesd.compiler.formula.notation import Variable
from bayesd.compiler.language.data import truths_of
from bayesd.compiler.language.syntax import Expression
from bayesd.compiler.language.values import Value, alphabetical, places_of, positions_in_levels
from bayesd.core.draws import Axis, Label


def _truth(label: Label) -> bool:
    return bool(places_of([label], Axis(2, labels=("no", "yes")))[0] == 1)


@dataclass
class Factor:
    """The first label is the reference. Those of a truth value are booleans, or its commonest spellings."""

    name: str
    variable: Variable  # without any `factor` around it
    labels: tuple[Label, ...]
    codes: np.ndarray  # of each row
    is_truth_value: bool

    def position_of(self, label: Label) -> int:
        return int(places_of([label], Axis(len(self.labels), labels=self.labels))[0])

    def test_for(self, label: Label) -> Expression:
        """Give the condition that a row has this label."""
        if self.is_truth_value:
            return code("x" if _truth(label) else "not x", x=self.variable.expression)
        own = self.labels[at] if (at := self.position_of(label)) >= 0 else label
        return code("x == label", x=self.variable.expression, label=own)

    @property
    def is_coded_as_it_stands(self) -> bool:
        """Say whether the language takes each label for its position, so that it needs no list of them."""
        numbers = tuple(map(_truth, self.labels)) if self.is_truth_value else self.labels
        return numbers == tuple(range(len(self.labels)))

    def completed(self, levels: Sequence[Label] | None, *, as_truths: bool) -> Factor:
        """Add the labels that no row has: those in `levels`, or else the other one of a truth value."""
        if levels is None and as_truths and len(self.labels) == 1:
            (label,) = self.labels
            if isinstance(label, str):
                levels = ("no", "yes") if self.is_truth_value else None
            else:
                levels = (False, True) if isinstance(label, bool) else (0, 1) if label in (0, 1) else None
        if levels is None:
            return self
        places, labels = positions_in_levels(self.labels, levels, self.name), list(levels)
        for label, at in zip(self.labels, places, strict=True):
            labels[at] = label
        return replace(self, labels=tuple(labels), codes=places[self.codes])

    def column_name(self, at: int, *, is_contrast: bool) -> str:
        label = self.labels[at]
        if isinstance(label, bool):
            return self.name if label and is_contrast else f"{self.name}_{str(label).lower()}"
        return f"{self.name}_{label}"


def factor_of(
    name: str,
    variable: Variable,
    value: Value,
    other_labels: Sequence[Label],
    levels: Sequence[Label] | None,
    keeps_numbers: bool,
) -> Factor:
    """`other_labels` may be ones that no row of the value has. Those in `levels` that are nowhere are left out."""
    present, codes = value.coded
    labels: list[Label] = sorted({*present, *other_labels}, key=alphabetical)
    truths = truths_of(np.array(labels, object)) if value.is_text else np.array(labels) if value.is_condition else None
    if truths is not None:
        rows = dict(zip(present, np.bincount(codes).tolist(), strict=True))
        commonest = dict(sorted(zip(truths.tolist(), labels, strict=True), key=lambda pair: rows.get(pair[1], 0)))
        labels = [commonest[truth] if value.is_text or keeps_numbers else bool(truth) for truth in sorted(commonest)]
    if levels is not None:
        labels = [labels[at] for at in np.argsort(positions_in_levels(labels, levels, name))]
    places = places_of(present, Axis(len(labels), labels=tuple(labels)))
    return Factor(name, variable, tuple(labels), places[codes], truths is not None)
