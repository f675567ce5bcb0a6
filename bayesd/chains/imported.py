"""An `imported` job: another sampler's chains as draws of equal weight, with their summaries and verdict."""

import math
from typing import Literal

import numpy as np
from pydantic import Field

from bayesd.chains.chain import Chain
from bayesd.chains.read import ChainOptions
from bayesd.core.draws import Draws, Variable, element_names
from bayesd.core.errors import InputError
from bayesd.core.long_run import RunResult, StopReason, Timings
from bayesd.core.schema import ChainSummary, Real, Result, ResultWarning, WarningCode
from bayesd.inference.sampling.verdict import MAX_R_HAT
from bayesd.posterior.summary import Measures
from bayesd.posterior.weighted import at_positions, evenly_resampled, weighted_summaries

_MIN_ESS, _MIN_DRAWS, _DIVERGENT_SHARE = 400, 8, 0.002


class ImportedDiagnostics(Result):
    chains: int
    draws: int = Field(description="Draws of equal weight that are stored for each chain.")
    rows: int = Field(description="Those that were read from all chains, after `burn_in`.")
    max_r_hat: Real
    min_ess_bulk: Real
    min_ess_tail: Real
    divergences: int


class ImportedResult(RunResult):
    method: Literal["imported"] = "imported"
    parameters: dict[str, ChainSummary]
    diagnostics: ImportedDiagnostics


def _kept_rows(chain: Chain, burn_in: float) -> tuple[np.ndarray, np.ndarray]:
    """Give the rows that count, and their weights."""
    rows, weights = np.arange(len(chain)), np.ones(len(chain)) if chain.weights is None else chain.weights
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise InputError("A weight is negative or is not a number. Check `format`, and the order of the columns.")
    steps = np.diff(chain.statistics.get("lp", np.zeros(2)))
    if np.ptp(weights) and (steps > 0).any() and (steps >= 0).all():
        # Nested sampling lists independent points by rising likelihood. They have no burn-in.
        rows = np.random.default_rng(0).permutation(rows)
    else:
        rows = rows[round(burn_in * len(rows)) :]
    if len(rows := rows[weights[rows] > 0]) < _MIN_DRAWS:
        raise InputError(
            f"A chain has fewer than {_MIN_DRAWS} draws with a weight. Lower `burn_in`, or leave that chain out."
        )
    return rows, weights[rows]


def _pooled(chains: list[Chain], rows: list[np.ndarray]) -> Draws:
    pairs = list(zip(chains, rows, strict=True))
    variables = {
        name: Variable(
            first.axes, np.concatenate([chain.variables[name].values[:, kept] for chain, kept in pairs], axis=1)
        )
        for name, first in chains[0].variables.items()
    }
    statistics = {
        name: np.concatenate([chain.statistics[name][kept] for chain, kept in pairs])[None]
        for name in chains[0].statistics
        if all(name in chain.statistics for chain in chains)
    }
    return Draws(
        variables, {name: values > 0 if name == "diverging" else values for name, values in statistics.items()}
    )


def _r_hats(pooled: Draws, weights: list[np.ndarray]) -> dict[str, float]:
    """Compare the chains as they ran, each brought to one length, however much each weighs in the summaries."""
    starts, length = np.cumsum([0, *map(len, weights)]), max(sum(map(len, weights)) // len(weights), _MIN_DRAWS)
    positions = np.array([start + evenly_resampled(part, length) for start, part in zip(starts, weights, strict=False)])
    found: dict[str, float] = {}
    for name, variable in at_positions(pooled, positions).variables.items():
        values = np.moveaxis(variable.values.reshape(*positions.shape, -1), 2, 0)
        found.update(zip(element_names(name, variable.axes), Measures(values, 0.5).mixing.r_hat.tolist(), strict=True))
    return found


def _worst(summaries: dict[str, ChainSummary], field: str, sign: int) -> tuple[float, str]:
    values = ((getattr(summary, field), name) for name, summary in summaries.items())
    return max(
        ((value, name) for value, name in values if not math.isnan(value)),
        key=lambda it: sign * it[0],
        default=(math.nan, ""),
    )


def imported_result(chains: list[Chain], options: ChainOptions) -> tuple[ImportedResult, Draws]:
    """Chains count by their total weight, as in GetDist. They are cut anew into as many of one length."""
    rows, by_chain = map(list, zip(*(_kept_rows(chain, options.burn_in) for chain in chains), strict=True))
    pooled, weights = _pooled(chains, rows), np.concatenate(by_chain)
    length = math.ceil(len(weights) / len(chains)) * (2 if np.ptp(weights) else 1)
    draws = at_positions(pooled, evenly_resampled(weights, length * len(chains)).reshape(len(chains), length))
    summaries = weighted_summaries(pooled, weights, draws, options.level)
    for name, r_hat in _r_hats(pooled, by_chain).items():
        summaries[name].r_hat = r_hat
    (r_hat, unmixed), bulk, tail = (
        _worst(summaries, "r_hat", 1),
        _worst(summaries, "ess_bulk", -1),
        _worst(summaries, "ess_tail", -1),
    )
    divergences, (ess, scarce), faults = int(pooled.statistics.get("diverging", np.zeros(1)).sum()), min(bulk, tail), {}
    if r_hat > MAX_R_HAT:
        faults[WarningCode.HIGH_R_HAT] = (
            f"R-hat of `{unmixed}` is {r_hat:.4g}, above {MAX_R_HAT}: the chains disagree or drift. Drop their start "
            "with `burn_in`, or run them for longer."
        )
    if not ess >= _MIN_ESS:
        subject = f"The draws of `{scarce}` are worth {ess:.0f} independent ones" if scarce else "No quantity varies"
        faults[WarningCode.LOW_ESS] = f"{subject}, and {_MIN_ESS} are needed. Run the chains for longer."
    if divergences > _DIVERGENT_SHARE * len(weights):
        faults[WarningCode.DIVERGENCES] = (
            f"{divergences:,} draws diverged, so the chains may miss a part of the posterior."
        )
    diagnostics = ImportedDiagnostics(
        chains=len(chains),
        draws=length,
        rows=len(weights),
        max_r_hat=r_hat,
        min_ess_bulk=bulk[0],
        min_ess_tail=tail[0],
        divergences=divergences,
    )
    return ImportedResult(
        converged=not faults,
        warnings=[ResultWarning(code=code, message=message) for code, message in faults.items()],
        stop_reason=StopReason.DRAWS,
        seed=0,
        timings=Timings(),
        parameters=summaries,
        diagnostics=diagnostics,
    ), draws
