"""The coordinates in which chains move.

Effects are replaced by their standard scores under a Gaussian that approximates them given the other parameters. That
is non-centred where the data say little and centred where they say much, at every value of the effects' scale. Any
such Gaussian gives an exact change of variables: a good one only makes sampling quick.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

import numpy as np

from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.layout import concatenate, gather
from bayesd.compiler.graph.node import (
    Node,
    constant,
    eliminate_common_subexpressions,
    mutable_input,
    placeholder,
    rewrite,
)
from bayesd.compiler.graph.program import Program
from bayesd.compiler.graph.reductions import total
from bayesd.compiler.model.model import Model, Parameter
from bayesd.inference.effects.affine import NoAffineForm
from bayesd.inference.effects.blocks import Dependence
from bayesd.inference.effects.conditional import Conditional

# Updates that a factorisation may cost in each gradient: a fixed allowance, and more for each latent and each row.
_FREE_UPDATES = 20_000
_UPDATES_PER_LATENT = 100
_UPDATES_PER_ROW = 10
_MANY_GROUPS = 100
_FEW_GROUPS = 5  # up to here their scale has a long tail, in which their mean widens into a funnel
_MAX_RIDGES = 40
_MIN_DIMENSION = 8  # in fewer, NUTS turns back so soon that a draw is worth a third as much


class Parameterization:
    """The model's own unconstrained space. `point` is the vector that chains move, and `log_density` its density."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.standardised: list[Parameter] = []
        self.point = model.unconstrained
        self.hyper_axes = np.arange(model.dimension)  # the model's coordinates that lead, and are not standardised
        self._reference = mutable_input(model.unconstrained.shape)
        self.integrated_size = 0  # further scores, which are exactly standard normal and so need no chain
        self.omits_mean = False

    @property
    def hyper_size(self) -> int:
        return len(self.hyper_axes)

    @property
    def reference(self) -> np.ndarray:
        """The model's unconstrained point around which any Gaussians are fitted."""
        point: np.ndarray = self._reference.detail
        return point

    def refer_to(self, point: np.ndarray) -> None:
        self.reference[:] = point

    @cached_property
    def log_density(self) -> Node:
        return self.model.log_density_of(self.model.split(self.point))

    def to_model(self, points: np.ndarray) -> np.ndarray:
        """The model's unconstrained points, for rows that hold the integrated scores too."""
        return points

    def from_model(self, points: np.ndarray) -> np.ndarray:
        return points

    def log_jacobian(self, points: np.ndarray) -> np.ndarray:
        return np.zeros(len(points))

    def ridges(self) -> np.ndarray | None:
        """Give rows that span the few directions in which these coordinates are still strongly correlated."""
        return None


