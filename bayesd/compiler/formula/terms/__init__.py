"""The kinds of term in a linear predictor. Each is one class; those written as calls register in `SPECIAL_TERMS`."""

from bayesd.compiler.formula.terms import offset, smooth  # noqa: F401
from bayesd.compiler.formula.terms.base import SPECIAL_TERMS, PredictorContext, Term

__all__ = ["SPECIAL_TERMS", "PredictorContext", "Term"]
