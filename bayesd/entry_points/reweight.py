"""A `reweighted` job: an earlier job's draws, with weights from further observations or terms."""

import math
from copy import copy
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from bayesd.analysis.finished import FinishedJob
from bayesd.analysis.query import scope_of
from bayesd.compiler.distributions.base import JointDraws
from bayesd.compiler.graph.budget import metered
from bayesd.compiler.graph.layout import broadcast_to
from bayesd.compiler.graph.node import Node
from bayesd.compiler.graph.program import work_of
from bayesd.compiler.language.data import Table
from bayesd.compiler.language.dependencies import DependencyGraph
from bayesd.compiler.language.parser import parse
from bayesd.compiler.language.scope import Scope, variate
from bayesd.compiler.language.syntax import Statement
from bayesd.compiler.language.values import Value, column_value
from bayesd.compiler.model.approximations import DRAWS_FOR_LEAKS, Approximation, approximation_warnings
from bayesd.compiler.model.model import added
from bayesd.core.draws import Draws, Variable
from bayesd.core.errors import InputError, located, pointer_to, suggestion
from bayesd.core.long_run import RunOptions, RunResult, StopReason, random_seed
from bayesd.core.problem import Data, DatasetId, ModelText
from bayesd.core.schema import INVALIDATING, ChainSummary, Real, ResultWarning, WarningCode
from bayesd.execution.context import RunContext
from bayesd.execution.plugins import calling
from bayesd.execution.runtime import Phase, Runtime
from bayesd.posterior.pareto import MAX_RELIABLE_K, smoothed
from bayesd.posterior.weighted import at_positions, evenly_resampled, weighted_summaries

_MIN_ESS, _WORK_AT_ONCE = 100, 2e7


class ReweightRequest(RunOptions):
    add: ModelText = Field(description="Further `~`, `target +=` and `=` statements, in the job's names.")
    data: Data = Field(default_factory=dict, description="What they observe, under names that the job does not use.")
    dataset: DatasetId | None = None


class ReweightResult(RunResult):
    method: Literal["psis"] = "psis"
    parameters: dict[str, ChainSummary]
    pareto_k: Real = Field(description="The heaviness of the weights' tail. Above 0.7 they cannot be trusted.")
    log_evidence_ratio: Real = Field(description="The log of the added likelihood's mean over the old draws.")
    min_ess_bulk: Real


def _log_likelihood(scope: Scope, statement: Statement) -> Node:
    if statement.operator == "+=":
        return scope.evaluate(statement.right).node
    value = scope.evaluate(statement.left)
    distribution = scope.distribution(statement.right, value.axes)[0]
    distribution.check_fits(value.shape, statement.name)
    shape = value.shape[: len(value.shape) - distribution.event_rank]
    logs = broadcast_to(distribution.log_density_anywhere(variate(distribution, value).node), shape)
    return logs * scope.evaluate(statement.weights).node if statement.weights else logs


class AddedTerms(NamedTuple):
    log_weight: Node
    defined: dict[str, Value]  # the numbers that the statements define
    known: dict[Node, np.ndarray]  # the draws that those are graphs of
    approximations: list[Approximation]


def added_terms(job: FinishedJob, request: ReweightRequest) -> AddedTerms:
    table, (scope, known) = Table(request.data), scope_of(job)
    scope.trace = replace(scope.trace, approximations=[])
    taken = {
        *job.draws.variables,
        *(job.lowered.lowering.graph.definitions if job.has_model else ()),
        *scope.table.names,
    }
    for name in taken.intersection(table.names):
        raise InputError(
            f"The job uses the name `{name}` already. Send it under another.", pointer=pointer_to("data", name)
        )
    scope.alignment, defined, terms = copy(scope.alignment), dict[str, Value](), []
    try:
        with metered():
            graph = DependencyGraph(parse(request.add), [*taken, *table.names])
            scope.values |= {name: column_value(table, name) for name in graph.columns if name in table.names}
            for statement in (statement for unit in graph.units() for statement in unit.statements):
                with located(statement.place):
                    if statement.operator == "=":
                        scope.define(statement)
                        defined[statement.name] = scope.values[statement.name]
                    elif graph.defines(statement):
                        hint = suggestion(statement.name, [*taken, *table.names]) or " Send it in `data`."
                        raise InputError(f"`{statement.name}` would be a new unknown, which weights cannot add.{hint}")
                    else:
                        terms.append(_log_likelihood(scope, statement))
            if (log_weight := added(terms)).is_constant:
                raise InputError("Nothing here depends on the job's unknowns, so no draw would get another weight.")
    except InputError as error:
        error.pointer = "/add" if error.pointer in (None, "", "/model") else error.pointer
        raise
    return AddedTerms(
        log_weight,
        {name: it for name, it in defined.items() if it.is_unknown and not (it.shape or name.startswith("_"))},
        known,
        scope.trace.approximations,
    )


