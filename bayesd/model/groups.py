"""Coordinates for normal group effects that are centred as far as the data measure each, and non-centred beyond.

With `effect = mu + tau * z`, and data that act like a Gaussian of known precision on each effect, z given mu and tau is
Gaussian. Its standard score is the coordinate, so no funnel is left at any tau. Any precision gives a valid change of
variables; a good one only makes sampling quick.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from bayesd.distributions.real import Normal
from bayesd.graph import elementwise as ew
from bayesd.graph.layout import GATHER, RESHAPE, repeated_scalar, reshape
from bayesd.graph.node import Node, constant, dial, in_order, inputs_of
from bayesd.model.model import Model, Parameter

_LEAST_GROUPS = 3


@dataclass(eq=False, kw_only=True)
class GroupEffects(Parameter):
    """The parameter is the effect itself if `is_centred`, and otherwise its z."""

    mu: Node
    tau: Node
    is_centred: bool

    def __post_init__(self) -> None:
        self.precision = dial(self.node.shape)
        self.pull = dial(self.node.shape)  # the precision times the effect that the data favour

    def _z_given_others(self) -> tuple[Node, Node]:
        """Its mean and its precision."""
        firmness = 1 + ew.square(self.tau) * self.precision
        return self.tau * (self.pull - self.precision * self.mu) * (1 / firmness), firmness

    def constrain(self, free: Node) -> tuple[Node, Node]:
        mean, firmness = self._z_given_others()
        z = mean + reshape(free, self.node.shape) * ew.sqrt(1 / firmness)
        log_jacobian = -0.5 * ew.log(firmness)
        return (self.mu + self.tau * z, log_jacobian + ew.log(self.tau)) if self.is_centred else (z, log_jacobian)

    @property
    def z(self) -> Node:
        return (self.node - self.mu) / self.tau if self.is_centred else self.node

    def unconstrain(self) -> Node:
        mean, firmness = self._z_given_others()
        return (self.z - mean) * ew.sqrt(firmness)


def _users(model: Model, skipped: Parameter) -> dict[Node, list[Node]]:
    terms = [term.pointwise for term in model.priors + model.likelihoods if term.value is not skipped.node]
    users = defaultdict(list)
    for node in in_order(terms):
        for arg in node.args:
            users[arg].append(node)
    return users


def _other(node: Node, arg: Node) -> Node:
    return node.args[0] if node.args[1] is arg else node.args[1]


def _location_and_scale(z: Node, users: dict[Node, list[Node]]) -> tuple[Node, Node] | None:
    """Where z is only ever used times one scale: what is then added to that, and the scale."""
    scaled, reached = [], [z]
    for node in reached:
        for user in users[node]:
            if user.op is GATHER or user.op is RESHAPE:
                reached.append(user)
            elif user.op is ew.multiply:
                other = _other(user, node)
                scaled.append(
                    (user, node, repeated_scalar(other) or (other if node is z and other.shape == z.shape else None))
                )
            else:
                return None
    if not scaled or any(scale is None or scale is not scaled[0][2] for *_, scale in scaled):
        return None
    (product, factor, tau), mu = scaled[0], constant(0)
    while tau and len(scaled) == 1 and [user.op for user in users[product]] == [ew.multiply]:
        further = _other(users[product][0], product)
        if not (scale := repeated_scalar(further) or (further if factor is z and further.shape == z.shape else None)):
            break
        product, tau = users[product][0], tau * scale
    if len(scaled) == 1 and [user.op for user in users[product]] == [ew.add]:
        added = _other(users[product][0], product)
        mu = repeated_scalar(added) or (added if factor is z and added.shape == z.shape else mu)
    return (mu, tau) if tau and not tau.is_constant else None


def _as_effects(model: Model, parameter: Parameter) -> GroupEffects | None:
    prior = parameter.distribution
    if type(prior) is not Normal or parameter.held is not None or parameter.node.size < _LEAST_GROUPS:
        return None
    if not prior.sigma.is_constant:
        return GroupEffects(**vars(parameter), mu=prior.mu, tau=prior.sigma, is_centred=True)
    if not (prior.mu.equals(0) and prior.sigma.equals(1)):
        return None
    if any(parameter.node in inputs_of(*other.distribution.nodes) for other in model.parameters):
        return None
    found = _location_and_scale(parameter.node, _users(model, parameter))
    return found and GroupEffects(**vars(parameter), mu=found[0], tau=found[1], is_centred=False)


def regrouped(model: Model, left_alone: frozenset[str] = frozenset()) -> Model:
    """The same model in other unconstrained coordinates, or itself if it has no group effects."""
    found = [(None if each.name in left_alone else _as_effects(model, each)) or each for each in model.parameters]
    # A z may be declared before its mu and tau, and must now come after them.
    found.sort(key=lambda each: isinstance(each, GroupEffects) and not each.is_centred)
    known: set[Node] = set()
    for at, each in enumerate(found):
        if isinstance(each, GroupEffects) and not inputs_of(each.mu, each.tau) <= known:
            found[at] = next(original for original in model.parameters if original.node is each.node)
        known.add(each.node)
    return replace(model, parameters=found) if any(isinstance(each, GroupEffects) for each in found) else model


def converted(points: np.ndarray, source: Model, target: Model) -> np.ndarray:
    """The same rows of parameters, in the other's coordinates."""
    if source is target:
        return points
    return target.to_free(source.evaluate([parameter.node for parameter in target.parameters], points))


def dials_of(model: Model) -> list[np.ndarray]:
    effects = [each for each in model.parameters if isinstance(each, GroupEffects)]
    return [node.detail for each in effects for node in (each.precision, each.pull)]
