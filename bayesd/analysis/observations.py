"""The observations that can be left out one at a time. All likelihood terms of one row are one observation."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from bayesd.compiler.distributions.base import JointDraws
from bayesd.compiler.formula.lowering import LoweredProblem
from bayesd.compiler.graph.layout import Index, broadcast_to, scatter
from bayesd.compiler.graph.node import constant, inputs_of
from bayesd.compiler.graph.rows import on_rows
from bayesd.compiler.language import syntax
from bayesd.compiler.language.lowering import Lowering
from bayesd.compiler.marginal.tables import TooManyTerms
from bayesd.compiler.model.model import Term
from bayesd.core.draws import Axis
from bayesd.core.errors import InputError, listed
from bayesd.core.schema import ResultWarning, WarningCode

_VALUES_AT_ONCE = 1 << 19


def _refusal(term: Term, fault: str) -> InputError:
    fix = "Give it one element for each row that it counts, as in `y[c == 1]`, or make it `prior +=` if it has none."
    return InputError(
        f"The term of `{term.name}` {fault}: no row can be left out. {fix}", pointer="/model", place=term.place
    )


def series_in(lowering: Lowering) -> list[str]:
    """List the names that follow from their earlier rows."""
    series = (unknown for unknown in lowering.model.unknowns if unknown.series and not unknown.is_discrete)
    latent = [unknown.name for unknown in series if unknown.axes[0].labels or lowering.dimensions.of(unknown.axes[0])]
    chains = [term.name for term in lowering.likelihoods if term.distribution and term.distribution.is_chain]
    return lowering.fed_back + latent + chains


def _picked_rows(lowering: Lowering, term: Term, whole: Axis) -> np.ndarray:
    """Give the rows of a term over a part of them, from the conditions or slices in its statement."""
    graph, axes = lowering.graph, lowering.scope.trace.axes
    statement = next(
        statement for statement in graph.statements if (statement.place, statement.name) == (term.place, term.name)
    )
    names = graph.reached_from(statement.left, statement.right, through="=")
    written = [statement.right, *(graph.definitions[name].right for name in names if name in graph.definitions)]
    found = [
        lowering.scope.positions_under(replace(part, items=part.items[:1]), (whole,))
        for part in (part for expression in written for part in expression.walk())
        if isinstance(part, syntax.Subscript)
        and axes.get(part.base, ())[:1] == (whole,)
        and axes[part][:1] == (Axis(term.pointwise.shape[0]),)
    ]
    if not found:
        raise _refusal(term, "cannot be matched with the rows")
    return np.asarray(np.max(found, axis=0))


def _warnings(lowering: Lowering, terms: list[Term]) -> Iterator[ResultWarning]:
    def is_slice_of(name: str, part: syntax.Expression) -> bool:
        index = part.items[0] if isinstance(part, syntax.Subscript) else None
        return isinstance(index, syntax.Slice) and bool(index.children()) and next(part.names()).name == name

    graph = lowering.graph
    for statement in (statement for statement in graph.observations if is_slice_of(statement.name, statement.left)):
        written = [graph.definitions.get(name, statement).right for name in graph.reached_from(statement.right)]
        if any(is_slice_of(statement.name, part) for expression in written for part in expression.walk()):
            message = (
                f"Each row of `{statement.name}` predicts others, so none is truly left out: the score is too high."
            )
            yield ResultWarning(code=WarningCode.NOT_CONDITIONED, message=message)
    for term in (term for term in lowering.likelihoods if not term.uses_data):
        message = f"The `target +=` on line {term.place.line} uses no data, so it counts as part of the prior."
        yield ResultWarning(code=WarningCode.IGNORED_TERM, message=message)
    if moving := [term.name for term in terms if term.distribution and term.distribution.has_moving_bound]:
        message = (
            f"A bound of {listed(moving)} depends on parameters, and could move once a row is left out. The draws "
            'cannot show that, so `elpd_loo` is too high. Compare such models with a job of "kind": "comparison".'
        )
        yield ResultWarning(code=WarningCode.MOVING_SUPPORT, message=message)


class Observations:
    """`of_terms` numbers the observation of each element of each term, and `rows` has its row as it was sent.

    A row with several outcomes is scored under each name given the names before it, so that the parts add up.
    """

    def __init__(self, lowered: LoweredProblem, *, allows_series: bool = False) -> None:
        self.lowering = lowering = lowered.lowering
        if lowering.problem.prior_only:
            raise InputError("With `prior_only` no row was fitted, so none can be left out. Use `score`, or remove it.")
        if not allows_series and (series := series_in(lowering)):
            raise InputError(
                f"Leave-one-out does not apply: {listed(series)} follows from earlier rows, so later rows would give "
                'away the one left out. Use a job of "kind": "cross_validation" with `horizon`, or `by` for whole '
                "series; or one of "
                '"kind": "comparison", which scores each row one step ahead.'
            )
        with_data = (term for term in lowering.model.observations if term.uses_data)
        self.terms = [term for term in with_data if term.name in lowered.outcomes or not term.distribution]
        for term in (term for term in self.terms if term.has_stand_ins):
            raise InputError(
                f"No row can be left out, as `{term.name}` has missing values within its vectors. Drop their rows."
            )
        self.warnings, self._tables = list(_warnings(lowering, self.terms)), dict[object, int]()
        keys = [self._keys(term) for term in self.terms]
        distinct, numbers = np.unique(np.concatenate([np.empty(0, np.int64), *keys]), return_inverse=True)
        self.rows = distinct % 2**32
        self.of_terms = np.split(numbers, np.cumsum([len(part) for part in keys])[:-1])[: len(keys)]
        self.names = list(map(self._name_of, self.terms, self.of_terms))
        self._picked = {term.name for term in self.terms if term.rows is not None or lowering.dropped_rows}

    def _keys(self, term: Term) -> np.ndarray:
        """Give each element's table in the high bits, and its row in the low ones. Equal lengths make one table."""
        shape, dimension = term.pointwise.shape, self.lowering.dimensions.of(Axis(0, sources=term.columns))
        if not term.distribution and not (dimension and shape):
            raise _refusal(term, "uses the data, but does not run over their rows")
        rows = np.arange(shape[0] if shape else 1) if term.rows is None else term.rows
        if dimension and shape and term.rows is None:
            is_whole = shape[0] == dimension.size
            rows = dimension.numbers[rows if is_whole else _picked_rows(self.lowering, term, Axis(dimension.size))]
        is_in_table = shape or term.rows is not None
        key = (dimension.sent_size, self._dataset_of(dimension.name)) if dimension and is_in_table else term
        table = self._tables.setdefault(key, len(self._tables))
        return np.repeat(rows, term.pointwise.size // len(rows)) + (table << 32)

    def _dataset_of(self, column: str) -> str:
        """The columns of a problem's `datasets` are named as `sn.z` is."""
        return prefix if (prefix := column.partition(".")[0]) in self.lowering.problem.datasets else ""

    def _name_of(self, term: Term, numbers: np.ndarray) -> str:
        """A `target +=` counts under the name of a `~` statement that describes all its rows."""
        for other, among in () if term.distribution else zip(self.terms, self.of_terms, strict=True):
            if other.distribution and np.isin(numbers, among).all():
                return other.name
        return term.name

    @cached_property
    def by_name(self) -> dict[str, np.ndarray]:
        """The observations of each name."""
        found: dict[str, np.ndarray] = {}
        for name, numbers in zip(self.names, self.of_terms, strict=True):
            found[name] = np.union1d(found.get(name, numbers), numbers)
        return found

    @property
    def partial(self) -> set[str]:
        """The names of which rows were dropped, or are picked by an index."""
        return self._picked & self.by_name.keys()

    def __len__(self) -> int:
        return len(self.rows)

    def sum_out_discrete_unknowns(self) -> None:
        """They are summed out given the other rows, since one that a row decides leaves no trace of other values."""
        model = self.lowering.model
        if not model.summation:
            return
        discrete = {unknown.node for unknown in model.unknowns if unknown.is_discrete}
        tied = [at for at, term in enumerate(self.terms) if discrete & inputs_of(term.pointwise)]
        others = [term for term in self.lowering.likelihoods if term not in (self.terms[at] for at in tied)]
        if joint := self._join(tied):
            model = self.lowering.model_observing([*others, joint])
        for at, term in enumerate(self.terms):
            with suppress(TooManyTerms):
                if model.summation and (summed := model.summation.left_out(term)):
                    self.terms[at] = replace(term, pointwise=summed, distribution=None)
            if self.terms[at] is joint and any(node.size > 1 for node in discrete & inputs_of(term.pointwise)):
                raise _refusal(term, "shares its rows' discrete unknowns with other terms")

    def _join(self, positions: list[int]) -> Term | None:
        """Make one term of these if they share rows. It is named after all their outcomes, as in `y + z`."""
        numbers = np.concatenate([np.empty(0, int), *(self.of_terms[at] for at in positions)])
        if len(rows := np.unique(numbers)) == len(numbers):
            return None
        names = dict.fromkeys(self.names[at] for at in positions)
        pieces = [(self.terms[at].pointwise, Index(np.searchsorted(rows, self.of_terms[at]))) for at in positions]
        logs = sum((scatter([piece], rows.shape) for piece in pieces), constant(0))
        joint = Term(" + ".join(names), self.terms[positions[0]].place, logs)
        self._picked |= {joint.name} if self._picked & names.keys() else set()
        kept = [at for at in range(len(self.terms)) if at not in positions]
        self.terms, self.names = (
            [*(self.terms[at] for at in kept), joint],
            [*(self.names[at] for at in kept), joint.name],
        )
        self.of_terms = [*(self.of_terms[at] for at in kept), rows]
        vars(self).pop("by_name", None)
        return joint

    def log_likelihoods(self, draws: JointDraws, numbers: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield some of these observations at a time, with their log likelihoods as (name, observation, draw)."""
        is_by_row = all(term.distribution for term in self.terms)  # or else all rows may be computed together anyway
        width = math.ceil(sum(map(len, self.of_terms)) / len(self))
        step = max(_VALUES_AT_ONCE * (1 if is_by_row else 32) // (draws.count * width), 1)
        orders, names = [np.argsort(at, kind="stable") for at in self.of_terms], list(self.by_name)
        in_order = [at[order] for at, order in zip(self.of_terms, orders, strict=True)]
        for start in range(0, len(numbers), step):
            part = numbers[start : start + step]
            logs = np.zeros((len(names), len(part), draws.count))
            for name, term, order, at in zip(self.names, self.terms, orders, in_order, strict=True):
                span = np.arange(*np.searchsorted(at, [part[0], part[-1] + 1]))
                if len(span := span[np.isin(at[span], part)]):
                    values = draws.evaluate([broadcast_to(on_rows([term.pointwise], order[span])[0], span.shape)])[0]
                    present, starts = np.unique(at[span], return_index=True)
                    logs[names.index(name), np.searchsorted(part, present)] += (
                        values if len(present) == len(span) else np.add.reduceat(values, starts, axis=1)
                    ).T
            yield part, logs


def log_predictive_densities(logs: np.ndarray, weights: np.ndarray | float) -> np.ndarray:
    """Give (name, observation): the log of the weighted mean likelihood of each name, given the names before it."""
    so_far = logs.cumsum(axis=0) if len(logs) > 1 else logs
    top = np.nan_to_num(so_far.max(axis=2), neginf=0)
    joint = top + np.log(np.maximum((weights * np.exp(so_far - top[..., None])).sum(axis=2), np.finfo(float).tiny))
    return np.diff(np.where(np.isneginf(so_far).all(axis=2), -np.inf, joint), axis=0, prepend=0)
