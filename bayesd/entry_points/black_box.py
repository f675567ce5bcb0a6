"""Sampling, evidence and fits of a model that calls an operator's functions, with as few calls as can be."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bayesd.compiler.graph.external import external_calls, has_derivatives
from bayesd.compiler.graph.layout import concatenate
from bayesd.compiler.graph.node import Node
from bayesd.compiler.model.model import Model
from bayesd.core.draws import Draws
from bayesd.core.errors import InputError
from bayesd.core.long_run import RunOptions, StopReason, random_seed
from bayesd.core.schema import ResultWarning, WarningCode
from bayesd.execution.context import RunContext
from bayesd.execution.plugins import Caller, OutOfTime, calling
from bayesd.execution.runtime import Phase
from bayesd.inference.black_box.density import BatchDensity
from bayesd.inference.black_box.importance import ImportanceSampler
from bayesd.inference.black_box.peaks import find_peaks
from bayesd.inference.evidence.direct import EvidenceMethod
from bayesd.inference.evidence.schema import EvidenceDiagnostics, EvidenceRequest, EvidenceResult
from bayesd.inference.fitting.schema import Estimate, FitJobRequest, FitJobResult
from bayesd.inference.gaussian.schema import GaussianResult
from bayesd.inference.sampling.schema import Diagnostics, McmcRequest, McmcResult
from bayesd.inference.sampling.stopping import most_draws
from bayesd.inference.sampling.verdict import MAX_R_HAT
from bayesd.posterior.pareto import MAX_RELIABLE_K
from bayesd.posterior.posterior import Posterior

MAX_PARAMETERS = 60
_MIN_ESS, _MAX_BATCH, _MAX_POINTS = 400, 2000, 500_000
_CALLS_UNTIL = 0.95  # of `max_seconds`


def calls_in(model: Model) -> list[Node]:
    nodes = [term.pointwise for term in model.priors + model.likelihoods] + [it.node for it in model.reported]
    return external_calls(*nodes)


def suits_nuts(model: Model) -> bool:
    """With many parameters no proposal fits the whole posterior, so gradients are needed."""
    return model.dimension > MAX_PARAMETERS and all(map(has_derivatives, calls_in(model)))


def check_black_box(model: Model, request: Any) -> None:
    name = calls_in(model)[0].detail.name
    if not 0 < model.dimension <= MAX_PARAMETERS and not (isinstance(request, McmcRequest) and suits_nuts(model)):
        raise InputError(
            f"A model that calls `{name}` needs from 1 to {MAX_PARAMETERS} parameters, and this has "
            f"{model.dimension:,}. "
            "More can be sampled only if the function supplies its derivatives.",
            pointer="/model",
        )
    fields = ("warmup", "thin", "proposal", "live_points", "profile", "modes")
    for field in (it for it in fields if getattr(request, it, None) and model.dimension <= MAX_PARAMETERS):
        raise InputError(f"`{field}` does not apply to a model that calls `{name}`. Leave it out.", pointer=f"/{field}")
    if getattr(request, "method", None) in ("nested", "thermodynamic", "bridge"):
        raise InputError(f'That method would call `{name}` too often. Use "auto".', pointer="/method")


def call_counts(caller: Caller) -> dict[str, int]:
    return {"function_calls": caller.calls, "failed_calls": caller.failures}


def failed_calls(caller: Caller) -> list[ResultWarning]:
    cause = f" The first exception was {caller.first_exception}" if caller.first_exception else ""
    message = (
        f"{caller.failures:,} of {caller.calls:,} calls raised or gave NaN, and the density counts as zero "
        f"there.{cause}"
    )
    return [ResultWarning(code=WarningCode.FAILED_CALLS, message=message)] if caller.failures else []


class _Run(NamedTuple):
    caller: Caller
    seed: int
    rng: np.random.Generator

    def fields(
        self, context: RunContext, model: Model, faults: list[ResultWarning], points: np.ndarray
    ) -> dict[str, Any]:
        """Give what all three results have."""
        is_late = any(fault.code is WarningCode.OUT_OF_TIME for fault in faults)
        return {
            "converged": not faults,
            "warnings": model.warnings_at(points) + faults + failed_calls(self.caller),
            "stop_reason": StopReason.MAX_SECONDS
            if is_late
            else StopReason.NO_PROGRESS
            if faults
            else StopReason.CONVERGED,
            "seed": self.seed,
            "timings": context.timings,
            "observed": model.observed,
            "dropped_rows": model.dropped_rows,
        }


@contextmanager
def _running(request: RunOptions, context: RunContext) -> Iterator[_Run]:
    seed = random_seed() if request.seed is None else request.seed
    with calling(context.runtime.threads, lambda: context.is_over() or context.time_used > _CALLS_UNTIL) as caller:
        try:
            yield _Run(caller, seed, np.random.default_rng(seed))
        except OutOfTime:
            message = f"Time ran out after {caller.calls:,} calls of the function, before there was any result."
            raise InputError(f"{message} Raise `max_seconds`.", pointer="/max_seconds") from None
        except InputError as error:
            error.message += f" The first exception was {caller.first_exception}" * bool(caller.first_exception)
            raise


def _sampled(
    run: _Run, context: RunContext, model: Model, start: Any, lacking: Callable[[ImportanceSampler], float]
) -> tuple[ImportanceSampler, int, list[ResultWarning]]:
    """Draw until `lacking`, the factor by which the sample must grow, is at most 1. Also give the number of modes."""
    density, faults = BatchDensity(model, model.log_density, context), []
    with context.phase(Phase.WARMUP):
        peaks = find_peaks(density, start, run.rng)
    sampler, refitted_at = ImportanceSampler(density, peaks, run.rng), density.evaluations
    try:
        with context.phase(Phase.WARMUP):
            sampler.adapt()
        with context.phase(Phase.SAMPLING):
            while (
                growth := max(lacking(sampler), 2 * (sampler.pareto_k > MAX_RELIABLE_K))
            ) > 1 and density.evaluations < _MAX_POINTS:
                count = len(sampler.sample.points)
                if sampler.pareto_k > 0.5 and growth > 1.5 and density.evaluations > 1.5 * refitted_at:
                    sampler.refit()  # the new points have shown a tail that the proposal lacks
                    refitted_at = density.evaluations
                sampler.draw(int(np.clip(count * (1.05 * growth - 1), 100, max(_MAX_BATCH, count // 4))))
    except OutOfTime:
        if not sampler.has_sample:
            raise
        faults.append(context.out_of_time)
    if (shape := sampler.pareto_k) > MAX_RELIABLE_K:
        message = (
            f"No proposal was found that covers the posterior (Pareto k is {shape:.2f}). Narrow or reparameterize "
            "the model."
        )
        faults.append(ResultWarning(code=WarningCode.HIGH_PARETO_K, message=message))
    elif not faults and growth > 1:
        faults.append(
            ResultWarning(code=WarningCode.LOW_ESS, message=f"The target was not reached with {_MAX_POINTS:,} points.")
        )
    run.caller.is_over = lambda: False  # what remains is mostly remembered
    return sampler, len(peaks), faults


def _posterior(
    model: Model, sampler: ImportanceSampler, chains: int, draws: int | None, run: _Run, level: float
) -> tuple[Posterior, np.ndarray]:
    positions = sampler.chains(chains, run.seed)[:, : draws or most_draws(model, chains)]
    return Posterior(model, sampler.sample.points[positions], level, 1, run.seed), positions


def _mixing_of(posterior: Posterior) -> tuple[float, float, float]:
    mixing = posterior.mixing
    return np.fmax.reduce(mixing.r_hat), np.fmin.reduce(mixing.ess_bulk), np.fmin.reduce(mixing.ess_tail)


def sample_black_box(request: McmcRequest, context: RunContext, model: Model) -> tuple[McmcResult, Draws]:
    with _running(request, context) as run:

        def lacking(sampler: ImportanceSampler) -> float:
            if request.draws or len(sampler.sample.points) < 20 * request.chains:
                return (request.draws or 20) * request.chains / len(sampler.sample.points)
            r_hat, *sizes = _mixing_of(_posterior(model, sampler, request.chains, None, run, request.level)[0])
            return max(request.target_ess / np.nan_to_num(min(sizes), nan=1), 1.2 * (not r_hat <= MAX_R_HAT))

        sampler, modes, faults = _sampled(run, context, model, request.start, lacking)
        posterior, positions = _posterior(model, sampler, request.chains, request.draws, run, request.level)
        r_hat, bulk, tail = _mixing_of(posterior)
        if not (r_hat <= MAX_R_HAT and min(bulk, tail) >= min(request.target_ess, _MIN_ESS)):
            message = f"R-hat is {r_hat:.4g} and the ESS is {min(bulk, tail):.0f}. Allow more `draws` or `max_seconds`."
            faults.append(ResultWarning(code=WarningCode.LOW_ESS, message=message))
        fields, (names, covariance) = run.fields(context, model, faults, posterior.points), posterior.covariance()
    if modes > 1:
        message = "The posterior has separate modes, which were sampled in proportion. Read `hdi`, not the mean."
        fields["warnings"].append(ResultWarning(code=WarningCode.MULTIMODAL, message=message))
    fields["stop_reason"] = (
        StopReason.DRAWS
        if request.draws and fields["stop_reason"] is not StopReason.MAX_SECONDS
        else fields["stop_reason"]
    )
    diagnostics = Diagnostics(
        chains=request.chains,
        draws=positions.shape[1],
        thin=1,
        warmup=0,
        max_r_hat=r_hat,
        min_ess_bulk=bulk,
        min_ess_tail=tail,
        divergences=0,
        acceptance_rate=np.mean(np.diff(positions) != 0),
        gradient_evaluations=0,
        density_evaluations=run.caller.calls,
        e_bfmi=[],
        step_size=[],
        max_tree_depth_hits=0,
        **call_counts(run.caller),
    )
    summaries = posterior.summaries(request.level)
    result = McmcResult(
        method="metropolis", parameters=summaries, names=names, covariance=covariance, diagnostics=diagnostics, **fields
    )
    return result, posterior.draws({"lp": sampler.sample.log_densities[positions]})


def black_box_evidence(request: EvidenceRequest, context: RunContext, model: Model) -> tuple[EvidenceResult, Draws]:
    def lacking(sampler: ImportanceSampler) -> float:
        """The error of a small sample is not itself reliable."""
        ess = sampler.efficiency * len(sampler.sample.points)
        return max((sampler.log_evidence[1] / request.target_error) ** 2, _MIN_ESS / max(ess, 1))

    with _running(request, context) as run:
        sampler, modes, faults = _sampled(run, context, model, request.start, lacking)
        (log_evidence, error), (posterior, _) = (
            sampler.log_evidence,
            _posterior(model, sampler, 1, None, run, request.level),
        )
        return EvidenceResult(
            log_evidence=log_evidence,
            error=error,
            method=EvidenceMethod.IMPORTANCE,
            cross_checks=[],
            prior_sensitivity={},
            parameters=posterior.summaries(request.level),
            diagnostics=EvidenceDiagnostics(
                likelihood_evaluations=run.caller.calls, modes=modes, **call_counts(run.caller)
            ),
            **run.fields(context, model, faults, posterior.points),
        ), posterior.draws({})


@np.errstate(all="ignore")
def fit_black_box(request: FitJobRequest, context: RunContext, model: Model) -> FitJobResult:
    """The maximum is that of the model's own parameters, so the density has no Jacobian."""
    objective = model.log_likelihood + (model.log_prior if request.method == "map" else 0)
    quantities = [quantity for quantity in model.reported if not model.is_drawn(quantity)]
    names, reported = (
        [name for it in quantities for name in it.element_names],
        concatenate([it.node for it in quantities]),
    )
    is_parameter = np.concatenate([quantity.is_parameter for quantity in quantities])
    with _running(request, context) as run, context.phase(Phase.SAMPLING):
        peaks = find_peaks(BatchDensity(model, objective, context), request.start, run.rng)
        peak, faults = max(peaks, key=lambda peak: peak.log_density), []
        run.caller.is_over = lambda: False
        (values,) = model.evaluate(
            [reported], peak.point + np.vstack([0 * peak.point, 0.1 * peak.basis.T, -0.1 * peak.basis.T])
        )
        (logs,) = model.evaluate(
            [concatenate([term.pointwise for term in model.likelihoods] or [reported * 0])], peak.point[None]
        )
        if not peak.is_curved:
            message = (
                "No maximum with curvature in every direction was found: it may lie on a bound. Sample with an "
                "`mcmc` job."
            )
            faults.append(ResultWarning(code=WarningCode.SINGULAR, message=message))
        fields = run.fields(context, model, faults, peak.point)
    if len(peaks) > 1:
        fields["warnings"].append(
            ResultWarning(
                code=WarningCode.MULTIMODAL, message="There is another high maximum. Sample with an `mcmc` job."
            )
        )
    spread = np.subtract(*np.split(values[1:], 2)).T * (5 if peak.is_curved else math.nan)
    errors, covariance = np.linalg.norm(spread, axis=1), spread[is_parameter] @ spread[is_parameter].T
    conditional, sigmas = np.full(len(names), math.nan), -special.ndtri((1 - request.level) / 2)
    with suppress(np.linalg.LinAlgError):
        conditional[is_parameter] = np.linalg.inv(covariance).diagonal() ** -0.5
    estimates = {
        name: Estimate(
            estimate=value,
            error=error,
            conditional_error=alone,
            interval=(value - sigmas * error, value + sigmas * error) if peak.is_curved else None,
            at_bound=False,
            profile_interval=None,
        )
        for name, value, error, alone in zip(names, values[0], errors, conditional, strict=True)
    }
    rows = [name for name, is_one in zip(names, is_parameter, strict=True) if is_one]
    gaussian = (
        GaussianResult(names=rows, mean=values[0, is_parameter].tolist(), covariance=covariance.tolist())
        if peak.is_curved
        else None
    )
    return FitJobResult(
        method=request.method,
        valid=peak.is_curved,
        parameters=estimates,
        names=rows,
        covariance=gaussian and gaussian.covariance,
        correlation=gaussian and (covariance / np.outer(errors[is_parameter], errors[is_parameter])).tolist(),
        gaussian=gaussian,
        log_likelihood=logs.sum(),
        log_evidence=None,
        chi_squared=None,
        modes=None,
        **fields,
    )
