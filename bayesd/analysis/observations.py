"""The observations that can be left out one at a time, from a model's likelihood terms."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from bayesd.compiler.graph.node import inputs_of
from bayesd.compiler.graph.reductions import sum_over
from bayesd.compiler.language import syntax
from bayesd.compiler.language.lowering import Lowering
from bayesd.compiler.marginal.tables import TooManyTerms
from bayesd.compiler.model.model import Model, Term
from bayesd.core.errors import InputError, listed
from bayesd.core.schema import ResultWarning, WarningCode


def _refusal(term: Term, fault: str) -> InputError:
    mend = "Give it one element for each row that it counts, as in `y[c == 1]`, or make it `prior +=` if it has none."
    return InputError(f"This `target +=` {fault}: no row can be left out. {mend}", pointer="/model", place=term.place)


def unsimulated_terms(model: Model) -> list[ResultWarning]:
    """Warn of each part of the likelihood that simulated observations cannot follow."""
    mend = "is left out of new observations. Write it with `~`, as with `truncated`, `censored` or `mixture`."
    lines = [term.place.line for term in model.observations if term.uses_data and not term.distribution]
    return [ResultWarning(code=WarningCode.IGNORED_TERM, message=f"The `target +=` on line {n} {mend}") for n in lines]


def observation_terms(lowered: Lowering) -> tuple[list[Term], list[ResultWarning]]:
    """Each element of each term is one observation's log density, given the parameters and all other observations."""
    terms, warnings = terms_by_row(lowered)
    return [_without_discrete(lowered.model, term) for term in terms], warnings


def row_numbers(lowered: Lowering, term: Term) -> np.ndarray:
    """Give each of a term's observations its row in the data as they were sent."""
    if term.rows is not None:
        return term.rows
    kept, rows = lowered.scope.table.kept_rows, np.arange(term.pointwise.shape[0] if term.pointwise.shape else 1)
    rows = next((kept[name] for name in term.columns if len(kept.get(name, ())) == len(rows)), rows)
    return np.repeat(rows, term.pointwise.size // len(rows))


def _is_slice_of(name: str, part: syntax.Expression) -> bool:
    is_slice = isinstance(part, syntax.Subscript) and isinstance(part.items[0], syntax.Slice)
    return is_slice and [use.name for use in part.names()][:1] == [name] and any(part.items[0].children())  # type: ignore[attr-defined]


def terms_by_row(lowered: Lowering) -> tuple[list[Term], list[ResultWarning]]:
    """Each element of each term is one observation. A `target +=` over the same rows is added to it."""
    model, alignment = lowered.model, lowered.scope.alignment
    rows = alignment.beside(alignment.observed)
    latent = [
        each.name
        for each in model.unknowns
        if each.series and not each.is_discrete and (each.axes[0].labels or each.axes[0].sources & rows)
    ]
    chains = [term.name for term in model.observations if term.distribution and term.distribution.is_chain]
    if series := lowered.fed_back + latent + chains:
        raise InputError(
            f"Leave-one-out does not apply: {listed(series)} follows from earlier rows, so later rows would give away "
            'the one left out. Compare series with a job of "kind": "comparison", which scores each row one step ahead.'
        )
    for term in (term for term in model.observations if term.has_stand_ins):
        raise InputError(
            f"Leave-one-out does not apply, as `{term.name}` has gaps within its vectors. Drop their rows."
        )
    likelihoods, warnings = model.observations, []
    if lowered.problem.formula:  # its other statements only fill in the gaps of predictors
        likelihoods = [term for term in likelihoods if term.name == likelihoods[0].name]
    for each in (
        each for each in lowered.outline.statements if each.operator == "~" and _is_slice_of(each.name, each.left)
    ):
        reached = [
            lowered.outline.definitions.get(name, each).right for name in lowered.outline.reached_from(each.right)
        ]
        if any(_is_slice_of(each.name, part) for own in reached for part in own.walk()):
            message = f"Each row of `{each.name}` predicts others, so none is truly left out: the score is too high."
            warnings.append(ResultWarning(code=WarningCode.NOT_CONDITIONED, message=message))
    terms = [term for term in likelihoods if term.distribution]
    for added in (term for term in likelihoods if not term.distribution):
        if not added.uses_data:
            message = f"The `target +=` on line {added.place.line} uses no data, so it counts as part of the prior."
            warnings.append(ResultWarning(code=WarningCode.IGNORED_TERM, message=message))
            continue
        if not added.columns:
            raise _refusal(added, "uses the data, but does not run over their rows")
        by_row = sum_over(added.pointwise, 1) if len(added.pointwise.shape) == 2 else added.pointwise
        count = max(len(lowered.scope.table.exact(name)) for name in added.columns)
        beside = [term for term in terms if term.columns == added.columns]
        if by_row.size + sum(term.pointwise.size for term in beside) <= count:  # conditions share the rows out
            kept = next((lowered.scope.table.kept_rows.get(name) for name in added.columns), None)
            terms.append(replace(added, pointwise=by_row, rows=kept if by_row.size == count else None))
        elif [term.pointwise.shape for term in beside] == [(count,)] == [by_row.shape]:
            terms[terms.index(beside[0])] = replace(beside[0], pointwise=beside[0].pointwise + by_row)
        else:
            raise _refusal(added, "cannot be matched with the other terms of its rows")
    if moving := [term.name for term in terms if term.distribution and term.distribution.has_moving_bound]:
        message = (
            f"A bound of {listed(moving)} depends on parameters, and could move once a row is left out. The draws "
            'cannot show that, so `elpd_loo` is too high. Compare such models with a job of "kind": "comparison".'
        )
        warnings.append(ResultWarning(code=WarningCode.MOVING_SUPPORT, message=message))
    return terms, warnings


def _without_discrete(model: Model, term: Term) -> Term:
    """Discrete unknowns are summed out given the other rows, since one that a row decides leaves no trace of others."""
    with suppress(TooManyTerms):
        if model.summation and (summed := model.summation.left_out(term)):
            return replace(term, pointwise=summed, distribution=None)
    if (
        model.summation
        and term not in model.observations
        and any(
            each.is_discrete and each.node.size > 1 and each.node in inputs_of(term.pointwise)
            for each in model.unknowns
        )
    ):
        raise _refusal(term, "shares its rows' discrete unknowns with another term")
    return term
