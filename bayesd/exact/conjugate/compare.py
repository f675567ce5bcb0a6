"""Which of several arms is best, and by how much each differs from a control."""

import math
from collections.abc import Iterator
from typing import Generic, NamedTuple, Self, TypeVar

from pydantic import Field, model_validator
from scipy.special import cython_special as special

from bayesd.core.errors import InputError, listed, pointer_to, suggestion
from bayesd.core.schema import Flag, Level, Number, Real, Request, Result, ResultWarning, Summary, WarningCode
from bayesd.exact.conjugate.contrasts import Difference, Ratio
from bayesd.exact.conjugate.normal import MeanPrior, NormalData, normal_posterior
from bayesd.exact.conjugate.priors import BetaPrior, GammaPrior, NormalGamma, NormalPrior, Positive
from bayesd.exact.conjugate.proportions import UNIFORM, BinomialData, beta_posterior
from bayesd.exact.conjugate.ranking import rank
from bayesd.exact.conjugate.rates import JEFFREYS, RECIPROCAL, ExponentialData, PoissonData, RatePrior, gamma_posterior
from bayesd.exact.conjugate.schema import within_range
from bayesd.exact.conjugate.tables import Array, Tabulable, tabulate
from bayesd.exact.univariate.closed_forms import ExactBeta, ExactGamma, ExactNormal, ExactStudentT

MAX_ARMS = 100
_SAMPLE_RATIO_P_VALUE = 0.001
_MIN_SHAPE = 0.1  # below this, part of a posterior lies nearer its bound than floating point can tell

Data = TypeVar("Data")
ArmPrior = TypeVar("ArmPrior")
Posterior = BetaPrior | GammaPrior | NormalPrior | NormalGamma


class ArmsRequest(Request, Generic[Data, ArmPrior]):
    arms: dict[str, Data] = Field(min_length=2, max_length=MAX_ARMS)
    prior: ArmPrior | None = Field(None, description="For every arm that has none under `priors`.")
    priors: dict[str, ArmPrior] = Field(default_factory=dict)
    control: str | None = None
    lower_is_better: Flag = False
    rope: tuple[Number, Number] | None = Field(None, description="The differences that are too small to matter.")
    allocation: dict[str, Positive] | None = Field(None, description="The planned share, or weight, of each arm.")
    level: Level = 0.95

    @model_validator(mode="after")
    def _ordered_rope(self) -> Self:
        if self.rope and self.rope[0] > self.rope[1]:
            raise ValueError("must have a `rope` that runs from its lower end to its higher")
        return self

    def each(self) -> Iterator[tuple[str, Data, ArmPrior | None, str]]:
        """Name, data, prior and pointer. Sorted, so that the order of the keys cannot touch even the rounding."""
        self._check_names()
        for name in sorted(self.arms):
            yield name, self.arms[name], self.priors.get(name, self.prior), pointer_to("arms", name)

    def _check_names(self) -> None:
        named = [(name, ("priors", name)) for name in self.priors]
        named += [(name, ("allocation", name)) for name in self.allocation or ()]
        for name, keys in [*named, *([] if self.control is None else [(self.control, ("control",))])]:
            if name not in self.arms:
                hint = suggestion(name, self.arms) or f" The arms are {listed(list(self.arms))}."
                raise InputError(f"`{keys[0]}` names `{name}`, which is not an arm.{hint}", pointer=pointer_to(*keys))
        if self.allocation is not None and (missing := [name for name in self.arms if name not in self.allocation]):
            raise InputError(f"`allocation` needs a share for {listed(missing)} too.", pointer="/allocation")
        if self.rope and self.control is None:
            raise InputError("`rope` bounds the difference from a control. Name one in `control`.", pointer="/rope")


class BinomialArms(ArmsRequest[BinomialData, BetaPrior]):
    pass


class PoissonArms(ArmsRequest[PoissonData, RatePrior]):
    pass


class ExponentialArms(ArmsRequest[ExponentialData, RatePrior]):
    pass


