"""Draws what a prediction needs beyond the posterior: new effects, and new observations."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from bayesd.compiler.distributions import Distribution
from bayesd.compiler.distributions.base import JointDraws
from bayesd.compiler.distributions.multivariate import MultiNormal
from bayesd.compiler.graph.layout import broadcast_to
from bayesd.compiler.graph.node import Node, as_node, inputs_of
from bayesd.compiler.graph.program import work_of
from bayesd.compiler.model.series import SeriesSampler
from bayesd.core.draws import Label, label_key
from bayesd.core.errors import InputError
from bayesd.core.long_run import seed_of_part
from bayesd.execution.deadline import estimated_seconds
from bayesd.fitted.model import FittedModel
from bayesd.fitted.noise import Pooled, Stratified

PARTICLES = 64
_TRIAL_DRAWS = 16
_VALUES_AT_ONCE = 1 << 23
_SECONDS, _MIN_COSTLY_DRAWS = 2, 100  # where each draw factorises a covariance


@dataclass
class Step:
    name: str
    node: Node  # a placeholder
    distribution: Distribution
    series: SeriesSampler | None = None  # which draws it row by row
    stands_in: np.ndarray | None = None  # the elements of a group that the request leaves out
    is_final: bool = False  # it is an observation that nothing else uses
    labels: tuple[Label, ...] | None = None  # along its first axis, if it holds the effects of new groups
    spans_rows: bool = False  # several rows share its elements, as they do a group's effect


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


def _centre(step: Step, draws: JointDraws) -> np.ndarray:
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
        # For a table that is predicted in blocks. Either only each row's own distribution is wanted, which is quicker,
        # or a new group must get the same draws in every block, which this seed gives it.
        self.is_marginal, self.seed_of_groups = False, cast("int | None", None)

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

    def posterior(self, outputs: Sequence[Node], most: int, rng: np.random.Generator) -> JointDraws:
        """Give about `most` draws of the fitted unknowns that the steps and these outputs need."""
        covariances = (step.distribution.cov for step in self.steps if isinstance(step.distribution, MultiNormal))
        if matrices := [cov for cov in covariances if not cov.is_constant]:
            most = min(most, max(int(_SECONDS / estimated_seconds(0, work_of(matrices))), _MIN_COSTLY_DRAWS))
        return self._model.posterior(inputs_of(*outputs, *self.nodes), most, rng)

    @property
    def filters(self) -> dict[SeriesSampler, str]:
        """The particle filters, each with a name that it draws."""
        return {step.series: step.name for step in self.steps if step.series and step.series.log_likelihoods}

    def trial_values(self) -> JointDraws:
        """Give a few draws of all that is known so far."""
        self.draw(draws := self._model.posterior(set(self._model.draws), _TRIAL_DRAWS, np.random.default_rng(0)))
        return draws

    def draw(
        self,
        draws: JointDraws,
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
                self._draw_step(step, draws, repeats)
            for node in list(draws.known)[earlier:] if shares_effects and step.spans_rows else ():
                draws.known[node] = np.repeat(draws.known[node][::repeats], repeats, axis=0)
            if is_typical and step.stands_in is not None and step.stands_in.any():
                draws.known[step.node] = np.where(step.stands_in, _centre(step, draws), draws.known[step.node])

    def _draw_step(self, step: Step, draws: JointDraws, repeats: int) -> None:
        distribution, shape = step.distribution, step.node.shape
        if step.is_final:  # its mean needs the same arguments
            arguments = [node for node in distribution.nodes if node.shape == shape and not node.is_constant]
            draws.known |= dict(zip(arguments, draws.evaluate(arguments), strict=True))
        draws = replace(draws, rng=cast("Any", Pooled(draws.rng))) if self.is_marginal else draws
        if step.series:
            step.series.draw(draws, repeats)
        else:
            draws.known[step.node] = distribution.draw(draws, shape)

    def draw_groups(self, posterior: JointDraws) -> None:
        """Draw each new group's effects from a seed that follows its label."""
        for step in (step for step in self.steps if step.labels is not None and self.seed_of_groups is not None):
            distribution, shape, draws = step.distribution, step.node.shape, []
            is_separate = step.labels and not step.series and distribution.event_rank < len(shape)
            if not (is_separate and inputs_of(*distribution.nodes) <= posterior.known.keys()):
                raise InputError(
                    f"The new labels of `{step.name}` depend on each other, so they cannot be drawn jointly for a "
                    "table this long. Leave out `draws` and totals, or use `predict`."
                )
            for at, label in enumerate(step.labels or ()):
                rng = np.random.default_rng(seed_of_part(self.seed_of_groups or 0, f"{step.name} {label_key(label)}"))
                one = distribution.at_rows(np.array([at]), shape)
                with valid_arguments(step.name, one):
                    draws.append(one.draw(replace(posterior, rng=rng), (1, *shape[1:])))
            posterior.known[step.node] = np.concatenate(draws, axis=1)

    def repeated(
        self,
        posterior: JointDraws,
        repeats: int,
        outputs: Callable[[JointDraws], list[np.ndarray]],
        size: int,
        **options: bool,
    ) -> list[np.ndarray]:
        """Simulate each draw `repeats` times, some draws at a time, and join what `outputs` makes of them.

        `outputs` gets the repeats of a draw next to each other. It computes about `size` numbers for each.
        """
        size += sum(step.node.size for step in self.steps)
        size += sum(node.size for node in posterior.known) if repeats > 1 else 0
        step, parts = max(_VALUES_AT_ONCE // (size * repeats), 1), []
        for batch in posterior.batches(step):
            if repeats > 1:
                batch.known = {
                    node: np.broadcast_to(it, (batch.count, *it.shape[1:])).repeat(repeats, 0)
                    for node, it in batch.known.items()
                }
                batch.count *= repeats
                batch.rng = cast("np.random.Generator", Stratified(batch.rng, batch.count, repeats))
            self.draw(batch, repeats=repeats, **options)
            parts.append(outputs(batch))
        return [np.concatenate(pieces) if pieces[1:] else pieces[0] for pieces in zip(*parts, strict=True)]


def by_draw(values: np.ndarray, draws: JointDraws, repeats: int) -> np.ndarray:
    """Give values of repeated draws as (draw, repeat, ...)."""
    return np.broadcast_to(values, (draws.count, *values.shape[1:])).reshape(
        draws.count // repeats, repeats, *values.shape[1:]
    )
