"""The statements that give a formula's parameters their priors: the request's, or else weak defaults."""

import math
from collections.abc import Collection, Mapping

from bayesd.compiler.distributions import FAMILIES
from bayesd.compiler.formula.notation import quoted
from bayesd.compiler.language import syntax
from bayesd.compiler.language.parser import one_expression
from bayesd.core.errors import InputError, pointer_to, suggestion

_ON_THE_WHOLE_LINE = ("normal", "student_t", "cauchy", "laplace", "logistic", "skew_normal", "gumbel")


def number(value: float, scale: float | None = None) -> str:
    """Round to the second digit of the scale, which is by default the value itself."""
    digits = 1 - math.floor(math.log10(abs(value if scale is None else scale) or 1))
    return f"{round(float(value), digits) + 0.0:.15g}"


class Declarations:
    """It also keeps the names that it makes apart from each other, and from the columns."""

    def __init__(self, given: Mapping[str, str], columns: Collection[str]) -> None:
        self._given, self._taken = given, set(columns)
        self._keys: dict[str, None] = {}
        self.lines: list[str] = []
        self.defaults: list[str] = []  # the parameters that have a default prior

    def name(self, wanted: str) -> str:
        name = quoted(wanted).strip("`")
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return quoted(name)

    def given(self, *keys: str) -> str | None:
        """Give the request's prior for the first of these keys that it has."""
        self._keys |= dict.fromkeys(keys)
        if (key := next((key for key in keys if key in self._given), None)) is None:
            return None
        text = " ".join(self._given[key].split())
        with one_expression(text, pointer := pointer_to("priors", key)) as expression:
            family = expression.function if isinstance(expression, syntax.Call) else ""
            if "#" in text or family not in (*FAMILIES, "lkj"):
                hint = suggestion(family, FAMILIES) or ' Write one such as "normal(0, 1)".'
                raise InputError(f"The prior of `{key}` is no distribution.{hint}", pointer=pointer)
        return text

    def declare(self, wanted: str, default: str, *classes: str, bounds: str = "") -> str:
        """A prior for the whole line is cut to the `bounds`, as in brms."""
        prior, name = self.given(wanted, *classes), self.name(wanted)
        if prior and bounds and prior.startswith(tuple(f"{each}(" for each in _ON_THE_WHOLE_LINE)):
            prior = f"truncated({prior}, {bounds})"
        self.defaults += [] if prior else [name.strip("`")]
        self.lines.append(f"{name} ~ {prior or default}")
        return name

    def define(self, wanted: str, code: str) -> str:
        self.lines.append(f"{(name := self.name(wanted))} = {code}")
        return name

    def check_all_used(self) -> None:
        for key in (key for key in self._given if key not in self._keys):
            hint = suggestion(key, self._keys) or f" It has {', '.join(list(self._keys)[:12])}."
            raise InputError(f"The formula has no parameter or class `{key}`.{hint}", pointer=pointer_to("priors", key))
