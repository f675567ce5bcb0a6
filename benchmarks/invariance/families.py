"""The outcomes of generated models: each as model text, as a formula's family, and in SciPy."""

import numpy as np
from scipy import special, stats


class Numbers:
    """A distribution of SciPy's, with an array for each argument. It is not frozen, which would be slow."""

    labels = None

    def __init__(self, family, *arguments, code=float):
        self._family, self._arguments, self.code = family, arguments, code
        self._is_discrete = hasattr(family, "pmf")

    def draw(self, rng, size):
        return self._family.rvs(*self._arguments, size=size, random_state=rng).astype(float)

    def mean(self):
        return self._family.mean(*self._arguments)

    def log_density(self, value):
        return (self._family.logpmf if self._is_discrete else self._family.logpdf)(value, *self._arguments)

    def cdf(self, value):
        return self._family.cdf(value, *self._arguments)

    def mid_cdf(self, value):
        return self.cdf(value) - self._is_discrete * np.exp(self.log_density(value)) / 2


class RightCensored(Numbers):
    def log_density(self, value):
        return self._family.logsf(value, *self._arguments)

    def mid_cdf(self, value):
        return (1 + self.cdf(value)) / 2


class NormalAbove:
    labels, code = None, float

    def __init__(self, mu, sigma, lower):
        self._mu, self._sigma, self._start = mu, sigma, (lower - mu) / sigma
        self._mass = special.ndtr(-self._start)

    def draw(self, rng, size):
        return self._mu - self._sigma * special.ndtri(self._mass * rng.random(size))

    def mean(self):
        return self._mu + self._sigma * stats.norm.pdf(self._start) / self._mass

    def log_density(self, value):
        return stats.norm.logpdf(value, self._mu, self._sigma) - np.log(self._mass)

    def mid_cdf(self, value):
        return 1 - stats.norm.sf(value, self._mu, self._sigma) / self._mass


class Mixed:
    labels, code = None, float

    def __init__(self, share, first, second):
        self._share, self._first, self._second = share, first, second

    def _weighted(self, measure):
        return self._share * measure(self._first) + (1 - self._share) * measure(self._second)

    def draw(self, rng, size):
        return np.where(rng.random(size) < self._share, self._first.draw(rng, size), self._second.draw(rng, size))

    def mean(self):
        return self._weighted(lambda part: part.mean())

    def log_density(self, value):
        first, second = (part.log_density(value) for part in (self._first, self._second))
        return np.logaddexp(np.log(self._share) + first, np.log1p(-self._share) + second)

    def mid_cdf(self, value):
        return self._weighted(lambda part: part.mid_cdf(value))


class Categories:
    """A value is a position among the labels."""

    def __init__(self, shares, labels):
        self.shares, self.labels, self.code = shares, labels, labels.index

    def draw(self, rng, size):
        return (rng.random((size, 1)) > self.shares.cumsum(axis=1)[:, :-1]).sum(axis=1).astype(float)

    def mean(self):
        return self.shares @ np.arange(len(self.labels))

    def log_density(self, value):
        return np.log(self.shares[np.arange(len(value)), value.astype(int)])

    def mid_cdf(self, value):
        return (self.shares * (1 + np.sign(value[:, None] - np.arange(len(self.labels)))) / 2).sum(axis=1)


class Family:
    """In `text`, `{rows}` is the index that picks the observed rows. `signal` is the outcome as a tame number."""

    observed, priors, addition, formula_family = "y", "", "", None
    signal_text, can_feed_missing_values, levels = "tanh({y})", True, None
    can_be_missing = True

    def __init__(self, rng):
        pass

    def cells(self, rng):
        return {"y": float(rng.normal())}

    def signal(self, value):
        return np.tanh(value)


class Normal(Family):
    priors, text, formula_family = "sigma ~ lognormal(0, 0.3)", "normal(eta{rows}, sigma)", "normal"

    def distribution(self, simulator, eta):
        return Numbers(stats.norm, eta, simulator["sigma"])


class StudentT(Normal):
    text, formula_family = "student_t(5, eta{rows}, sigma)", None

    def distribution(self, simulator, eta):
        return Numbers(stats.t, 5, eta, simulator["sigma"])


class LogOfOutcome(Normal):
    observed, priors, formula_family = "log_y", Normal.priors + "; log_y = log(y)", None
    can_be_missing = False

    def cells(self, rng):
        return {"y": float(rng.lognormal())}

    def distribution(self, simulator, eta):
        return Numbers(stats.norm, eta, simulator["sigma"], code=np.log)


