"""A run that has ended, as the computations that build on one see it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, Protocol

import numpy as np
from pydantic import Field

from bayesd.compiler.distributions.base import JointDraws
from bayesd.compiler.formula.lowering import LoweredProblem, lower_problem
from bayesd.compiler.model.model import Model
from bayesd.core.draws import Draws
from bayesd.core.errors import InputError
from bayesd.core.problem import Problem
from bayesd.core.schema import ResultWarning, WarningCode
from bayesd.fitted.building import fitted_model
from bayesd.fitted.fits import Fit, Fits
from bayesd.fitted.model import FittedModel

JobId = Annotated[str, Field(max_length=100, description="The `id` of a job that has succeeded.")]


@dataclass
class FinishedJob:
    """Its request and draws are read only when they are needed, which a prediction of new rows never does."""

    id: str
    kind: str
    result: dict[str, Any]  # as JSON, since an older version may have written it
    read_request: Callable[[], tuple[Problem | None, float]]  # gives the problem if it has one, and the `level`
    read_draws: Callable[[], Draws]
    read_fitted: Callable[[], FittedModel | None] = lambda: None
    metadata: dict[str, Any] = field(default_factory=dict)
    open_other: "OpenJob | None" = None  # opens another job of its owner's

    @cached_property
    def _request(self) -> tuple[Problem | None, float]:
        return self.read_request()

    @property
    def has_model(self) -> bool:
        return self._request[0] is not None

    @property
    def problem(self) -> Problem:
        if (problem := self._request[0]) is None:
            message = "Imported chains have no model, which this needs. They answer `query`, `region` and `reweight`."
            raise InputError(message)
        return problem

    def check_is_posterior_of_model(self) -> None:
        """Refuse a question that takes the draws for the posterior of the model's own likelihood."""
        if self.kind == "reweighted":
            message = "This needs the whole likelihood, and a reweighted job's model lacks the added terms."
            raise InputError(f"{message} Fit all the data in one model.", pointer="/job")

    @property
    def level(self) -> float:
        return self._request[1]

    @cached_property
    def lowered(self) -> LoweredProblem:
        return lower_problem(self.problem)

    @property
    def model(self) -> Model:
        return self.lowered.lowering.model

    @cached_property
    def fitted(self) -> FittedModel:
        """The stored model. A job that has none, as one of format 1, gets it from its request."""
        if (stored := self.read_fitted()) is None:
            return self.fitted_with_rows
        stored.with_rows = lambda: self.fitted_with_rows
        return stored

    @property
    def fits(self) -> Fits:
        return Fits.of_one(lambda: Fit(self.fitted, self.convergence_warnings))

    @cached_property
    def fitted_with_rows(self) -> FittedModel:
        return fitted_model(self.lowered, lambda: self.draws)

    @cached_property
    def draws(self) -> Draws:
        return self.read_draws()

    @cached_property
    def points(self) -> np.ndarray:
        """The draws unconstrained: (chain, draw, dimension)."""
        return self.model.points_of(self.draws)

    def spaced(self, most: int) -> slice:
        """Give the rows of each chain that together are about `most` draws, or all."""
        return np.s_[:: math.ceil(math.prod(self.draws.shape) / most)]

    def joint_draws(self, most: int, rng: np.random.Generator | None = None) -> JointDraws:
        """Give those draws of each of the model's unknowns, chain after chain."""
        known = self.model.values_in(self.draws, self.spaced(most))
        return JointDraws(rng or np.random.default_rng(0), len(next(iter(known.values()))), known)

    @property
    def convergence_warnings(self) -> list[ResultWarning]:
        """The warnings that anything computed from the job must pass on."""
        if self.result["converged"]:
            return []
        message = (
            f"The job {self.id} did not converge, so what is computed from it cannot be trusted either. "
            "Follow its warnings, and run it again."
        )
        return [ResultWarning(code=WarningCode.NOT_CONVERGED, message=message)]


class OpenJob(Protocol):
    def __call__(self, job_id: str, *, or_scores: bool = False) -> FinishedJob:
        """Open a job of the caller's that has draws, or perhaps a cross-validation. Errors point to `/job`."""


def no_jobs(job_id: str, *, or_scores: bool = False) -> FinishedJob:
    """The `OpenJob` of a caller who has no store."""
    raise InputError("No jobs are kept here. Send the problem itself in place of `job`.", pointer="/job")
