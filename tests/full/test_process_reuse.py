"""A job's process goes on to the next job, and no job suffers for that."""

import pytest

from tests.running_service import ENDLESS_JOB, QUICK_JOB, Service, eventually, has_ended


@pytest.fixture(scope="module")
def lone(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("reuse"), "--workers", "1") as service:
        yield service


def run_in_one_attempt(service, request=QUICK_JOB):
    job = service.run(request)
    assert job["attempts"] == 1
    (process,) = service.forked_processes()
    return job["result"]["parameters"], process


def test_small_jobs_share_a_process_and_nothing_else(lone):
    first, other, again = (run_in_one_attempt(lone, QUICK_JOB | {"seed": seed}) for seed in (1, 2, 1))
    assert first == again
    assert first[0] != other[0]


def test_a_process_that_dies_while_it_waits_costs_the_next_job_no_attempt(lone):
    expected, process = run_in_one_attempt(lone)
    process.kill()
    eventually(lambda: has_ended(process))
    assert run_in_one_attempt(lone)[0] == expected


def test_a_cancelled_job_takes_its_process_along(lone):
    _, process = run_in_one_attempt(lone)
    lone.wait_until_running(job := lone.submit(ENDLESS_JOB))
    assert lone.job_processes() == [process]
    lone.client.post(job["links"]["cancel"])
    eventually(lambda: has_ended(process))
    assert run_in_one_attempt(lone)[1] != process


def test_a_large_job_gives_its_memory_back(lone):
    _, process = run_in_one_attempt(lone)
    lone.run({"model": "x[2000] ~ normal(0, 1)", "draws": 3000, "seed": 1})
    eventually(lambda: has_ended(process))
