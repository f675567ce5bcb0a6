"""What has been confirmed is on disk, and no other user can read it."""

import os
import shutil
from itertools import count

import psutil
import pytest
from redis import Redis

from jobs.backend import Backend
from jobs.durability import append_only_files, warn_unless_durable
from jobs.kinds import McmcSpec
from jobs.records import Idempotency, Status
from jobs.settings import Settings
from service.process.private_redis import private_redis
from tests.running_service import QUICK_JOB

SPEC = McmcSpec(model="a ~ normal(0, 1)")


def open_to_others(paths):
    return [path for path in paths if path.stat().st_mode & 0o077]


@pytest.fixture
def backend(tmp_path):
    folder = tmp_path / "data"
    with private_redis(folder / "redis") as (url, _):
        yield Backend(Settings(redis_url=url, redis_dir=folder / "redis", data_dir=folder))


@pytest.fixture
def synced_sizes(monkeypatch):
    """By inode, each file's size when it was last synced."""
    sizes, fsync = {}, os.fsync

    def recording(descriptor):
        status = os.fstat(descriptor)
        fsync(descriptor)
        sizes[status.st_ino] = status.st_size

    monkeypatch.setattr(os, "fsync", recording)
    return sizes


def test_a_job_its_outcome_and_its_deletion_outlast_a_power_cut(backend, synced_sizes, tmp_path):
    copies = (tmp_path / f"copy{number}" for number in count())

    def after_power_cut(job_id):
        """The record that a Redis finds in the part of the log that was synced."""
        folder, copy = backend.settings.redis_dir, next(copies)
        shutil.copytree(folder, copy)
        for path in append_only_files(folder):
            os.truncate(copy / path.relative_to(folder), synced_sizes.get(path.stat().st_ino, 0))
        with private_redis(copy) as (url, _):
            return Backend(Settings(redis_url=url)).records.get(job_id)

    job = backend.submit(SPEC, "ann")
    folder = backend.settings.data_dir
    assert {
        path.stat().st_ino for path in [folder, folder / "store", *folder.glob("store/**/*")]
    } <= synced_sizes.keys()
    assert after_power_cut(job.id) == job
    backend.records.succeed(backend.records.claim().latest_attempt)
    assert after_power_cut(job.id).status is Status.SUCCEEDED
    backend.delete(job)
    assert after_power_cut(job.id) is None


def test_a_repeat_is_not_confirmed_before_the_first_request_has_synced(backend, synced_sizes):
    job = backend.submit(SPEC, "ann", Idempotency("key", "body"))
    synced_sizes.clear()
    assert backend.records.admit("ann", Idempotency("key", "body")) == job
    assert {path.stat().st_ino for path in append_only_files(backend.settings.redis_dir)} <= synced_sizes.keys()


def test_the_processes_of_a_service_know_which_log_to_sync(service):
    children = psutil.Process(service.process.pid).children()
    writers = [child for child in children if {"service.compute", "worker"} & set(child.cmdline())]
    assert [child.environ()["BAYESD_REDIS_DIR"] for child in writers] == [str(service.folder / "bayesd-data/redis")] * 2


def test_a_shared_redis_that_does_not_sync_draws_a_warning(backend, caplog):
    with Redis.from_url(backend.redis_url) as redis:
        for policy in ("everysec", "always"):
            redis.config_set("appendfsync", policy)
            warn_unless_durable(redis)
    assert caplog.text.count("appendfsync always") == 1


def test_all_that_a_service_stores_is_private(service, client):
    job = service.run(QUICK_JOB)
    dataset = client.post("/v1/datasets", content="y\n1\n").json()
    folder = service.folder / "bayesd-data"
    paths = [folder, *folder.glob("*"), *folder.glob("redis/**/*"), *folder.glob("store/[jd]*")]
    paths += [path for name in (job["id"], dataset["id"]) for path in folder.glob(f"store/**/{name}/**/*")]
    assert len(paths) > 12 and open_to_others(paths) == []


def test_folders_that_were_open_are_closed_but_the_one_around_them_is_left(tmp_path):
    inner = [tmp_path / name for name in ("redis", "store/jobs", "store/datasets")]
    for folder in (tmp_path, *inner):
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o755)
    with private_redis(tmp_path / "redis") as (url, _):
        Backend(Settings(redis_url=url, data_dir=tmp_path)).store.make_private()
    assert open_to_others([tmp_path, *inner]) == [tmp_path]
