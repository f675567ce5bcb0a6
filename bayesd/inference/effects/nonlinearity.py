"""Finds the structures that can give latent variables separate modes, by inspecting the model's graph.

A generalised linear mixed model has neither of them, so its chains need no further search.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.linearity import is_linear_in, is_product
from bayesd.compiler.graph.node import Node, toposort
from bayesd.compiler.model.model import Model, Parameter, Term
from bayesd.inference.effects.affine import NOT_MONOTONE

_MIN_SCORES = 8  # a shorter array is a set of coefficients, which the search for modes covers
_MIN_POSITIVE_LOADINGS = 2  # of each factor: a single positive multiplier is the scale of non-centred effects


class LatentFactor(NamedTuple):
    """Arrays of latent scores that can take either sign, and the unknowns that multiply them.

    There are several arrays where their sum is multiplied, as ability and difficulty are in `a * (theta - b)`.
    """

    scores: list[Parameter]  # the largest first
    loadings: set[Parameter]


def _arguments(terms: Iterable[Term]) -> list[Node]:
    return [node for term in terms for node in (term.distribution.nodes if term.distribution else [term.pointwise])]


def has_linear_predictors(model: Model, latents: Iterable[Parameter]) -> bool:
    """Say whether each argument of the likelihood is a monotone function of one linear predictor in the latents."""
    is_linear = {latent.node: True for latent in latents}  # has the nodes that depend on them
    for node in toposort(_arguments(model.likelihoods)):
        if not (positions := [at for at, argument in enumerate(node.args) if argument in is_linear]):
            continue
        is_linear[node] = all(is_linear_in(node, at) and is_linear[node.args[at]] for at in positions)
        if len(positions) > 1:
            if is_product(node) or not is_linear[node]:
                return False
        elif node.op in NOT_MONOTONE or not (is_linear_in(node, positions[0]) or isinstance(node.op, ew.Elementwise)):
            return False
    return not model.has_components


def factors(model: Model) -> list[LatentFactor]:
    """Find the latent factors: changing the sign of their scores and loadings leaves the fit nearly as it was."""
    depends_on = {parameter.node: frozenset([parameter]) for parameter in model.parameters}
    # By set of scores: the unknowns that multiply it, each with a bound on how many of its elements do.
    multipliers: dict[frozenset[Parameter], Counter[Parameter]] = defaultdict(Counter)
    products: dict[frozenset[Parameter], set[Node]] = defaultdict(set)
    for node in toposort(_arguments(model.priors + model.likelihoods)):
        if not node.args:
            continue
        sides = [depends_on.get(argument, frozenset()) for argument in node.args]
        depends_on[node] = frozenset().union(*sides)
        if not (is_product(node) and all(sides)):
            continue
        for at in (at for at in range(2) if is_linear_in(node, at)):
            scores = frozenset(p for p in sides[at] if not p.is_transformed and p.free_size >= _MIN_SCORES)
            if scores:
                multipliers[scores].update(dict.fromkeys(sides[1 - at] - scores, node.args[1 - at].size))
                products[scores] = products[scores] - {node.args[at]} | {node}  # a run of products counts once
    found = []
    for scores, sizes in multipliers.items():
        ordered = sorted((p for p in model.parameters if p in scores), key=lambda parameter: -parameter.free_size)
        is_signed = any(not loading.is_transformed for loading in sizes)
        if is_signed or _has_positive_loadings(ordered[0], sizes, sum(it.size for it in products[scores])):
            found.append(LatentFactor(ordered, set(sizes)))
    return found


def _has_positive_loadings(scores: Parameter, multipliers: Counter[Parameter], product_size: int) -> bool:
    """Tell loadings from scales. Each score meets several loadings, but only one scale.

    Positive loadings also allow a mirror mode, in which only the reverse-keyed items load.
    """
    loadings = sum(
        min(size, multiplier.free_size)
        for multiplier, size in multipliers.items()
        if multiplier.distribution.event_rank < 2 and multiplier.free_size != scores.free_size
    )
    columns = min(scores.node.shape) if len(scores.node.shape) > 1 else 1
    return loadings >= _MIN_POSITIVE_LOADINGS * columns and product_size >= _MIN_POSITIVE_LOADINGS * scores.free_size
