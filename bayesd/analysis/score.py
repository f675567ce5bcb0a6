"""How well a fitted model predicts new rows whose outcomes are known."""

import math

import numpy as np
from pydantic import Field

from bayesd.core.errors import InputError, listed, suggestion
from bayesd.core.long_run import random_seed
from bayesd.core.schema import Real, Result, ResultWarning, Seed, WarningCode
from bayesd.fitted.model import FittedModel
from bayesd.fitted.predictor import Predictor
from bayesd.fitted.rows import PredictionRows, RowsRequest
from bayesd.fitted.scoring import scored

MAX_ERROR = 0.3  # of one row's log density: then about ten draws carry it


class ScoreRequest(RowsRequest):
    y: str | None = Field(None, description="Score only this outcome. By default, all that are sent.")
    seed: Seed | None = None


class ScoreResult(Result):
    pointwise: list[Real] = Field(description="Each row's log posterior predictive density; null if it has no outcome.")
    elpd: Real = Field(description="Their sum. Higher is better.")
    se: Real
    cdf: list[Real] = Field(
        description=(
            "Each row's probability of a smaller value, plus half that of an equal one; null for several values."
        )
    )
    seed: int
    warnings: list[ResultWarning]

    @classmethod
    def of_rows(
        cls, pointwise: np.ndarray, is_scored: np.ndarray, cdf: np.ndarray, seed: int, warnings: list[ResultWarning]
    ) -> "ScoreResult":
        scores = pointwise[is_scored]
        return cls(
            pointwise=np.where(is_scored, pointwise, np.nan).tolist(),
            elpd=scores.sum(),
            se=math.sqrt(len(scores) * scores.var()) if np.isfinite(scores).all() else math.nan,
            cdf=cdf.tolist(),
            seed=seed,
            warnings=warnings,
        )


def score(model: FittedModel, request: ScoreRequest) -> ScoreResult:
    seed = random_seed() if request.seed is None else request.seed
    if request.groups == "typical":
        raise InputError('A new group is not known to be typical. Use "average".', pointer="/groups")
    if request.y is not None and request.y not in model.outcomes:
        hint = suggestion(request.y, model.outcomes)
        raise InputError(f"The model has no outcome `{request.y[:100]}`.{hint}", pointer="/y")
    for line in model.spec.other_terms[:1]:
        message = f"The `target +=` on line {line} has no element for each row, so no row has a score. Give it one."
        raise InputError(message)
    predictor = Predictor(PredictionRows(model, request), is_scoring=True)
    found, warnings = scored(predictor, request.y, np.random.default_rng(seed)), predictor.warnings
    if len(rough := np.flatnonzero(found.is_scored & ~(found.errors < MAX_ERROR))):
        message = (
            f"Few draws or none predict the rows {listed(list(map(str, rough)))}, so their scores are too low or "
            "null. Check them for errors."
        )
        warnings.append(ResultWarning(code=WarningCode.LOW_ESS, message=message))
    return ScoreResult.of_rows(found.log_densities, found.is_scored, found.cdf, seed, warnings)
