"""The functions that are inlined as vector code, by the name of the C or `scipy.special` function that they replace."""

from collections.abc import Callable

from bayesd.compiler.native import polynomials, special
from bayesd.compiler.native.lanes import Lanes

VECTOR_FORMS: dict[str, Callable[..., Lanes]] = {
    "exp": polynomials.exp,
    "expm1": polynomials.expm1,
    "log": polynomials.log,
    "log1p": polynomials.log1p,
    "sin": polynomials.sin,
    "cos": polynomials.cos,
    "tan": polynomials.tan,
    "asin": polynomials.asin,
    "acos": polynomials.acos,
    "atan": polynomials.atan,
    "atan2": polynomials.atan2,
    "sinh": polynomials.sinh,
    "cosh": polynomials.cosh,
    "tanh": polynomials.tanh,
    "erf": special.erf,
    "erfc": special.erfc,
    "erfcx": special.erfcx,
    "gammaln": special.lgamma,
    "psi": special.digamma,
    "log_ndtr": special.log_normal_cdf,
    # `gammaln` and `psi` for positive arguments only.
    "positive_lgamma": special.positive_lgamma,
    "positive_digamma": special.positive_digamma,
}
