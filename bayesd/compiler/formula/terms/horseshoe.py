"""The regularised horseshoe prior, for coefficients of which few are far from zero (Piironen and Vehtari 2017)."""

import math
from collections.abc import Sequence

from bayesd.compiler.formula.build import NOWHERE, code, rounded
from bayesd.compiler.formula.design import Column
from bayesd.compiler.formula.terms.base import PredictorContext
from bayesd.compiler.language import syntax
from bayesd.compiler.language.functions import bind_arguments
from bayesd.core.errors import InputError, pointer_to

_SLAB_WIDTH = 2  # in spreads of the linear predictor, for one standard deviation of a column


def _expected_nonzero(prior: syntax.Call, count: int, key: str) -> float:
    try:
        (written,) = bind_arguments(prior, ["nonzero="])
        nonzero = written.value if isinstance(written, syntax.Number) else math.nan if written else count / 4
        if not 0 < nonzero < count:
            raise InputError(
                f"`nonzero` is how many of the {count} coefficients you expect to matter, so it must be a number "
                "above 0 "
                f"and below {count}."
            )
    except InputError as error:
        error.pointer, error.place = pointer_to("priors", key), None
        raise
    return float(nonzero)


def declare_horseshoe(
    context: PredictorContext, key: str, prior: syntax.Call, columns: Sequence[Column], names: Sequence[syntax.Name]
) -> None:
    """It holds for standardised columns, so that their units do not decide which are shrunk."""
    text, count, spread = context.text, len(columns), context.scale.spread
    nonzero, suffix = _expected_nonzero(prior, count, key), f"_{context.prefix}".rstrip("_")
    text.comment(f"A regularised horseshoe: about {nonzero:g} of the {count} coefficients are expected to matter")
    width = rounded(nonzero / (count - nonzero) / math.sqrt(len(columns[0].values)))
    # The local scales have no mean to report, so they are declared by their angles.
    note = "their tangents are the half-Cauchy local scales"
    angles = text.declare(f"hs_angle{suffix}", code("uniform(0, pi / 2)"), size=count, note=note)
    holes = {
        "noise": (context.response and context.response.residual_scale(text)) or rounded(spread),
        "shared": text.declare(f"hs_global{suffix}", code("half_cauchy(width)", width=width)),
        "local": code("tan(angle)", angle=angles),
        "slab": text.declare(f"hs_slab_precision{suffix}", code("gamma(2, 2)")),
    }
    scales = text.define(
        f"_hs_scale{suffix}",
        code("1 / sqrt(1 / (noise * shared * local)^2 + slab / s^2)", s=rounded(_SLAB_WIDTH * spread), **holes),
    )
    sds = [rounded(column.spread) for column in columns]
    text.state(syntax.Array(NOWHERE, list(names)), "~", code("normal(0, scales / sds)", scales=scales, sds=sds))
