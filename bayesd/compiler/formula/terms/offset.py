"""`offset(x)`: a term without a coefficient."""

from bayesd.compiler.formula.frame import unwrapped
from bayesd.compiler.formula.notation import Variable
from bayesd.compiler.formula.terms.base import PredictorContext, SpecialTerm, Surroundings, written_as
from bayesd.compiler.language.syntax import Expression


@written_as("offset")
class Offset(SpecialTerm):
    def __init__(self, call: Variable, surroundings: Surroundings) -> None:
        self._variable, self.description = call.only_argument(), f"{call.text}: added with no coefficient"
        self.values = surroundings.frame.numbers(self._variable, may_be_scalar=True)

    def declare(self, context: PredictorContext) -> list[Expression]:
        return [unwrapped(self._variable).expression]
