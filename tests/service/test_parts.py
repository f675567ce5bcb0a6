"""A whole and its parts, at the level of their records."""

import pytest

from bayesd.execution.runtime import Phase
from jobs.backend import Backend
from jobs.finished import NoSuchJob, NotSucceeded
from jobs.records import MAX_CRASHES, ErrorCode, JobError, NewJob, Status
from jobs.settings import Settings
from service.process.private_redis import private_redis


@pytest.fixture(scope="module")
def backend(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    with private_redis(folder / "redis") as (url, _):
        yield Backend(Settings(redis_url=url, data_dir=folder))


@pytest.fixture
def records(backend):
    backend.redis.flushall()
    parts = {name: NewJob(part, "evidence", {}, 1) for name, part in {'first "é"': "a", "second": "b"}.items()}
    backend.records.create(NewJob("whole", "comparison", {}, 1), "ann", parts)
    return backend.records


def tickets(backend):
    return len(backend.tickets.queue)


def test_the_whole_is_claimed_once_and_only_after_every_part(backend, records):
    assert tickets(backend) == 2
    first, second = (records.claim().latest_attempt for _ in "ab")
    records.succeed(first)
    assert records.claim() is None
    records.succeed(second)
    assert tickets(backend) == 4  # each child issues one for the parent
    attempt = records.claim().latest_attempt
    assert attempt.job_id == "whole"
    assert records.claim() is None
    records.crash(attempt, "it was killed while joining")
    assert records.succeed(records.claim().latest_attempt)
    assert not records.succeed(attempt)


def test_joining_goes_before_the_owners_other_jobs(records):
    attempts = [records.claim().latest_attempt for _ in "ab"]
    records.create(NewJob("other", "mcmc", {}, 1), "ann", {})
    for attempt in attempts:
        records.succeed(attempt)
    assert records.claim().id == "whole"


def test_progress_is_the_mean_of_the_parts(records):
    assert records.get("whole").status is Status.QUEUED
    first, second = (records.claim().latest_attempt for _ in "ab")
    records.succeed(first)
    records.report(second, Phase.SAMPLING, 0.5)
    whole = records.get("whole")
    assert (whole.status, whole.phase, whole.fraction) == (Status.RUNNING, Phase.SAMPLING, 0.75)
    records.hand_back(second)
    assert records.get("whole").fraction == 0.5


def fail(records):
    records.fail(records.get("a").latest_attempt, JobError(code=ErrorCode.INTERNAL, message="It broke."))


def crash(records):
    for _ in range(MAX_CRASHES):
        records.crash(records.get("a").latest_attempt, "it fell over")
        records.claim()


def delete_after_success(records):
    records.succeed(records.get("a").latest_attempt)
    records.delete("a")


@pytest.mark.parametrize(
    ("end", "words"),
    [
        (fail, "failed: It broke."),
        (crash, "it fell over"),
        (lambda records: records.cancel("a"), "was cancelled"),
        (lambda records: records.delete("a"), "was deleted"),
        (delete_after_success, "was deleted"),
    ],
)
def test_a_lost_part_fails_the_whole_and_stops_the_others(records, end, words):
    _, other = (records.claim().latest_attempt for _ in "ab")
    end(records)
    whole = records.get("whole")
    assert (whole.status, whole.error.code) == (Status.FAILED, ErrorCode.PART_FAILED)
    assert '`first "é"`' in whole.error.message and words in whole.error.message
    assert not records.succeed(other)
    assert records.get("b").status is Status.CANCELLED
    records.delete("b")
    assert records.get("whole") == whole


def test_cancelling_or_deleting_the_whole_does_so_to_its_parts(records):
    records.succeed(records.claim().latest_attempt)
    assert records.cancel("whole").error is None
    assert [records.get(one).status for one in ("whole", "a", "b")] == ["cancelled", "succeeded", "cancelled"]
    assert sorted(records.delete("whole")) == ["a", "b"]
    assert records.newest("ann", None, before=None, count=9) == []


@pytest.mark.usefixtures("records")
def test_another_owner_cannot_tell_that_a_job_exists(backend):
    with pytest.raises(NotSucceeded):
        backend.finished_jobs("ann").open("a")
    with pytest.raises(NoSuchJob):
        backend.finished_jobs("bob").open("a")
