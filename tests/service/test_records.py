import pytest

from bayesd.execution.runtime import Phase
from jobs import records as records_module
from jobs.backend import Backend
from jobs.kinds import KINDS
from jobs.records import ErrorCode, JobError, NewJob, Status
from jobs.settings import Settings
from service.process.private_redis import private_redis
from worker.tasks import TASKS


@pytest.fixture
def backend(tmp_path):
    with private_redis(tmp_path / "redis") as (url, _):
        backend = Backend(Settings(redis_url=url, data_dir=tmp_path))
        backend.records.create(NewJob("job", "mcmc", {}, 1), "ann", {})
        yield backend


@pytest.fixture
def records(backend):
    return backend.records


def test_every_kind_has_a_task():
    assert set(KINDS) - {"imported"} == set(TASKS)


def test_a_job_is_claimed_once(records):
    assert records.claim().attempt == 1
    assert records.claim() is None


def test_an_earlier_attempt_can_change_nothing(records):
    first = records.claim().latest_attempt
    records.hand_back(first)
    before = records.claim()
    assert not records.renew(first)
    assert not records.report(first, Phase.SAMPLING, 0.5)
    assert not records.succeed(first)
    assert not records.fail(first, JobError(code=ErrorCode.INTERNAL, message="late"))
    records.crash(first, "late")
    records.hand_back(first)
    assert records.get("job") == before
    assert records.succeed(before.latest_attempt)


def test_a_cancelled_job_neither_starts_nor_succeeds(records):
    attempt = records.claim().latest_attempt
    records.cancel("job")
    assert not records.succeed(attempt)
    assert records.claim() is None
    assert records.get("job").status is Status.CANCELLED


def test_handing_back_does_not_count_as_a_crash(records):
    for _ in range(records_module.MAX_CRASHES):
        records.hand_back(records.claim().latest_attempt)
    records.crash(records.claim().latest_attempt, "it fell over")
    assert records.get("job").status is Status.QUEUED


def test_an_attempt_is_abandoned_when_its_lease_has_run_out(records, monkeypatch):
    attempt = records.claim().latest_attempt
    assert records.abandoned() == []
    monkeypatch.setattr(records_module, "LEASE_SECONDS", -2)
    records.renew(attempt)
    assert records.abandoned() == [attempt]
    records.crash(attempt, "its worker was lost")
    assert records.abandoned() == []


def test_a_ticket_lost_in_transit_is_issued_again(backend):
    tickets, queue = backend.tickets, backend.tickets.queue
    queue.dequeue_any([queue], None, connection=backend.redis, serializer=queue.serializer)
    (lost,) = tickets.in_transit()
    tickets.reissue(lost)
    assert tickets.in_transit() == set()
    assert len(queue) == 1
    assert queue.fetch_job(lost).get_status() and backend.redis.ttl(queue.fetch_job(lost).key) > 0  # for a slow worker


def test_owners_have_separate_lists(records):
    assert [record.id for record in records.newest("ann", None, before=None, count=9)] == ["job"]
    assert records.newest("bob", None, before=None, count=9) == []


def test_a_claim_that_is_sent_twice_starts_one_attempt_and_is_told_of_it(backend, records, monkeypatch):
    records.create(NewJob("other", "mcmc", {}, 1), "ann", {})
    send = backend.redis.eval
    monkeypatch.setattr(backend.redis, "eval", lambda *command: [send(*command), send(*command)][1])
    assert records.claim().latest_attempt == ("job", 1)
    assert records.get("other").status is Status.QUEUED
