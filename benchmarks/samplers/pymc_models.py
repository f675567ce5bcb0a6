"""The models in PyMC, each to be called inside a `pm.Model()`. Work on data alone is done once, in NumPy."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from benchmarks.samplers.data import ELECTION_GROUPS, ELECTION_SCALES, group_index, lags
from benchmarks.samplers.generators import Data


def eight_schools(data: Data) -> None:
    mu = pm.Normal("mu", 0, 5)
    tau = pm.HalfCauchy("tau", 5)
    z = pm.Normal("z", 0, 1, shape=data["J"])
    pm.Normal("y", mu + tau * z, data["sigma"], observed=data["y"])


def kidiq(data: Data) -> None:
    beta = pm.Flat("beta", shape=2)
    sigma = pm.HalfCauchy("sigma", 2.5)
    pm.Normal("kid_score", beta[0] + beta[1] * data["mom_iq"], sigma, observed=data["kid_score"])


def sblrc(data: Data) -> None:
    beta = pm.Normal("beta", 0, 10, shape=data["D"])
    sigma = pm.HalfNormal("sigma", 10)
    pm.Normal("y", data["X"] @ beta, sigma, observed=data["y"])


def arK(data: Data) -> None:
    alpha = pm.Normal("alpha", 0, 10)
    beta = pm.Normal("beta", 0, 10, shape=5)
    sigma = pm.HalfCauchy("sigma", 2.5)
    pm.Normal("y", alpha + lags(data["y"], 5) @ beta, sigma, observed=data["y"][5:])


def wells(data: Data) -> None:
    alpha = pm.Flat("alpha")
    beta = pm.Flat("beta", shape=2)
    logit = alpha + beta[0] * (data["dist"] / 100) + beta[1] * data["arsenic"]
    pm.Bernoulli("switched", logit_p=logit, observed=data["switched"])


def radon(data: Data) -> None:
    counties, county = group_index(data["county_idx"])
    mu_alpha = pm.Normal("mu_alpha", 0, 10)
    beta = pm.Normal("beta", 0, 10)
    sigma_alpha = pm.HalfNormal("sigma_alpha", 1)
    sigma_y = pm.HalfNormal("sigma_y", 1)
    alpha = mu_alpha + sigma_alpha * pm.Normal("z", 0, 1, shape=counties)
    pm.Normal("log_radon", alpha[county] + beta * data["floor_measure"], sigma_y, observed=data["log_radon"])


def diamonds(data: Data) -> None:
    predictors = data["X"][:, 1:]
    b = pm.Normal("b", 0, 1, shape=24)
    intercept = pm.StudentT("Intercept", nu=3, mu=8, sigma=10)
    sigma = pm.HalfStudentT("sigma", nu=3, sigma=10)
    pm.Normal("Y", intercept + (predictors - predictors.mean(axis=0)) @ b, sigma, observed=data["Y"])


def low_dim_gauss_mix(data: Data) -> None:
    mu = pm.Normal("mu", 0, 2, shape=2, transform=pm.distributions.transforms.ordered, initval=np.array([-1.0, 1.0]))
    sigma = pm.HalfNormal("sigma", 2, shape=2)
    theta = pm.Beta("theta", 5, 5)
    pm.NormalMixture("y", w=pm.math.stack([theta, 1 - theta]), mu=mu, sigma=sigma, observed=data["y"])


def gp_regr(data: Data) -> None:
    x, size = data["x"], data["N"]
    rho = pm.Gamma("rho", 25, 4)
    alpha = pm.HalfNormal("alpha", 2)
    sigma = pm.HalfNormal("sigma", 1)
    kernel = alpha**2 * pm.math.exp(-0.5 * (x[:, None] - x) ** 2 / rho**2)
    pm.MvNormal("y", np.zeros(size), cov=kernel + sigma * np.eye(size), observed=data["y"])


def hierarchical_logistic(data: Data) -> None:
    groups, group = group_index(data["group"])
    mu = pm.Normal("mu", 0, 2)
    tau = pm.HalfNormal("tau", 1)
    alpha = mu + tau * pm.Normal("z", 0, 1, shape=groups)
    beta = pm.Normal("beta", 0, 2, shape=4)
    pm.Bernoulli("y", logit_p=alpha[group] + data["X"] @ beta, observed=data["y"])


def primer(data: Data) -> None:
    groups, group = group_index(data["group"])
    a = pm.Normal("a", 0, pm.HalfCauchy("tau", 1), shape=groups)
    b = pm.Normal("b", 0, 1, shape=2)
    pm.Normal("y", a[group] + data["X"] @ b, pm.HalfNormal("sigma", 1), observed=data["y"])


def _recurrence(slope: Any, terms: Any) -> Any:
    def step(term: Any, earlier: Any, slope: Any) -> Any:
        return term + slope * earlier

    return pytensor.scan(step, [terms], [pt.zeros(())], [slope], strict=True, return_updates=False)


def arma(data: Data) -> None:
    mu, phi, theta = pm.Normal("mu", 0, 10), pm.Normal("phi", 0, 2), pm.Normal("theta", 0, 2)
    errors = _recurrence(-theta, data["y"] - mu - phi * pt.concatenate([[mu], data["y"][:-1]]))
    pm.Potential("y", pm.logp(pm.Normal.dist(0, pm.HalfCauchy("sigma", 2.5)), errors))


def garch(data: Data) -> None:
    mu, alpha0, alpha1 = pm.Flat("mu"), pm.HalfFlat("alpha0"), pm.Beta("alpha1", 1, 2)
    terms = pt.concatenate([[data["sigma1"] ** 2], alpha0 + alpha1 * (data["y"][:-1] - mu) ** 2])
    pm.Normal("y", mu, pt.sqrt(_recurrence(pm.Uniform("beta1", 0, 1 - alpha1), terms)), observed=data["y"])


def nile(data: Data) -> None:
    sigma, drift, z = pm.HalfNormal("sigma", 200), pm.HalfNormal("drift", 100), pm.Normal("z", shape=len(data["y"]))
    level = pm.Deterministic("level", 1000 + pt.cumsum(pt.concatenate([500 * z[:1], drift * z[1:]])))
    pm.Normal("y", level, sigma, observed=data["y"])


def stochastic_volatility(data: Data) -> None:
    mu, phi = pm.Normal("mu", 0, 5), pm.Beta("phi", 20, 1.5)
    steps = pm.HalfNormal("tau", 1) * pm.Normal("z", shape=len(data["y"]))
    h = pm.Deterministic("h", mu + _recurrence(phi, pt.concatenate([steps[:1] / pt.sqrt(1 - phi**2), steps[1:]])))
    pm.Normal("y", 0, pt.exp(h / 2), observed=data["y"])


def _effects(name: str, scale: Any, count: int) -> Any:
    return pm.Deterministic(name, scale * pm.Normal(f"z_{name}", shape=count))


def election(data: Data) -> None:
    scaled = pm.Flat("scaled", shape=5)
    slopes = scaled[1:] / data["spread"]
    beta = pm.Deterministic("beta", pt.concatenate([scaled[:1] - slopes @ data["centre"], slopes]))
    pm.Potential("prior", pm.logp(pm.Normal.dist(0, 100), beta))
    logit = scaled[0] + data["X"] @ scaled[1:]
    for name, column in ELECTION_GROUPS.items():
        logit += _effects(name, pm.HalfNormal(ELECTION_SCALES[name], 1), data[f"n_{column}"])[data[column]]
    pm.Bernoulli("y", logit_p=logit, observed=data["y"])


def item_response(data: Data) -> None:
    of_theta, of_a, of_b = (pm.HalfCauchy(f"sigma_{name}", 2) for name in ("theta", "a", "b"))
    theta, a = _effects("theta", of_theta, data["J"]), pm.Deterministic("a", pt.exp(_effects("log_a", of_a, data["I"])))
    b = pm.Normal("b", pm.Normal("mu_b", 0, 5), of_b, shape=data["I"])
    pm.Bernoulli("y", logit_p=a[:, None] * (theta - b[:, None]), observed=data["y"])


def loss_curves(data: Data) -> None:
    omega, theta, spread = (pm.LogNormal(name, 0, 0.5) for name in ("omega", "theta", "sd_LR"))
    ratio = pm.LogNormal("LR", pm.Normal("mu_LR", 0, 0.5), spread, shape=data["n_cohort"])
    mean = ratio[data["cohort"]] * (1 - pt.exp(-((data["t"] / theta) ** omega)))
    pm.Normal("y", mean, pm.LogNormal("loss_sd", 0, 0.7), observed=data["loss"] / data["premium"])


def theophylline(data: Data) -> None:
    mu, tau = pm.Normal("mu", [0.4, -2.5, -0.7], 0.5), pm.HalfNormal("tau", 0.5, shape=3)
    effects, t = pt.exp(mu + tau * pm.Normal("z", shape=(12, 3))), data["t"]
    ka, ke, volume = (
        pm.Deterministic(name, effects[:, at])[data["subject"]] for at, name in enumerate(("ka", "ke", "V"))
    )
    shape = (pt.exp(-ke * t) - pt.exp(-ka * t)) * ka / (ka - ke)
    pm.Normal("conc", data["dose"] / volume * shape, pm.HalfNormal("sigma", 1), observed=data["conc"])


def horseshoe(data: Data) -> None:
    scale, slab = pm.HalfCauchy("tau", 0.01) * pm.HalfCauchy("local", 1, shape=120), pm.InverseGamma("slab", 2, 8)
    b = _effects("b", scale * pt.sqrt(slab / (slab + scale**2)), 120)
    pm.Normal("y", data["X"] @ b, pm.HalfNormal("sigma", 2), observed=data["y"])


def ordinal(data: Data) -> None:
    cut = pm.Normal("cut", 0, 3, shape=2, transform=pm.distributions.transforms.ordered, initval=np.array([-1.0, 1.0]))
    pm.OrderedLogistic("y", data["X"] @ pm.Normal("b", shape=2), cut, compute_p=False, observed=data["y"])


def zero_inflated(data: Data) -> None:
    mean, logit = pt.exp(data["X"] @ pm.Normal("b", shape=3)), data["X"][:, :2] @ pm.Normal("g", shape=2)
    pm.ZeroInflatedNegativeBinomial("y", pt.sigmoid(-logit), mean, pm.Gamma("phi", 2, 0.5), observed=data["art"])


def _line(data: Data) -> Any:
    return pm.Normal("a", 0, 2) + data["X"] @ pm.Normal("b", shape=data["X"].shape[1])


def probit(data: Data) -> None:
    pm.Potential("y", pt.log(pt.erfc((1 - 2 * data["y"]) / np.sqrt(2) * _line(data))))


def beta_regression(data: Data) -> None:
    pm.Beta("y", mu=pt.sigmoid(_line(data)), nu=pm.Gamma("phi", 2, 0.1), observed=data["y"])


def wide_logistic(data: Data) -> None:
    pm.Bernoulli("y", logit_p=_line(data), observed=data["y"])


def measurement_error(data: Data) -> None:
    a, b, m = (pm.Normal(name, 0, 5) for name in "abm")
    truth = pm.Normal("truth", m, pm.HalfNormal("s", 2), shape=len(data["x"]))
    pm.Normal("x", truth, 0.6, observed=data["x"])
    pm.Normal("y", a + b * truth, pm.HalfNormal("sigma", 1), observed=data["y"])


def crossed(data: Data) -> None:
    mean = pm.Normal("a", 3, 2) + pm.Normal("b", 0, 1) * data["service"]
    for name, column in (("u", "student"), ("v", "lecturer")):
        mean += _effects(name, pm.HalfNormal(f"s_{column}", 1), data[f"n_{column}"])[data[column]]
    pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=data["y"])
