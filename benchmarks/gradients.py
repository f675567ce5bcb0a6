"""The time of a gradient: by function, by columns, on threads, along a series, and for a Gaussian process."""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg

from bayesd.compiler.language.lowering import build_model
from bayesd.compiler.native.function import CompiledFunction
from bayesd.core.problem import Problem
from bayesd.entry_points.mcmc import run_mcmc
from bayesd.execution.runtime import Runtime
from bayesd.inference.sampling.schema import McmcRequest

ROWS = 100_000
LINE = "b[4] ~ normal(0, 1); eta = b[0] + b[1] * u + b[2] * v + b[3] * w; "
LIKELIHOODS = {
    "logistic": "y ~ bernoulli(logit=eta)",
    "Poisson": "y ~ poisson(exp(eta))",
    **{name: f"y ~ bernoulli(logit={name}(eta))" for name in ("sin", "tanh", "atan", "erf", "expm1", "lgamma")},
    "probit": "y ~ bernoulli(normal_cdf(eta))",
    "beta": "phi ~ gamma(2, 0.1); share ~ beta(phi * inv_logit(eta), phi * (1 - inv_logit(eta)))",
}
GARCH = "a ~ beta(2, 5); b ~ beta(5, 2); s = 0.1 + a * prev(u)^2 + b * prev(s, 1); u ~ normal(0, sqrt(s))"
CURVE = "a ~ lognormal(0, 1); l ~ lognormal(0, 1); s ~ lognormal(0, 1); f ~ gp(x, a, l); y ~ normal(f, s)"


def least_seconds(work: Callable[[], Any]) -> float:
    times: list[float] = []
    while len(times) < 5 or sum(times) < 0.2:
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    return min(times)


def timed(text: str, data: dict[str, np.ndarray], repeats: int = 8) -> tuple[float, float, float]:
    """Give the seconds of a gradient and of compiling, and the megabytes of scratch."""
    started, model = time.process_time(), build_model(Problem(model=text, data=data))
    density, x = model.log_density, model.unconstrained
    compiled = CompiledFunction.with_gradient(x, density, "native")
    compiling, points = time.process_time() - started, np.full((repeats + 1, x.size), 0.1)
    many, one = (least_seconds(partial(compiled.at_rows, own, np.zeros(1, np.int64))) for own in (points, points[:1]))
    return (many - one) / repeats, compiling, compiled.new_scratch().nbytes / 1e6


def closed_form(distances: np.ndarray, y: np.ndarray) -> list[float]:
    kernel = np.exp(distances * -0.5)
    factor = linalg.lapack.dpotrf(kernel + np.eye(len(y)), lower=True, overwrite_a=True)[0]
    weights, half = linalg.cho_solve((factor, True), y, check_finite=False), linalg.lapack.dpotri(factor, lower=True)[0]
    slopes = np.outer(weights, weights) - half - np.tril(half, -1).T
    return [np.vdot(slopes, kernel), np.vdot(slopes, kernel * distances), np.trace(slopes)]


def by_function(rng: np.random.Generator) -> None:
    data = dict(zip("uvw", rng.normal(size=(3, ROWS)), strict=True))
    data |= {"y": 1.0 * rng.integers(0, 2, ROWS), "share": rng.beta(2, 2, ROWS)}
    seconds = {name: timed(LINE + text, data)[0] for name, text in LIKELIHOODS.items()}
    for name, second in seconds.items():
        print(f"| {name} | {1e6 * second:.0f} µs | {second / seconds['logistic']:.1f} times the logistic |")


def by_columns(rng: np.random.Generator) -> None:
    for count in (8, 9, 25, 100):
        data = {"X": rng.normal(size=(ROWS, count)), "y": 1.0 * rng.integers(0, 2, ROWS)}
        own = timed(f"b[{count}] ~ normal(0, 1); y ~ bernoulli(logit=X @ b)", data)[0]
        one_pass = least_seconds(partial(np.dot, data["X"], np.ones(count)))
        print(f"| {count} columns | {1e6 * own:.0f} µs | {own / one_pass:.1f} times one product by BLAS |")


def by_threads(rng: np.random.Generator) -> None:
    data = dict(zip("uvw", rng.normal(size=(3, ROWS)), strict=True)) | {"y": 1.0 * rng.integers(0, 2, ROWS)}
    request = McmcRequest(model=LINE + LIKELIHOODS["probit"], data=data, chains=1, draws=2000, seed=1)
    one, two = (min(run_mcmc(request, Runtime(threads=n))[0].timings.sampling for _ in range(3)) for n in (1, 2))
    print(f"| one chain of the probit, on two threads | {two:.2f} s | {one / two:.2f} times as fast as on one |")


def by_rows(rng: np.random.Generator) -> None:
    for rows in (100, 1000, 10_000, 100_000, 1_000_000):
        own, compiling, megabytes = timed(GARCH, {"u": rng.normal(size=rows)}, max(ROWS // rows, 4))
        print(f"| GARCH, {rows:,} rows | {1e6 * own:.1f} µs | {compiling:.2f} s to compile, {megabytes:.1f} MB |")


def by_curve(rng: np.random.Generator) -> None:
    for rows in (100, 300, 1000, 2000):
        x, y = rng.uniform(0, 10, rows), rng.normal(size=rows)
        own, _, megabytes = timed(CURVE, {"x": x, "y": y}, 2)
        ratio = own / least_seconds(partial(closed_form, (x[:, None] - x) ** 2, y))
        print(f"| curve, {rows:,} rows | {1e6 * own:.0f} µs | {ratio:.2f} times the closed form, {megabytes:.1f} MB |")


def main() -> None:
    tables = {
        "functions": by_function,
        "columns": by_columns,
        "threads": by_threads,
        "series": by_rows,
        "curves": by_curve,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    for name in parser.parse_args().tables:
        tables[name](np.random.default_rng(0))


if __name__ == "__main__":
    main()
