"""Whether data simulated from the prior, and from the posterior, look like the data that were observed."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from enum import StrEnum
from functools import partial

import numpy as np
from pydantic import Field

from bayesd.analysis.check_curves import CheckCurve, CurveKind, calibration, rootogram, survival_curve
from bayesd.analysis.finished import FinishedJob
from bayesd.analysis.r_squared import r_squared, row_weights
from bayesd.compiler.distributions.base import Distribution, JointDraws
from bayesd.compiler.distributions.categories import Choice
from bayesd.compiler.distributions.composed import Censored, Truncated
from bayesd.compiler.graph.layout import broadcast_to
from bayesd.compiler.graph.node import Node
from bayesd.compiler.graph.program import work_of
from bayesd.compiler.model.model import Term
from bayesd.core.errors import InputError, listed
from bayesd.core.schema import ChainSummary, Real, Result, ResultWarning, WarningCode
from bayesd.fitted.predictor import Predictor, ignored_terms
from bayesd.fitted.rows import PredictionRows, RowsRequest
from bayesd.posterior.summary import summarise

_MAX_DRAWS = 2000
_MIN_DRAWS = 200
_VALUES_IN_ALL = 40_000_000
_VALUES_AT_ONCE = 1 << 18
_SURPRISING = 0.005
_MAX_SERIES_ROWS = 5000
_CENSORING_COST = 100  # of drawing a true value beyond its limit


class Statistic(StrEnum):
    MEAN = "mean"
    SD = "sd"
    MIN = "min"
    MAX = "max"
    ZEROS = "share_of_zeros"


class Simulated(Result):
    median: Real
    interval: tuple[Real, Real]
    p_value: Real = Field(description="The share of simulations above the observed value; ties count half.")


class Check(Result):
    observed: Real
    prior: Simulated | None = Field(description="Null if a prior is improper.")
    posterior: Simulated | None


class CheckedCurve(Result):
    kind: CurveKind
    x: list[float] = Field(description="Times; the lowest count of each bar; or mean predicted probabilities.")
    observed: list[float] = Field(description="The share that survive; the number of rows; or the share of ones.")
    median: list[float]
    lower: list[float]
    upper: list[float]
    p_value: float = Field(
        description="The share of simulated curves that lie further from the middle than the real one."
    )


class ChecksResult(Result):
    checks: dict[str, dict[Statistic, Check]] = Field(description="By observed name.")
    curves: dict[str, CheckedCurve] = Field(
        description="For censored times, counts, and yes or no, if they have no weights."
    )
    r_squared: ChainSummary | None = Field(description="Bayesian R² of the last outcome, with group effects.")
    r_squared_by_outcome: dict[str, ChainSummary] = Field(description="Censored outcomes and categories have none.")
    seed: int
    warnings: list[ResultWarning]


def _statistics(values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Give a row for each `Statistic`."""
    values = values.reshape(len(values), -1)
    mean, counted = np.average(values, 1, weights), values if weights is None else values[:, weights > 0]
    sd = np.sqrt(np.average(np.square(values - mean[:, None]), 1, weights))
    return np.array([mean, sd, counted.min(axis=1), counted.max(axis=1), np.average(values == 0, 1, weights)])


def _whole_series(job: FinishedJob) -> Predictor | None:
    """A series that feeds on its own observations is simulated from its start, if it can be."""
    fed_back = job.lowered.lowering.fed_back
    if fed_back and all(term.pointwise.size <= _MAX_SERIES_ROWS for term in job.model.observations):
        with suppress(InputError):
            series = Predictor(PredictionRows(job.fitted_with_rows, RowsRequest()), fed_back)
            if len(series.observations) == sum(bool(term.value) for term in job.model.observations):
                return series
    return None


def _simulated(series: Predictor, terms: list[Term], whole: JointDraws) -> np.ndarray:
    series.simulation.draw(draws := replace(whole, known=dict(whole.known)))
    parts, observations = [], (observation for observation in series.observations if observation.name == terms[0].name)
    for term, observation in zip(terms, observations, strict=True):
        (values,), chosen = draws.evaluate([observation.simulated]), observation.selection.chosen
        values = (values if chosen is None else values[:, np.argsort(chosen)]).reshape(len(values), -1)
        parts.append(values if term.is_missing is None else values[:, ~term.is_missing.ravel()])
    return np.hstack(parts)


