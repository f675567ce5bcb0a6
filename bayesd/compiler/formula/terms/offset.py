"""`offset(x)`: a term without a coefficient."""

from bayesd.compiler.formula.design import Column
from bayesd.compiler.formula.frame import Frame, unwrapped
from bayesd.compiler.formula.notation import Variable
from bayesd.compiler.formula.terms.base import PredictorContext, SpecialTerm, special_term
from bayesd.compiler.language.syntax import Expression


@special_term("offset")
class Offset(SpecialTerm):
    def __init__(self, frame: Frame, call: Variable, columns: list[Column]) -> None:
        self._variable = call.only_argument()
        self.values = frame.numbers(self._variable, may_be_scalar=True)

    def declare(self, context: PredictorContext) -> list[Expression]:
        return [unwrapped(self._variable).expression]
