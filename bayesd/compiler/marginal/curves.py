"""Gaussian curves that are seen only through normal noise. They are integrated out, and drawn by Matheron's rule."""

from __future__ import annotations

from dataclasses import replace
from typing import cast

import numpy as np

from bayesd.compiler.distributions.base import Drawing
from bayesd.compiler.distributions.multivariate import MultiNormal
from bayesd.compiler.distributions.real import Normal
from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.batching import vmap
from bayesd.compiler.graph.gradient import push_forward
from bayesd.compiler.graph.kernels import Kernel, matmul
from bayesd.compiler.graph.layout import broadcast_to, reshape, transpose
from bayesd.compiler.graph.linear_algebra import (
    cholesky,
    diagonal_matrix,
    diagonal_of,
    identity,
    solve_lower,
    solve_transposed,
)
from bayesd.compiler.graph.linearity import is_affine_in
from bayesd.compiler.graph.node import Node, inputs_of, placeholder, rewrite, toposort
from bayesd.compiler.graph.program import work_of
from bayesd.compiler.model.model import Model, Parameter, Term, added
from bayesd.core.errors import located
from bayesd.core.limits import LIMITS

_MIN_ROWS = 200  # with many more rows than this, and than the curve has elements, the integral costs more than it saves
_ROWS_AN_ELEMENT = 3
_ROUNDING = 1e-12


class Curves:
    """`term` observes them, and `marginal` is its distribution without them."""

    def __init__(self, curves: list[Parameter], term: Term) -> None:
        noise, value = term.distribution, term.value
        assert isinstance(noise, Normal)
        assert value
        self.parameters, size = curves, value.size
        mu = broadcast_to(noise.mu, value.shape)
        priors = [cast("MultiNormal", each.distribution) for each in curves]
        means = {each.node: broadcast_to(prior.mu, each.node.shape) for each, prior in zip(curves, priors, strict=True)}
        cov, crosses = identity(size) * ew.square(noise.sigma), []
        for each, prior in zip(curves, priors, strict=True):
            tangent = placeholder(each.node.shape)
            (effect,) = rewrite([push_forward(mu, tangent, each.node)], means)
            crosses.append(cross := vmap(effect, tangent, prior.cov))
            cov = cov + (cross if effect is tangent else vmap(effect, tangent, transpose(cross)))
        self.marginal = MultiNormal(rewrite([mu], means)[0], cov)
        self._normals = [placeholder(shape) for shape in (*(each.node.shape for each in curves), value.shape)]
        drawn = {
            each.node: means[each.node] + matmul(_root(prior.cov), normals)
            for each, prior, normals in zip(curves, priors, self._normals, strict=False)
        }
        misses = reshape(value - rewrite([mu], drawn)[0] - noise.sigma * self._normals[-1], (size, 1))
        pulls = reshape(solve_transposed(factor := cholesky(cov), solve_lower(factor, misses)), (size,))
        self._draws = [own + matmul(cross, pulls) for own, cross in zip(drawn.values(), crosses, strict=True)]

    @property
    def operations(self) -> int:
        return work_of(self._draws)

    def draw(self, drawing: Drawing) -> dict[Node, np.ndarray]:
        normals = {node: drawing.rng.standard_normal((drawing.count, node.size)) for node in self._normals}
        draws = replace(drawing, known=drawing.known | normals).evaluate(self._draws)
        drawing.known.update(zip((each.node for each in self.parameters), draws, strict=True))
        return {}


def _root(cov: Node) -> Node:
    return cholesky(cov + diagonal_matrix(_ROUNDING * diagonal_of(cov)))


def _is_seen_through_noise(curve: Parameter, term: Term, discrete: set[Node]) -> bool:
    noise, value = term.distribution, term.value
    if not (isinstance(noise, Normal) and value and value.is_constant and len(value.shape) == 1):
        return False
    if value.size > min(max(_MIN_ROWS, _ROWS_AN_ELEMENT * curve.node.size), LIMITS.max_gp_rows):
        return False
    if curve.node in inputs_of(noise.sigma) or discrete & inputs_of(term.pointwise, *curve.distribution.nodes):
        return False
    moved = {curve.node}
    for node in toposort([noise.mu]):
        if not moved.isdisjoint(node.args):
            moved.add(node)
            if isinstance(node.op, Kernel):
                return False
    return True


def integrated(model: Model) -> Model:
    discrete = {each.node for each in model.parameters if each.is_discrete}
    by_term: dict[Term, list[Parameter]] = {}
    for each in (each for each in model.parameters if each.is_curve and each.fixed is None):
        users = [
            term
            for term in model.priors + model.likelihoods
            if term.value is not each.node and each.node in inputs_of(term.pointwise)
        ]
        if len(users) == 1 and _is_seen_through_noise(each, users[0], discrete):
            together = [*by_term.get(users[0], []), each]
            if is_affine_in([cast("Normal", users[0].distribution).mu], (own.node for own in together)):
                by_term[users[0]] = together
    for term, members in by_term.items():
        with located(term.place):
            curves, nodes = Curves(members, term), {each.node for each in members}
            assert term.distribution
            assert term.value
            (validity,) = rewrite(
                [term.distribution.log_validity()], {node: broadcast_to(0, node.shape) for node in nodes}
            )
            penalty = added([validity, *(each.distribution.log_validity() for each in members)])
            marginal = replace(
                term, pointwise=curves.marginal.log_density(term.value) + penalty, distribution=curves.marginal
            )
        for quantity in (each for each in model.reported if each.node in nodes):
            quantity.is_parameter[:] = False
        model = replace(
            model,
            parameters=[each for each in model.parameters if each not in members],
            priors=[each for each in model.priors if each.value not in nodes],
            likelihoods=[marginal if each is term else each for each in model.likelihoods],
            conditionals=[curves, *model.conditionals],
        )
    return model
