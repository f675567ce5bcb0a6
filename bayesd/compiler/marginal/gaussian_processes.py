"""Gaussian processes that are seen only through normal noise. They are integrated out, and drawn by Matheron's rule.

Normal effects that are added to them are integrated out too, which costs little more.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import cast

import numpy as np

from bayesd.compiler.distributions.base import JointDraws
from bayesd.compiler.distributions.multivariate import MultiNormal
from bayesd.compiler.distributions.real import Normal
from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.batching import vmap
from bayesd.compiler.graph.gradient import push_forward
from bayesd.compiler.graph.kernels import Kernel, matmul
from bayesd.compiler.graph.layout import Index, broadcast_to, reshape, scatter, transpose
from bayesd.compiler.graph.linear_algebra import (
    cholesky,
    diagonal_matrix,
    diagonal_of,
    identity,
    solve_lower,
    solve_transposed,
)
from bayesd.compiler.graph.linearity import is_affine_in
from bayesd.compiler.graph.node import Node, Shape, inputs_of, placeholder, rewrite, toposort
from bayesd.compiler.graph.program import work_of
from bayesd.compiler.model.model import Model, Parameter, Term, added
from bayesd.core.errors import located
from bayesd.core.limits import LIMITS

_MIN_ROWS = (
    200  # with many more rows than this, and than the process has elements, the integral costs more than it saves
)
_ROWS_AN_ELEMENT = 3
_ROUNDING = 1e-12


class IntegratedProcesses:
    """`term` observes them, and `marginal` is its distribution without them."""

    def __init__(self, processes: list[Parameter], term: Term) -> None:
        noise, value = term.distribution, term.value
        assert isinstance(noise, Normal)
        assert value
        self.parameters, size = processes, value.size
        mu = broadcast_to(noise.mu, value.shape)
        priors = [cast("MultiNormal | Normal", process.distribution) for process in processes]
        means = {
            process.node: broadcast_to(prior.mu, process.node.shape)
            for process, prior in zip(processes, priors, strict=True)
        }
        cov, crosses = identity(size) * ew.square(noise.sigma), []
        for process, prior in zip(processes, priors, strict=True):
            tangent = placeholder(process.node.shape)
            (effect,) = rewrite([push_forward(mu, tangent, process.node)], means)
            own = _covariance(prior, tangent.shape)
            crosses.append(cross := vmap(effect, tangent, reshape(own, (tangent.size, *tangent.shape))))
            turned = reshape(transpose(cross), (size, *tangent.shape))
            cov = cov + (cross if effect is tangent else vmap(effect, tangent, turned))
        self.marginal = MultiNormal(rewrite([mu], means)[0], cov)
        self._normals = [placeholder(shape) for shape in (*(process.node.shape for process in processes), value.shape)]
        drawn = {
            process.node: means[process.node] + _coloured(prior, normals)
            for process, prior, normals in zip(processes, priors, self._normals, strict=False)
        }
        misses = reshape(value - rewrite([mu], drawn)[0] - noise.sigma * self._normals[-1], (size, 1))
        pulls = reshape(solve_transposed(factor := cholesky(cov), solve_lower(factor, misses)), (size,))
        self._draws = [
            unknown + reshape(matmul(cross, pulls), unknown.shape)
            for unknown, cross in zip(drawn.values(), crosses, strict=True)
        ]

    @property
    def operations(self) -> int:
        return work_of(self._draws)

    def draw(self, joint_draws: JointDraws) -> dict[Node, np.ndarray]:
        normals = {node: joint_draws.rng.standard_normal((joint_draws.count, *node.shape)) for node in self._normals}
        draws = replace(joint_draws, known=joint_draws.known | normals).evaluate(self._draws)
        joint_draws.known.update(zip((parameter.node for parameter in self.parameters), draws, strict=True))
        return {}


def _covariance(prior: MultiNormal | Normal, shape: Shape) -> Node:
    """Give that of all the elements, flat."""
    if isinstance(prior, Normal):
        return diagonal_matrix(broadcast_to(ew.square(prior.sigma), shape))
    if len(shape) == 1:
        return prior.cov
    places = np.arange(size := math.prod(shape)).reshape(-1, shape[-1])
    blocks = broadcast_to(prior.cov, (len(places), *prior.cov.shape))
    return scatter([(blocks, Index((places[:, :, None] * size + places[:, None]).ravel()))], (size, size))


def _coloured(prior: MultiNormal | Normal, normals: Node) -> Node:
    if isinstance(prior, Normal):
        return prior.sigma * normals
    root = cholesky(prior.cov + diagonal_matrix(_ROUNDING * diagonal_of(prior.cov)))
    return reshape(
        matmul(reshape(normals, (normals.size // root.shape[0], root.shape[0])), transpose(root)), normals.shape
    )


def _is_normal_effect(parameter: Parameter) -> bool:
    prior = parameter.distribution
    is_normal = isinstance(prior, Normal) or (isinstance(prior, MultiNormal) and len(prior.cov.shape) == 2)
    is_plain = not (parameter.series or parameter.is_imputed or parameter.members) and parameter.node.size > 1
    return is_normal and is_plain and parameter.is_centred


def _is_seen_through_noise(process: Parameter, term: Term, discrete: set[Node], is_integrated: bool) -> bool:
    noise, value = term.distribution, term.value
    if not (
        isinstance(noise, Normal) and value and value.is_constant and len(value.shape) == 1 and term.weights is None
    ):
        return False
    if process.is_gaussian_process:
        most_rows = min(max(_MIN_ROWS, _ROWS_AN_ELEMENT * process.free_size), LIMITS.max_gp_rows)
        is_worthwhile = is_integrated or value.size <= most_rows
    else:
        is_worthwhile = is_integrated and process.free_size <= 2 * value.size
    if not is_worthwhile:
        return False
    if process.node in inputs_of(noise.sigma) or discrete & inputs_of(term.pointwise, *process.distribution.nodes):
        return False
    moved = {process.node}
    for node in toposort([noise.mu]):
        if not moved.isdisjoint(node.args):
            moved.add(node)
            if isinstance(node.op, Kernel):
                return False
    return True


def integrated(model: Model) -> Model:
    discrete = {parameter.node for parameter in model.parameters if parameter.is_discrete}
    by_term: dict[Term, list[Parameter]] = {}
    processes_first = sorted(model.parameters, key=lambda it: not it.is_gaussian_process)
    for process in (it for it in processes_first if it.fixed is None and (it.is_gaussian_process or by_term)):
        if not (process.is_gaussian_process or _is_normal_effect(process)):
            continue
        users = [
            term
            for term in model.priors + model.likelihoods
            if term.value is not process.node and process.node in inputs_of(term.pointwise)
        ]
        if len(users) == 1 and _is_seen_through_noise(process, users[0], discrete, users[0] in by_term):
            together = [*by_term.get(users[0], []), process]
            if is_affine_in([cast("Normal", users[0].distribution).mu], (member.node for member in together)):
                by_term[users[0]] = together
    for term, members in by_term.items():
        elements = sum(member.free_size for member in members if member.is_gaussian_process)
        if not members[-1].is_gaussian_process and term.pointwise.size > _ROWS_AN_ELEMENT * elements:
            continue  # the sampler integrates them all out, by a sparse factorisation
        with located(term.place):
            processes, nodes = IntegratedProcesses(members, term), {parameter.node for parameter in members}
            assert term.distribution
            assert term.value
            (validity,) = rewrite(
                [term.distribution.log_validity()], {node: broadcast_to(0, node.shape) for node in nodes}
            )
            penalty = added([validity, *(parameter.distribution.log_validity() for parameter in members)])
            marginal = replace(
                term, pointwise=processes.marginal.log_density(term.value) + penalty, distribution=processes.marginal
            )
        for quantity in (quantity for quantity in model.reported if quantity.node in nodes):
            quantity.is_parameter[:] = False
        model = replace(
            model,
            parameters=[parameter for parameter in model.parameters if parameter not in members],
            priors=[prior for prior in model.priors if prior.value not in nodes],
            likelihoods=[marginal if other is term else other for other in model.likelihoods],
            conditionals=[processes, *model.conditionals],
        )
    return model
