"""The models in NumPyro. Work on data alone is done once, in NumPy."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.experimental.ode import odeint
from numpyro import deterministic, factor, sample
from numpyro.distributions import constraints

from benchmarks.samplers.data import ELECTION_GROUPS, ELECTION_SCALES, group_index, lags
from benchmarks.samplers.generators import Data


def eight_schools(data: Data) -> None:
    mu = sample("mu", dist.Normal(0, 5))
    tau = sample("tau", dist.HalfCauchy(5))
    z = sample("z", dist.Normal(0, 1).expand([data["J"]]))
    sample("y", dist.Normal(mu + tau * z, data["sigma"]), obs=data["y"])


def kidiq(data: Data) -> None:
    beta = sample("beta", dist.ImproperUniform(constraints.real, (), (2,)))
    sigma = sample("sigma", dist.HalfCauchy(2.5))
    sample("kid_score", dist.Normal(beta[0] + beta[1] * data["mom_iq"], sigma), obs=data["kid_score"])


def sblrc(data: Data) -> None:
    beta = sample("beta", dist.Normal(0, 10).expand([data["D"]]))
    sigma = sample("sigma", dist.HalfNormal(10))
    sample("y", dist.Normal(data["X"] @ beta, sigma), obs=data["y"])


def arK(data: Data) -> None:
    alpha = sample("alpha", dist.Normal(0, 10))
    beta = sample("beta", dist.Normal(0, 10).expand([5]))
    sigma = sample("sigma", dist.HalfCauchy(2.5))
    sample("y", dist.Normal(alpha + lags(data["y"], 5) @ beta, sigma), obs=data["y"][5:])


def wells(data: Data) -> None:
    alpha = sample("alpha", dist.ImproperUniform(constraints.real, (), ()))
    beta = sample("beta", dist.ImproperUniform(constraints.real, (), (2,)))
    logit = alpha + beta[0] * (data["dist"] / 100) + beta[1] * data["arsenic"]
    sample("switched", dist.Bernoulli(logits=logit), obs=data["switched"])


def radon(data: Data) -> None:
    counties, county = group_index(data["county_idx"])
    mu_alpha = sample("mu_alpha", dist.Normal(0, 10))
    beta = sample("beta", dist.Normal(0, 10))
    sigma_alpha = sample("sigma_alpha", dist.HalfNormal(1))
    sigma_y = sample("sigma_y", dist.HalfNormal(1))
    alpha = mu_alpha + sigma_alpha * sample("z", dist.Normal(0, 1).expand([counties]))
    sample("log_radon", dist.Normal(alpha[county] + beta * data["floor_measure"], sigma_y), obs=data["log_radon"])


def diamonds(data: Data) -> None:
    predictors = data["X"][:, 1:]
    b = sample("b", dist.Normal(0, 1).expand([24]))
    intercept = sample("Intercept", dist.StudentT(3, 8, 10))
    sigma = sample("sigma", dist.FoldedDistribution(dist.StudentT(3, 0, 10)))
    sample("Y", dist.Normal(intercept + (predictors - predictors.mean(axis=0)) @ b, sigma), obs=data["Y"])


def low_dim_gauss_mix(data: Data) -> None:
    mu = sample("mu", dist.ImproperUniform(constraints.ordered_vector, (), (2,)))
    factor("mu_prior", dist.Normal(0, 2).log_prob(mu).sum())
    sigma = sample("sigma", dist.HalfNormal(2).expand([2]))
    theta = sample("theta", dist.Beta(5, 5))
    weights = dist.Categorical(jnp.stack([theta, 1 - theta]))
    sample("y", dist.MixtureSameFamily(weights, dist.Normal(mu, sigma)), obs=data["y"])


def gp_regr(data: Data) -> None:
    x, size = data["x"], data["N"]
    rho = sample("rho", dist.Gamma(25, 4))
    alpha = sample("alpha", dist.HalfNormal(2))
    sigma = sample("sigma", dist.HalfNormal(1))
    kernel = alpha**2 * jnp.exp(-0.5 * (x[:, None] - x) ** 2 / rho**2)
    sample("y", dist.MultivariateNormal(np.zeros(size), kernel + sigma * np.eye(size)), obs=data["y"])


def hierarchical_logistic(data: Data) -> None:
    groups, group = group_index(data["group"])
    mu = sample("mu", dist.Normal(0, 2))
    tau = sample("tau", dist.HalfNormal(1))
    alpha = mu + tau * sample("z", dist.Normal(0, 1).expand([groups]))
    beta = sample("beta", dist.Normal(0, 2).expand([4]))
    sample("y", dist.Bernoulli(logits=alpha[group] + data["X"] @ beta), obs=data["y"])


def primer(data: Data) -> None:
    groups, group = group_index(data["group"])
    a = sample("a", dist.Normal(0, sample("tau", dist.HalfCauchy(1))).expand([groups]))
    b = sample("b", dist.Normal(0, 1).expand([2]))
    sample("y", dist.Normal(a[group] + data["X"] @ b, sample("sigma", dist.HalfNormal(1))), obs=data["y"])


def _recurrence(slope: Any, terms: Any) -> Any:
    return jax.lax.scan(lambda earlier, term: (term + slope * earlier,) * 2, 0.0, terms)[1]


def arma(data: Data) -> None:
    mu, sigma = sample("mu", dist.Normal(0, 10)), sample("sigma", dist.HalfCauchy(2.5))
    phi, theta = sample("phi", dist.Normal(0, 2)), sample("theta", dist.Normal(0, 2))
    errors = _recurrence(-theta, data["y"] - mu - phi * jnp.append(mu, data["y"][:-1]))
    factor("y", dist.Normal(0, sigma).log_prob(errors).sum())


def garch(data: Data) -> None:
    mu = sample("mu", dist.ImproperUniform(constraints.real, (), ()))
    alpha0 = sample("alpha0", dist.ImproperUniform(constraints.positive, (), ()))
    alpha1 = sample("alpha1", dist.Beta(1, 2))
    beta1 = deterministic("beta1", (1 - alpha1) * sample("share", dist.Uniform(0, 1)))
    variance = _recurrence(beta1, jnp.append(data["sigma1"] ** 2, alpha0 + alpha1 * (data["y"][:-1] - mu) ** 2))
    sample("y", dist.Normal(mu, jnp.sqrt(variance)), obs=data["y"])


def nile(data: Data) -> None:
    sigma, drift = sample("sigma", dist.HalfNormal(200)), sample("drift", dist.HalfNormal(100))
    z = sample("z", dist.Normal(0, 1).expand([len(data["y"])]))
    level = deterministic("level", 1000 + jnp.cumsum(jnp.append(500 * z[0], drift * z[1:])))
    sample("y", dist.Normal(level, sigma), obs=data["y"])


def stochastic_volatility(data: Data) -> None:
    mu, phi = sample("mu", dist.Normal(0, 5)), sample("phi", dist.Beta(20, 1.5))
    steps = sample("tau", dist.HalfNormal(1)) * sample("z", dist.Normal(0, 1).expand([len(data["y"])]))
    h = deterministic("h", mu + _recurrence(phi, steps.at[0].divide(jnp.sqrt(1 - phi**2))))
    sample("y", dist.Normal(0, jnp.exp(h / 2)), obs=data["y"])


def lynx_hare(data: Data) -> None:
    def rates(u: Any, _t: Any, alpha: Any, gamma: Any, beta: Any, delta: Any) -> Any:
        return jnp.stack([(alpha - beta * u[1]) * u[0], (delta * u[0] - gamma) * u[1]])

    priors = {"alpha": (1, 0.5), "gamma": (1, 0.5), "beta": (0.05, 0.05), "delta": (0.05, 0.05)}
    constants = [sample(name, dist.TruncatedNormal(*prior, low=0)) for name, prior in priors.items()]
    start = sample("start", dist.LogNormal(np.log(10), 1).expand([2]))
    sigma = sample("sigma", dist.LogNormal(-1, 1).expand([2]))
    u = odeint(rates, start, jnp.asarray(data["t"], float), *constants, rtol=1e-6, atol=1e-5, mxstep=1000)
    sample("y", dist.LogNormal(jnp.log(u), sigma), obs=np.column_stack([data["hare"], data["lynx"]]))


def theophylline_ode(data: Data) -> None:
    def blood(times: Any, dose: Any, ka: Any, ke: Any) -> Any:
        def rates(u: Any, _t: Any, ka: Any, ke: Any) -> Any:
            return jnp.stack([-ka * u[0], ka * u[0] - ke * u[1]])

        return odeint(rates, jnp.array([dose, 0]), jnp.append(0, times), ka, ke, rtol=1e-6, atol=1e-5, mxstep=1000)[
            1:, 1
        ]

    mu = sample("mu", dist.Normal(np.array([0.4, -2.5, -0.7]), 0.5))
    tau, sigma = sample("tau", dist.HalfNormal(0.5).expand([3])), sample("sigma", dist.HalfNormal(1))
    effects = jnp.exp(mu + tau * sample("z", dist.Normal(0, 1).expand([12, 3])))
    ka, ke, volume = (deterministic(name, own) for name, own in zip(("ka", "ke", "V"), effects.T, strict=True))
    amounts = jax.vmap(blood)(data["t"].reshape(12, 10), data["dose"][::10], ka, ke)
    sample("conc", dist.Normal(amounts / volume[:, None], sigma), obs=data["conc"].reshape(12, 10))


def _effects(name: str, scale: Any, count: int) -> Any:
    return deterministic(name, scale * sample(f"z_{name}", dist.Normal(0, 1).expand([count])))


def election(data: Data) -> None:
    scaled = sample("scaled", dist.ImproperUniform(constraints.real, (), (5,)))
    slopes = scaled[1:] / data["spread"]
    beta = deterministic("beta", jnp.append(scaled[0] - slopes @ data["centre"], slopes))
    factor("prior", dist.Normal(0, 100).log_prob(beta).sum())
    logit = scaled[0] + data["X"] @ scaled[1:]
    for name, column in ELECTION_GROUPS.items():
        logit += _effects(name, sample(ELECTION_SCALES[name], dist.HalfNormal(1)), data[f"n_{column}"])[data[column]]
    sample("y", dist.Bernoulli(logits=logit), obs=data["y"])


def item_response(data: Data) -> None:
    of_theta, of_a, of_b = (sample(f"sigma_{name}", dist.HalfCauchy(2)) for name in ("theta", "a", "b"))
    theta, a = _effects("theta", of_theta, data["J"]), deterministic("a", jnp.exp(_effects("log_a", of_a, data["I"])))
    b = sample("b", dist.Normal(sample("mu_b", dist.Normal(0, 5)), of_b).expand([data["I"]]))
    sample("y", dist.Bernoulli(logits=a[:, None] * (theta - b[:, None])), obs=data["y"])


def loss_curves(data: Data) -> None:
    omega, theta, spread = (sample(name, dist.LogNormal(0, 0.5)) for name in ("omega", "theta", "sd_LR"))
    ratio = sample("LR", dist.LogNormal(sample("mu_LR", dist.Normal(0, 0.5)), spread).expand([data["n_cohort"]]))
    mean = ratio[data["cohort"]] * (1 - jnp.exp(-((data["t"] / theta) ** omega)))
    sample("y", dist.Normal(mean, sample("loss_sd", dist.LogNormal(0, 0.7))), obs=data["loss"] / data["premium"])


def theophylline(data: Data) -> None:
    mu = sample("mu", dist.Normal(np.array([0.4, -2.5, -0.7]), 0.5))
    tau, sigma = sample("tau", dist.HalfNormal(0.5).expand([3])), sample("sigma", dist.HalfNormal(1))
    effects = jnp.exp(mu + tau * sample("z", dist.Normal(0, 1).expand([12, 3])))
    names, t = ("ka", "ke", "V"), data["t"]
    ka, ke, volume = (deterministic(name, own)[data["subject"]] for name, own in zip(names, effects.T, strict=True))
    shape = (jnp.exp(-ke * t) - jnp.exp(-ka * t)) * ka / (ka - ke)
    sample("conc", dist.Normal(data["dose"] / volume * shape, sigma), obs=data["conc"])


def horseshoe(data: Data) -> None:
    scale = sample("tau", dist.HalfCauchy(0.01)) * sample("local", dist.HalfCauchy(1).expand([120]))
    slab = sample("slab", dist.InverseGamma(2, 8))
    b = _effects("b", scale * jnp.sqrt(slab / (slab + scale**2)), 120)
    sample("y", dist.Normal(data["X"] @ b, sample("sigma", dist.HalfNormal(2))), obs=data["y"])


def ordinal(data: Data) -> None:
    b, cut = (
        sample("b", dist.Normal(0, 1).expand([2])),
        sample("cut", dist.ImproperUniform(constraints.ordered_vector, (), (2,))),
    )
    factor("prior", dist.Normal(0, 3).log_prob(cut).sum())
    sample("y", dist.OrderedLogistic(data["X"] @ b, cut), obs=data["y"])


def zero_inflated(data: Data) -> None:
    b, g = sample("b", dist.Normal(0, 1).expand([3])), sample("g", dist.Normal(0, 1).expand([2]))
    counts = dist.NegativeBinomial2(jnp.exp(data["X"] @ b), sample("phi", dist.Gamma(2, 0.5)))
    sample("y", dist.ZeroInflatedDistribution(counts, gate_logits=data["X"][:, :2] @ g), obs=data["art"])


def _line(data: Data) -> Any:
    return sample("a", dist.Normal(0, 2)) + data["X"] @ sample("b", dist.Normal(0, 1).expand([data["X"].shape[1]]))


def probit(data: Data) -> None:
    factor("y", jnp.log(jax.scipy.special.ndtr((2 * data["y"] - 1) * _line(data))).sum())


def beta_regression(data: Data) -> None:
    sample("y", dist.BetaProportion(jax.nn.sigmoid(_line(data)), sample("phi", dist.Gamma(2, 0.1))), obs=data["y"])


def wide_logistic(data: Data) -> None:
    sample("y", dist.Bernoulli(logits=_line(data)), obs=data["y"])


def measurement_error(data: Data) -> None:
    a, b, m = (sample(name, dist.Normal(0, 5)) for name in "abm")
    truth = sample("truth", dist.Normal(m, sample("s", dist.HalfNormal(2))).expand([len(data["x"])]))
    sample("x", dist.Normal(truth, 0.6), obs=data["x"])
    sample("y", dist.Normal(a + b * truth, sample("sigma", dist.HalfNormal(1))), obs=data["y"])


def crossed(data: Data) -> None:
    mean = sample("a", dist.Normal(3, 2)) + sample("b", dist.Normal(0, 1)) * data["service"]
    for name, column in (("u", "student"), ("v", "lecturer")):
        mean += _effects(name, sample(f"s_{column}", dist.HalfNormal(1)), data[f"n_{column}"])[data[column]]
    sample("y", dist.Normal(mean, sample("sigma", dist.HalfNormal(2))), obs=data["y"])
