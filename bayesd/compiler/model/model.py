"""A model as graphs: its terms in the user's parameters, and the same in one unconstrained vector."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from bayesd.compiler.distributions.base import Distribution, JointDraws
from bayesd.compiler.distributions.composed import Mixture
from bayesd.compiler.distributions.supports import Interval
from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.layout import Index, broadcast_to, gather, reshape, scatter, select
from bayesd.compiler.graph.node import (
    Node,
    Shape,
    constant,
    eliminate_common_subexpressions,
    inputs_of,
    placeholder,
    rewrite,
)
from bayesd.compiler.graph.program import Program
from bayesd.compiler.graph.reductions import total
from bayesd.compiler.graph.rewrites import optimize
from bayesd.compiler.graph.rows import on_rows
from bayesd.compiler.model.approximations import (
    DRAWS_FOR_LEAKS,
    DRAWS_TO_CHECK,
    Approximation,
    Leak,
    approximation_warnings,
)
from bayesd.compiler.model.series import SeriesSampler
from bayesd.compiler.model.solver_faults import solver_warnings
from bayesd.core.draws import Axis, Draws, element_names
from bayesd.core.errors import Place, located
from bayesd.core.problem import LabelCoding
from bayesd.core.schema import ResultWarning


@dataclass(eq=False)
class Parameter:
    name: str
    place: Place
    axes: tuple[Axis, ...]
    node: Node  # a placeholder
    distribution: Distribution
    fixed: np.ndarray | None = None  # the values of the elements that are fixed, and NaN for the others
    added_prior: tuple[Distribution, Term] | None = None  # where the prior is flat, and a `+=` gives the real one
    series: SeriesSampler | None = None  # where its prior depends on its earlier rows
    values: np.ndarray = field(default_factory=lambda: np.empty(0))  # that a discrete one can take
    is_gaussian_process: bool = False  # it is a Gaussian vector over rows, whose covariance a kernel gives
    is_imputed: bool = False  # it holds the missing values of a column
    members: tuple[str, ...] = ()  # the names of its elements, if they were declared together as `[a, b] ~ ...`
    offset: Node | None = None  # of a real scalar from its free number, as a graph of earlier parameters

    @property
    def is_discrete(self) -> bool:
        return self.distribution.is_discrete

    @property
    def label_values(self) -> np.ndarray | None:
        """Where its categories are labelled by numbers, it holds those, and not their positions."""
        labels = self.distribution.labels
        return None if not labels or any(isinstance(label, str) for label in labels) else np.array(labels, float)

    @property
    def value_names(self) -> list[str]:
        return list(map(str, self.distribution.labels or self.values.astype(np.int64).tolist()))

    @property
    def effective_prior(self) -> Distribution:
        return self.added_prior[0] if self.added_prior else self.distribution

    @property
    def is_centred(self) -> bool:
        """Whether its prior depends on other parameters."""
        return not all(node.is_constant for node in self.effective_prior.nodes)

    @property
    def element_names(self) -> list[str]:
        return list(self.members) or element_names(self.name, self.axes)

    @property
    def reported_names(self) -> tuple[str, ...]:
        """The variables of the draws that hold its elements, one after another."""
        return self.members or (self.name,)

    @property
    def is_free(self) -> np.ndarray:
        return np.ones(self.node.shape, bool) if self.fixed is None else np.isnan(self.fixed)

    @property
    def free_size(self) -> int:
        return self.distribution.support.free_size(self.node.shape) if self.fixed is None else int(self.is_free.sum())

    @property
    def is_transformed(self) -> bool:
        return bool(self.offset) or self.distribution.support.unconstrain(self.node) is not self.node

    def constrain(self, unconstrained: Node) -> tuple[Node, Node]:
        support, shape = self.distribution.support, self.node.shape
        if self.fixed is None:
            return support.constrain(unconstrained + self.offset if self.offset else unconstrained, shape)
        placed = scatter([(unconstrained, Index(np.flatnonzero(self.is_free)))], shape)
        value, log_jacobian = support.constrain(placed, shape)
        return ew.where(self.is_free, value, np.nan_to_num(self.fixed)), ew.where(self.is_free, log_jacobian, 0)

    def unconstrain(self) -> Node:
        unconstrained = self.distribution.support.unconstrain(self.node - self.offset if self.offset else self.node)
        return unconstrained if self.fixed is None else gather(unconstrained, np.flatnonzero(self.is_free))

    def standard_scores(self, unconstrained: Node) -> Node | None:
        """The prior's scores for these free numbers, as a graph of the other parameters."""
        shape, prior = self.node.shape, self.effective_prior
        if prior.event_rank == 2:
            return None
        if self.offset:
            unconstrained = unconstrained + self.offset
        if self.fixed is None:  # a simplex has one free number fewer than shares
            last = (unconstrained.size // math.prod(shape[:-1]),) if shape else ()
            return prior.standard_scores(reshape(unconstrained, shape[:-1] + last))
        positions = np.flatnonzero(self.is_free)
        scores = prior.standard_scores(scatter([(unconstrained, Index(positions))], shape))
        return scores and gather(scores, positions)

    def draw(self, joint_draws: JointDraws) -> np.ndarray:
        with located(self.place):
            if self.series:
                if self.node not in joint_draws.known:
                    self.series.draw(joint_draws)
                return joint_draws.known[self.node]
            draws = self.distribution.draw(joint_draws, self.node.shape)
        if self.label_values is not None:
            draws = self.label_values[draws.astype(np.int64)]
        return draws if self.fixed is None else np.where(self.is_free, draws, self.fixed)


@dataclass(eq=False)
class Term:
    """One statement's part of the log prior or log likelihood. `+=` statements have no distribution or value."""

    name: str
    place: Place
    pointwise: Node
    distribution: Distribution | None = None
    value: Node | None = None
    rows: np.ndarray | None = None  # where rows were dropped: the number of each term's row in the data as sent
    columns: frozenset[str] = frozenset()  # those whose rows its first axis runs over
    uses_data: bool = True
    is_missing: np.ndarray | None = None  # which of the statement's values are; they are left out if they can be
    is_auxiliary: bool = False  # it is a prior that only makes missing values drawable, or takes that out again
    weights: np.ndarray | None = None  # by which `pointwise` is the distribution's log density multiplied
    marginal_mean: Node | None = None  # where the distribution is conditional on correlated outcomes

    def weighted_roots(self, roots: list[Node]) -> list[Node] | None:
        """Weigh the roots of the distribution's information; None if they do not have an element for each row."""
        if self.weights is None:
            return roots
        if any(root.shape[: self.weights.ndim] != self.weights.shape for root in roots):
            return None
        scales = np.sqrt(self.weights)
        return [root * scales.reshape(*scales.shape, *[1] * (len(root.shape) - scales.ndim)) for root in roots]

    @property
    def shape(self) -> Shape:
        """Give that of all the values that the statement describes."""
        assert self.value
        return self.value.shape if self.is_missing is None else self.is_missing.shape

    @property
    def has_stand_ins(self) -> bool:
        """Say whether `value` has made-up numbers in the places of missing values."""
        return self.value is not None and self.is_missing is not None and self.is_missing.shape == self.value.shape

    def seen(self, values: np.ndarray) -> np.ndarray:
        """Flatten each of some arrays that are like `value`, and leave out the missing values."""
        rows = values.reshape(len(values), -1)
        return rows[:, ~self.is_missing.ravel()] if self.has_stand_ins and self.is_missing is not None else rows

    def at(self, positions: np.ndarray) -> Term:
        """Give the term of some elements. It keeps its distribution if it can, since the sampler makes use of that."""
        distribution, value, shape = self.distribution, self.value, self.pointwise.shape
        if not (distribution and value and shape) or distribution.is_chain:
            return Term(self.name, self.place, broadcast_to(on_rows([self.pointwise], positions)[0], positions.shape))
        distribution = distribution.at(positions, shape)
        value = select(reshape(value, (math.prod(shape), *value.shape[len(shape) :])), positions)
        weights = None if self.weights is None else self.weights.ravel()[positions]
        logs = weighted(broadcast_to(distribution.log_density_anywhere(value), positions.shape), weights)
        observing = distribution.observing(value)
        return replace(
            self, pointwise=logs, distribution=observing, value=value, rows=None, is_missing=None, weights=weights
        )

    def unstructured(self) -> Term:
        return Term(self.name, self.place, self.pointwise)


@dataclass(eq=False)
class Quantity:
    name: str
    axes: tuple[Axis, ...]
    node: Node
    is_parameter: np.ndarray  # for each element, flat: whether it is a parameter that is not fixed

    @property
    def element_names(self) -> list[str]:
        return element_names(self.name, self.axes)


class Afterwards(Protocol):
    """It draws unknowns that are not sampled, given those that are."""

    @property
    def operations(self) -> int:
        """Estimate the cost of one draw."""

    def draw(self, joint_draws: JointDraws) -> dict[Node, np.ndarray]:
        """Add them to `joint_draws`. For discrete ones, give each element's probabilities, added up over the draws."""


class DiscreteSum(Afterwards, Protocol):
    def left_out(self, term: Term) -> Node | None: ...


def weighted(log_densities: Node, weights: np.ndarray | None) -> Node:
    """A row without weight does not count, even where it is impossible."""
    if weights is None:
        return log_densities
    return (log_densities if weights.all() else ew.where(weights > 0, log_densities, 0)) * weights


def added(nodes: Iterable[Node]) -> Node:
    """The sum of all elements of all the nodes."""
    return sum(map(total, nodes), constant(0))


@dataclass(eq=False)
class Model:
    """Terms and quantities are graphs of the parameters' placeholders; `on_unconstrained` replaces those.

    Each parameter comes after those that its prior depends on. `reported` is in the order of the text.

    `unknowns` and `observations` are the parameters and the likelihood as written. Of those unknowns, `summation` and
    then the `conditionals` draw the ones that are not among the `parameters`; quantities may depend on them too.
    """

    parameters: list[Parameter]
    priors: list[Term]
    likelihoods: list[Term]
    reported: list[Quantity]
    warnings: list[ResultWarning] = field(default_factory=list)
    dropped_rows: int = 0
    approximations: list[Approximation] = field(default_factory=list)
    unknowns: list[Parameter] = field(default_factory=list)
    observations: list[Term] = field(default_factory=list)
    summation: DiscreteSum | None = None
    conditionals: list[Afterwards] = field(default_factory=list)
    coding: LabelCoding = field(default_factory=LabelCoding)
    is_prior_only: bool = False  # the `observations` are left out of the likelihood

    def __post_init__(self) -> None:
        self.dimension = sum(parameter.free_size for parameter in self.parameters)
        self.unconstrained = placeholder((self.dimension,))
        ends = np.cumsum([parameter.free_size for parameter in self.parameters]).tolist()
        self.slices = {
            parameter: slice(end - parameter.free_size, end)
            for parameter, end in zip(self.parameters, ends, strict=True)
        }

    @cached_property
    def _constrained(self) -> tuple[dict[Node, Node], Node]:
        return self.constrained(self.split(self.unconstrained))

    @property
    def log_jacobian(self) -> Node:
        return self._constrained[1]

    def split(self, vector: Node) -> dict[Parameter, Node]:
        """Each parameter's part of an unconstrained vector."""
        return {parameter: gather(vector, np.arange(part.start, part.stop)) for parameter, part in self.slices.items()}

    def constrained(self, parts_of: Mapping[Parameter, Node]) -> tuple[dict[Node, Node], Node]:
        """What replaces each parameter's placeholder when these are its free numbers, and the log Jacobian."""
        values: dict[Node, Node] = {}
        log_jacobians = []
        for parameter in self.parameters:
            with located(parameter.place):
                values[parameter.node], log_jacobian = rewrite(parameter.constrain(parts_of[parameter]), values)
            log_jacobians.append(log_jacobian)
        return values, added(log_jacobians)

    @cached_property
    def optimized_sums(self) -> tuple[Node, Node]:
        """The log prior and the log likelihood are rewritten for speed once, as graphs of the parameters."""
        return optimize(added(term.pointwise for term in self.priors)), optimize(
            added(term.pointwise for term in self.likelihoods)
        )

    def log_density_of(self, parts_of: Mapping[Parameter, Node]) -> Node:
        """The unnormalised posterior density of these free numbers."""
        values, log_jacobian = self.constrained(parts_of)
        density = added(rewrite(self.optimized_sums, values)) + log_jacobian
        # A Gaussian process's prior and its transform share a factorisation, whose derivative should be taken once.
        return (
            eliminate_common_subexpressions([density])[0]
            if any(parameter.is_gaussian_process for parameter in self.parameters)
            else density
        )

    def on_unconstrained(self, nodes: Sequence[Node]) -> list[Node]:
        return rewrite(nodes, self._constrained[0])

    @cached_property
    def log_prior(self) -> Node:
        """The log prior is that of the user's parameters, so it lacks `log_jacobian`."""
        return added(self.on_unconstrained([term.pointwise for term in self.priors]))

    @cached_property
    def log_likelihood(self) -> Node:
        return added(self.on_unconstrained([term.pointwise for term in self.likelihoods]))

    @cached_property
    def log_density(self) -> Node:
        """The unnormalised posterior density of `unconstrained`."""
        return self.log_prior + self.log_jacobian + self.log_likelihood

    @property
    def observed(self) -> list[str]:
        return list(dict.fromkeys(term.name for term in self.observations if term.distribution))

    @property
    def improper_priors(self) -> list[Term]:
        return [term for term in self.priors if term.distribution is None or not term.distribution.is_proper]

    def evaluate(self, nodes: Sequence[Node], points: np.ndarray) -> list[np.ndarray]:
        """Graphs of the parameters, at each row of unconstrained `points`."""
        return Program([self.unconstrained], self.on_unconstrained(nodes)).batch(points)

    def to_unconstrained(self, values: Sequence[np.ndarray]) -> np.ndarray:
        """Unconstrained points, from each parameter's values along a leading axis."""
        inputs = [parameter.node for parameter in self.parameters]
        parts = Program(inputs, [parameter.unconstrain() for parameter in self.parameters]).batch(*values)
        return np.hstack([part.reshape(len(part), -1) for part in parts])

    def values_in(self, draws: Draws, rows: slice = np.s_[:]) -> dict[Node, np.ndarray]:
        """Each unknown's stored draws at these rows, chain after chain."""
        found = {}
        for unknown in self.unknowns:
            parts = [draws.variables[name].values[:, rows] for name in unknown.reported_names]
            found[unknown.node] = (np.stack(parts, -1) if unknown.members else parts[0]).reshape(
                -1, *unknown.node.shape
            )
        return found

    def points_of(self, draws: Draws, rows: slice = np.s_[:]) -> np.ndarray:
        """Stored draws unconstrained: (chain, draw, dimension)."""
        if not self.parameters:
            return np.empty((*draws.shape, 0))[:, rows]
        known = self.values_in(draws, rows)
        points = self.to_unconstrained([known[parameter.node] for parameter in self.parameters])
        # A draw may have been rounded onto its bound.
        return np.nan_to_num(points, posinf=36, neginf=-700).reshape(draws.shape[0], -1, self.dimension)

    @cached_property
    def is_between_bounds(self) -> np.ndarray:
        """Say for each unconstrained coordinate whether it is a logit."""
        flags = np.zeros(self.dimension, bool)
        for parameter, part in self.slices.items():
            support = parameter.distribution.support
            flags[part] = isinstance(support, Interval) and bool(support.lower and support.upper)
        return flags

    @property
    def has_components(self) -> bool:
        """Say whether rows are shared out among classes, by a `mixture` or by labels that are unknown."""
        is_mixture = any(isinstance(term.distribution, Mixture) for term in self.observations)
        return is_mixture or any(unknown.is_discrete and unknown.node.size > 1 for unknown in self.unknowns)

    @property
    def drawn_afterwards(self) -> list[Afterwards]:
        return [self.summation, *self.conditionals] if self.summation else self.conditionals

    @cached_property
    def _drawn_nodes(self) -> set[Node]:
        return {unknown.node for unknown in self.unknowns} - {parameter.node for parameter in self.parameters}

    def is_drawn(self, quantity: Quantity) -> bool:
        """Say whether it depends on an unknown that is drawn afterwards."""
        return bool(self._drawn_nodes and self._drawn_nodes & inputs_of(quantity.node))

    def complete(self, joint_draws: JointDraws) -> dict[Node, np.ndarray]:
        """Draw the other unknowns given the parameters, and give the discrete ones' summed probabilities."""
        if not joint_draws.known:  # a graph of constants needs some input to be evaluated at
            joint_draws.known[placeholder(())] = np.zeros(joint_draws.count)
        return {node: sums for unknown in self.drawn_afterwards for node, sums in unknown.draw(joint_draws).items()}

    @np.errstate(over="ignore", invalid="ignore")  # a heavy tail may overflow
    def draw_prior(self, joint_draws: JointDraws) -> None:
        """Draw the parameters that `joint_draws` does not know yet."""
        for parameter in self.parameters:
            if parameter.node not in joint_draws.known:
                joint_draws.known[parameter.node] = parameter.draw(joint_draws)

    def warnings_at(self, points: np.ndarray) -> list[ResultWarning]:
        """All that there is to say of the model, for a result at these unconstrained points."""
        points = points.reshape(-1, self.dimension) if self.dimension else np.empty((DRAWS_TO_CHECK, 0))
        spaced, found = points[:: max(1, len(points) // DRAWS_TO_CHECK)], list(self.warnings)
        for is_leak, count in ((False, DRAWS_TO_CHECK), (True, DRAWS_FOR_LEAKS)):
            if checked := [it for it in self.approximations if isinstance(it, Leak) == is_leak]:
                some = points[:: max(1, len(points) // count)] if self.dimension else np.empty((count, 0))
                nodes = [parameter.node for parameter in self.parameters]
                known = dict(zip(nodes, self.evaluate(nodes, some), strict=True)) if nodes else {}
                self.complete(joint_draws := JointDraws(np.random.default_rng(0), len(some), known))
                found += approximation_warnings(checked, joint_draws)
        return found + (solver_warnings(self.log_density, self.unconstrained, spaced) if self.dimension else [])
