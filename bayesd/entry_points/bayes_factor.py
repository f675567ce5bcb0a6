"""Bayes factors and model probabilities, from the models' evidences."""

import hashlib
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import StrEnum
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from bayesd.analysis.finished import FinishedJob, JobId, OpenJob, no_jobs
from bayesd.analysis.r_squared import row_weights
from bayesd.compiler.model.model import Model
from bayesd.core.errors import InputError, pointer_to, suggestion
from bayesd.core.problem import Data, DatasetId, Missing, ModelOrFormula, Problem, Time, Values
from bayesd.core.schema import Flag, Number, Real, Request, Result, ResultWarning
from bayesd.entry_points.problem import default_priors, model_of, with_text
from bayesd.entry_points.stored_evidence import bridged_at_once, check_source, stored_evidence
from bayesd.execution.deadline import at_once_or_as_job
from bayesd.inference.evidence.direct import Evidence, EvidenceMethod, check_has_evidence, integrated

MAX_MODELS = 100


class Entry(ModelOrFormula):
    """A model, a finished `mcmc` or `evidence` job, or an evidence that is already known."""

    data: Data | None = Field(None, description="Values for this model alone, beside the shared ones.")
    dataset: DatasetId | None = None
    start: Values = Field(default_factory=dict)
    fixed: Values = Field(default_factory=dict)
    job: JobId | None = None
    log_evidence: Number | None = None
    error: Number = Field(0, ge=0, description="Of `log_evidence`.")

    @model_validator(mode="after")
    def _of_one_kind(self) -> Self:
        kinds = {
            "model": {*ModelOrFormula.model_fields, "data", "dataset", "start", "fixed"},
            "job": {"job"},
            "log_evidence": {"log_evidence", "error"},
        }
        given = [kind for kind in kinds if (self.has_model if kind == "model" else getattr(self, kind) is not None)]
        if len(given) != 1:
            raise ValueError("must have exactly one of `model` (or `formula`), `job` and `log_evidence`")
        for name, declared in type(self).model_fields.items():
            if name not in kinds[given[0]] and getattr(self, name) != declared.get_default(call_default_factory=True):
                raise ValueError(f"cannot have `{name}` beside `{given[0]}`")
        return self


class FactorRequest(Request):
    models: dict[str, Entry] = Field(min_length=1, max_length=MAX_MODELS)
    data: Data = Field(default_factory=dict, description="Shared by the models.")
    dataset: DatasetId | None = None
    missing: Missing = "error"
    time: Time = None
    prior_probabilities: dict[str, Annotated[Number, Field(ge=0)]] | None = Field(
        None, description="For every model; scaled to sum to 1. By default equal."
    )
    allow_different_data: Flag = Field(False, description="Compare models even if they observe different values.")

    def problem_of(self, name: str) -> Problem:
        entry, data = self.models[name], self.data
        if entry.data and data:
            if not (isinstance(data, dict) and isinstance(entry.data, dict)):
                raise InputError("To add to the shared `data`, give both by column.", pointer="/data")
            data = data | entry.data
        own = {key: getattr(entry, key) for key in (*ModelOrFormula.model_fields, "start", "fixed")}
        return Problem.model_construct(**own, data=data or entry.data or {}, missing=self.missing, time=self.time)

    def log_priors(self) -> np.ndarray:
        given = self.prior_probabilities
        if given is None:
            return np.zeros(len(self.models))
        for name in given.keys() - self.models.keys():
            message = f"`prior_probabilities` names `{name}`, which is not in `models`.{suggestion(name, self.models)}"
            raise InputError(message, pointer=pointer_to("prior_probabilities", name))
        if given.keys() != self.models.keys() or not any(given.values()):
            message = "`prior_probabilities` needs a number for every model, not all zero."
            raise InputError(message, pointer="/prior_probabilities")
        with np.errstate(divide="ignore"):
            return np.log([given[name] for name in self.models])


class Strength(StrEnum):
    INCONCLUSIVE = "inconclusive"
    WEAK = "weak"
    MODERATE = "moderate"
    STRONG = "strong"


class WeighedModel(Result):
    log_evidence: Real
    error: Real
    method: EvidenceMethod
    probability: Real
    observed: list[str] | None


class Pair(Result):
    log_bayes_factor: Real
    bayes_factor: Real
    error: Real = Field(description="Of `log_bayes_factor`.")
    favours: str | None
    strength: Strength


class FactorResult(Result):
    models: dict[str, WeighedModel]
    best: str | None = Field(description="The most probable model.")
    pairs: dict[str, dict[str, Pair]] = Field(description="`pairs.a.b` is the evidence of a over that of b.")
    warnings: list[ResultWarning]


@contextmanager
def about_model(request: FactorRequest, name: str) -> Iterator[None]:
    """Point errors to this entry."""
    try:
        yield
    except InputError as error:
        field = error.pointer.partition("/")[2].partition("/")[0]
        if field in ("method", "live_points"):  # options of the whole request
            error.message = f"In the model `{name}`: {error.message}"
        elif error.pointer and (field != "data" or request.models[name].data):
            error.pointer = pointer_to("models", name) + error.pointer
            error.message = f"In the model `{name}`: {error.message}"
        raise


