from tests.running_service import ENDLESS_JOB, Command, eventually, has_ended


def test_a_job_whose_process_keeps_dying_is_retried_and_then_fails(service):
    job = service.submit(ENDLESS_JOB)
    for attempt in (1, 2, 3):
        service.wait_until_running(job, attempt)
        (process,) = service.job_processes()
        process.kill()
    failed = service.finish(job)
    assert (failed["status"], failed["attempts"], failed["error"]["code"]) == ("failed", 3, "crashed")
    assert "signal 9" in failed["error"]["message"]


def test_a_killed_worker_takes_its_process_along_and_the_job_runs_again(service):
    job = service.submit(ENDLESS_JOB)
    service.wait_until_running(job)
    (process,) = service.job_processes()
    process.parent().kill()
    eventually(lambda: has_ended(process))
    service.wait_until_running(job, attempt=2)
    service.client.delete(job["links"]["self"])
    eventually(lambda: not service.job_processes())


def test_a_second_server_on_the_same_folder_is_refused(service, tmp_path):
    arguments = ["bayesd", "serve", "--port", "0", "--data-dir", str(service.folder / "bayesd-data")]
    with Command(tmp_path, arguments) as second:
        assert second.process.wait(60) == 1
        assert "Another `bayesd serve` is using" in second.output
