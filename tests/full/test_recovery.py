import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import psutil
import pytest

from jobs.checkpoints import Interrupted, StoredCheckpoints
from jobs.records import Attempt
from jobs.store import Store
from tests.running_service import ENDLESS_JOB, QUICK_JOB, Service, eventually, has_ended

# A set warm-up rules out another try, at which the progress would fall as if the job had not resumed.
LONG_JOB = QUICK_JOB | {"warmup": 200, "draws": 500, "thin": 8000}
RESULT_FILES = ["attempt-{}/draws.nc", "attempt-{}/model.zip", "attempt-{}/result.json", "request.json"]


@pytest.fixture(scope="module")
def lone(tmp_path_factory):
    """A service with one worker, which these tests may harm."""
    settings = {"CHECKPOINT_SECONDS": "0.05", "MAX_STORE_WAIT_SECONDS": "2", "MAX_WORKER_MEMORY_MB": "450"}
    environment = {f"BAYESD_{name}": value for name, value in settings.items()}
    with Service(tmp_path_factory.mktemp("lone"), "--workers", "1", environment=environment) as running:
        running.wait_until_ready()
        yield running


@pytest.fixture(scope="module")
def unbroken_draws(lone):
    return draws_of(lone, lone.run(LONG_JOB))


def draws_of(service, job):
    return service.client.get(job["links"]["draws"], params={"format": "csv"}).raise_for_status().content


def well_under_way(service):
    job = service.submit(LONG_JOB)
    eventually(lambda: service.read(job)["progress"]["fraction"] > 0.35)
    checkpoint = service.folder / "bayesd-data" / "store" / "jobs" / job["id"] / "checkpoints" / "1"
    checkpoint.unlink(missing_ok=True)
    eventually(checkpoint.exists)
    return job


def assert_resumes(service, job, unbroken_draws):
    def second_attempt_sampling():
        state = service.read(job)
        assert state["attempts"] == 2 or state["status"] in ("queued", "running"), state
        return state["attempts"] == 2 and state["progress"]["phase"] in ("sampling", "done") and state

    # From the start, sampling would begin at a tenth.
    assert eventually(second_attempt_sampling)["progress"]["fraction"] > 0.3
    assert service.finish(job)["status"] == "succeeded"
    assert draws_of(service, job) == unbroken_draws
    eventually(lambda: service.files_of(job) == [name.format(2) for name in RESULT_FILES])


@contextmanager
def job_that_cannot_write(service, name, request):
    """A file stands where the job needs a folder, from before it starts until the block ends."""
    ahead, job = service.submit(ENDLESS_JOB), service.submit(request)
    obstacle = service.folder / "bayesd-data" / "store" / "jobs" / job["id"] / name
    obstacle.touch()
    service.client.delete(ahead["links"]["self"])
    yield job
    obstacle.unlink(missing_ok=True)


def test_a_killed_job_resumes_to_the_same_draws(lone, unbroken_draws):
    job = well_under_way(lone)
    (process,) = lone.job_processes()
    process.kill()
    assert_resumes(lone, job, unbroken_draws)


def test_a_result_waits_for_the_store(lone):
    with job_that_cannot_write(lone, "attempt-1", QUICK_JOB) as job:
        lone.wait_for_output(f"Waiting for the store.*{job['id']}")
    finished = lone.finish(job)
    assert (finished["status"], finished["attempts"]) == ("succeeded", 1)


def test_a_store_that_stays_broken_fails_the_job_with_a_plain_reason(lone):
    with job_that_cannot_write(lone, "attempt-1", QUICK_JOB) as job:
        error = lone.finish(job)["error"]
    assert error["code"] == "storage_failed"
    assert str(lone.folder) not in error["message"]


def test_a_job_past_the_memory_limit_fails_once_and_names_it(lone):
    wide = {"model": "x[i] ~ normal(0, 1)", "data": {"i": list(range(5000))}, "chains": 4, "draws": 4000}
    failed = lone.finish(lone.submit(wide))
    assert (failed["status"], failed["attempts"], failed["error"]["code"]) == ("failed", 1, "out_of_memory")
    assert "`max_worker_memory_mb` is 450" in failed["error"]["message"]