class NormalMixture(Normal):
    priors, formula_family = Normal.priors + "; weight ~ beta(5, 5)", None
    text = "mixture([weight, 1 - weight], normal(eta{rows}, sigma), normal(eta{rows} + 2, 1))"

    def distribution(self, simulator, eta):
        return Mixed(simulator["weight"], super().distribution(simulator, eta), Numbers(stats.norm, eta + 2, 1))


class Truncated(Normal):
    text, addition = "truncated(normal(eta{rows}, sigma), lower=limit{rows})", " | trunc(lb = limit)"

    def cells(self, rng):
        limit = float(rng.uniform(-2, -1))
        return {"limit": limit, "y": limit + float(rng.gamma(3, 0.5))}

    def distribution(self, simulator, eta):
        return NormalAbove(eta, simulator["sigma"], simulator.row["limit"])


class Censored(Family):
    priors, text = "shape ~ lognormal(0.5, 0.2)", "censored(weibull(shape, exp(eta{rows})), right=alive{rows})"
    addition, formula_family = " | cens(alive)", "weibull"

    def cells(self, rng):
        return {"y": float(rng.weibull(2)) + 0.05, "alive": int(rng.random() < 0.3)}

    def distribution(self, simulator, eta):
        kind = RightCensored if simulator.row["alive"] else Numbers
        return kind(stats.weibull_min, simulator["shape"], 0, np.exp(eta))


class Poisson(Family):
    text, formula_family, can_feed_missing_values = "poisson(log_rate=eta{rows})", "poisson", False

    def cells(self, rng):
        return {"y": int(rng.poisson(1.5))}

    def distribution(self, simulator, eta):
        return Numbers(stats.poisson, np.exp(eta))


class ZeroInflated(Poisson):
    priors, text = "p_zero ~ beta(2, 8)", "zero_inflated(p_zero, poisson(exp(eta{rows})))"
    formula_family = "zero_inflated_poisson"

    def distribution(self, simulator, eta):
        return Mixed(simulator["p_zero"], Numbers(stats.poisson, 0 * eta), super().distribution(simulator, eta))


class Binomial(Family):
    text, addition, formula_family = "binomial(trials{rows}, logit=eta{rows})", " | trials(trials)", "binomial"

    def cells(self, rng):
        trials = int(rng.integers(2, 5))
        return {"trials": trials, "y": int(rng.binomial(trials, 0.5))}

    def distribution(self, simulator, eta):
        return Numbers(stats.binom, simulator.row["trials"], special.expit(eta))


class YesOrNo(Family):
    text, formula_family, signal_text = "bernoulli(logit=eta{rows})", "bernoulli", "(1 * {y})"

    def __init__(self, rng):
        self._words = [(0, 1), (False, True), ("no", "yes"), ("N", "Y")][rng.integers(4)]

    def cells(self, rng):
        return {"y": self._words[rng.integers(2)]}

    def signal(self, value):
        return value

    def distribution(self, simulator, eta):
        return Numbers(stats.bernoulli, special.expit(eta), code=self._words.index)


class Ordinal(Family):
    levels, signal_text = ("poor", "fair", "good"), '({y} == "good")'
    priors = "cutpoints[2] ~ ordered(normal(0, 1))"
    text = 'ordered_logistic(eta{rows}, cutpoints, levels=["poor", "fair", "good"])'

    def cells(self, rng):
        return {"y": self.levels[rng.integers(3)]}

    def signal(self, value):
        return value == 2

    def distribution(self, simulator, eta):
        below = special.expit(simulator["cutpoints"] - eta[:, None])
        return Categories(np.diff(below, prepend=0, append=1), self.levels)


class Categorical(Ordinal):
    priors = "tilt ~ normal(0, 0.5)"
    text = 'categorical(logit=transpose([0 * eta{rows}, tilt - eta{rows}, eta{rows}]), levels=["poor", "fair", "good"])'

    def distribution(self, simulator, eta):
        return Categories(special.softmax(np.c_[0 * eta, simulator["tilt"] - eta, eta], axis=1), self.levels)


FAMILIES = [
    *[Normal] * 4,
    *(StudentT, LogOfOutcome, NormalMixture, Truncated, Censored, Poisson, ZeroInflated, Binomial),
    *(YesOrNo, YesOrNo, Ordinal, Categorical),
]
