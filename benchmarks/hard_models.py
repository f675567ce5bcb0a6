"""Six kinds of model that are hard to sample, at random, with data simulated from their own priors by NumPy alone."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy.special import expit, softmax

from benchmarks.ordinary_models import Case

# The text, the data, and the true values of some unknowns. Names differ between the kinds, so each is ranked apart.
Simulated = tuple[tuple[str, ...], dict[str, Any], dict[str, float]]
SPARSE_LOGISTIC = (
    "intercept ~ normal(0, 1); z[D] ~ normal(0, 1); local[D] ~ half_cauchy(1)",
    "tau ~ half_cauchy(0.02); slab ~ inv_gamma(2, 8)",
    "_b = z * tau * local * sqrt(slab / (slab + (tau * local)^2))",
    "y ~ bernoulli(logit=intercept + X @ _b)",
)
MANY_COMPONENTS = (
    "weight[K] ~ dirichlet(2); mu[K] ~ ordered(normal(0, 5)); sigma[K] ~ lognormal(0, 0.5)",
    "member[len(y)] ~ categorical(weight)",
    "y ~ normal(mu[member], sigma[member])",
)
RENEWAL = (
    "R ~ lognormal(0.5, 0.2); cut ~ normal(0.7, 0.3); first[region] ~ lognormal(3, 0.5)",
    "_i = where(row(y, by=region) == 0, first[region], R * exp(-cut * shut) * (prev(_i, lags=L, by=region) @ w))",
    "y ~ poisson(_i + 1)",
)
SEASONAL = (
    "drift ~ half_normal(0.2); change ~ half_normal(0.1); noise ~ half_normal(0.5)",
    "level[len(y)] ~ normal(prev(level), where(row(y) == 0, 5, drift))",
    "season[len(y)] ~ normal(where(row(y) < L, 0, -sum(prev(season, lags=L), axis=1)), where(row(y) < L, 1, change))",
    "y ~ normal(level + season, noise)",
)
SUMMED_KERNELS = (
    "size[3] ~ half_normal([1, 0.5, 0.5]); length[2] ~ lognormal(log([8, 2]), 0.2); scatter ~ lognormal(-1, 0.3)",
    "kernel(a, l) = a^2 * exp(-0.5 * ((t[:, None] - t) / l)^2)",
    "shared[T] ~ multi_normal(0, kernel(size[0], length[0]) + 1e-6 * eye(T))",
    "own[G, T] ~ multi_normal(0, kernel(size[1], length[0]) + kernel(size[2], length[1]) + 1e-6 * eye(T))",
    "y ~ normal(shared[time] + own[group, time], scatter)",
)
VARYING_TRANSITIONS = (
    "leave[2] ~ normal(-1.5, 0.7); slope[2] ~ normal(0, 1); emitted[2] ~ ordered(normal(0, 3))",
    "_p = inv_logit(leave[0] + slope[0] * x); _q = inv_logit(leave[1] + slope[1] * x)",
    "state[len(y)] ~ markov([1 - _p, _p], [_q, 1 - _q], initial=[0.5, 0.5])",
    "y ~ normal(emitted[state], 1)",
)


def sparse_logistic(rng: Generator, rows: int, columns: int) -> Simulated:
    tau, local = 0.02 * abs(rng.standard_cauchy()), np.abs(rng.standard_cauchy(columns))
    slab, intercept = 8 / rng.gamma(2), rng.normal(0, 1)
    b = rng.normal(size=columns) * tau * local * np.sqrt(slab / (slab + (tau * local) ** 2))
    x = rng.normal(size=(rows, columns))
    data = {"D": columns, "X": x, "y": rng.binomial(1, expit(intercept + x @ b))}
    return SPARSE_LOGISTIC, data, {"intercept": intercept, "tau": tau, "local[0]": local[0]}


def many_components(rng: Generator, rows: int, count: int) -> Simulated:
    weights, sigma = rng.dirichlet(np.full(count, 2)), rng.lognormal(0, 0.5, count)
    mu, member = np.sort(rng.normal(0, 5, count)), rng.choice(count, rows, p=weights)
    truths = {"mu[0]": mu[0], "mu[2]": mu[2], "weight[1]": weights[1], "sigma[0]": sigma[0]}
    return MANY_COMPONENTS, {"K": count, "y": rng.normal(mu[member], sigma[member])}, truths


def renewal(rng: Generator, days: int, regions: int, lags: int) -> Simulated:
    growth, cut, first = rng.lognormal(0.5, 0.2), rng.normal(0.7, 0.3), rng.lognormal(3, 0.5, regions)
    w = softmax(np.log(np.arange(1, lags + 1)) * 2 - np.arange(lags) * 8 / lags)
    shut = np.arange(days) >= rng.integers(days // 3, 2 * days // 3, (regions, 1))
    infected = np.zeros((regions, lags + days))
    infected[:, lags] = first
    for day in range(1, days):
        infected[:, lags + day] = growth * np.exp(-cut * shut[:, day]) * (infected[:, day : lags + day] @ w[::-1])
    columns = {"region": np.repeat(np.arange(regions), days), "shut": shut.ravel().astype(int)}
    data = {"L": lags, "w": w, **columns, "y": rng.poisson(infected[:, lags:].ravel() + 1)}
    return RENEWAL, data, {"R": growth, "cut": cut, "first[0]": first[0]}


def seasonal(rng: Generator, rows: int, period: int, gaps: float) -> Simulated:
    drift, change, noise = np.abs(rng.normal(0, [0.2, 0.1, 0.5]))
    level, season = np.cumsum(rng.normal(0, [5] + [drift] * (rows - 1))), list(rng.normal(size=period - 1))
    while len(season) < rows:
        season.append(rng.normal(-sum(season[1 - period :]), change))
    y = np.where(rng.random(rows) < gaps, None, rng.normal(level + season, noise))
    truths = {"drift": drift, "change": change, "noise": noise, "level[9]": level[9], "season[9]": season[9]}
    return SEASONAL, {"L": period - 1, "y": y}, truths


def summed_kernels(rng: Generator, times: int, groups: int) -> Simulated:
    size, length = np.abs(rng.normal(0, [1, 0.5, 0.5])), rng.lognormal(np.log([8, 2]), 0.2)
    scatter, t = rng.lognormal(-1, 0.3), np.arange(times)
    long, short = np.exp(-0.5 * ((t[:, None] - t) / length[:, None, None]) ** 2)
    jitter, zeros = 1e-6 * np.eye(times), np.zeros(times)
    shared = rng.multivariate_normal(zeros, size[0] ** 2 * long + jitter)
    own = rng.multivariate_normal(zeros, size[1] ** 2 * long + size[2] ** 2 * short + jitter, groups)
    columns = {"time": np.tile(t, groups), "group": np.repeat(np.arange(groups), times)}
    data = {"T": times, "G": groups, "t": t, **columns, "y": rng.normal(shared + own, scatter).ravel()}
    return SUMMED_KERNELS, data, {"size[2]": size[2], "length[0]": length[0], "scatter": scatter, "own[0,1]": own[0, 1]}


def varying_transitions(rng: Generator, rows: int) -> Simulated:
    leave, slope, mean = rng.normal(-1.5, 0.7, 2), rng.normal(0, 1, 2), np.sort(rng.normal(0, 3, 2))
    x, states = rng.normal(size=rows), [rng.integers(2)]
    for value in x[1:]:
        states.append(states[-1] ^ (rng.random() < expit(leave[states[-1]] + slope[states[-1]] * value)))
    truths = {"leave[0]": leave[0], "slope[1]": slope[1], "emitted[1]": mean[1]}
    return VARYING_TRANSITIONS, {"x": x, "y": rng.normal(mean[states])}, truths


# Each with the sizes that it is given.
KINDS: dict[Callable[..., Simulated], list[list[float]]] = {
    sparse_logistic: [[30, 54, 80], [20, 50, 100]],
    many_components: [[40, 100, 200], [3, 4, 5]],
    renewal: [[30, 60], [1, 4], [7, 21, 40]],
    seasonal: [[36, 72, 120], [4, 7, 12], [0, 0.2]],
    summed_kernels: [[6, 11, 16], [3, 8]],
    varying_transitions: [[50, 150, 400]],
}


def hard_model(number: int, seed: int = 0) -> Case:
    rng, kind = np.random.default_rng([seed, number]), list(KINDS)[number % len(KINDS)]
    sizes = [choices[rng.integers(len(choices))] for choices in KINDS[kind]]
    lines, data, truths = kind(rng, *sizes)
    lists = {name: np.asarray(values).tolist() for name, values in data.items()}
    options = {"missing": "impute"} if None in lists["y"] else {}
    return Case({"kind": kind.__name__, "sizes": sizes}, list(lines), lists, truths, options=options)
