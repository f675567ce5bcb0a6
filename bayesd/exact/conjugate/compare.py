"""Which of several arms is best, and by how much each differs from a control."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from pydantic import Field
from scipy.special import cython_special as special

from bayesd.core.errors import listed, pointer_to
from bayesd.core.schema import ResultWarning, WarningCode
from bayesd.exact.conjugate.arms import ArmPrior, ArmResult, ArmsRequest, ArmsResult, Data, Posterior
from bayesd.exact.conjugate.contrasts import Difference, Ratio
from bayesd.exact.conjugate.covariate import AdjustedMean, for_differences, for_ratio
from bayesd.exact.conjugate.lift_prior import shrunk_lift
from bayesd.exact.conjugate.normal import MeanPrior, normal_posterior
from bayesd.exact.conjugate.priors import BetaPrior, NormalGamma, Positive
from bayesd.exact.conjugate.proportions import UNIFORM, BinomialData, beta_posterior
from bayesd.exact.conjugate.ranking import rank
from bayesd.exact.conjugate.rates import JEFFREYS, RECIPROCAL, ExponentialData, PoissonData, RatePrior, gamma_posterior
from bayesd.exact.conjugate.revenue import RevenueData, RevenuePrior, revenue_posterior
from bayesd.exact.conjugate.schema import Improper, within_range
from bayesd.exact.conjugate.sums import NormalArm, Samples
from bayesd.exact.conjugate.tables import CENTRE, Array, Tabulable, Tabulated, tabulate
from bayesd.exact.univariate.closed_forms import ExactBeta, ExactGamma, ExactNormal, ExactStudentT

_SAMPLE_RATIO_P_VALUE = 0.001
_FAINT = 1e-3
_MIN_SHAPE = 0.1  # below this, part of a posterior lies nearer its bound than floating point can tell


class BinomialArms(ArmsRequest[BinomialData, BetaPrior]):
    pass


class PoissonArms(ArmsRequest[PoissonData, RatePrior]):
    pass


class ExponentialArms(ArmsRequest[ExponentialData, RatePrior]):
    pass


class NormalArms(ArmsRequest[NormalArm, MeanPrior]):
    sigma: Positive | None = Field(None, description="The standard deviation of one observation, if it is known.")


class RevenueArms(ArmsRequest[RevenueData, RevenuePrior]):
    pass


class _Arm(NamedTuple):
    posterior: Posterior
    distribution: Tabulable
    adjusted: AdjustedMean | None = None  # if its error is correlated with the other arms'


@within_range
def compare_binomial(request: BinomialArms) -> ArmsResult:
    def arm(_name: str, data: BinomialData, prior: BetaPrior | None) -> _Arm:
        posterior = beta_posterior(prior or UNIFORM, *data.statistics())
        return _Arm(posterior, ExactBeta(posterior.a, posterior.b))

    return _compare(request, arm, lambda data: data.statistics()[1])


@within_range
def compare_poisson(request: PoissonArms) -> ArmsResult:
    def arm(_name: str, data: PoissonData, prior: RatePrior | None) -> _Arm:
        return _Arm(*gamma_posterior(prior or JEFFREYS, *data.statistics()))

    return _compare(request, arm, lambda data: data.statistics()[1])


@within_range
def compare_exponential(request: ExponentialArms) -> ArmsResult:
    def arm(_name: str, data: ExponentialData, prior: RatePrior | None) -> _Arm:
        return _Arm(*gamma_posterior(prior or RECIPROCAL, *data.statistics()))

    return _compare(request, arm, lambda data: data.statistics()[0])


@within_range
def compare_normal(request: NormalArms) -> ArmsResult:
    samples = Samples(request.arms, has_sigma=request.sigma is not None)

    def arm(name: str, _data: NormalArm, prior: MeanPrior | None) -> _Arm:
        prior_at = pointer_to("priors", name) if name in request.priors else "/prior"
        posterior, sample = normal_posterior(prior, samples.of(name), request.sigma, pointer_to("arms", name), prior_at)
        distribution = (
            posterior.location() if isinstance(posterior, NormalGamma) else ExactNormal(posterior.mu, posterior.sigma)
        )
        if not 1e-100 < distribution.sigma < 1e100 or abs(distribution.mu) > 1e100:
            raise OverflowError
        if shared := samples.shared_error(name):
            assert isinstance(posterior, NormalGamma)  # a known sigma is refused with a covariate
            error, freedom = shared
            adjusted = AdjustedMean(posterior.location(), error * sample.n / posterior.weight, freedom)
            return _Arm(adjusted.widened(posterior), adjusted.marginal, adjusted)
        return _Arm(posterior, distribution)

    result = _compare(request, arm, lambda data: data.n or len(data.values or ()))
    result.warnings += samples.warnings
    return result


@within_range
def compare_revenue(request: RevenueArms) -> ArmsResult:
    def arm(name: str, data: RevenueData, prior: RevenuePrior | None) -> _Arm:
        return _Arm(*revenue_posterior(prior or RevenuePrior(), data, request.level, pointer_to("arms", name)))

    return _compare(request, arm, lambda data: data.n or len(data.values or ()))


def _compare(
    request: ArmsRequest[Data, ArmPrior],
    arm_of: Callable[[str, Data, ArmPrior | None], _Arm],
    size_of: Callable[[Data], float],
) -> ArmsResult:
    arms, results, warnings = {}, {}, []
    for name, data, prior in request.each():
        try:
            arms[name] = arm_of(name, data, prior)
            results[name] = ArmResult(posterior=arms[name].posterior)
        except Improper as error:
            results[name] = ArmResult(posterior=None)
            message = f"`{name}` has too little data, and is left out of the comparison. {error.message}"
            warnings.append(ResultWarning(code=WarningCode.TOO_LITTLE_DATA, message=message))
    if len(arms) > 1:
        warnings += _fill_in(results, request, arms)
    sizes = {name: size_of(data) for name, data in sorted(request.arms.items())} if request.allocation else {}
    p_value, misfit = _sample_ratio(request.allocation or {}, sizes)
    return ArmsResult(
        arms={name: results[name] for name in request.arms}, sample_ratio_p_value=p_value, warnings=misfit + warnings
    )


def _fill_in(
    results: dict[str, ArmResult], request: ArmsRequest[Data, ArmPrior], arms: dict[str, _Arm]
) -> list[ResultWarning]:
    distributions = dict(zip(arms, _independent(list(arms.values())), strict=True))
    side = -1.0 if request.lower_is_better else 1.0
    means = [
        distribution for distribution in distributions.values() if isinstance(distribution, ExactNormal | ExactStudentT)
    ]
    origin = min(means, key=lambda distribution: distribution.sigma).mu if means else 0.0
    tables = {name: tabulate(distribution, origin) for name, distribution in distributions.items()}
    chances, losses = rank(list(tables.values()), side)
    total, has_loss = (
        math.fsum(chances),
        all(math.isfinite(distribution.mean) for distribution in distributions.values()),
    )
    for name, chance, loss in zip(distributions, chances, losses, strict=True):
        results[name].probability_best, results[name].expected_loss = chance / total, loss if has_loss else None
    warnings = list(_inexact(distributions, total))
    if request.control is None or request.control not in distributions:
        return warnings
    control = arms[request.control]
    for name, arm in arms.items():
        if name == request.control:
            continue
        result, compared, pair = results[name], _independent([arm, control]), [tables[name], tables[request.control]]
        if arm.adjusted and len(arms) > 2:
            pair = [tabulate(distribution, origin) for distribution in compared]
        difference, lift = Difference(compared[0], compared[1], pair[0], pair[1]), _lift(arm, control, pair)
        result.probability_beats_control = (
            result.probability_best if len(distributions) == 2 else _beats(difference, pair, side)
        )
        result.difference = difference.summary(request.level)
        if request.rope:
            result.probability_in_rope = max(difference.cdf(request.rope[1]) - difference.cdf(request.rope[0]), 0)
        if request.lift_prior:
            result.lift, doubts = shrunk_lift(name, lift, request.lift_prior, request.level)
            warnings += doubts
        else:
            result.lift = lift.summary(request.level)
    return [*warnings, *_near_zero(request.control, control.distribution, request.level)]


def _independent(arms: list[_Arm]) -> Sequence[Tabulable]:
    """Give distributions that can be taken as independent in the differences between these arms."""
    adjusted = [arm.adjusted for arm in arms if arm.adjusted]
    return for_differences(adjusted) if adjusted else [arm.distribution for arm in arms]


def _lift(arm: _Arm, control: _Arm, tables: list[Array]) -> Ratio:
    """Over a negative control it is 1 - arm / control, so that a smaller loss is a gain."""
    numerator, denominator, offset = arm.distribution, control.distribution, -1.0
    if not isinstance(numerator, ExactNormal | ExactStudentT):
        return Ratio(numerator, denominator, tables[0], tables[1], offset)
    if arm.adjusted and control.adjusted:
        numerator, slope = for_ratio(arm.adjusted, control.adjusted)
        tables, offset = [tabulate(numerator), tabulate(denominator)], slope - 1
    if denominator.mode < 0:
        numerator, offset = _negated(numerator), -offset
    of_numerator, of_denominator = (table.copy() for table in tables)
    # The tables are symmetric, and may have been about another origin.
    of_numerator[CENTRE], of_denominator[CENTRE] = numerator.mu, denominator.mode
    return Ratio(numerator, denominator, of_numerator, of_denominator, offset)


def _negated(mean: ExactNormal | ExactStudentT) -> ExactNormal | ExactStudentT:
    if isinstance(mean, ExactNormal):
        return ExactNormal(-mean.mu, mean.sigma)
    return ExactStudentT(mean.nu, -mean.mu, mean.sigma)


def _near_zero(name: str, control: Tabulable, level: float) -> Iterator[ResultWarning]:
    if isinstance(control, ExactNormal | ExactStudentT) and (1 - level) / 2 < control.cdf(0.0) < (1 + level) / 2:
        message = (
            f"The interval for the mean of the control `{name}` holds zero, so a lift over it can have any size and "
            "either sign. Read `difference` instead."
        )
        yield ResultWarning(code=WarningCode.UNSTABLE_LIFT, message=message)


def _beats(difference: Difference, pair: list[Array], side: float) -> float:
    if _FAINT < (below := difference.cdf(0.0)) < 1 - _FAINT:
        return below if side < 0 else 1 - below
    wins, loses = rank(pair, side)[0]  # slower, but a small probability keeps its digits
    return wins / (wins + loses)


def _sample_ratio(allocation: dict[str, float], sizes: dict[str, float]) -> tuple[float | None, list[ResultWarning]]:
    if not (total := sum(sizes.values())):
        return None, []
    planned = math.fsum(allocation.values())
    expected = {name: total * allocation[name] / planned for name in sizes}
    misfits = {name: (size - expected[name]) ** 2 / expected[name] for name, size in sizes.items()}
    p_value = special.gammaincc((len(sizes) - 1) / 2, sum(misfits.values()) / 2)
    if p_value >= _SAMPLE_RATIO_P_VALUE:
        return p_value, []
    worst = max(misfits, key=misfits.__getitem__)
    message = (
        f"The sample sizes do not fit the planned allocation (p = {p_value:.2g}): `{worst}` has "
        f"{sizes[worst]:,.0f} where {expected[worst]:,.0f} were expected. Assignment or logging may be at "
        "fault, which would bias the comparison. Find the cause before you act on it."
    )
    return p_value, [ResultWarning(code=WarningCode.SAMPLE_RATIO, message=message)]


def _is_extreme(distribution: Tabulable) -> bool:
    if isinstance(distribution, ExactBeta):
        return (
            distribution.a < _MIN_SHAPE or distribution.b < 3 * _MIN_SHAPE
        )  # numbers are much sparser near 1 than near 0
    if isinstance(distribution, ExactGamma):
        return distribution.shape < _MIN_SHAPE
    if isinstance(distribution, Tabulated):
        return distribution.lost > 1e-6
    return isinstance(distribution, ExactStudentT) and distribution.nu != 1 and distribution.nu < 1.5


def _inexact(distributions: dict[str, Tabulable], total: float) -> Iterator[ResultWarning]:
    extreme = [name for name, distribution in distributions.items() if _is_extreme(distribution)]
    if extreme or not abs(total - 1) < 1e-5:
        message = (
            f"The posterior of {listed(extreme or list(distributions))} spans too many orders of magnitude to "
            "integrate exactly, so differences, lifts and losses are rough. Give more data, or a firmer prior."
        )
        yield ResultWarning(code=WarningCode.INEXACT_INTEGRAL, message=message)


def load_integrals() -> None:
    """Compile the integrals, or read them from disk, so that no request waits for that."""
    arms = {
        "a": {"successes": 10, "trials": 90},
        "b": {"successes": 0, "trials": 9},
        "c": {"successes": 9, "trials": 90},
    }
    compare_binomial(BinomialArms.model_validate({"arms": arms, "control": "a"}))