class _Observed:
    """The statements that observe one name."""

    def __init__(self, terms: list[Term]) -> None:
        self.terms, self._weights = terms, row_weights(terms)
        self.parts = [(term, term.distribution, term.value) for term in terms if term.distribution and term.value]
        self.values = np.hstack([term.seen(value.value[None]) for term, _, value in self.parts])[0]

    def _numbers(self, values: np.ndarray) -> np.ndarray:
        """A rating from 1 to 5 is held as a position from 0."""
        distribution = self.parts[0][1]
        return distribution.numbers[values.astype(int)] if isinstance(distribution, Choice) else values

    def _batches(self, whole: JointDraws) -> Iterator[JointDraws]:
        known = whole.needed_by([node for _, distribution, _ in self.parts for node in distribution.nodes])
        return replace(whole, known=known).batches(max(_VALUES_AT_ONCE // len(self.values), 1))

    def _in_batches(self, whole: JointDraws, of: Callable[[JointDraws], np.ndarray]) -> np.ndarray:
        return np.hstack(list(map(of, self._batches(whole))))

    def replicated(self, whole: JointDraws, series: Predictor | None, curve: CheckCurve | None = None) -> np.ndarray:
        """Give the statistics and then the curve, with a column for each draw."""

        def described(values: np.ndarray, joint_draws: JointDraws) -> np.ndarray:
            figures = _statistics(self._numbers(values), self._weights)
            return np.vstack([figures, curve.of(values, joint_draws).T]) if curve else figures

        def of(joint_draws: JointDraws) -> np.ndarray:
            drawn = [term.seen(distribution.draw(joint_draws, value.shape)) for term, distribution, value in self.parts]
            return described(np.hstack(drawn), joint_draws)

        return described(_simulated(series, self.terms, whole), whole) if series else self._in_batches(whole, of)

    def statistics(self, posterior: JointDraws) -> np.ndarray:
        """Give those of the data, in which each draw puts a true value in the place of a censored one."""

        def completed(joint_draws: JointDraws, distribution: Distribution, value: Node) -> np.ndarray:
            if isinstance(distribution, Censored):
                return distribution.completed(joint_draws, value)
            return np.tile(value.value.ravel(), (joint_draws.count, 1))

        def of(joint_draws: JointDraws) -> np.ndarray:
            return _statistics(np.hstack([completed(joint_draws, *part[1:]) for part in self.parts]), self._weights)

        if any(distribution.is_censored for _, distribution, _ in self.parts):
            return self._in_batches(posterior, of)
        return _statistics(self._numbers(self.values[None]), self._weights)

    def curve(self, posterior: JointDraws) -> CheckCurve | None:
        distributions = [distribution for _, distribution, _ in self.parts]
        if self._weights is not None:
            return None
        if any(distribution.is_censored for distribution in distributions):
            (_, distribution, value), *others = self.parts
            if others or not isinstance(distribution, Censored) or distribution.is_discrete:
                return None
            is_right = broadcast_to(distribution.right, value.shape).value.ravel() > 0
            entries = np.full(len(is_right), -np.inf)
            if isinstance(distribution.D, Truncated) and distribution.D.lower.is_constant:
                entries = broadcast_to(distribution.D.lower, value.shape).value.ravel()
            is_only_right = np.array_equal(is_right, distribution.is_limit(value).ravel())
            return survival_curve(self.values, is_right, entries, posterior.rng) if is_only_right else None
        if all(distribution.is_yes_or_no for distribution in distributions):
            return calibration(self.values, self._probabilities, partial(self._summed, posterior), posterior)
        if isinstance(distribution := distributions[0], Choice):
            return rootogram(self.values, distribution.numbers)
        are_counts = all(distribution.is_discrete and not distribution.event_rank for distribution in distributions)
        return rootogram(self.values) if are_counts else None

    def _probabilities(self, joint_draws: JointDraws) -> np.ndarray:
        shares = joint_draws.evaluate(
            [broadcast_to(distribution.nodes[0], value.shape) for _, distribution, value in self.parts]
        )
        rows = [term.seen(values) for (term, _, _), values in zip(self.parts, shares, strict=True)]
        return np.hstack([np.broadcast_to(values, (joint_draws.count, values.shape[1])) for values in rows])

    def _summed(self, whole: JointDraws, of: Callable[[JointDraws], np.ndarray]) -> np.ndarray:
        return np.asarray(sum(of(batch).sum(axis=0) for batch in self._batches(whole)))


def _against(observed: np.ndarray, simulated: np.ndarray, level: float) -> Simulated:
    low, median, high = np.quantile(simulated, [(1 - level) / 2, 0.5, (1 + level) / 2], method="nearest")
    p_value = np.mean(simulated > observed) + np.mean(simulated == observed) / 2
    return Simulated(median=median, interval=(low, high), p_value=p_value)


def _checked_curve(curve: CheckCurve, simulated: np.ndarray, level: float) -> CheckedCurve:
    bands = np.quantile(simulated, [(1 - level) / 2, 0.5, (1 + level) / 2], axis=1)
    lower, median, upper = (bands.clip(0, 1) if curve.kind is CurveKind.CALIBRATION else bands).tolist()
    both = np.column_stack([curve.observed, simulated])
    both = np.sqrt(both) if curve.kind is CurveKind.ROOTOGRAM else both
    real, *others = np.square(both - both.mean(axis=1, keepdims=True)).sum(axis=0)
    shown = {
        "x": curve.x.tolist(),
        "observed": curve.observed.tolist(),
        "median": median,
        "lower": lower,
        "upper": upper,
    }
    return CheckedCurve(kind=curve.kind, **shown, p_value=np.mean(np.array(others) >= real))


@np.errstate(all="ignore")
def predictive_checks(job: FinishedJob, level: float, seed: int) -> ChecksResult:
    model, rng = job.model, np.random.default_rng(seed)
    if not model.observed:
        raise InputError("Nothing can be simulated: the model observes nothing with `~`.")
    size = sum(
        term.pointwise.size * (_CENSORING_COST if getattr(term.distribution, "is_censored", False) else 1)
        for term in model.observations
    )
    gaussians = [
        node for unknown in model.unknowns if unknown.is_gaussian_process for node in unknown.distribution.nodes
    ]
    posterior = job.joint_draws(
        int(np.clip(_VALUES_IN_ALL / (size + work_of(gaussians) / 10), _MIN_DRAWS, _MAX_DRAWS)), rng
    )
    prior = JointDraws(rng, posterior.count)
    with suppress(ValueError):  # the prior allows arguments that a distribution does not
        for unknown in model.unknowns if not model.improper_priors else ():
            prior.known[unknown.node] = unknown.draw(prior)
    checks, curves, surprises, series = {}, {}, [], _whole_series(job)
    explained = {}
    for name in model.observed:
        outcome = _Observed([term for term in model.observations if term.distribution and term.name == name])
        curve, observed = None if series else outcome.curve(posterior), outcome.statistics(posterior)
        before, after = None, outcome.replicated(posterior, series, curve)
        with suppress(ValueError):
            before = outcome.replicated(prior, series) if prior.known.keys() >= posterior.known.keys() else None
        checks[name] = {
            statistic: Check(
                observed=np.median(observed[at]),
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
        if name in job.lowered.outcomes and (shares := r_squared(outcome.terms, posterior)) is not None:
            explained[name] = summarise(shares[None, None], level)[0]
        if curve:
            curves[name] = _checked_curve(curve, after[len(Statistic) :], level)
            surprises += [f"{curve.kind.value}({name})"] * (curves[name].p_value < _SURPRISING)
    warnings = job.convergence_warnings + ignored_terms(
        term.place.line for term in model.observations if term.uses_data and not term.distribution
    )
    if surprises and not model.is_prior_only:
        message = (
            f"The fitted model almost never gives a {listed(surprises)} like the observed one. Look for a missing "
            "predictor or a bend. For amounts or counts, try more spread, such as `student_t` or `negative_binomial`."
        )
        warnings.append(ResultWarning(code=WarningCode.POOR_FIT, message=message))
    last = explained.get(job.lowered.outcomes[-1])
    return ChecksResult(
        checks=checks, curves=curves, r_squared=last, r_squared_by_outcome=explained, seed=seed, warnings=warnings
    )
