"""Data of the same shape and character as posteriordb's: one function for each model, named after it."""

from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import integrate, signal

from benchmarks import hard_models

Data = dict[str, Any]
POVERTY_LEVELS = ("Too Little", "About Right", "Too Much")


def eight_schools(rng: Generator) -> Data:
    sigma = rng.integers(9, 19, 8)
    return {"J": 8, "sigma": sigma, "y": rng.normal(rng.normal(6, 3, 8), sigma).round()}


def kidiq(rng: Generator) -> Data:
    mom_iq = rng.normal(100, 15, 434)
    return {"mom_iq": mom_iq, "kid_score": rng.normal(26 + 0.6 * mom_iq, 18).round()}


def sblrc(rng: Generator) -> Data:
    x = rng.normal(0, 220, (100, 5))
    x -= 0.8 * x.mean(axis=1, keepdims=True)  # negatively correlated columns
    return {"D": 5, "X": x, "y": rng.normal(x.sum(axis=1), 1)}


def arK(rng: Generator) -> Data:
    y = rng.normal(0, 0.15, 300)
    for t in range(5, len(y)):
        y[t] += y[t - 5 : t] @ [-0.3, -0.04, 0.1, 0.44, 0.69]
    return {"y": y[-200:]}


def wells(rng: Generator) -> Data:
    dist, arsenic = rng.gamma(1.6, 30, 3020), 0.5 + rng.exponential(1.15, 3020)
    return {"dist": dist, "arsenic": arsenic, "switched": _coin_flips(rng, -0.009 * dist + 0.46 * arsenic)}


def radon(rng: Generator) -> Data:
    rows, counties = 12_573, 386
    weights = rng.lognormal(0, 1.3, counties)  # a few large counties and many small ones
    county = np.repeat(np.arange(counties), 1 + rng.multinomial(rows - counties, weights / weights.sum()))
    floor = rng.choice([0, 1, 9], rows, p=[0.65, 0.327, 0.023])
    mean = rng.normal(0.97, 0.55, counties)[county] - 0.08 * floor
    return {"county_idx": county + 1, "floor_measure": floor, "log_radon": rng.normal(mean, 0.93)}


def diamonds(rng: Generator) -> Data:
    rows = 5000
    # Three nearly equal log lengths, the weight they imply and their products make the design ill conditioned.
    lengths = rng.normal(1.73, 0.19, (rows, 1)) + rng.normal([0, 0, -0.48], [0.005, 0.005, 0.02], (rows, 3))
    carat = np.exp(lengths.sum(axis=1, keepdims=True)) / 163
    grades = rng.normal(0, 0.36, (rows, 17))
    x = np.hstack([np.ones((rows, 1)), carat, lengths, grades, carat * lengths])
    b = np.concatenate([[0, 0.5, 2.3, 2, 1.2], rng.normal(0, 0.15, 17), [-0.1, -0.1, 0]])
    return {"N": rows, "X": x, "Y": rng.normal(7.8 + (x - x.mean(axis=0)) @ b, 0.12)}


def low_dim_gauss_mix(rng: Generator) -> Data:
    return {"y": rng.normal(rng.choice([-2.75, 2.85], 1000, p=[0.62, 0.38]), 1)}


def gp_regr(rng: Generator) -> Data:
    x = np.linspace(-10, 10, 11)
    covariance = 2.4**2 * np.exp(-0.5 * ((x[:, None] - x) / 6.5) ** 2) + 1.8 * np.eye(11)
    return {"N": 11, "x": x, "y": rng.multivariate_normal(np.zeros(11), covariance, method="cholesky")}


def hierarchical_logistic(rng: Generator) -> Data:
    group, x = rng.integers(0, 200, 20_000), rng.normal(size=(20_000, 4))
    logit = rng.normal(-0.3, 0.7, 200)[group] + x @ [0.8, -0.5, 0.3, 0.1]
    return {"group": group, "X": x, "y": _coin_flips(rng, logit)}


