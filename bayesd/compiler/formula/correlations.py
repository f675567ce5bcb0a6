"""Declares correlations: one as a number, and more as a matrix with an LKJ prior."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from bayesd.compiler.formula.build import call, code, element
from bayesd.compiler.formula.model_text import ModelText
from bayesd.compiler.language.syntax import Name
from bayesd.core.errors import InputError, pointer_to


class Correlations(NamedTuple):
    value: Name
    is_scalar: bool
    names: Mapping[tuple[int, int], str]

    def name_elements(self, text: ModelText) -> None:
        for (i, j), name in () if self.is_scalar else self.names.items():
            text.define(name, element(self.value, i, j))


def declare_correlations(
    text: ModelText, names: Mapping[tuple[int, int], str], matrix: str, classes: Sequence[str]
) -> Correlations:
    """`names` are those of the elements above the diagonal, and `classes` the keys of `priors` that apply."""
    shared, size = text.prior(*classes), max(j for _, j in names) + 1
    eta = shared.children()[-1:] if shared and shared.function in ("lkj", "lkj_corr") else []
    if size == 2 and not eta:
        value = text.declare(names[0, 1], code("uniform(-1, 1)"), *classes, bounds={"lower": -1, "upper": 1})
        return Correlations(value, True, names)
    if shared and not eta:
        message = 'Three or more correlated quantities take a prior such as "lkj(2)".'
        raise InputError(message, pointer=pointer_to("priors", text.prior_key(*classes) or ""))
    text.state(value := text.name(matrix), "~", call("lkj_corr", size, eta[0] if eta else 1))
    text.defaults += [] if eta else [value.name]
    return Correlations(value, False, names)
