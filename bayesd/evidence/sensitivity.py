"""How far the evidence moves when a prior is made wider or narrower, by reweighting the posterior's draws."""

from __future__ import annotations

import numpy as np

from bayesd.model.model import Model
from bayesd.schema import Real, Result


class PriorSensitivity(Result):
    widened: Real
    narrowed: Real


def prior_sensitivity(model: Model, points: np.ndarray) -> dict[str, PriorSensitivity]:
    return {}