def primer(rng: Generator) -> Data:
    group, x = np.arange(60) % 6, rng.normal(size=(60, 2))
    return {"group": group, "X": x, "y": rng.normal(group - 2.5 + x.sum(axis=1), 1)}


def _coin_flips(rng: Generator, logit: np.ndarray) -> np.ndarray:
    return rng.binomial(1, 1 / (1 + np.exp(-logit)))


def arma(rng: Generator) -> Data:
    return {"y": signal.lfilter([1, 0.1], [1, -0.95], rng.normal(0, 0.17, 200))}


def garch(rng: Generator) -> Data:
    y, variance = [], 0.25
    for shock in rng.normal(size=200):
        y.append(5 + np.sqrt(variance) * shock)
        variance = 1.5 + 0.55 * (y[-1] - 5) ** 2 + 0.3 * variance
    return {"y": np.array(y), "sigma1": 0.5}


def nile(rng: Generator) -> Data:
    return {"y": rng.normal(1100 + np.cumsum(rng.normal(0, 40, 100)), 120)}


def stochastic_volatility(rng: Generator) -> Data:
    return {"y": rng.normal(0, np.exp((signal.lfilter([1], [1, -0.94], rng.normal(0, 0.25, 600)) - 0.7) / 2))}


def lynx_hare(rng: Generator) -> Data:
    def rates(u: np.ndarray, _t: float) -> list[float]:
        return [(0.55 - 0.028 * u[1]) * u[0], (0.024 * u[0] - 0.8) * u[1]]

    hare, lynx = rng.lognormal(np.log(integrate.odeint(rates, [34, 6], t := np.arange(21.0))), 0.25).T
    return {"t": t, "hare": hare, "lynx": lynx}


def theophylline_ode(rng: Generator) -> Data:
    subject, t = np.repeat(np.arange(12), 10), np.tile([0.25, 0.5, 1, 2, 3.5, 5, 7, 9, 12, 24], 12)
    ka, ke, volume, dose = rng.lognormal([0.46, -2.45, -0.77, 1.5], [0.65, 0.15, 0.17, 0.15], (12, 4))[subject].T
    blood = dose * ka / (ka - ke) * (np.exp(-ke * t) - np.exp(-ka * t))
    return {"subject": subject, "dose": dose, "t": t, "conc": rng.normal(blood / volume, 0.74)}


def hidden_markov(rng: Generator) -> Data:
    return {"y": rng.normal(3 + 6 * (np.cumsum(rng.random(500) < 0.1) % 2), 1)}


def labelled_mixture(rng: Generator) -> Data:
    return {"y": rng.normal(rng.choice([54.6, 80.1], 272, p=[0.36, 0.64]), 5.9)}


def election(rng: Generator) -> Data:
    rows = 11_566
    age, edu, state = rng.integers(0, 4, rows), rng.integers(0, 4, rows), rng.integers(0, 49, rows)
    black, female, before = rng.binomial(1, 0.1, rows), rng.binomial(1, 0.58, rows), rng.normal(0.55, 0.05, 49)[state]
    groups = {"age": age, "edu": edu, "age_edu": 4 * age + edu, "state": state, "region_full": state % 5}
    effects = sum(rng.normal(0, 0.2, 49)[group] for group in groups.values())
    y = _coin_flips(rng, -1.5 - 2 * black - 0.1 * female + 3.4 * before + 0.4 * female * black + effects)
    return groups | {"black": black, "female": female, "v_prev_full": before, "y": y}


def item_response(rng: Generator) -> Data:
    logit = rng.lognormal(0, 0.5, (20, 1)) * (rng.normal(size=100) - rng.normal(-1, 2, (20, 1)))
    return {"I": 20, "J": 100, "y": _coin_flips(rng, logit)}


