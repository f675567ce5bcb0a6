"""What is found out about an MCMC request before it is queued."""

from __future__ import annotations

from bayesd.analysis.posterior import values_per_draw
from bayesd.errors import InputError
from bayesd.language.lowering import build_model
from bayesd.limits import LIMITS
from bayesd.model.model import Model
from bayesd.model.starts import check_startable
from bayesd.sampling.proposal import check_proposal
from bayesd.sampling.schema import McmcRequest

FIRST_DRAWS = 500
_STATISTICS_PER_DRAW = 7


def most_draws(model: Model, chains: int) -> int:
    return LIMITS.max_stored_values // (chains * (values_per_draw(model) + _STATISTICS_PER_DRAW))


def model_to_sample(request: McmcRequest) -> Model:
    model = build_model(request)
    if not model.dimension:
        raise InputError(
            "The model has no free parameter, so there is nothing to sample. Declare one with a prior, "
            "as in `mu ~ normal(0, 1)`.",
            pointer="/model",
        )
    check_proposal(request, model)
    most = most_draws(model, request.chains)
    if (request.draws or FIRST_DRAWS) > most:
        raise InputError(
            f"The draws would hold more than {LIMITS.max_stored_values:,} values (the limit max_stored_values). "
            f"Ask for at most {most:,} `draws`, with `thin` if need be, or for fewer `chains` or less in `keep`.",
            pointer="/draws",
        )
    return model


def check_mcmc(request: McmcRequest) -> None:
    check_startable(model_to_sample(request), request.start)
