"""The kinds of term in a linear predictor. Each is one class; those that are calls register with `written_as`."""

from bayesd.compiler.formula.terms import autoregression, measurement_error, monotonic, offset, smooth  # noqa: F401
from bayesd.compiler.formula.terms.base import LATENT_PREDICTORS, SPECIAL_TERMS, PredictorContext, Surroundings, Term

__all__ = ["LATENT_PREDICTORS", "SPECIAL_TERMS", "PredictorContext", "Surroundings", "Term"]