class NormalArms(ArmsRequest[NormalData, MeanPrior]):
    sigma: Positive | None = Field(None, description="The standard deviation of one observation, if it is known.")


class ArmResult(Result):
    posterior: Posterior
    probability_best: Real
    expected_loss: Real = Field(description="The mean shortfall from the best arm, in the parameter's units.")
    probability_beats_control: Real = None
    difference: Summary | None = Field(None, description="Arm - control.")
    lift: Summary | None = Field(
        None, description="Arm / control - 1, with the sign of `difference` if the control is negative."
    )
    probability_in_rope: Real = None


class ArmsResult(Result):
    arms: dict[str, ArmResult]
    warnings: list[ResultWarning]


class _Arm(NamedTuple):
    posterior: Posterior
    law: Tabulable
    size: float


@within_range
def compare_binomial(request: BinomialArms) -> ArmsResult:
    arms = {}
    for name, data, prior, pointer in request.each():
        successes, trials = data.statistics()
        posterior = beta_posterior(prior or UNIFORM, successes, trials, pointer)
        arms[name] = _Arm(posterior, ExactBeta(posterior.a, posterior.b), trials)
    return _compare(request, arms)


@within_range
def compare_poisson(request: PoissonArms) -> ArmsResult:
    arms = {}
    for name, data, prior, pointer in request.each():
        count, exposure = data.statistics()
        arms[name] = _Arm(*gamma_posterior(prior or JEFFREYS, count, exposure, pointer), exposure)
    return _compare(request, arms)


@within_range
def compare_exponential(request: ExponentialArms) -> ArmsResult:
    arms = {}
    for name, data, prior, pointer in request.each():
        events, time = data.statistics()
        arms[name] = _Arm(*gamma_posterior(prior or RECIPROCAL, events, time, pointer), events)
    return _compare(request, arms)


@within_range
def compare_normal(request: NormalArms) -> ArmsResult:
    arms = {}
    for name, data, prior, pointer in request.each():
        prior_at = pointer_to("priors", name) if name in request.priors else "/prior"
        posterior, sample = normal_posterior(prior, data, request.sigma, pointer, prior_at)
        law = posterior.location() if isinstance(posterior, NormalGamma) else ExactNormal(posterior.mu, posterior.sigma)
        if not 1e-100 < law.sigma < 1e100 or abs(law.mu) > 1e100:
            raise OverflowError
        arms[name] = _Arm(posterior, law, sample.n)
    return _compare(request, arms)


def _compare(request: ArmsRequest[Data, ArmPrior], arms: dict[str, _Arm]) -> ArmsResult:
    side = -1.0 if request.lower_is_better else 1.0
    means = [arm.law for arm in arms.values() if isinstance(arm.law, ExactNormal | ExactStudentT)]
    origin = min(means, key=lambda law: law.sigma).mu if means else 0.0
    tables = {name: tabulate(arm.law, origin) for name, arm in arms.items()}
    chances, losses = rank(list(tables.values()), side)
    total, has_loss = math.fsum(chances), all(math.isfinite(law.mean) for law in means)
    results = {
        name: ArmResult(
            posterior=arm.posterior, probability_best=chance / total, expected_loss=loss if has_loss else None
        )
        for (name, arm), chance, loss in zip(arms.items(), chances, losses, strict=True)
    }
    if request.control is not None:
        control, of_control = arms[request.control].law, tables[request.control]
        for name, (_, law, _) in arms.items():
            if name == request.control:
                continue
            result, pair = results[name], [tables[name], of_control]
            result.probability_beats_control = result.probability_best if len(arms) == 2 else _beats(pair, side)
            difference = Difference(law, control, *pair)
            result.difference = difference.summary(request.level)
            if request.rope:
                result.probability_in_rope = max(difference.cdf(request.rope[1]) - difference.cdf(request.rope[0]), 0)
            result.lift = _lift(law, control, None if origin else pair).summary(request.level)
    warnings = [*_sample_ratio(request.allocation, arms), *_inexact(arms, total)]
    if request.control is not None:
        warnings += _near_zero(request.control, arms[request.control].law, request.level)
    return ArmsResult(arms={name: results[name] for name in request.arms}, warnings=warnings)


