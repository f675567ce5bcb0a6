"""`mo(x)`: an effect that only rises or only falls over ordered labels, in steps of unknown sizes."""

from bayesd.compiler.formula.build import call, code, literal, plus_multiples
from bayesd.compiler.formula.frame import Frame, unwrapped
from bayesd.compiler.formula.notation import Variable, refuse
from bayesd.compiler.formula.terms.base import LatentPredictor, PredictorContext, written_as
from bayesd.compiler.language.syntax import Expression
from bayesd.core.draws import Label
from bayesd.core.errors import listed

_MAX_LEVELS = 100


def _levels(frame: Frame, x: Variable) -> list[Label]:
    """As in brms, every whole number within the range is a level, whether or not a row has it."""
    if given := frame.levels.get(unwrapped(x).name or ""):
        return list(given)
    factor = frame.factor(x)
    if factor.is_truth_value:
        return list(factor.labels)
    if frame.value(x).is_text:
        shown = listed(list(map(str, factor.labels)))
        message = f'`mo` needs the order of the labels {shown}. List them in `levels`, as in {{"{x.label}": [...]}}.'
        refuse(message, field="levels")
    values = frame.numbers(x)
    frame.require(x, values % 1 == 0, "a whole number in `mo`", "For other values, list them in `levels`.", values)
    low, high = (int(factor.labels[at]) for at in (0, -1))
    return list(range(low, min(high, low + _MAX_LEVELS) + 1))


@written_as("mo")
class Monotonic(LatentPredictor):
    """Its coefficient is the mean step. Each interaction has steps of its own."""

    def __init__(self, written: Variable, frame: Frame) -> None:
        x = written.only_argument()
        self._written, self._x = written, unwrapped(x).expression
        self.label, self._levels = f"mo_{x.label}", _levels(frame, x)
        self.change = f"for each step of {x.label}, on average"
        if not 2 <= len(self._levels) <= _MAX_LEVELS or len(frame.factor(x).labels) < 2:
            message = f"`{written.label}` needs from 2 to {_MAX_LEVELS} ordered values."
            refuse(f"{message} For a number with many values, write `s({x.text})`.", written.column)
        factor = frame.factors[written] = frame.factor(x).completed(self._levels, as_truths=False)
        frame.ordered[x] = self._levels = list(factor.labels)
        self.values, self._steps = factor.codes.astype(float), len(self._levels) - 1
        self.stand_in = self._with(code("ones(n) / n", n=self._steps))
        if frame.value(x).is_condition:
            self.stand_in = factor.test_for(factor.labels[1])
        elif isinstance(low := self._levels[0], int) and self._levels == list(range(low, low + self._steps + 1)):
            self.stand_in = plus_multiples(self._x, [(-low, None)])

    def _with(self, shares: Expression) -> Expression:
        return call("monotonic", self._x, shares, literal(self._levels))

    def declare(self, context: PredictorContext, column: str) -> Expression:
        text, name = context.text, context.prefix + column.replace(self.label, self.label.removeprefix("mo_"), 1)
        if self._steps == 1:
            return self.stand_in
        if (key := (self, name)) not in text.written:
            text.comment(f"{self._written.text}: the share of each step in the whole effect")
            shares = text.declare(f"simo_{name}", code("dirichlet(1)"), *context.classes("simo"), size=self._steps)
            text.written[key] = text.define(f"_mo_{name}", self._with(shares))
        return text.written[key]
