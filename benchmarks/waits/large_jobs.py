"""Jobs with many rows, many groups or a large covariance. Each is timed from the client's call to the result."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas
from bayesd_client import Client
from scipy import integrate

from benchmarks.samplers import generators
from benchmarks.samplers.models import MODELS

SUPERNOVAE = [
    "Om ~ uniform(0, 1); w ~ uniform(-3, 0); M ~ normal(24, 2)",
    "E(t) = sqrt(Om * (1 + t)^3 + (1 - Om) * (1 + t)^(3 * (1 + w + wa)) * exp(-3 * wa * t / (1 + t)))",
    "m ~ multi_normal(5 * log10((1 + z) * integrate(1 / E(t), t, 0, z)) + M + step * is_massive, C)",
]


def supernovae(fourth: str, client: Client, rows: int = 1600, offset: str = "") -> Callable[[], object]:
    rng = np.random.default_rng(0)
    z = rng.lognormal(-1.6, 1, rows).clip(0.01, 2.3)
    distances = np.array([integrate.quad(lambda t: (0.3 * (1 + t) ** 3 + 0.7) ** -0.5, 0, end)[0] for end in z])
    systematics = rng.normal(0, 0.01, (rows, 40))
    covariance = systematics @ systematics.T + np.diag(rng.uniform(0.1, 0.2, rows) ** 2)
    m = rng.multivariate_normal(5 * np.log10((1 + z) * distances) + 24, covariance, method="cholesky")
    data = {"z": z, "m": m, "C": covariance, "is_massive": rng.integers(0, 2, rows)}
    return partial(client.sample, [line.replace("+ M", f"+ M{offset}") for line in (fourth, *SUPERNOVAE)], data, seed=1)


def regression(family: str, rows: int, client: Client) -> Callable[[], object]:
    rng = np.random.default_rng(0)
    table = pandas.DataFrame(rng.normal(size=(rows, 2)), columns=["a", "b"]).assign(
        g=rng.integers(0, 200, rows, np.int16)
    )
    eta = 0.5 + 0.3 * table.a - 0.2 * table.b + rng.normal(0, 0.4, 200)[table.g]
    table["y"] = rng.normal(eta) if family == "normal" else rng.poisson(np.exp(eta) * rng.gamma(3, 1 / 3, rows))
    return lambda: client.regress("y ~ a + b + (1 | g)", client.upload(table), family=family, seed=1)


def crossed(client: Client) -> Callable[[], object]:
    return partial(client.sample, list(MODELS["crossed"].text), generators.crossed(np.random.default_rng(0)), seed=1)


LARGE_JOBS = {
    "1,600 supernovae under a dense covariance, with a host step": partial(supernovae, "step ~ normal(0, 1); wa = 0"),
    "the same supernovae, with a changing w": partial(supernovae, "wa ~ normal(0, 1); step = 0"),
    "the same supernovae, with a free H0 that only the prior tells from M": partial(
        supernovae, "H0 ~ uniform(50, 100); wa = 0; step = 0", offset=" - 5 * log10(H0 / 70)"
    ),
    "negative binomial with 200 groups, 300,000 rows": partial(regression, "negative_binomial", 300_000),
    "normal with 200 groups, 2,000,000 rows": partial(regression, "normal", 2_000_000),
    "4,100 crossed effects, 73,000 rows": crossed,
}
