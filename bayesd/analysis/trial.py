"""A trial prediction, which finds faults of a model or a request before any client's rows are used."""

from contextlib import suppress

from bayesd.analysis.prediction import PredictRequest, predict
from bayesd.core.errors import InputError
from bayesd.fitted.inputs import example_row
from bayesd.fitted.model import FittedModel


def try_example(model: FittedModel) -> None:
    """Raise any error but a refusal, since a sound model may refuse new rows."""
    row = example_row(model)
    with suppress(InputError):
        predict(model, PredictRequest(data=row, steps=None if row else 1, seed=0))