class Standardised(Parameterization):
    """The parameters that are not effects come first, and then the scores of each block of effects."""

    def __init__(self, model: Model, blocks: list[list[list[Parameter]]], *, may_integrate: bool) -> None:
        """Each block is a list of alternatives: the first that can be afforded is used."""
        super().__init__(model)
        self._parts_of = {parameter: placeholder((parameter.free_size,)) for parameter in model.parameters}
        self._conditionals: list[Conditional] = []
        for alternatives in reversed(blocks):
            if conditional := next(self._affordable(alternatives), None):
                self._conditionals.insert(0, conditional)
                self.standardised += conditional.block
        if not self._conditionals:
            raise NoAffineForm
        self._hyper = [parameter for parameter in model.parameters if parameter not in self.standardised]
        parts = [self.hyper_axes[model.slices[hyperparameter]] for hyperparameter in self._hyper]
        self.hyper_axes = np.concatenate([self.hyper_axes[:0], *parts])
        last = self._conditionals[-1]
        if may_integrate and last.is_exact:
            self.integrated_size = max(min(last.size, model.dimension - _MIN_DIMENSION), 0)
        self.point = placeholder((model.dimension - self.integrated_size,))
        # Blocks that are each Gaussian given the other, as loadings and factor scores are, are not jointly so.
        self.is_gaussian = last.is_exact and len(self._conditionals) == 1
        self.unintegrated_size = model.dimension - last.size * bool(self.integrated_size)

        parts_of, log_jacobian = self._forward(model.unconstrained)
        # The model's unconstrained point, as a graph of a `model.free` that holds these coordinates instead.
        self.model_point, log_jacobian = eliminate_common_subexpressions(
            [concatenate([parts_of[parameter] for parameter in model.parameters]), log_jacobian]
        )
        self._to_model = Program([model.unconstrained], [self.model_point, log_jacobian])
        self._from_model = Program([model.unconstrained], eliminate_common_subexpressions([self._inverse()]))
        self._written_density = model.log_density_of(self._parts_of)
        self._written = Program(list(self._parts_of.values()), [self._written_density])

    def _affordable(self, alternatives: list[list[Parameter]]) -> Iterator[Conditional]:
        """Failing all alternatives, the last is taken as if the data measured each of its effects alone."""
        references = self.model.split(self._reference)
        parts_of = self._parts_of | {parameter: references[parameter] for parameter in self.standardised}
        rows = sum(term.pointwise.size for term in self.model.likelihoods)
        # Data cannot measure more effects than they have rows. Such effects are best left non-centred, if they are.
        is_centred = any(parameter.is_centred for parameter in alternatives[-1])
        helps_alone = is_centred or sum(parameter.free_size for parameter in alternatives[-1]) <= rows
        for block, is_coupled in [
            *((it, True) for it in alternatives),
            *[(alternatives[-1], False)] * helps_alone,
        ]:
            work = (
                _FREE_UPDATES
                + _UPDATES_PER_LATENT * sum(parameter.free_size for parameter in block)
                + _UPDATES_PER_ROW * rows
            )
            with suppress(NoAffineForm):
                yield Conditional(self.model, block, parts_of, references, work, is_coupled=is_coupled)

    def refer_to(self, point: np.ndarray) -> None:
        super().refer_to(point)
        for conditional in self._conditionals:
            conditional.refresh()

    def ridges(self) -> np.ndarray | None:
        """Effects that were standardised one by one can still all rise together, against an intercept or others."""
        apart = [
            parameter
            for conditional in self._conditionals
            if not conditional.is_coupled
            for parameter in conditional.block
        ]
        if not apart or len(apart) + self.hyper_size > _MAX_RIDGES:
            return None
        points = np.tile(self.reference, (len(apart) + 1, 1))
        for point, each in zip(points[1:], apart, strict=True):
            point[self.model.slices[each]] += 1e-3
        scores = self.from_model(points)[:, : self.point.size]
        shifts = scores[1:] - scores[0]
        return np.vstack([np.eye(self.hyper_size, self.point.size), shifts]) if np.isfinite(shifts).all() else None

    def _forward(self, point: Node) -> tuple[dict[Parameter, Node], Node]:
        """The free numbers and the log Jacobian. A block that lacks any of its scores is put at its mean."""
        parts_of, start, log_jacobian = {}, 0, constant(0)
        for hyperparameter in self._hyper:
            parts_of[hyperparameter], start = (
                gather(point, start + np.arange(hyperparameter.free_size)),
                start + hyperparameter.free_size,
            )
        for conditional in self._conditionals:
            gaussian, size = conditional.gaussian, conditional.size
            if start + size <= point.size:
                scores, log_stretch = conditional.stretched(gather(point, start + np.arange(size)))
                offsets, log_jacobian = gaussian.value_at(scores), log_jacobian + log_stretch
            else:  # at its conditional mode, the density does not notice that the block moves
                offsets = ew.stop_gradient(gaussian.mean)
                log_jacobian += self.integrated_size * ew.LOG_SQRT_2PI
                if start < point.size:
                    log_jacobian -= total(ew.square(gather(point, np.arange(start, point.size)))) / 2
            own = conditional.unconstrained_at(offsets)
            known = {self._parts_of[parameter]: node for parameter, node in parts_of.items()}
            log_volume, *nodes = rewrite([total(gaussian.log_volume), *own.values()], known)
            parts_of |= dict(zip(own, nodes, strict=True))
            start, log_jacobian = start + size, log_jacobian + log_volume
        return parts_of, log_jacobian

    @cached_property
    def log_density(self) -> Node:
        parts_of, log_jacobian = self._forward(self.point)
        replacements = {self._parts_of[parameter]: parts_of[parameter] for parameter in parts_of}
        return rewrite([self._written_density], replacements)[0] + log_jacobian

    def written_log_density(self, points: np.ndarray) -> np.ndarray:
        """Give the log density at the model's own points."""
        return self._written.batch(*(points[:, part] for part in self.model.slices.values()))[0]

    def _inverse(self) -> Node:
        parts = [self._parts_of[hyperparameter] for hyperparameter in self._hyper]
        parts += [conditional.scores_of(self._parts_of) for conditional in self._conditionals]
        given = {self._parts_of[each]: node for each, node in self.model.split(self.model.unconstrained).items()}
        return rewrite([concatenate(parts)], given)[0]

    def to_model(self, points: np.ndarray) -> np.ndarray:
        return self._to_model.batch(points)[0]

    def from_model(self, points: np.ndarray) -> np.ndarray:
        return self._from_model.batch(points)[0]

    def log_jacobian(self, points: np.ndarray) -> np.ndarray:
        return self._to_model.batch(points)[1]


def standardised(
    model: Model, *, may_integrate: bool = True, with_coefficients: bool = True, with_lone_mean: bool = True
) -> Parameterization:
    """Coordinates for the model's effects; or its own, if it has none that can be standardised.

    Normal effects and their mean leave only two parameters, and omitting the mean halves a gradient's cost.
    """
    dependence, omits_mean = Dependence(model), False
    blocks = [[block] for block in dependence.blocks()] if dependence.is_shallow else []
    # The error of an intercept changes with the scale of the effects, and by much only if they are few or crossed.
    if blocks and with_coefficients and (len(last := blocks[-1][0]) > 1 or last[0].node.size < _MANY_GROUPS):
        families = [last[0].effective_prior, *(term.distribution for term in model.likelihoods)]
        is_gaussian = all(family and family.is_gaussian for family in families)
        omits_mean = not with_lone_mean and is_gaussian and model.dimension == last[0].free_size + 2 > _FEW_GROUPS + 2
        if not omits_mean:
            blocks[-1].insert(0, dependence.with_coefficients(last))
    with suppress(NoAffineForm):
        space = Standardised(model, blocks, may_integrate=may_integrate)
        space.omits_mean = omits_mean
        return space
    return Parameterization(model)