def _warnings(shape: float, count: int, ess: float) -> list[ResultWarning]:
    if shape > (limit := min(MAX_RELIABLE_K, 1 - 1 / math.log10(max(count, 20)))):
        message = (
            f"Pareto k is {shape:.2f}, above {limit:.2f}: the added terms favour a region that few draws reach. Fit "
            "all the data in one model."
        )
        return [ResultWarning(code=WarningCode.HIGH_PARETO_K, message=message)]
    message = f"The weighted draws are worth {ess:.0f} independent ones, below {_MIN_ESS}. Reweight a longer job."
    return [] if ess >= _MIN_ESS else [ResultWarning(code=WarningCode.LOW_ESS, message=message)]


@np.errstate(all="ignore")
def run_reweighting(job: FinishedJob, request: ReweightRequest, runtime: Runtime) -> tuple[ReweightResult, Draws]:
    with RunContext(runtime, request.max_seconds) as context, context.phase(Phase.SAMPLING), calling(runtime.threads):
        log_weight, defined, known, approximations = added_terms(job, request)
        nodes, (chains, length) = [log_weight, *(value.node for value in defined.values())], job.draws.shape
        count, step = chains * length, max(int(_WORK_AT_ONCE / work_of(nodes)), 1)
        parts: list[Any] = []
        for draws in JointDraws(np.random.default_rng(0), count, known).batches(step):
            if context.is_over():
                raise InputError(context.out_of_time.message, pointer="/max_seconds")
            parts.append([np.broadcast_to(values, draws.count) for values in draws.evaluate(nodes)])
        logs, *columns = np.hstack(parts)
        if not np.isfinite((logs := np.where(np.isnan(logs), -np.inf, logs)).max()):
            raise InputError("The added terms are impossible in every draw, or infinite in some.", pointer="/add")
        (weights,), (shape,) = smoothed(logs[None])
        more = {
            name: Variable((), column.reshape(chains, length)) for name, column in zip(defined, columns, strict=True)
        }
        pooled = Draws(job.draws.variables | more)
        resampled = at_positions(pooled, evenly_resampled(weights, count).reshape(chains, length))
        some = evenly_resampled(weights, DRAWS_FOR_LEAKS)
        checked = JointDraws(np.random.default_rng(0), len(some), {node: it[some] for node, it in known.items()})
        inexact = approximation_warnings(approximations, checked)
        summaries = weighted_summaries(pooled, weights, resampled, request.level)
    ess = min(
        [1 / np.square(weights).sum(), *(it.ess_bulk for it in summaries.values() if it.ess_bulk and it.ess_bulk > 0)]
    )
    warnings = job.convergence_warnings + _warnings(shape, count, ess)
    return ReweightResult(
        converged=not warnings and not any(warning.code in INVALIDATING for warning in inexact),
        warnings=warnings + inexact,
        stop_reason=StopReason.DRAWS,
        seed=random_seed() if request.seed is None else request.seed,
        timings=context.timings,
        parameters=summaries,
        pareto_k=max(shape, -1),
        log_evidence_ratio=np.logaddexp.reduce(logs) - math.log(count),
        min_ess_bulk=ess,
    ), resampled
