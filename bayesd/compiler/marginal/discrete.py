"""A model with its discrete unknowns summed out."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from bayesd.compiler.distributions.base import Distribution, JointDraws
from bayesd.compiler.distributions.supports import Interval, Support
from bayesd.compiler.graph.node import Node, Shape, constant, inputs_of, placeholder
from bayesd.compiler.graph.reductions import total
from bayesd.compiler.marginal.factors import Potential, factors_of, tabulated
from bayesd.compiler.marginal.scopes import Scopes, element_by_element
from bayesd.compiler.marginal.summation import Summation
from bayesd.compiler.marginal.tables import Tables, TooManyTerms, Variables, check_terms
from bayesd.compiler.model.model import Model, Parameter, Term
from bayesd.core.errors import InputError, listed, located
from bayesd.core.limits import LIMITS


class _SummedPrior(Distribution):
    """It stands for a prior whose arguments hold discrete unknowns. Its density is in the sum over those."""

    arguments: ClassVar = {}

    def __init__(self, parameter: Parameter, ancestors: list[Parameter]) -> None:
        self._written, self._ancestors = parameter.distribution, ancestors
        vars(self).update({name: getattr(self._written, name) for name in ("name", "is_proper", "event_rank")})

    @property
    def support(self) -> Support:
        return self._written.support

    def log_density(self, x: Node) -> Node:
        raise NotImplementedError

    def draw(self, joint_draws: JointDraws, shape: Shape) -> np.ndarray:
        for ancestor in self._ancestors:
            if ancestor.node not in joint_draws.known:
                joint_draws.known[ancestor.node] = ancestor.draw(joint_draws)
        return self._written.draw(joint_draws, shape)


@contextmanager
def _within_limit(terms: Sequence[Term], unknowns: Sequence[Parameter]) -> Iterator[None]:
    try:
        yield
    except TooManyTerms:
        used = inputs_of(*(term.pointwise for term in terms))
        lines = sorted({term.place.line for term in terms})
        raise InputError(
            f"The statements of {listed(list(dict.fromkeys(term.name for term in terms)))}, on line "
            f"{', '.join(map(str, lines[:8]))}, tie together so many values of "
            f"{listed([unknown.name for unknown in unknowns if unknown.node in used])} that their sum would have over "
            f"{LIMITS.max_summed_terms:,} terms (the limit max_summed_terms). Narrow their ranges, let each row use "
            "fewer of them, or make one continuous. A total of them can be reported, but not used in a distribution.",
            pointer="/model",
            place=terms[-1].place,
        ) from None


def _end(bound: Node | None, variables: Variables, extreme: Callable[[np.ndarray], Any]) -> float:
    """Give the furthest that a bound lies, at any values of the discrete unknowns in it."""
    if bound and not bound.is_constant and inputs_of(bound) <= variables.numbers.keys():
        (bound,), scopes = element_by_element([bound], variables.numbers), Scopes(variables)
        scopes.reach(bound)
        numbers = scopes.of(bound)[0]
        bound = tabulated(bound, variables, scopes, Tables(numbers, variables.counts[numbers]))[0]
    return float(extreme(bound.value)) if bound and bound.is_constant else math.nan


def _values_of(parameter: Parameter, variables: Variables) -> np.ndarray:
    if parameter.label_values is not None:
        return parameter.label_values
    support = parameter.distribution.support
    assert isinstance(support, Interval)
    lowest, highest = _end(support.lower, variables, np.min), _end(support.upper, variables, np.max)
    if not np.isfinite([lowest, highest]).all():
        raise InputError(
            f"The unknown `{parameter.name}` can only be summed out between known, finite bounds. Give them, as in "
            f"`truncated({parameter.distribution.name}(...), upper=100)`."
        )
    check_terms(highest - lowest)
    return np.arange(lowest, max(lowest, highest) + 1)


def summed(model: Model) -> Model:
    unknowns = [parameter for parameter in model.parameters if parameter.is_discrete]
    if not unknowns:
        return model
    variables = Variables()
    for unknown in unknowns:
        with (
            located(unknown.place),
            _within_limit([term for term in model.priors if term.value is unknown.node], unknowns),
        ):
            unknown.values = _values_of(unknown, variables)
            variables.add(unknown)
    tied = [
        term
        for term in model.priors + model.likelihoods
        if term.value in variables.numbers or inputs_of(term.pointwise) & variables.numbers.keys()
    ]
    factors, scopes = list[Potential](), Scopes(variables)
    for term in tied:
        with located(term.place), _within_limit([term], unknowns):
            factors += factors_of(term, variables, scopes)
    tied_priors = [term for term in tied if term in model.priors]
    # The priors of the discrete unknowns alone sum to one.
    others = [term for term in tied_priors if term.value not in variables.numbers]
    with _within_limit(
        [
            term
            for term in tied
            if term.value not in variables.numbers or len(inputs_of(term.pointwise) & variables.numbers.keys()) > 1
        ]
        or tied,
        unknowns,
    ):
        summation = Summation(variables, factors)
        of_priors = (
            Summation(variables, [factor for factor in factors if factor.term in tied_priors]) if others else None
        )
    for factor in factors:
        with located(factor.term.place), _within_limit([factor.term], unknowns):
            factor.entries  # noqa: B018 (computed here, so that a refusal names its statement)
    parameters = [
        _without(parameter, unknowns[: sum(model.parameters.index(unknown) < at for unknown in unknowns)])
        for at, parameter in enumerate(model.parameters)
        if not parameter.is_discrete
    ]
    stand_ins = {parameter.node: parameter.distribution for parameter in parameters}
    priors = [term for term in model.priors if term not in tied]
    priors += [Term(term.name, term.place, constant(0), stand_ins.get(term.value or term.pointwise)) for term in others]
    likelihoods = [term for term in model.likelihoods if term not in tied]
    last = tied[-1]
    likelihoods.append(Term(last.name, last.place, summation.log_sums))
    if of_priors:
        priors[-1].pointwise = of_priors.log_sums
        likelihoods.append(Term(last.name, last.place, -total(of_priors.log_sums)))
    return replace(model, parameters=parameters, priors=priors, likelihoods=likelihoods, summation=summation)


def _without(parameter: Parameter, ancestors: list[Parameter]) -> Parameter:
    """Give the parameter a prior that does not hold the discrete unknowns."""
    discrete = {ancestor.node for ancestor in ancestors}
    if parameter.added_prior and inputs_of(*parameter.added_prior[0].nodes) & discrete:
        parameter = replace(parameter, added_prior=None)
    if not inputs_of(*parameter.distribution.nodes) & discrete:
        return parameter
    if inputs_of(parameter.constrain(placeholder((parameter.free_size,)))[0]) & discrete:
        message = (
            f"The range of `{parameter.name}` cannot depend on a discrete unknown. Let its location or scale do so."
        )
        raise InputError(message, pointer="/model", place=parameter.place)
    return replace(parameter, distribution=_SummedPrior(parameter, ancestors))