def loss_curves(rng: Generator) -> Data:
    cohort, later = np.triu_indices(10)
    t, premium = later - cohort + 1, rng.uniform(1000, 50_000, 10)[cohort]
    share = rng.lognormal(-0.1, 0.3, 10)[cohort] * (1 - np.exp(-((t / 2.2) ** 1.46)))
    return {"cohort": cohort, "t": t, "premium": premium, "loss": premium * rng.normal(share, 0.028)}


theophylline = theophylline_ode


def horseshoe(rng: Generator) -> Data:
    x = rng.normal(size=(80, 120))
    return {"X": x, "y": rng.normal(x[:, :4] @ [3, -2, 1.5, 1], 1)}


def ordinal(rng: Generator) -> Data:
    age, is_male = rng.integers(18, 90, 1377), rng.random(1377) < 0.5
    code = np.searchsorted([-0.26, 0.88], rng.logistic(0.014 * (age - 45) + 0.19 * is_male))
    return {"poverty": np.array(POVERTY_LEVELS)[code], "age": age, "gender": np.where(is_male, "male", "female")}


def zero_inflated(rng: Generator) -> Data:
    ment, kids = rng.negative_binomial(1, 0.1, 915), rng.poisson(0.5, 915)
    counts = rng.poisson(np.exp(0.4 + 0.025 * ment - 0.09 * kids) * rng.gamma(3, 1 / 3, 915))
    return {"art": counts * _coin_flips(rng, 1.3 + 0.23 * ment), "ment": ment, "kids": kids}


def probit(rng: Generator) -> Data:
    x = rng.normal(size=(100_000, 3))
    return {"X": x, "y": (rng.normal(0.3 + x @ [0.5, -0.4, 0.2]) > 0).astype(int)}


def beta_regression(rng: Generator) -> Data:
    x = rng.normal(size=(100_000, 3))
    mean = 1 / (1 + np.exp(-0.3 - x @ [0.5, -0.4, 0.2]))
    return {"X": x, "y": rng.beta(12 * mean, 12 * (1 - mean))}


def wide_logistic(rng: Generator) -> Data:
    x = rng.normal(size=(10_000, 100))
    return {"X": x, "y": _coin_flips(rng, 0.3 + x @ rng.normal(0, 0.15, 100))}


def measurement_error(rng: Generator) -> Data:
    truth = rng.normal(2, 1, 1000)
    return {"x": rng.normal(truth, 0.6), "y": rng.normal(0.5 + 1.7 * truth, 0.8)}


def crossed(rng: Generator) -> Data:
    """The shape is that of lme4's InstEval."""
    rows, weights = 73_000, rng.lognormal(0, 1, 1100)
    student, lecturer = rng.integers(0, 3000, rows), rng.choice(1100, rows, p=weights / weights.sum())
    service = rng.integers(0, 2, rows)
    mean = 3.2 - 0.07 * service + rng.normal(0, 0.33, 3000)[student] + rng.normal(0, 0.52, 1100)[lecturer]
    return {"student": student, "lecturer": lecturer, "service": service, "y": rng.normal(mean, 1.18)}


def sparse_logistic(rng: Generator) -> Data:
    return hard_models.sparse_logistic(rng, 54, 100)[1]


def many_components(rng: Generator) -> Data:
    return hard_models.many_components(rng, 341, 5)[1]


def renewal(rng: Generator) -> Data:
    return hard_models.renewal(rng, 60, 4, 21)[1]


def seasonal(rng: Generator) -> Data:
    data = hard_models.seasonal(rng, 192, 12, 0)[1]
    return data | {"y": data["y"].astype(float)}


def summed_kernels(rng: Generator) -> Data:
    return hard_models.summed_kernels(rng, 11, 16)[1]


summed_kernels_balanced = summed_kernels


def varying_transitions(rng: Generator) -> Data:
    return hard_models.varying_transitions(rng, 400)[1]
