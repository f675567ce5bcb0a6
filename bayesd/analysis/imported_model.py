"""Checks a fitted model that comes from a client, beyond what reading it has checked."""

import math
from contextlib import suppress

from bayesd.analysis.prediction import PredictRequest, predict
from bayesd.core.errors import InputError
from bayesd.core.limits import LIMITS
from bayesd.fitted.inputs import example_row
from bayesd.fitted.model import FittedModel


def check_imported(model: FittedModel) -> None:
    """Any error but an InputError shows that its parts do not fit together."""
    unknowns = (it for name, it in model.spec.variables.items() if name not in model.observed)
    # Those with an element for each row may have been integrated out, and are not stored.
    shapes = ([axis.size for axis in it.axes] for it in unknowns if not any(map(model.dimension_of, it.axes)))
    if (count := sum(map(math.prod, shapes))) > LIMITS.max_parameters:
        raise InputError(f"It has {count:,} parameters; the limit max_parameters is {LIMITS.max_parameters:,}.")
    row = example_row(model)
    with suppress(InputError):  # a sound model may refuse new rows
        predict(model, PredictRequest(data=row, steps=None if row else 1, seed=0))
