"""Turns, counters, limits and the sweep, on a real Redis and with no worker."""

import pytest
from redis import RedisError

from bayesd.core.errors import InputError
from bayesd.datasets.read import read_table
from bayesd.datasets.schema import ReadingOptions
from jobs import backend as backend_module
from jobs import records as records_module
from jobs.backend import Backend
from jobs.kinds import McmcSpec
from jobs.records import Idempotency, NewJob, QueueFull, Status
from jobs.settings import Settings
from jobs.sweep import sweep
from service.process.private_redis import private_redis

SPEC = McmcSpec(model="a ~ normal(0, 1)")


@pytest.fixture
def backend(tmp_path):
    with private_redis(tmp_path / "redis") as (url, _):
        yield Backend(Settings(redis_url=url, data_dir=tmp_path, max_queued_jobs=4, max_check_seconds=1))


@pytest.fixture
def records(backend):
    return backend.records


def queue(records, owner, *ids):
    for job_id in ids:
        records.create(NewJob(job_id, "mcmc", {}, 1), owner, {})


def folders(tmp_path):
    return {path.name for path in tmp_path.glob("store/jobs/*")}


def test_owners_take_turns_and_each_keeps_its_order(records):
    queue(records, "one", "a1", "a2", "a3", "a4")
    started = []
    for count in range(6):
        record = records.claim()
        if not count:
            queue(records, "two", "b1", "b2")
        records.succeed(record.latest_attempt)
        started.append(record.id)
    assert started == ["a1", "b1", "a2", "b2", "a3", "a4"]


def test_one_job_gives_way_and_only_to_another_owner(records, monkeypatch):
    queue(records, "one", "a1", "a2", "a3")
    first, second = (records.claim().latest_attempt for _ in range(2))
    monkeypatch.setattr(records_module, "TURN_SECONDS", 0)
    assert not records.must_give_way(first)
    queue(records, "two", "b1")
    assert records.must_give_way(first)
    assert not records.must_give_way(second)
    records.hand_back(first)
    assert records.claim().id == "b1"


def test_a_job_that_gave_way_does_not_take_the_worker_straight_back(records, monkeypatch):
    monkeypatch.setattr(records_module, "TURN_SECONDS", 0)
    queue(records, "one", "a")
    first = records.claim().latest_attempt
    queue(records, "two", "b")
    assert records.must_give_way(first)
    records.hand_back(first)
    other = records.claim().latest_attempt
    assert not records.must_give_way(other)
    monkeypatch.setattr(records_module, "LONG_TURN_SECONDS", 0)
    assert records.must_give_way(other)


def test_statistics_count_each_job_once(records):
    queue(records, "one", "a", "b", "c", "d")
    records.hand_back(records.claim().latest_attempt)
    attempt = records.claim().latest_attempt
    for _ in range(2):
        records.succeed(attempt)
        records.cancel("d")
    records.claim()
    done, running = records.get("a"), records.get("b")
    records.delete("a")
    statistics = records.statistics()
    assert (statistics.queued, statistics.running) == (1, 1)
    assert statistics.outcomes == {("mcmc", "succeeded"): 1, ("mcmc", "cancelled"): 1}
    waited = sum((one.started_at - one.created_at).total_seconds() for one in (done, running))
    assert statistics.waits["mcmc"].sum == pytest.approx(waited, abs=1e-5)
    assert statistics.waits["mcmc"].buckets[-1] == ("+Inf", 2)
    took = (done.finished_at - done.started_at).total_seconds()
    assert all(count == (took <= float(bound)) for bound, count in statistics.durations["mcmc"].buckets)


def test_a_full_queue_refuses_only_its_owner_and_keeps_no_files(backend, records, tmp_path):
    queue(records, "one", "a", "b", "c", "d")
    with pytest.raises(QueueFull):
        backend.submit(SPEC, "one")
    assert folders(tmp_path) == set()
    assert backend.submit(SPEC, "two").status is Status.QUEUED


def test_a_key_is_its_owners_and_a_late_repeat_keeps_no_files(backend, tmp_path):
    first, repeat, other = (backend.submit(SPEC, owner, Idempotency("k", "f")).id for owner in ("one", "one", "two"))
    assert first == repeat != other
    assert folders(tmp_path) == {first, other}


@pytest.mark.parametrize("accepted", [True, False])
def test_after_a_lost_reply_files_stay_only_if_the_job_exists(backend, records, tmp_path, monkeypatch, accepted):
    create = records.create

    def without_reply(*arguments):
        if accepted:
            create(*arguments)
        raise RedisError

    monkeypatch.setattr(records, "create", without_reply)
    monkeypatch.setattr(backend_module, "_WRITING_SECONDS", -2)
    with pytest.raises(RedisError):
        backend.submit(SPEC, "one")
    sweep(backend)
    assert len(folders(tmp_path)) == accepted
    assert folders(tmp_path) == {record.id for record in records.newest("one", None, before=None, count=9)}


def test_a_deletion_that_was_cut_short_is_finished(backend, records, tmp_path, monkeypatch):
    monkeypatch.setattr(records_module, "DELETION_GRACE_SECONDS", -1)
    gone, kept = (backend.submit(SPEC, "one").id for _ in range(2))
    records.delete(gone)
    sweep(backend)
    assert folders(tmp_path) == {kept}
    assert records.with_loose_files() == []


def test_retention_removes_only_jobs_that_ended_long_enough_ago(backend, records, tmp_path):
    ended, queued = (backend.submit(SPEC, "one").id for _ in range(2))
    records.cancel(ended)
    for seconds, left in ((None, {ended, queued}), (3600, {ended, queued}), (1e-6, {queued})):
        backend.settings.retention_seconds = seconds
        sweep(backend)
        assert folders(tmp_path) == left == {record.id for record in records.get_many([ended, queued])}


@pytest.mark.parametrize(("limit", "value"), [("max_datasets", 2), ("max_dataset_bytes", 21_000)])
def test_an_owners_datasets_have_a_quota(backend, limit, value):
    setattr(backend.settings, limit, value)
    table, datasets = read_table(b"x\n" + b"1\n" * 1000, ReadingOptions()), backend.datasets("one")
    first, second = datasets.add(table), datasets.add(table)
    with pytest.raises(InputError, match=limit):
        datasets.add(table)
    assert backend.store.dataset_ids("one") == {first.id, second.id}
    assert backend.datasets("two").add(table).rows == 1000
    datasets.delete(first.id)
    assert datasets.add(table).row_ranges == [(2, 1001)]
