"""bayesd, as a client sees it."""

import json
import tempfile
from collections.abc import Callable
from time import perf_counter
from typing import Any

import httpx
import numpy as np
import xarray

from benchmarks.samplers.generators import Data
from benchmarks.samplers.models import MODELS
from benchmarks.samplers.run import CHAINS, DRAWS, Run

WAIT = {"wait": 30}


def prepare(model: str, data: Data, *, client: httpx.Client) -> Callable[[int], Run]:
    problem = {
        "kind": "mcmc",
        "model": MODELS[model].text,
        "data": {name: np.asarray(values).tolist() for name, values in data.items()},
    }
    first_compile: float | None = None

    def run_as_new(request: dict[str, Any]) -> tuple[dict[str, Any], float]:
        nonlocal first_compile
        job, seconds = _run_job(client, request)
        compile_seconds = job["result"]["timings"]["compile"]
        if first_compile is None:
            first_compile = compile_seconds
        # Like the peers', every run is charged the first compilation, so no cache in the service can help.
        return job, seconds - compile_seconds + first_compile

    def sample(seed: int) -> Run:
        job, seconds = run_as_new({**problem, "seed": seed, "chains": CHAINS, "draws": DRAWS})
        default_job, default_seconds = run_as_new({**problem, "seed": seed})
        result, default = job["result"], default_job["result"]
        if result["stop_reason"] == "max_seconds":
            raise RuntimeError("the job ran out of time before it had all its draws")
        return Run(
            draws=_download_draws(client, job["id"]),
            compile_seconds=result["timings"]["compile"],
            sampling_seconds=result["timings"]["warmup"] + result["timings"]["sampling"],
            new_model_seconds=seconds,
            divergences=result["diagnostics"]["divergences"],
            details={
                "timings": result["timings"],
                "versions": result["versions"],
                "default_seconds": default_seconds,
                "default_converged": default["converged"],
                "default_timings": default["timings"],
            },
        )

    return sample


def _run_job(client: httpx.Client, request: dict[str, Any]) -> tuple[dict[str, Any], float]:
    """Return the finished job and the seconds from POST to result."""
    body = json.dumps(request).encode()
    start = perf_counter()
    job = _checked(
        client.post("/v1/jobs", params=WAIT, content=body, headers={"content-type": "application/json"})
    ).json()
    while job["status"] in ("queued", "running"):
        job = _checked(client.get(f"/v1/jobs/{job['id']}", params=WAIT)).json()
    seconds = perf_counter() - start
    if job["status"] != "succeeded":
        raise RuntimeError(f"job {job['status']}: {job['error']}")
    return job, seconds


def _download_draws(client: httpx.Client, job_id: str) -> dict[str, np.ndarray]:
    with tempfile.NamedTemporaryFile(suffix=".nc") as file:
        file.write(_checked(client.get(f"/v1/jobs/{job_id}/draws", params={"format": "netcdf"})).content)
        file.flush()
        posterior = xarray.load_dataset(file.name, group="posterior", engine="h5netcdf")
    return {str(name): values.to_numpy() for name, values in posterior.items()}


def _checked(response: httpx.Response) -> httpx.Response:
    if response.is_error:
        raise RuntimeError(f"HTTP {response.status_code}: {response.text[:500]}")
    return response
