"""The models in NumPyro. Work on data alone is done once, in NumPy."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import factor, sample
from numpyro.distributions import constraints

from benchmarks.samplers.data import group_index, lags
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
