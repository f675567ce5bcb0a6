"""The statements of a formula's model, with their names and priors: the request's, or else weak defaults."""

from collections.abc import Collection, Hashable, Mapping, Sequence

from bayesd.compiler.distributions import FAMILIES
from bayesd.compiler.formula.build import NOWHERE, Part, call, literal
from bayesd.compiler.formula.notation import Variable
from bayesd.compiler.language import syntax
from bayesd.compiler.language.parser import one_expression
from bayesd.compiler.language.printer import statement_text
from bayesd.compiler.language.syntax import Expression, Name
from bayesd.core.errors import InputError, pointer_to, suggestion

ON_THE_WHOLE_LINE = ("normal", "student_t", "cauchy", "laplace", "logistic", "skew_normal", "gumbel")

Bounds = Mapping[str, float]
POSITIVE: Bounds = {"lower": 0}


class ModelText:
    """It also keeps the names that it makes apart from each other, and from the columns."""

    def __init__(self, priors: Mapping[str, str], fixed: Collection[str], columns: Collection[str]) -> None:
        self._priors, self._fixed, self._taken = priors, fixed, set(columns)
        self._known_keys: dict[str, None] = {}
        self._lines: list[str] = []
        self.written: dict[Hashable, Name] = {}  # what several terms may need, but must be written once
        self.true_values: dict[str, str] = {}  # by each name that is measured with error
        self.defaults: list[str] = []  # the parameters that have a default prior

    def __str__(self) -> str:
        return "\n".join(self._lines)

    def name(self, wanted: str) -> Name:
        name = wanted.replace("`", "_").replace("\n", "_")
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return Name(NOWHERE, name)

    def comment(self, words: str) -> None:
        self._lines.append(f"# {' '.join(words.split())}")

    def state(self, left: Name | syntax.Subscript | syntax.Array, operator: str, right: Part, note: str = "") -> None:
        statement = syntax.Statement(NOWHERE, "", left, operator, literal(right))
        self._lines.append(statement_text(statement) + (note and f"  # {note}"))

    def define(self, wanted: str, value: Part, note: str = "") -> Name:
        self.state(name := self.name(wanted), "=", value, note)
        return name

    def observed_name(self, variable: Variable) -> Name:
        """Only a name can be observed, so a computed variable is given one."""
        if isinstance(variable.expression, Name):
            return variable.expression
        if variable not in self.written:
            self.written[variable] = self.define(variable.observed_name, variable.expression)
        return self.written[variable]

    def declare_array(self, wanted: str, index: Sequence[Part], distribution: Expression) -> Name:
        self.state_array(name := self.name(wanted), index, distribution)
        return name

    def state_array(self, name: Name, index: Sequence[Part], distribution: Expression) -> None:
        self.state(syntax.Subscript(NOWHERE, name, [literal(item) for item in index]), "~", distribution)

    def prior_key(self, *keys: str) -> str | None:
        """Give the first of these names and classes for which the request has a prior."""
        self._known_keys |= dict.fromkeys(keys)
        return next((key for key in keys if key in self._priors), None)

    def prior(self, *keys: str, may_be: str = "lkj") -> syntax.Call | None:
        """Give that prior. It is a distribution of the language, or else what it `may_be`."""
        if (key := self.prior_key(*keys)) is None:
            return None
        with one_expression(" ".join(self._priors[key].split()), pointer_to("priors", key)) as expression:
            family = expression.function if isinstance(expression, syntax.Call) else ""
            if not isinstance(expression, syntax.Call) or family not in (*FAMILIES, may_be):
                if family == "horseshoe":
                    raise InputError('A horseshoe is a joint prior of all coefficients, as in {"b": "horseshoe()"}.')
                hint = suggestion(family, FAMILIES) or ' Write one such as "normal(0, 1)".'
                raise InputError(f"The prior of `{key}` is no distribution.{hint}")
        return expression

    def is_chosen(self, name: str, *classes: str) -> bool:
        """Say whether the request gives this quantity a prior or a value, so that it must be a parameter."""
        return bool(self.prior_key(name, *classes)) or name in self._fixed

    def declare(
        self,
        wanted: str | Name,
        default: Expression,
        *classes: str,
        bounds: Bounds | None = None,
        size: int = 0,
        note: str = "",
    ) -> Name:
        """A prior for the whole line is truncated to the `bounds`, as in brms. With a `size`, it is a vector."""
        name = self.name(wanted) if isinstance(wanted, str) else wanted
        prior = self.prior(wanted if isinstance(wanted, str) else name.name, *classes)
        if prior and bounds and prior.function in ON_THE_WHOLE_LINE:
            prior = call("truncated", prior, **bounds)
        self.defaults += [] if prior else [name.name]
        self.state(syntax.Subscript(NOWHERE, name, [literal(size)]) if size else name, "~", prior or default, note)
        return name

    def check_priors_used(self) -> None:
        for key in (key for key in self._priors if key not in self._known_keys):
            hint = suggestion(key, self._known_keys) or f" It has {', '.join(list(self._known_keys)[:12])}."
            raise InputError(f"The formula has no parameter or class `{key}`.{hint}", pointer=pointer_to("priors", key))