def digest_of_observations(model: Model) -> str | None:
    """The same for the same values in any order and under any names; None where `target` hides what is observed."""
    if any(term.value is None for term in model.observations):
        return None
    values = [term.seen(term.value.value[None])[0] for term in model.observations if term.value]
    joined, weights = np.concatenate([[], *values]) + 0.0, row_weights(model.observations)
    if weights is not None and (weights != 1).any():
        return hashlib.sha256(np.array([joined, weights])[:, np.lexsort([weights, joined])].tobytes()).hexdigest()
    return hashlib.sha256(np.sort(joined).tobytes()).hexdigest()


def opened_jobs(request: FactorRequest, open_job: OpenJob) -> dict[str, FinishedJob]:
    jobs = {}
    for name, entry in request.models.items():
        if entry.job is not None:
            with about_model(request, name):
                jobs[name] = open_job(entry.job)
                check_source(jobs[name])
    return jobs


def proper_models(request: FactorRequest, jobs: Mapping[str, FinishedJob]) -> dict[str, Model]:
    """The models of the entries that have one, checked for whether they can be compared."""
    request.log_priors()
    models = {}
    for name, entry in request.models.items():
        if name in jobs:
            models[name] = jobs[name].model
        elif entry.has_model:
            with about_model(request, name):
                models[name] = model_of(with_text(request.problem_of(name)))
                check_has_evidence(models[name])
    by_digest = {digest: name for name, model in models.items() if (digest := digest_of_observations(model))}
    if len(by_digest) > 1 and not request.allow_different_data:
        first, second, *_ = by_digest.values()
        one, other = (", ".join(models[name].observed) or "nothing" for name in (first, second))
        which = f"other values or rows of {one}" if one == other else f"{one} against {other}"
        what = f"different data ({which})"
        advice = "Let both observe the same values and rows, as with `lognormal` in place of a log"
        if any(dropped := [models[name].dropped_rows for name in (first, second)]) and one == other:
            advice = (
                f"Rows with missing values were dropped: {dropped[0]:,} from `{first}`, and {dropped[1]:,} from "
                f"`{second}`, which uses other columns. Remove the incomplete rows from the data, for both"
            )
        raise InputError(
            f"`{first}` and `{second}` observe {what}, so their evidences cannot be compared. {advice}; or set "
            "`allow_different_data`.",
            pointer=pointer_to("models", second),
        )
    return models


def prior_warnings(
    request: FactorRequest, jobs: Mapping[str, FinishedJob], models: Mapping[str, Model]
) -> list[ResultWarning]:
    problems = {name: jobs[name].problem if name in jobs else request.problem_of(name) for name in models}
    return default_priors(problems, models)


def _pair(names: tuple[str, str], above: Evidence, below: Evidence) -> Pair:
    log_factor = above.log_evidence - below.log_evidence
    return Pair(
        log_bayes_factor=log_factor,
        bayes_factor=math.exp(log_factor) if log_factor < 709 else None,
        error=math.hypot(above.error, below.error),
        favours=names[0] if log_factor > 0 else names[1] if log_factor < 0 else None,
        strength=list(Strength)[sum(abs(log_factor) >= least for least in (1, 2.5, 5))],
    )


def weigh(request: FactorRequest, evidences: Mapping[str, Evidence], observed: Mapping[str, list[str]]) -> FactorResult:
    names = list(request.models)
    with np.errstate(all="ignore"):
        log_weights = request.log_priors() + [evidences[name].log_evidence for name in names]
        weights = np.exp(log_weights - log_weights.max())
        probabilities = weights / weights.sum()
    return FactorResult(
        models={
            name: WeighedModel(
                log_evidence=evidences[name].log_evidence,
                error=evidences[name].error,
                method=evidences[name].method,
                probability=probability,
                observed=observed.get(name),
            )
            for name, probability in zip(names, probabilities.tolist(), strict=True)
        },
        best=None if np.isnan(probabilities).any() else max(sorted(names), key=lambda n: log_weights[names.index(n)]),
        pairs={a: {b: _pair((a, b), evidences[a], evidences[b]) for b in names if b != a} for a in names},
        warnings=[
            ResultWarning(code=warning.code, message=f"In the model `{name}`: {warning.message}")
            for name in names
            for warning in evidences[name].warnings
        ],
    )


def known_evidences(request: FactorRequest, jobs: Mapping[str, FinishedJob]) -> dict[str, Evidence]:
    """Those that need no work."""
    given = {
        name: Evidence(entry.log_evidence, entry.error, EvidenceMethod.GIVEN)
        for name, entry in request.models.items()
        if entry.log_evidence is not None
    }
    return given | {name: stored_evidence(job) for name, job in jobs.items() if job.kind == "evidence"}


def bayes_factor(request: FactorRequest, open_job: OpenJob = no_jobs) -> FactorResult:
    deadline, jobs = at_once_or_as_job("comparison"), opened_jobs(request, open_job)
    models, evidences = proper_models(request, jobs), known_evidences(request, jobs)
    unknown = {name: model for name, model in models.items() if name not in evidences}
    deadline.max_seconds /= max(1, sum(bool(model.dimension) for model in unknown.values())) ** 0.75
    for name, model in unknown.items():
        with about_model(request, name):
            if name in jobs:
                evidences[name] = bridged_at_once(jobs[name], deadline)
            else:
                evidences[name] = integrated(model, request.problem_of(name), deadline)
    result = weigh(request, evidences, {name: model.observed for name, model in models.items()})
    result.warnings += prior_warnings(request, jobs, models)
    return result
