"""The same predictions by a jitted NumPyro `Predictive` behind FastAPI, from the same draws, on an inherited socket.

Its summaries are NumPyro's own. They lack the mode and the tail ESS, and are not rank-normalised, so it does less.
"""

import socket
import sys
from pathlib import Path

import jax
import numpy as np
import numpyro
import uvicorn
from fastapi import FastAPI, Response
from numpyro import diagnostics, distributions
from numpyro.infer import Predictive
from pydantic import BaseModel
from pydantic_core import to_json

from benchmarks.serving.vectorised import Posterior

numpyro.enable_x64()


class Rows(BaseModel):
    data: dict[str, list[float | str]]


def _given(name: str, *shape: int) -> jax.Array:
    return numpyro.sample(name, distributions.Normal().expand(shape))


def logistic(design, store):
    eta = design @ _given("b", design.shape[1]) + _given("a", 1)[store]
    numpyro.deterministic("expected", jax.nn.sigmoid(eta))
    numpyro.sample("y", distributions.Bernoulli(logits=eta))


def spline(design):
    mean = numpyro.deterministic("expected", design @ _given("b", design.shape[1]))
    numpyro.sample("y", distributions.Normal(mean, _given("sigma")))


def forecast(last, store):
    mean = numpyro.deterministic("expected", _given("a", 1)[store] + _given("phi") * last)
    numpyro.sample("y", distributions.Normal(mean, _given("sigma")))


def _summary(draws: np.ndarray) -> dict:
    by_chain = draws.reshape(4, -1)
    low, median, high = np.quantile(draws, [0.025, 0.5, 0.975])
    ess, sd = diagnostics.effective_sample_size(by_chain), draws.std(ddof=1)
    numbers = {"mean": draws.mean(), "sd": sd, "median": median, "mcse": sd / np.sqrt(ess), "ess_bulk": ess}
    numbers["r_hat"] = diagnostics.split_gelman_rubin(by_chain)
    ranges = {"interval": [float(low), float(high)], "hdi": [diagnostics.hpdi(draws, 0.95).tolist()]}
    return {name: float(number) for name, number in numbers.items()} | ranges


def _route(posterior: Posterior):
    model, samples = globals()[posterior.name], jax.device_put(posterior.draws)

    @jax.jit
    def predict(seed, samples, *inputs):
        return Predictive(model, samples, return_sites=["expected", "y"], parallel=True)(jax.random.key(seed), *inputs)

    async def route(rows: Rows) -> Response:
        inputs = posterior.inputs({name: np.array(cells) for name, cells in rows.data.items()})
        found = predict(np.random.randint(2**31), samples, *inputs)
        answer = {
            field: {f"y[{row}]": _summary(draws) for row, draws in enumerate(np.asarray(found[site], float).T)}
            for field, site in (("expected", "expected"), ("observations", "y"))
        }
        return Response(to_json(answer, inf_nan_mode="null"), media_type="application/json")

    return route


if __name__ == "__main__":
    descriptor, *files = sys.argv[1:]
    app = FastAPI(openapi_url=None)
    for file in map(Path, files):
        app.post(f"/{file.stem}")(_route(Posterior(file)))
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([socket.socket(fileno=int(descriptor))])
