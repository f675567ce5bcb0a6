"""Whether data simulated from the prior, and from the posterior, look like the data that were observed."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from enum import StrEnum

import numpy as np
from pydantic import Field

from bayesd.analysis.finished import FinishedJob
from bayesd.analysis.observations import unsimulated_terms
from bayesd.compiler.distributions.base import Drawing
from bayesd.compiler.graph.program import work_of
from bayesd.compiler.language.new_rows import NewRows, for_new_rows
from bayesd.compiler.language.new_scope import Asked
from bayesd.compiler.model.model import Term
from bayesd.core.errors import InputError, listed
from bayesd.core.schema import Real, Result, ResultWarning, WarningCode

_MAX_DRAWS = 2000
_MIN_DRAWS = 200
_VALUES_IN_ALL = 40_000_000
_VALUES_AT_ONCE = 1 << 21
_SURPRISING = 0.005
_MAX_SERIES_ROWS = 5000


class Statistic(StrEnum):
    MEAN = "mean"
    SD = "sd"
    MIN = "min"
    MAX = "max"
    ZEROS = "share_of_zeros"


_STATISTICS: dict[Statistic, Callable[..., np.ndarray]] = {
    Statistic.MEAN: np.mean,
    Statistic.SD: np.std,
    Statistic.MIN: np.min,
    Statistic.MAX: np.max,
    Statistic.ZEROS: lambda values, axis: np.mean(values == 0, axis),
}


class Simulated(Result):
    median: Real
    interval: tuple[Real, Real]
    p_value: Real = Field(description="The share of simulations above the observed value; ties count half.")


class Check(Result):
    observed: Real
    prior: Simulated | None = Field(description="Null if a prior is improper.")
    posterior: Simulated | None


class ChecksResult(Result):
    checks: dict[str, dict[Statistic, Check]] = Field(description="By observed name. Censored ones are left out.")
    seed: int
    warnings: list[ResultWarning]


def _statistics(values: np.ndarray) -> np.ndarray:
    return np.array([statistic(values.reshape(len(values), -1), axis=1) for statistic in _STATISTICS.values()])


def _whole_series(job: FinishedJob) -> NewRows | None:
    """A series that feeds on its own observations is simulated from its start, if it can be."""
    if job.lowered.fed_back and all(term.pointwise.size <= _MAX_SERIES_ROWS for term in job.model.observations):
        with suppress(InputError):
            rows = for_new_rows(job.lowered, Asked(restart=True))
            return rows if len(rows.observations) == sum(bool(term.value) for term in job.model.observations) else None
    return None


def _simulated(series: NewRows, terms: list[Term], whole: Drawing) -> np.ndarray:
    drawing = replace(whole, known=dict(whole.known))
    for parameter in series.unseen:
        drawing.known[parameter.node] = parameter.draw(drawing)
    own = [each for each in series.observations if each.name == terms[0].name]
    draws = [drawing.known[it.node] if it.is_fed_back else it.distribution.draw(drawing, it.node.shape) for it in own]
    rows = np.hstack([each.reshape(drawing.count, -1) for each in draws])
    return _statistics(rows if terms[0].gaps is None or len(terms) > 1 else rows[:, ~terms[0].gaps.ravel()])


def _replicated(terms: list[Term], whole: Drawing, series: NewRows | None) -> np.ndarray:
    if series:
        return _simulated(series, terms, whole)
    known = whole.needed_by([node for term in terms if term.distribution for node in term.distribution.nodes])
    step, parts = max(_VALUES_AT_ONCE // sum(term.pointwise.size for term in terms), 1), []
    for start in range(0, whole.count, step):
        part = np.s_[start : start + step]
        drawing = Drawing(whole.rng, min(step, whole.count - start), {node: own[part] for node, own in known.items()})
        draws = [
            one.seen(one.distribution.draw(drawing, one.value.shape)) for one in terms if one.distribution and one.value
        ]
        parts.append(_statistics(np.hstack(draws)))
    return np.hstack(parts)


def _against(observed: float, simulated: np.ndarray, level: float) -> Simulated:
    low, median, high = np.quantile(simulated, [(1 - level) / 2, 0.5, (1 + level) / 2], method="nearest")
    p_value = np.mean(simulated > observed) + np.mean(simulated == observed) / 2
    return Simulated(median=median, interval=(low, high), p_value=p_value)


@np.errstate(all="ignore")
def predictive_checks(job: FinishedJob, level: float, seed: int) -> ChecksResult:
    model, rng = job.model, np.random.default_rng(seed)
    by_name: dict[str, list[Term]] = {}
    for term in model.observations:
        if term.distribution and not term.distribution.is_censored:
            by_name.setdefault(term.name, []).append(term)
    if not by_name:
        raise InputError("Nothing can be simulated: the model observes nothing with `~`, or only censored values.")
    size = sum(term.pointwise.size for term in model.observations)
    curves = [node for each in model.unknowns if each.is_curve for node in each.distribution.nodes]
    posterior = job.drawing(int(np.clip(_VALUES_IN_ALL / (size + work_of(curves) / 10), _MIN_DRAWS, _MAX_DRAWS)), rng)
    prior = Drawing(rng, posterior.count)
    with suppress(ValueError):  # the prior allows arguments that a distribution does not
        if not model.improper_priors:
            for each in model.unknowns:
                prior.known[each.node] = each.draw(prior)
    checks, surprises, series = {}, [], _whole_series(job)
    for name, terms in by_name.items():
        observed = _statistics(np.hstack([term.seen(term.value.value[None]) for term in terms if term.value]))[:, 0]
        before, after = None, _replicated(terms, posterior, series)
        with suppress(ValueError):
            before = _replicated(terms, prior, series) if prior.known.keys() >= posterior.known.keys() else None
        checks[name] = {
            statistic: Check(
                observed=observed[at],
                prior=None if before is None else _against(observed[at], before[at], level),
                posterior=_against(observed[at], after[at], level),
            )
            for at, statistic in enumerate(Statistic)
        }
        surprises += [
            f"{statistic.value}({name})"
            for statistic, check in checks[name].items()
            if check.posterior and abs((check.posterior.p_value or 0) - 0.5) > 0.5 - _SURPRISING
        ]
    warnings = job.doubts + unsimulated_terms(model)
    if surprises:
        message = (
            f"The fitted model almost never gives a {listed(surprises)} like the observed one. Try a likelihood with "
            "heavier tails or more spread, such as `student_t` or `negative_binomial`, or look for a missing predictor."
        )
        warnings.append(ResultWarning(code=WarningCode.POOR_FIT, message=message))
    return ChecksResult(checks=checks, seed=seed, warnings=warnings)
