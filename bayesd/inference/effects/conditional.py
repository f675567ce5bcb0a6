"""A Gaussian approximation to a block of latents given the other parameters, as a graph of those others."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from bayesd.compiler.distributions.base import Distribution
from bayesd.compiler.distributions.composed import Wrapping
from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.gradient import push_forward
from bayesd.compiler.graph.layout import broadcast_to, concatenate, gather, reshape
from bayesd.compiler.graph.node import Node, constant, mutable_input, placeholder, rewrite, toposort
from bayesd.compiler.graph.program import Program
from bayesd.compiler.graph.reductions import total
from bayesd.compiler.graph.rewrites import reduced_residuals
from bayesd.compiler.graph.rows import is_design_product
from bayesd.compiler.model.model import Model, Parameter, Term
from bayesd.core.errors import InputError
from bayesd.inference.effects.affine import Expansion, Form, NoAffineForm, scaled
from bayesd.inference.effects.quadratic import Expanded, Quadratic

_MANY_ROWS = 2000
_DENSE_PRODUCTS, _MIN_SUBSAMPLE, _ROWS_PER_LATENT = 1e7, 8000, 40
# Chains crawl over the strongly correlated states of a process, so integrating those out is worth a dear gradient.
_UPDATES_PER_STATE, _MIN_PROCESS_LENGTH = 3000, 6
# So is integrating out the weights of a few smooth terms, which leaves a handful of scales.
_MAX_BASIS, _FEW_HYPERPARAMETERS = 200, 20
_TAIL_SCORE = 3.0
_HEAVINESS_POWER = 5  # which leaves much for a Cauchy prior, a little for a Student-t, and next to none for a logistic


def _is_process(parameter: Parameter) -> bool:
    """Say whether its prior ties many elements together, as that of a series or of a Gaussian process does."""
    is_joint = parameter.effective_prior.event_rank and parameter.node.shape[-1] >= _MIN_PROCESS_LENGTH
    return bool(parameter.series or is_joint)


class _SymbolicStep:
    """Stands for the change of each node by a placeholder, to be expanded afterwards."""

    def __init__(self) -> None:
        self.changes: dict[Node, Node] = {}

    def of(self, node: Node) -> Node:
        return (
            broadcast_to(0, node.shape) if node.is_constant else self.changes.setdefault(node, placeholder(node.shape))
        )

    def start(self, node: Node) -> np.ndarray:
        raise NoAffineForm

    def spend(self, operations: float) -> None:
        raise NoAffineForm


class Conditional:
    """`parts_of` are the unconstrained parameters: placeholders, or for those held at their reference, `references`."""

    def __init__(
        self,
        model: Model,
        block: list[Parameter],
        parts_of: Mapping[Parameter, Node],
        references: Mapping[Parameter, Node],
        max_work: float,
        *,
        is_coupled: bool,
    ) -> None:
        self.block = block
        ends = np.cumsum([parameter.free_size for parameter in block])
        self._columns = {
            parameter: np.arange(end - parameter.free_size, end) for parameter, end in zip(block, ends, strict=True)
        }
        self.size = int(ends[-1])
        self._reference = concatenate([references[parameter] for parameter in block])
        self._values, _ = model.constrained(parts_of)
        self._expansion = expansion = Expansion(
            {
                unconstrained: references[parameter]
                for parameter, unconstrained in parts_of.items()
                if unconstrained is not references[parameter]
            },
            {parts_of[parameter]: self._columns[parameter] for parameter in block},
        )
        self.is_exact = self.is_coupled = is_coupled
        terms, priors = [], []
        for parameter in block:
            scores = parameter.standard_scores(parts_of[parameter])
            assert scores
            priors.append(self._prior_shape(parameter.effective_prior, scores, parts_of[parameter]))
            terms.append(Expanded([self._weighted(parameter.effective_prior, self._placed(scores))]))
        members = {parameter.node for parameter in block}
        added_priors = [parameter.added_prior[1] for parameter in block if parameter.added_prior]
        for term in model.priors + model.likelihoods:
            if term.value in members or term in added_priors or not expansion.has_latents(self._placed(term.pointwise)):
                continue
            if term.value and term in model.priors:  # another parameter's prior says nothing once that is sampled
                self.is_exact = False
            else:
                terms.append(self._likelihood(term))
                terms[-1].is_coupled = is_coupled
        leaves_few = self.size <= _MAX_BASIS and model.dimension - self.size <= _FEW_HYPERPARAMETERS
        if self.is_exact and (leaves_few or any(map(_is_process, block))):
            max_work += _UPDATES_PER_STATE * self.size
        self._quadratic = Quadratic(terms, self.size, max_work)
        self.gaussian = self._quadratic.gaussian
        self._stretch: Node | None = None
        if any(not heaviness.is_constant or heaviness.value.any() for heaviness, _ in priors):
            heaviness, precision = (
                gather(concatenate(member), np.argsort(self._quadratic.rank)) for member in zip(*priors, strict=True)
            )
            share = ew.minimum(precision * ew.exp(2 * self.gaussian.log_volume), 1)
            at_reference = {unconstrained: references[parameter] for parameter, unconstrained in parts_of.items()}
            self._stretch_at_reference = Program([], rewrite([heaviness * ew.square(share)], at_reference))
            self._stretch = mutable_input((self.size,))

    def refresh(self) -> None:
        """Follow a move of the reference."""
        self._quadratic.refresh()
        if self._stretch:
            self._stretch.detail[:] = np.nan_to_num(self._stretch_at_reference()[0])

    def _prior_shape(self, prior: Distribution, scores: Node, unconstrained: Node) -> tuple[Node, Node]:
        """Give each free number the heaviness of its prior's tails, from 0 to 1, and that prior's precision."""
        if scores.size != unconstrained.size:  # a simplex has a score for each share
            return broadcast_to(0, unconstrained.shape), broadcast_to(0, unconstrained.shape)
        trial = placeholder(scores.shape)
        sides = ({trial: broadcast_to(at, trial.shape)} for at in (_TAIL_SCORE, 0))
        far, near = (rewrite([prior.score_precision(trial)], side)[0] for side in sides)
        heaviness = ew.maximum(1 - far / near, 0) ** _HEAVINESS_POWER
        slope = push_forward(scores, broadcast_to(1, unconstrained.shape), unconstrained)
        precision = prior.score_precision(scores) * ew.square(slope)
        heaviness, precision = (broadcast_to(self._placed(node), scores.shape) for node in (heaviness, precision))
        return reshape(heaviness, unconstrained.shape), reshape(precision, unconstrained.shape)

    def stretched(self, scores: Node) -> tuple[Node, Node]:
        """The Gaussian's scores and the log Jacobian. Tails are drawn in where a heavy prior outweighs the data."""
        if not self._stretch:
            return scores, constant(0)
        excess = self._stretch * ew.square(scores)
        factor = ew.sqrt(1 + excess)
        return scores * factor, total(ew.log((1 + 2 * excess) / factor))

    def _placed(self, node: Node) -> Node:
        order = toposort([node], self._values)
        self._values.update(zip(order, rewrite(order, self._values), strict=True))
        return self._values[node]

    def _weighted(self, distribution: Distribution, scores: Node) -> Form:
        self.is_exact &= distribution.is_gaussian and self._expansion.is_affine(scores)
        precision = self._expansion.at_reference(self._placed(distribution.score_precision(scores)))
        return scaled(self._expansion.form(scores), ew.sqrt(precision))

    def _likelihood(self, term: Term) -> Expanded:
        distribution, value = term.distribution, term.value
        if (
            distribution
            and value
            and distribution.is_location_family
            and (distribution.is_gaussian or not self._is_dense(term))
        ):
            scores = distribution.standard_scores(distribution.support.unconstrain(value))
            assert scores
            spread = [node for node in distribution.nodes if node is not getattr(distribution, "mu", None)]
            has_known_spread = not any(self._expansion.has_latents(self._placed(node)) for node in spread)
            if has_known_spread and (forms := self._residuals(term, distribution, broadcast_to(scores, value.shape))):
                return Expanded(forms)
        self.is_exact = False
        if (expanded := self._by_subsample(term)) is not None:
            return expanded
        slopes = self._expansion.change(self._placed(term.pointwise))
        # Where the information has no closed form, the squares of the rows' slopes estimate it.
        return Expanded(self._information_roots(term) or [slopes], slopes)

    def _is_dense(self, term: Term) -> bool:
        """Say whether it has so many rows of a wide design matrix, as of a smooth term, that they cost too much."""
        rows, order = term.pointwise.size, toposort([term.pointwise])
        width = sum(node.args[0].shape[1] for node in order if is_design_product(node) and node.size == rows)
        return rows > 2 * self._subsample_size and rows * width**2 > _DENSE_PRODUCTS

    @property
    def _subsample_size(self) -> int:
        return max(_MIN_SUBSAMPLE, _ROWS_PER_LATENT * self.size)

    def _by_subsample(self, term: Term) -> Expanded | None:
        """Estimate the information from a sample of rows. The slopes set the mean, so they must come from all."""
        if not self._is_dense(term):
            return None
        rows, logs = term.pointwise.size, self._placed(term.pointwise)
        part = term.at(np.sort(np.random.default_rng(0).choice(rows, self._subsample_size, replace=False)))
        roots = self._information_roots(part) or [self._expansion.change(self._placed(part.pointwise))]
        factor = constant(np.sqrt(rows / self._subsample_size))
        return Expanded([scaled(root, factor) for root in roots], self._expansion.change_of_total(logs, rows // 2))

    def _residuals(self, term: Term, distribution: Distribution, scores: Node) -> list[Form] | None:
        """Many rows of a normal linear model are first reduced to their sufficient statistics."""
        if not distribution.is_gaussian:
            factors = term.weighted_roots([broadcast_to(1, scores.shape)])
            return [scaled(self._weighted(distribution, self._placed(scores)), factor) for factor in factors or ()]
        if (residuals := term.weighted_roots([scores])) is None:
            return None
        if scores.size >= _MANY_ROWS:
            residuals = reduced_residuals(residuals[0]) or residuals
        return [self._weighted(distribution, self._placed(part)) for part in residuals]

    def _information_roots(self, term: Term) -> list[Form] | None:
        distribution, step = term.distribution, _SymbolicStep()
        while isinstance(distribution, Wrapping):
            distribution = distribution.D
        with suppress(NoAffineForm, InputError):
            roots = distribution.information(step, term.value.shape) if distribution and term.value else None
            if roots and (roots := term.weighted_roots(roots)):
                changes = {self._placed(node): change for node, change in step.changes.items()}
                return [self._expansion.linear_in_changes(self._placed(root), changes) for root in roots]
        return None

    def unconstrained_at(self, offsets: Node) -> dict[Parameter, Node]:
        """The block's unconstrained parameters, from their offsets in elimination order."""
        ranks = self._quadratic.rank
        return {
            member: gather(self._reference, column) + gather(offsets, ranks[column])
            for member, column in self._columns.items()
        }

    def scores_of(self, parts_of: Mapping[Parameter, Node]) -> Node:
        offsets = concatenate([parts_of[parameter] for parameter in self.block]) - self._reference
        scores = self.gaussian.scores_of(gather(offsets, np.argsort(self._quadratic.rank)))
        if not self._stretch:
            return scores
        return scores * ew.sqrt(2 / (1 + ew.sqrt(1 + 4 * self._stretch * ew.square(scores))))