def _lift(arm: Tabulable, control: Tabulable, tables: list[Array] | None) -> Ratio:
    """Over a negative control it is 1 - arm / control, so that a smaller loss is a gain."""
    if isinstance(arm, ExactNormal | ExactStudentT) and control.mode < 0:
        mirrored = -arm.mu, arm.sigma
        arm = ExactNormal(*mirrored) if isinstance(arm, ExactNormal) else ExactStudentT(arm.nu, *mirrored)
        return Ratio(arm, control, tabulate(arm), tabulate(control), offset=1.0)
    of_arm, of_control = tables or (tabulate(arm), tabulate(control))
    return Ratio(arm, control, of_arm, of_control, offset=-1.0)


def _near_zero(name: str, control: Tabulable, level: float) -> Iterator[ResultWarning]:
    if isinstance(control, ExactNormal | ExactStudentT) and (1 - level) / 2 < control.cdf(0.0) < (1 + level) / 2:
        message = (
            f"The interval for the mean of the control `{name}` holds zero, so a lift over it can have any size and "
            "either sign. Read `difference` instead."
        )
        yield ResultWarning(code=WarningCode.UNSTABLE_LIFT, message=message)


def _beats(pair: list[Array], side: float) -> float:
    wins, loses = rank(pair, side)[0]
    return wins / (wins + loses)


def _sample_ratio(allocation: dict[str, float] | None, arms: dict[str, _Arm]) -> Iterator[ResultWarning]:
    total = sum(arm.size for arm in arms.values())
    if not (allocation and total):
        return
    planned = math.fsum(allocation.values())
    expected = {name: total * allocation[name] / planned for name in arms}
    misfits = {name: (arm.size - expected[name]) ** 2 / expected[name] for name, arm in arms.items()}
    p_value = special.gammaincc((len(arms) - 1) / 2, sum(misfits.values()) / 2)
    if p_value < _SAMPLE_RATIO_P_VALUE:
        worst = max(misfits, key=misfits.__getitem__)
        message = (
            f"The sample sizes do not fit the planned allocation (p = {p_value:.2g}): `{worst}` has "
            f"{arms[worst].size:,.0f} where {expected[worst]:,.0f} were expected. Assignment or logging may be at "
            "fault, which would bias the comparison. Find the cause before you act on it."
        )
        yield ResultWarning(code=WarningCode.SAMPLE_RATIO, message=message)


def _is_extreme(law: Tabulable) -> bool:
    if isinstance(law, ExactBeta):
        return law.a < _MIN_SHAPE or law.b < 3 * _MIN_SHAPE  # numbers are much sparser near 1 than near 0
    if isinstance(law, ExactGamma):
        return law.shape < _MIN_SHAPE
    return isinstance(law, ExactStudentT) and law.nu != 1 and law.nu < 1.5


def _inexact(arms: dict[str, _Arm], total: float) -> Iterator[ResultWarning]:
    extreme = [name for name, arm in arms.items() if _is_extreme(arm.law)]
    if extreme or not abs(total - 1) < 1e-5:
        message = (
            f"The posterior of {listed(extreme or list(arms))} spans too many orders of magnitude to integrate "
            "exactly, so differences, lifts and losses are rough. Give more data, or a firmer prior."
        )
        yield ResultWarning(code=WarningCode.INEXACT_INTEGRAL, message=message)


def load_integrals() -> None:
    """Compile the integrals, or read them from disk, so that no request waits for that."""
    arms = {"a": {"successes": 1, "trials": 9}, "b": {"successes": 2, "trials": 9}}
    compare_binomial(BinomialArms.model_validate({"arms": arms, "control": "a"}))