def test_cancelling_ends_even_a_process_that_answers_nothing_and_removes_its_checkpoint(lone):
    job = lone.submit(ENDLESS_JOB)
    eventually(lambda: "checkpoints/1" in lone.files_of(job))
    (process,) = lone.job_processes()
    process.suspend()
    lone.client.post(job["links"]["cancel"]).raise_for_status()
    eventually(lambda: has_ended(process) and lone.files_of(job) == ["request.json"])


def test_accepted_jobs_outlive_the_private_redis(lone):
    (redis,) = (child for child in psutil.Process(lone.process.pid).children() if child.name().endswith("-server"))
    running = lone.submit(ENDLESS_JOB)
    lone.wait_until_running(running)
    queued = [lone.submit(QUICK_JOB) for _ in range(3)]
    redis.kill()
    eventually(lambda: has_ended(redis) and lone.client.get(running["links"]["self"]).is_success)
    assert (lone.read(running)["status"], lone.read(running)["attempts"]) == ("running", 1)
    lone.client.delete(running["links"]["self"])
    assert [lone.finish(job)["status"] for job in queued] == ["succeeded"] * 3


def test_slow_checkpoints_are_spaced_out_and_a_failed_one_leaves_the_last(tmp_path):
    now = [0.0]
    checkpoints = StoredCheckpoints(Store(str(tmp_path)), Attempt("job", 1), 5, clock=lambda: now[0])

    def write_slowly(file):
        file.write(b"whole")
        now[0] += 2

    def run_out_of_room(file):
        file.write(b"half")
        raise OSError("No space left on device")

    checkpoints.save(write_slowly)
    now[0] = 39
    assert not checkpoints.is_due()
    now[0] = 43
    assert checkpoints.is_due()
    checkpoints.save(run_out_of_room)
    with checkpoints.open() as file:
        assert file.read() == b"whole"
    checkpoints.stop_at_next()
    assert checkpoints.is_due()
    with pytest.raises(Interrupted):
        checkpoints.save(run_out_of_room)


def test_jobs_in_every_state_survive_a_stop_and_then_a_kill(tmp_path, unbroken_draws):
    only_on_stopping = {"BAYESD_CHECKPOINT_SECONDS": "3600"}
    with Service(tmp_path, "--workers", "1", environment=only_on_stopping) as first, ThreadPoolExecutor(1) as pool:
        finished = first.run(QUICK_JOB)
        draws = draws_of(first, finished)
        stopped, queued = first.submit(LONG_JOB), first.submit(QUICK_JOB)
        waiter = pool.submit(first.finish, queued)
        eventually(lambda: first.read(stopped)["progress"]["fraction"] > 0.35)
        processes = first.descendants()
        assert first.stop(by=signal.SIGTERM) == 0
        assert waiter.result()["status"] == "queued"
        assert "Traceback" not in first.output
        eventually(lambda: all(map(has_ended, processes)))

    with Service(tmp_path, "--workers", "1") as second:
        assert_resumes(second, stopped, unbroken_draws)
        assert second.read(finished) == finished
        assert draws_of(second, finished) == draws
        assert second.finish(queued)["status"] == "succeeded"
        killed, queued = second.submit(LONG_JOB), second.submit(QUICK_JOB)
        second.wait_until_running(killed)
        processes = second.descendants()
        second.stop(by=signal.SIGKILL)

    with Service(tmp_path, "--workers", "1") as third:
        assert [third.finish(job)["status"] for job in (killed, queued)] == ["succeeded"] * 2
        assert draws_of(third, killed) == unbroken_draws
        eventually(lambda: all(map(has_ended, processes)))


def test_a_job_with_each_ends_through_a_cancelled_part_and_a_killed_worker(tmp_path):
    data = {"g": np.repeat(np.arange(12), 2).tolist(), "y": list(range(24))}
    request = {"model": "m ~ flat(); y ~ normal(m, 1)", "data": data, "each": "g", "thin": 300, "draws": 500}
    with Service(tmp_path, "--workers", "1") as service:
        job = service.submit(request)
        service.client.post(f"/v1/jobs/{job['parts']['11']}/cancel")
        eventually(service.job_processes)[0].parent().send_signal(signal.SIGKILL)
        parts = service.finish(job)["result"]["parts"]
    assert parts.pop("11")["error"]["code"] == "cancelled"
    assert [own["parameters"]["m"]["mean"] for own in parts.values()] == pytest.approx(0.5 + 2 * np.arange(11), abs=0.1)
