"""Finds a model's group effects, and the parameters that can be standardised together with them."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from bayesd.compiler.distributions.base import Distribution
from bayesd.compiler.distributions.bounded import Uniform
from bayesd.compiler.graph.layout import repeated_scalar
from bayesd.compiler.graph.linearity import is_linear_in, is_product
from bayesd.compiler.graph.node import Node, as_node, placeholder, rewrite, toposort
from bayesd.compiler.model.model import Model, Parameter
from bayesd.inference.effects.affine import SUMS

_MIN_NON_CENTRED = 3  # a shorter array of standard scores is more likely a few coefficients
_MAX_DEPTH = 150  # expansion is recursive
_ROWS_OF_A_LEVEL = 100_000  # but not along a sum, whose terms then count only for their memory


class Reach(NamedTuple):
    """The parameters that a node depends on, as bits: all of them, and those in which it is not linear."""

    every: int = 0
    nonlinear: int = 0
    depth: float = 0

    @property
    def linear(self) -> int:
        return self.every & ~self.nonlinear


def _is_standard(prior: Distribution) -> bool:
    moments = prior.location_scale()
    location = repeated_scalar(as_node(moments[0]) if moments else getattr(prior, "mu", placeholder(())))
    return prior.is_location_family and bool(location and location.equals(0))


class Dependence:
    """How the arguments of a model's distributions depend on its unconstrained parameters."""

    def __init__(self, model: Model) -> None:
        self.parameters = model.parameters
        self._bit = {parameter: 1 << at for at, parameter in enumerate(model.parameters)}
        parts_of = {parameter: placeholder((parameter.free_size,)) for parameter in model.parameters}
        values, _ = model.constrained(parts_of)
        self._reach = {parts_of[parameter]: Reach(bit) for parameter, bit in self._bit.items()}
        self._scaled_by: dict[int, int] = defaultdict(int)  # by the bits of what is scaled
        self._scaled_sizes: set[tuple[int, int]] = set()  # those bits, and the size that is scaled; 1 under a scalar
        self._sums: set[int] = set()  # parameters in which some node is linear at once
        for term in model.priors + model.likelihoods:
            self._follow(rewrite(term.distribution.nodes if term.distribution else [term.pointwise], values))
        self.effects = [parameter for parameter in model.parameters if self._is_effect(parameter)]
        self._in_prior: dict[Parameter, Reach] = {}
        for parameter in model.parameters:
            if (scores := parameter.standard_scores(parts_of[parameter])) is not None:
                reach = self._follow(rewrite([scores], values))
                if not reach.nonlinear & self._bit[parameter]:
                    self._in_prior[parameter] = reach
        self.effects = [
            effect for effect in self.effects if effect in self._in_prior and not self._is_only_bounded(effect)
        ]
        self.is_shallow = max((reach.depth for reach in self._reach.values()), default=0) <= _MAX_DEPTH

    def _follow(self, outputs: list[Node]) -> Reach:
        for node in toposort(outputs, self._reach):
            if node in self._reach:
                continue
            args = [self._reach[arg] for arg in node.args]
            every = nonlinear = 0
            for at, arg in enumerate(args):
                every |= arg.every
                nonlinear |= arg.nonlinear if is_linear_in(node, at) else arg.every
                if is_product(node) and is_linear_in(node, at) and args[1 - at].every:
                    self._scaled_by[arg.linear] |= args[1 - at].every
                    self._scaled_sizes.add((arg.linear, node.args[at].size if node.args[1 - at].size > 1 else 1))
                    nonlinear |= arg.every & args[1 - at].every
            steps = [min(node.size / _ROWS_OF_A_LEVEL, 1) if node.op in SUMS else 1, *[1] * len(args)]
            depth = max((arg.depth + step for arg, step in zip(args, steps, strict=False)), default=1)
            self._reach[node] = Reach(every, nonlinear, depth)
            self._sums.add(every & ~nonlinear)
        return self._reach[outputs[0]] if outputs else Reach()

    def _scales_of(self, parameter: Parameter) -> int:
        scales = 0
        for scaled, bits in self._scaled_by.items():
            scales |= bits if scaled & self._bit[parameter] else 0
        return scales

    def _is_effect(self, parameter: Parameter) -> bool:
        if parameter.is_centred:
            return True
        prior = parameter.effective_prior
        return parameter.node.size >= _MIN_NON_CENTRED and _is_standard(prior) and bool(self._scales_of(parameter))

    @property
    def non_centred(self) -> list[Parameter]:
        """The standard scores that have an unknown scale. A curve that multiplies them row by row is none."""
        return [
            effect
            for effect in self.effects
            if not effect.is_centred
            and any(bits & self._bit[effect] and size <= effect.node.size for bits, size in self._scaled_sizes)
        ]

    def _is_only_bounded(self, parameter: Parameter) -> bool:
        """Say whether other parameters set nothing but its range, which its transform has taken care of."""
        return parameter.is_centred and parameter.free_size == 1 and isinstance(parameter.effective_prior, Uniform)

    def _governs(self, parameter: Parameter, other: Parameter) -> bool:
        """Whether the first must be known before the other is linear in the model and in its own prior."""
        return bool((self._scales_of(other) | self._in_prior[other].nonlinear) & self._bit[parameter])

    def _fits(self, parameter: Parameter, block: Iterable[Parameter]) -> bool:
        return not any(self._governs(parameter, member) or self._governs(member, parameter) for member in block)

    def _is_loading(self, parameter: Parameter) -> bool:
        """Say whether it has a fixed prior and multiplies a larger set of effects, so that it only looks like one."""
        return not parameter.is_centred and any(
            scores.free_size > parameter.free_size
            and self._governs(parameter, scores)
            and self._governs(scores, parameter)
            for scores in self.effects
        )

    def blocks(self) -> list[list[Parameter]]:
        """The effects in sets that are linear together. A set's scales and shapes come in earlier sets, or in none."""
        effects = [effect for effect in self.effects if not self._is_loading(effect)]
        waiting, blocks = sorted(effects, key=lambda effect: -effect.free_size), []
        while waiting:
            block: list[Parameter] = []
            for parameter in waiting:
                is_needed_first = any(
                    self._governs(parameter, other) and not self._governs(other, parameter) for other in waiting
                )
                if not is_needed_first and self._fits(parameter, block):
                    block.append(parameter)
            if not block:
                break
            blocks.append(block)
            waiting = [parameter for parameter in waiting if parameter not in block]
        return blocks[::-1]

    def with_coefficients(self, block: list[Parameter]) -> list[Parameter]:
        """The block and what is added to its members, such as their mean, an intercept or a slope."""
        block = list(block)
        for parameter in reversed(self.parameters):
            if parameter in self._in_prior and parameter not in self.effects and self._fits(parameter, block):
                members = sum(self._bit[member] for member in block)
                if any(bits & self._bit[parameter] and bits & members for bits in self._sums):
                    block.append(parameter)
        return block
