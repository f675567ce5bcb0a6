"""Binomial and multinomial updates."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Self

from pydantic import Field, model_validator

from bayesd.core.errors import InputError, listed, suggestion
from bayesd.core.schema import Count, Flag, Integer, Level, Request, Summary
from bayesd.exact.conjugate.discrete import next_trial
from bayesd.exact.conjugate.priors import MAX_CATEGORIES, BetaPrior, DirichletPrior, dirichlet_marginals
from bayesd.exact.conjugate.schema import Update, check_one_form, improper, summaries, within_range
from bayesd.exact.univariate.closed_forms import ExactBeta, log
from bayesd.exact.univariate.scalar import finite

UNIFORM = BetaPrior(type="beta", a=1, b=1)


class BinomialData(Request):
    successes: Count | None = None
    trials: Count | None = None
    values: list[Annotated[Integer, Field(ge=0, le=1)] | Flag] | None = Field(
        None, description="0 or 1 for each trial."
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        check_one_form(self, "successes", "trials")
        if (self.successes or 0) > (self.trials or 0):
            raise ValueError(
                f"has more `successes` ({self.successes}) than `trials` ({self.trials}). Are they swapped?"
            )
        return self

    def statistics(self) -> tuple[int, int]:
        return (self.successes or 0, self.trials or 0) if self.values is None else (sum(self.values), len(self.values))


class BinomialRequest(Request):
    prior: BetaPrior | None = Field(None, description="beta(1, 1) if left out.")
    data: BinomialData
    level: Level = 0.95


class BinomialResult(Update[BetaPrior, Summary]):
    pass


def beta_posterior(prior: BetaPrior, successes: int, trials: int, pointer: str = "/data") -> BetaPrior:
    a, b = prior.a + successes, prior.b + (trials - successes)
    if not min(a, b):
        raise improper(f"neither the prior nor the data hold a {'failure' if a else 'success'}", pointer)
    return BetaPrior(type="beta", a=a, b=b)


def _log_evidence(a: float, b: float, successes: int, failures: int, counted: bool) -> float:
    """Likelihood times prior over posterior, at the posterior mean. Log gammas of 1e10 would cancel."""
    if not successes + failures:
        return 0.0
    after = ExactBeta(a + successes, b + failures)
    p, rest = after.mean, after.b / (after.a + after.b)
    if counted:
        likelihood = ExactBeta(successes + 1, failures + 1).log_pdf_at(p, rest) - log(successes + failures + 1)
    elif p < 0.5:
        likelihood = successes * log(p) + failures * math.log1p(-p)
    else:
        likelihood = successes * math.log1p(-rest) + failures * log(rest)
    return likelihood + ExactBeta(a, b).log_pdf_at(p, rest) - after.log_pdf_at(p, rest)


@within_range
def update_binomial(request: BinomialRequest) -> BinomialResult:
    prior, (successes, trials) = request.prior or UNIFORM, request.data.statistics()
    posterior = beta_posterior(prior, successes, trials)
    distribution, counted = ExactBeta(posterior.a, posterior.b), request.data.values is None
    proper = min(prior.a, prior.b) > 0
    return BinomialResult(
        posterior=posterior,
        parameters={"p": distribution.summary(request.level)},
        predictive=next_trial(distribution, request.level),
        log_evidence=_log_evidence(prior.a, prior.b, successes, trials - successes, counted) if proper else None,
        ml={"p": successes / trials if trials else None},
        map={"p": finite(distribution.mode)},
    )


class MultinomialData(Request):
    counts: list[Count] | dict[str, Count] | None = None
    values: list[Annotated[Integer, Field(ge=0, lt=MAX_CATEGORIES)]] | list[str] | None = Field(
        None, description="The category of each observation: a name, or a position counted from 0."
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        check_one_form(self, "counts")
        return self


class MultinomialRequest(Request):
    prior: DirichletPrior | None = Field(None, description="All 1 if left out.")
    data: MultinomialData
    level: Level = 0.95


class MultinomialResult(Update[DirichletPrior, list[Summary] | dict[str, Summary]]):
    pass


def _by_position(values: Iterable[float]) -> dict[str, float]:
    return {str(i): value for i, value in enumerate(values)}


def _tally(data: MultinomialData, alpha: float | list[float] | dict[str, float]) -> list[int] | dict[str, int]:
    if data.counts is not None:
        return data.counts
    seen: Counter[int | str] = Counter(data.values)
    positions = [value for value in seen if isinstance(value, int)]
    if len(positions) < len(seen) or (isinstance(alpha, dict) and not seen):
        return {str(name): seen[name] for name in sorted(seen)}
    return [seen[i] for i in range(max(max(positions, default=-1) + 1, len(alpha) if isinstance(alpha, list) else 0))]


def _weights(alpha: float | list[float] | dict[str, float], counts: list[int] | dict[str, int]) -> dict[str, float]:
    """The prior weight of every category."""
    names = list(counts if isinstance(counts, dict) else _by_position(counts))
    if isinstance(alpha, dict):
        if isinstance(counts, list):
            raise InputError("The prior's `alpha` is by name, so give the data by name too.", pointer="/data")
        if unknown := [name for name in names if name not in alpha]:
            message = f"The prior has no `alpha` for {listed(unknown)}.{suggestion(unknown[0], alpha)}"
            raise InputError(message, pointer="/prior/alpha")
        return alpha
    if not isinstance(alpha, list):
        return dict.fromkeys(names, alpha)
    if len(alpha) != len(names):
        message = f"The prior has {len(alpha)} categories and the data {len(names)}. Give one `alpha` for each."
        raise InputError(message, pointer="/prior/alpha")
    if isinstance(counts, dict) and len(set(alpha)) > 1:
        raise InputError("The data are by name and have no order, so give `alpha` by name too.", pointer="/prior/alpha")
    return dict(zip(names, alpha, strict=True))


def _log_evidence_of_categories(weights: list[float], counts: list[int], counted: bool) -> float:
    """A chain of binomials: each category against all those before it."""
    total, weight_before, count_before = 0.0, weights[0], counts[0]
    for weight, count in zip(weights[1:], counts[1:], strict=True):
        total += _log_evidence(weight, weight_before, count, count_before, counted)
        weight_before, count_before = weight_before + weight, count_before + count
    return total


@within_range
def update_multinomial(request: MultinomialRequest) -> MultinomialResult:
    given = request.prior.alpha if request.prior else 1.0
    tally = _tally(request.data, given)
    weights = _weights(given, tally)
    if not 2 <= len(weights) <= MAX_CATEGORIES:
        message = (
            f"There must be from 2 to {MAX_CATEGORIES} categories, not {len(weights)}. List unseen ones in `counts`."
        )
        raise InputError(message, pointer="/data")
    counts = [tally.get(name, 0) for name in weights] if isinstance(tally, dict) else tally
    alpha = {name: weight + count for (name, weight), count in zip(weights.items(), counts, strict=True)}
    if empty := [name for name, weight in alpha.items() if not weight]:
        raise improper(f"neither the prior nor the data hold anything in {listed(empty)}")
    distributions, named, total = dirichlet_marginals(alpha), isinstance(tally, dict), sum(counts)
    predictive = [next_trial(distribution, request.level) for distribution in distributions.values()]
    excess = sum(weight - 1 for weight in alpha.values()) if min(alpha.values()) >= 1 else 0
    proper, counted = min(weights.values()) > 0, request.data.values is None
    return MultinomialResult(
        posterior=DirichletPrior(type="dirichlet", alpha=alpha if named else list(alpha.values())),
        parameters=summaries(distributions, request.level),
        predictive=dict(zip(alpha, predictive, strict=True)) if named else predictive,
        log_evidence=_log_evidence_of_categories(list(weights.values()), counts, counted) if proper else None,
        ml={name: count / total if total else None for name, count in zip(distributions, counts, strict=True)},
        map={name: (distribution.a - 1) / excess if excess else None for name, distribution in distributions.items()},
    )
