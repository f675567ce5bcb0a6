import time
import tomllib

import numpy as np
import pytest
from scipy import special, stats

from benchmarks.black_boxes import installed
from examples.slow_distances.slow_distances import distance_modulus
from tests.running_service import QUICK_JOB, ROOT, Command, Service, eventually, has_ended

EXAMPLE, Z = ROOT / "examples/slow_distances", np.linspace(0.1, 1.5, 20)
MODULI = np.random.default_rng(1).normal(distance_modulus(Z, 70, 0.3, -1), 0.1)
DISTANCES = {
    "model": [
        "h ~ uniform(50, 90); matter ~ uniform(0, 1)",
        "mu ~ normal(distance_modulus(z, h, matter, -1), 0.1)",
    ],
    "data": {"z": Z.tolist(), "mu": MODULI.tolist()},
    "seed": 1,
}


@pytest.fixture(scope="module")
def service(network, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    functions = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]["entry-points"]["bayesd.functions"]
    functions |= {name: f"faulty_functions:{name}" for name in ("crashing", "hanging", "positive", "doubled")}
    environment = installed(folder, "slow-distances", functions, EXAMPLE, ROOT / "tests/full") | {"BAYESD_THREADS": "4"}
    with Service(folder, "--workers", "1", environment=environment) as running:
        running.wait_until_ready()
        yield running


def calling(name, **options):
    return {"model": f"a ~ normal(0, 1); y ~ normal({name}(a), 1)", "data": {"y": 0}, "seed": 1, **options}


def test_sampling_evidence_and_a_fit_agree_with_a_grid(service):
    hubbles, matters = np.arange(60.05, 80, 0.1), np.arange(0.005, 1, 0.01)
    moduli = (
        np.array([distance_modulus(Z, 70, it, -1) for it in matters])[:, None] - 5 * np.log10(hubbles / 70)[:, None]
    )
    logs = stats.norm(moduli, 0.1).logpdf(MODULI).sum(axis=-1)
    started = time.monotonic()
    sampled = service.run(DISTANCES)["result"]
    assert time.monotonic() - started < 0.01 * sampled["diagnostics"]["function_calls"], "the calls must overlap"
    matter = sampled["parameters"]["matter"]
    assert sampled["converged"]
    assert abs(matter["mean"] - special.softmax(logs).sum(axis=1) @ matters) < 4 * matter["mcse"]
    evidence = service.run(DISTANCES | {"kind": "evidence"})["result"]
    assert abs(evidence["log_evidence"] - special.logsumexp(logs) - np.log(0.001 / 40)) < 4 * evidence["error"]
    fitted = service.run(DISTANCES | {"kind": "fit", "method": "ml"})["result"]
    assert fitted["valid"] and fitted["log_likelihood"] == pytest.approx(logs.max(), abs=0.02)
    assert fitted["parameters"]["matter"]["error"] == pytest.approx(matter["sd"], rel=0.1)


def test_only_workers_call_it(client):
    problem = {name: DISTANCES[name] for name in ("model", "data")}
    assert client.post("/v1/check", json=problem).status_code == 200
    refusal = client.post("/v1/fit", json=problem)
    assert refusal.status_code == 422 and "only in workers" in refusal.text


def test_where_it_raises_the_density_is_zero(service):
    result = service.run(calling("positive"))["result"]
    assert result["converged"] and result["diagnostics"]["failed_calls"] and "it is negative" in str(result["warnings"])
    assert abs(result["parameters"]["a"]["mean"] - np.pi**-0.5) < 4 * result["parameters"]["a"]["mcse"]


def test_with_derivatives_many_parameters_are_sampled(service):
    result = service.run(
        {"model": "a[70] ~ normal(0, 1); y ~ normal(doubled(a), 1)", "data": {"y": [5] * 70}, "seed": 1}
    )["result"]
    assert result["converged"] and np.mean([it["mean"] for it in result["parameters"].values()]) == pytest.approx(
        2, abs=0.01
    )


def test_a_crash_or_a_hang_ends_that_job_alone(service, client):
    assert "crashed" in str(service.finish(service.submit(calling("crashing")))["error"])
    assert "Time ran out" in str(service.finish(service.submit(calling("hanging", max_seconds=1)))["error"])
    service.wait_until_running(job := service.submit(calling("hanging")))
    callers = eventually(lambda: [child for process in service.forked_processes() for child in process.children()])
    client.post(f"/v1/jobs/{job['id']}/cancel").raise_for_status()
    assert service.finish(job)["status"] == "cancelled"
    eventually(lambda: all(map(has_ended, callers)))
    service.run(QUICK_JOB)


def test_a_missing_package_stops_the_start(tmp_path):
    command = Command(tmp_path, ["bayesd", "serve", "--port", "0"], {"BAYESD_PLUGINS": "absent"})
    assert command.process.wait(60) == 1 and "`absent`" in command.output
