"""Calls of an operator's function, beside Cobaya, emcee and dynesty: `peers/bin/python -m benchmarks.function_calls`.

Cobaya and emcee start at the maximum, which costs them nothing here. Their counts, and dynesty's, are scaled from one
long run to the target. Ours are those of whole jobs, which start from the prior.
"""

import argparse
import tempfile
from pathlib import Path

import arviz
import cobaya
import dynesty
import emcee
import httpx
import numpy as np
from scipy import optimize

from benchmarks import black_boxes
from benchmarks.black_boxes import NOISE, ROWS, WIDTH
from benchmarks.evidence import print_head, print_row
from benchmarks.server import add_server_options, running_server

ESS, ERROR, BURN_IN = 1000, 0.05, 0.2


def with_cobaya(log_likelihood, best: np.ndarray, seed: int) -> float:
    names, calls = [f"p{at}" for at in range(len(best))], []

    def counted(**values):
        calls.append(1)
        return log_likelihood(np.array([values[name] for name in names]))

    prior = {"min": -WIDTH, "max": WIDTH}
    info = {
        "likelihood": {"box": {"external": counted, "input_params": names}},
        "params": {name: {"prior": prior, "ref": at, "proposal": 0.05} for name, at in zip(names, best, strict=True)},
        "sampler": {"mcmc": {"max_samples": 1000 * len(best), "Rminus1_stop": 0, "seed": seed}},
        "debug": 40,
    }
    sample = cobaya.run(info)[1].products()["sample"].data
    steps = np.repeat(sample[names].to_numpy(), sample["weight"].to_numpy(int), axis=0)
    return len(calls) * ESS / min(arviz.ess(column[None]) for column in steps[int(BURN_IN * len(steps)) :].T)


def with_emcee(log_likelihood, best: np.ndarray, seed: int) -> float:
    walkers, steps, calls = 4 * len(best), 400 * len(best), []

    def log_density(theta):
        return -np.inf if np.abs(theta).max() > WIDTH else calls.append(1) or log_likelihood(theta)

    np.random.seed(seed)
    sampler = emcee.EnsembleSampler(walkers, len(best), log_density)
    sampler.run_mcmc(best + np.random.default_rng(seed).normal(0, 0.01, (walkers, len(best))), steps)
    longest = sampler.get_autocorr_time(discard=int(BURN_IN * steps), tol=0).max()
    return len(calls) * ESS / (walkers * steps * (1 - BURN_IN) / longest)


def with_dynesty(log_likelihood, size: int, seed: int) -> tuple[float, float, float]:
    sampler = dynesty.NestedSampler(
        log_likelihood, lambda cube: WIDTH * (2 * cube - 1), size, nlive=150, rstate=np.random.default_rng(seed)
    )
    sampler.run_nested(print_progress=False)
    error = sampler.results.logzerr[-1]
    return sampler.ncall * (error / ERROR) ** 2, sampler.results.logz[-1], error


def compare(client, name: str, size: int, seed: int) -> None:
    function = getattr(black_boxes, name)
    y = black_boxes.observed(function, size)

    def log_likelihood(theta):
        return -np.square((y - function(theta)) / NOISE).sum() / 2 - ROWS * np.log(2 * np.pi * NOISE**2) / 2

    def ours(mean=f"{name}(theta)", **options):
        model = [f"theta[{size}] ~ uniform(-{WIDTH}, {WIDTH})", f"y ~ normal({mean}, {NOISE})"]
        data = {"y": y.tolist(), "mixing": black_boxes.mixing(size).tolist()}
        request = {"model": model, "data": data, "seed": seed, **options}
        result = client.post("/v1/jobs?wait=300", json=request, timeout=310).raise_for_status().json()["result"]
        assert result["converged"], result["warnings"]
        return result

    sampled, evidence = ours(target_ess=ESS), ours(kind="evidence", target_error=ERROR)
    best = optimize.least_squares(lambda theta: y - function(theta), np.zeros(size), bounds=(-2.9, 2.9)).x
    peers = with_cobaya(log_likelihood, best, seed), with_emcee(log_likelihood, best, seed)
    nested, log_evidence, error = with_dynesty(log_likelihood, size, seed)
    counts = sampled["diagnostics"]["function_calls"], *peers, evidence["diagnostics"]["function_calls"], nested
    bend = f" + mixing[:, {size - 1}] * theta[0]^2" * (name == "curved")
    written_out = ours(f"tanh(mixing @ theta{bend})", kind="evidence", target_error=0.1)
    estimates = [*((it["log_evidence"], it["error"]) for it in (evidence, written_out)), (log_evidence, error)]
    print_row(name, size, *(f"{count:,.0f}" for count in counts), *("{:.2f} ± {:.2f}".format(*it) for it in estimates))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_server_options(parser)
    parser.add_argument("--seed", type=int, default=1)
    options, names = parser.parse_args(), ("saturating", "curved")
    with tempfile.TemporaryDirectory() as folder:
        entry_points = {name: f"benchmarks.black_boxes:{name}" for name in names}
        env = black_boxes.installed(Path(folder), "black-boxes", entry_points, Path(__file__).parents[1])
        with running_server(options.bayesd, url=options.url, env=env) as url:
            client = httpx.Client(base_url=url, trust_env=False)
            print_head(
                "problem", "size", "bayesd", "Cobaya", "emcee", "bayesd", "dynesty", "ln Z", "written out", "dynesty"
            )
            for name in names:
                for size in (6, 20):
                    compare(client, name, size, options.seed)


if __name__ == "__main__":
    main()
