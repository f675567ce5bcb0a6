"""Draws what a prediction needs beyond the posterior: new effects, and new observations."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from scipy.special import ndtri

from bayesd.compiler.distributions import Distribution
from bayesd.compiler.distributions.base import Drawing
from bayesd.compiler.distributions.multivariate import MultiNormal
from bayesd.compiler.graph.layout import broadcast_to
from bayesd.compiler.graph.node import Node, as_node, inputs_of
from bayesd.compiler.graph.program import work_of
from bayesd.compiler.model.series import SeriesSampler
from bayesd.core.errors import InputError
from bayesd.execution.deadline import estimated_seconds
from bayesd.fitted.model import FittedModel

PARTICLES = 64
_TRIAL_DRAWS = 16
_VALUES_AT_ONCE = 1 << 22
_SECONDS, _MIN_COSTLY_DRAWS = 2, 100  # where each draw factorises a covariance


@dataclass
class Step:
    name: str
    node: Node  # a placeholder
    distribution: Distribution
    series: SeriesSampler | None = None  # which draws it row by row
    stands_in: np.ndarray | None = None  # the elements of a group that the request leaves out
    is_final: bool = False  # it is an observation that nothing else uses
    spans_rows: bool = False  # several rows share its elements, as they do a group's effect


class _Stratified:
    """A generator whose normal numbers are a mirrored Latin hypercube within each run of `repeats` draws.

    A mean over the repeats is then exact for what is linear in them, and nearly so for what is smooth.
    """

    def __init__(self, rng: np.random.Generator, count: int, repeats: int) -> None:
        self._rng, self._count, self._half = rng, count, repeats // 2

    def standard_normal(self, size: Any) -> np.ndarray:
        if np.ndim(size) == 0 or size[0] != self._count:
            return np.asarray(self._rng.standard_normal(size))
        shape = (self._count // (2 * self._half), *size[1:], self._half)
        strata = self._rng.permuted(np.broadcast_to(np.arange(self._half), shape), axis=-1)
        normals = ndtri((strata + 1 - self._rng.random(shape)) / (2 * self._half)) * self._rng.choice(
            [-1.0, 1.0], shape
        )
        return np.moveaxis(np.concatenate([normals, -normals], axis=-1), -1, 1).reshape(size)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._rng, name)


@contextmanager
def valid_arguments(name: str, distribution: Distribution) -> Iterator[None]:
    try:
        yield
    except ValueError:
        raise InputError(
            f"For some of these rows, an argument of `{name} ~ {distribution.name}` is not valid, such as a "
            "probability above 1 or a negative rate. Predict nearer to the data, or use a link function.",
            pointer="/data",
        ) from None


def _centre(step: Step, draws: Drawing) -> np.ndarray:
    """Give the centre of a symmetric prior on its unconstrained scale, or else its mean."""
    prior, shape, moments = step.distribution, step.node.shape, step.distribution.location_scale()
    if prior.is_location_family and (centre := as_node(moments[0]) if moments else prior.centre):
        return draws.evaluate([prior.support.constrain(broadcast_to(centre, shape), shape)[0]])[0]
    if (mean := prior.expected(draws, shape)) is None:
        raise InputError(f'The prior of `{step.name}` has no known centre. Use "average".', pointer="/groups")
    return mean


class Simulation:
    def __init__(self, model: FittedModel) -> None:
        self._model, self.steps = model, list[Step]()

    @property
    def has_effects(self) -> bool:
        """Whether anything is drawn that an expected value depends on."""
        return not all(step.is_final for step in self.steps)

    @property
    def nodes(self) -> list[Node]:
        return [
            node
            for step in self.steps
            for node in (*step.distribution.nodes, *(step.series.needs if step.series else ()))
        ]

    def posterior(self, outputs: Sequence[Node], most: int, rng: np.random.Generator) -> Drawing:
        """Give about `most` draws of the fitted unknowns that the steps and these outputs need."""
        covariances = (step.distribution.cov for step in self.steps if isinstance(step.distribution, MultiNormal))
        if matrices := [cov for cov in covariances if not cov.is_constant]:
            most = min(most, max(int(_SECONDS / estimated_seconds(0, work_of(matrices))), _MIN_COSTLY_DRAWS))
        return self._model.posterior(inputs_of(*outputs, *self.nodes), most, rng)

    @property
    def filters(self) -> dict[SeriesSampler, str]:
        """The particle filters, each with a name that it draws."""
        return {step.series: step.name for step in self.steps if step.series and step.series.log_likelihoods}

    def trial_values(self) -> Drawing:
        """Give a few draws of all that is known so far."""
        self.draw(draws := self._model.posterior(set(self._model.draws), _TRIAL_DRAWS, np.random.default_rng(0)))
        return draws

    def draw(
        self,
        draws: Drawing,
        *,
        repeats: int = 1,
        with_final: bool = True,
        is_typical: bool = False,
        varies_groups: bool = False,
    ) -> None:
        """Add the steps' placeholders to what `draws` knows.

        A filter resamples only its states. So its particles share the effects that span rows, as they share the
        parameters, unless `varies_groups` asks for a mean over those.
        """
        shares_effects = bool(self.filters) and not varies_groups
        for step in self.steps:
            if step.node in draws.known or (step.is_final and not with_final):
                continue
            earlier = len(draws.known)
            with valid_arguments(step.name, step.distribution):
                if step.series:
                    step.series.draw(draws, repeats)
                else:
                    draws.known[step.node] = step.distribution.draw(draws, step.node.shape)
            for node in list(draws.known)[earlier:] if shares_effects and step.spans_rows else ():
                draws.known[node] = np.repeat(draws.known[node][::repeats], repeats, axis=0)
            if is_typical and step.stands_in is not None and step.stands_in.any():
                draws.known[step.node] = np.where(step.stands_in, _centre(step, draws), draws.known[step.node])

    def repeated(
        self,
        posterior: Drawing,
        repeats: int,
        outputs: Callable[[Drawing], list[np.ndarray]],
        size: int,
        **options: bool,
    ) -> list[np.ndarray]:
        """Simulate each draw `repeats` times, some draws at a time, and join what `outputs` makes of them.

        `outputs` gets the repeats of a draw next to each other. It computes about `size` numbers for each.
        """
        size += sum(node.size for node in posterior.known) + sum(step.node.size for step in self.steps)
        step, parts = max(_VALUES_AT_ONCE // (size * repeats), 1), []
        for start in range(0, posterior.count, step):
            known = {node: draws[start : start + step] for node, draws in posterior.known.items()}
            count, rng = min(step, posterior.count - start) * repeats, posterior.rng
            if repeats > 1:
                known = {node: np.repeat(draws, repeats, axis=0) for node, draws in known.items()}
                rng = cast("np.random.Generator", _Stratified(rng, count, repeats))
            self.draw(batch := Drawing(rng, count, known), repeats=repeats, **options)
            parts.append(outputs(batch))
        return [np.concatenate(pieces) for pieces in zip(*parts, strict=True)]


def by_draw(values: np.ndarray, draws: Drawing, repeats: int) -> np.ndarray:
    """Give values of repeated draws as (draw, repeat, ...)."""
    return np.broadcast_to(values, (draws.count, *values.shape[1:])).reshape(
        draws.count // repeats, repeats, *values.shape[1:]
    )
