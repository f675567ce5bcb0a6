"""NUTS for a mixture whose components overlap.

A component may narrow onto a few rows, which only split steps can follow. Or it may lose nearly all rows and range over
its whole prior, which steps that suit the others would take very long to cross: redraws from the prior do it at once.
"""

from dataclasses import replace

import numpy as np

from bayesd.compiler.native.function import CompiledFunction
from bayesd.execution.checkpoint import savable
from bayesd.inference.sampling import nuts_loop
from bayesd.inference.sampling.chain import Block, Start
from bayesd.inference.sampling.nuts import NutsChain
from bayesd.inference.sampling.schema import McmcRequest
from bayesd.inference.sampling.unordered import Unordered

_JITTER_PERIOD = 4  # short steps cost much, and the redraws reach most places that need them
_MAX_SCALE_RATIO = 2  # of one component's to the geometric mean of all


@savable
class MixtureChain(NutsChain):
    def __init__(
        self, space: Unordered, density: CompiledFunction, start: Start, rng: np.random.Generator, request: McmcRequest
    ) -> None:
        super().__init__(space.model, density, start, rng, request)
        self.redraw = space.component_redraw(rng)
        self.take_more_care()

    @property
    def jitter(self) -> float:
        return 1.0 if self.block.steps_done % _JITTER_PERIOD else super().jitter

    def _learn_from(self, finished: Block, *, hurry: bool) -> int:
        """The components' scales are kept close to each other.

        Otherwise, once a narrow one has swapped places with a nearly empty one, every step is split hundreds of times.
        """
        following = super()._learn_from(finished, hurry=hurry)
        if self.redraw:
            scale, axes = self.metric.scale.copy(), self.redraw.axes
            shared = np.exp(np.log(scale[axes]).mean(axis=0))
            scale[axes] = np.clip(scale[axes], shared / _MAX_SCALE_RATIO, shared * _MAX_SCALE_RATIO)
            self.metric = replace(self.metric, scale=scale)
        return following

    def _run(self, budget: int, stop: np.ndarray) -> tuple[int, int]:
        block, spent = self.block, 0
        while block.rows_done < len(block.draws) and spent < budget and not stop[0]:
            if self.redraw:
                self.redraw.move(self, self.position, self.work[nuts_loop.GRADIENT, : len(self.position)])
            block.steps_done, gradients = super()._run(1, stop)
            spent += gradients
        return block.steps_done, spent
