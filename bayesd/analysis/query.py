"""Expressions in the model's names, over a job's draws."""

import math
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field

from bayesd.analysis.finished import FinishedJob
from bayesd.compiler.distributions.base import JointDraws
from bayesd.compiler.graph.budget import metered
from bayesd.compiler.graph.node import Node, placeholder
from bayesd.compiler.graph.program import Program
from bayesd.compiler.language.data import Table
from bayesd.compiler.language.dependencies import DependencyGraph
from bayesd.compiler.language.expressions import CONSTANTS, Evaluator
from bayesd.compiler.language.missing import renumbering
from bayesd.compiler.language.parser import one_expression
from bayesd.compiler.language.scope import Scope
from bayesd.compiler.language.trace import Trace
from bayesd.compiler.language.values import Value
from bayesd.compiler.model.approximations import DRAWS_TO_CHECK, approximation_warnings
from bayesd.core.draws import Variable, element_names
from bayesd.core.errors import InputError, pointer_to
from bayesd.core.limits import LIMITS
from bayesd.core.schema import ChainSummary, Level, Number, Real, Request, Result, ResultWarning, WarningCode
from bayesd.posterior.summary import summaries_by_element

_NOT_FINITE = "is not finite in some draws. Look for a division by zero, or a log of a negative number."


class QueryRequest(Request):
    quantities: dict[str, str] = Field(
        min_length=1, max_length=1000, description="Expressions by name. The mean of `a > b` is its probability."
    )
    level: Level = 0.95
    quantiles: list[Annotated[Number, Field(ge=0, le=1)]] = Field(
        default_factory=list, max_length=100, description="Shares, such as 0.95 for an upper limit."
    )


class QuerySummary(ChainSummary):
    quantiles: list[Real] | None = Field(None, exclude_if=lambda it: it is None, description="In the order asked for.")


class QueryResult(Result):
    quantities: dict[str, QuerySummary] = Field(description="An array has an entry for each element, as in `name[0]`.")
    warnings: list[ResultWarning]


def scope_of(job: FinishedJob) -> tuple[Scope, dict[Node, np.ndarray]]:
    """Give the job's names, with the rows of a sorted series under their own numbers, and their placeholders' draws."""
    scope, known = Evaluator(Table({})), {}
    if job.has_model:
        scope, known, numbered = (
            copy(job.lowered.lowering.scope),
            job.model.values_in(job.draws),
            job.lowered.lowering.numbered,
        )
        scope.warnings = scope.row_warnings = {}  # the job's result has the model's own warnings
        scope.values = {name: replace(value, axes=numbered(value.axes)) for name, value in scope.values.items()}
        scope.trace = Trace()
    for name, variable in job.draws.variables.items():
        if name not in scope.values:
            scope.values[name] = Value(node := placeholder(variable.values.shape[2:]), variable.axes)
            known[node] = variable.values.reshape(-1, *node.shape)
    if not job.has_model:  # an integral is tried at these
        scope.trial_draws.known = {node: values[:: math.ceil(len(values) / 16)] for node, values in known.items()}
    # Results write `a[control]`, so expressions may, unless the model gives that name to something else.
    for axis in {axis for variable in job.draws.variables.values() for axis in variable.axes}:
        for label in axis.labels or ():
            if isinstance(label, str) and label not in scope.table.names and label not in CONSTANTS:
                scope.values.setdefault(label, Value(np.array(label, dtype=object), ()))
    return scope, known


def over_draws(job: FinishedJob, texts: Mapping[str, str]) -> tuple[dict[str, Variable], list[ResultWarning]]:
    """`texts` are expressions, by the pointers to them. An element's name, such as `a[control]`, is one too."""
    found, size, warnings = {}, 0, []
    with metered():
        shape, (scope, stored) = job.draws.shape, scope_of(job)
        graph = job.lowered.lowering.graph if job.has_model else DependencyGraph([], ())
        few = {node: values[:: math.ceil(len(values) / DRAWS_TO_CHECK)] for node, values in stored.items()}
        to_check = JointDraws(np.random.default_rng(0), len(next(iter(few.values()))), few)
        for pointer, text in texts.items():
            if (element := job.draws.element(text)) is not None:
                found[pointer] = Variable((), element)
                continue
            scope.trace = Trace()
            with one_expression(text, pointer) as expression:
                value = scope.evaluate(expression := graph.functions.expand(expression))
                if scope.table.kept_rows.keys() & graph.reached_from(expression, through="="):
                    scope.warnings[renumbering(job.model.dropped_rows)] = WarningCode.DROPPED_ROWS
                size += value.node.size * math.prod(shape)
            if size > LIMITS.max_stored_values:
                raise InputError(
                    f"These quantities would hold over {LIMITS.max_stored_values:,} values (the limit "
                    "max_stored_values). Ask for fewer, or for a `mean` or `sum` of them.",
                    pointer=pointer,
                )
            values = Program(list(stored), [value.node]).batch(*stored.values())[0]
            found[pointer] = Variable(value.axes, values.reshape(*shape, *value.shape))
            warnings += approximation_warnings(scope.trace.approximations, to_check, text[:60])
    return found, warnings + [ResultWarning(code=code, message=message) for message, code in scope.warnings.items()]


def numbers_over_draws(job: FinishedJob, texts: Mapping[str, str]) -> tuple[list[np.ndarray], list[ResultWarning]]:
    """The same for expressions that must each be one finite number; each result is (chain, draw)."""
    found, warnings = over_draws(job, texts)
    for pointer, variable in found.items():
        if variable.axes:
            raise InputError(
                "One number is needed, but this is an array. Name an element, as in `b[0]`.", pointer=pointer
            )
        if not np.isfinite(variable.values).all():
            raise InputError(f"This {_NOT_FINITE}", pointer=pointer)
    return [variable.values for variable in found.values()], warnings


def query(job: FinishedJob, request: QueryRequest) -> QueryResult:
    texts = {pointer_to("quantities", name): text for name, text in request.quantities.items()}
    found, warnings = over_draws(job, texts)
    variables = dict(zip(request.quantities, found.values(), strict=True))
    warnings += [
        ResultWarning(code=WarningCode.UNDEFINED_QUANTITY, message=f"`{name}` {_NOT_FINITE}")
        for name, variable in variables.items()
        if not np.isfinite(variable.values).all()
    ]
    summaries = {name: QuerySummary(**dict(it)) for name, it in summaries_by_element(variables, request.level).items()}
    for name, variable in variables.items() if request.quantiles else ():
        columns = variable.values.reshape(math.prod(job.draws.shape), -1).astype(float)
        for element, row in zip(
            element_names(name, variable.axes), np.quantile(columns, request.quantiles, axis=0).T, strict=True
        ):
            summaries[element].quantiles = row.tolist()
    return QueryResult(quantities=summaries, warnings=job.convergence_warnings + warnings)
