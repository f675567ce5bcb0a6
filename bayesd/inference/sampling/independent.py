"""Independent draws of a model whose unknowns are all summed or integrated out, and so need no chain."""

import math

import numpy as np

from bayesd.compiler.graph.program import Program
from bayesd.compiler.model.model import Model
from bayesd.core.draws import Draws
from bayesd.core.long_run import StopReason, random_seed
from bayesd.execution.context import RunContext
from bayesd.execution.runtime import Phase
from bayesd.inference.sampling.schema import Diagnostics, McmcRequest, McmcResult
from bayesd.inference.sampling.stopping import most_draws
from bayesd.posterior.posterior import Posterior, seconds_to_summarise

_MIN_DRAWS = 1000


def independent_draws(
    request: McmcRequest, context: RunContext, model: Model, earlier: Draws | None
) -> tuple[McmcResult, Draws]:
    seed, chains = random_seed() if request.seed is None else request.seed, request.chains
    wanted = request.draws or (earlier.shape[1] if earlier else 0) + max(
        _MIN_DRAWS, math.ceil(2 * request.target_ess / chains)
    )
    count = max(
        min(wanted, most_draws(model, chains), int(context.seconds_left / seconds_to_summarise(model) / chains)), 4
    )
    with context.phase(Phase.SAMPLING):
        points = np.empty((chains, min(count, wanted), 0))
        posterior = context.each([lambda: Posterior(model, points, request.level, 1, seed, earlier)], math.inf)[0]
    is_cut_short = count < min(wanted, most_draws(model, chains))
    mixing, (log_density,) = posterior.mixing, Program([model.unconstrained], [model.log_density])(np.empty(0))
    diagnostics = Diagnostics(
        chains=chains,
        draws=points.shape[1],
        thin=1,
        warmup=0,
        max_r_hat=np.fmax.reduce(mixing.r_hat),
        min_ess_bulk=np.fmin.reduce(mixing.ess_bulk),
        min_ess_tail=np.fmin.reduce(mixing.ess_tail),
        divergences=0,
        acceptance_rate=1,
        gradient_evaluations=0,
        density_evaluations=0,
        e_bfmi=[],
        step_size=[],
        max_tree_depth_hits=0,
    )
    result = McmcResult(
        method=request.method,
        converged=not is_cut_short,
        warnings=model.warnings_at(points) + [context.out_of_time] * is_cut_short,
        stop_reason=StopReason.MAX_SECONDS
        if is_cut_short
        else StopReason.DRAWS
        if request.draws
        else StopReason.CONVERGED,
        seed=seed,
        timings=context.timings,
        parameters=posterior.summaries(request.level),
        names=[],
        covariance=[],
        diagnostics=diagnostics,
        observed=model.observed,
        dropped_rows=model.dropped_rows,
    )
    return result, posterior.draws({"lp": np.full(points.shape[:2], log_density)})
