"""`me(x, sd)`: a predictor that is measured with a known error around a normal true value."""

from bayesd.compiler.formula.build import call, code, rounded
from bayesd.compiler.formula.frame import Frame, unwrapped
from bayesd.compiler.formula.model_text import POSITIVE
from bayesd.compiler.formula.notation import Variable, refuse
from bayesd.compiler.formula.terms.base import PRIOR_WIDTH, LatentPredictor, PredictorContext, written_as
from bayesd.compiler.language.syntax import Expression


@written_as("me")
class MeasurementError(LatentPredictor):
    """The measurement comes first, and then the true value given that, so that new rows need only what is measured."""

    def __init__(self, written: Variable, frame: Frame) -> None:
        x, error = written.arguments("x", "sdx")
        assert x
        assert error
        self._written, self._error, self.observes = written, unwrapped(error).expression, x
        self.label, self.stand_in, self.values = f"me_{x.label}", unwrapped(x).expression, frame.numbers(x)
        self.change = f"for each rise of 1 in the true {x.label}"
        errors = frame.numbers(error, may_be_scalar=True)
        frame.require(error, errors >= 0, "at least 0", "Give the standard deviation of the error.", errors)
        if not self.values.std():
            refuse(f"`{x.label}` is the same in every row, so it explains nothing. Remove it.", written.column)

    def declare(self, context: PredictorContext, column: str) -> Expression:
        text, x = context.text, self.observes
        assert x
        if self._written not in text.written:
            text.comment(f"{self._written.text}: normal true values, each known only through its measurement")
            spread, measured = float(self.values.std()), text.observed_name(unwrapped(x))
            centre = call("normal", rounded(self.values.mean(), spread / 100), rounded(PRIOR_WIDTH * spread))
            holes = {
                "x": measured,
                "error": self._error,
                "mean": text.declare(f"meanme_{x.label}", centre, "meanme"),
                "sd": text.declare(
                    f"sdme_{x.label}", code("half_student_t(3, s)", s=rounded(spread)), "sdme", bounds=POSITIVE
                ),
            }
            text.state(measured, "~", code("normal(mean, sqrt(sd^2 + error^2))", **holes))
            holes["share"] = text.define(f"_reliability_{x.label}", code("sd^2 / (sd^2 + error^2)", **holes))
            holes["z"] = text.declare_array(f"zme_{x.label}", [call("len", measured)], code("normal(0, 1)"))
            true = code("mean + share * (x - mean) + sqrt(share) * error * z", **holes)
            text.written[self._written] = defined = text.define(f"true_{x.label}", true)
            text.true_values[measured.name] = defined.name
        return text.written[self._written]
