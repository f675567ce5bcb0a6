"""A Redis after a power cut, and one whose user lacks rights."""

import pytest
from redis import Redis

from jobs.backend import Backend
from jobs.records import NewJob, Status
from jobs.settings import Settings
from service.process.private_redis import private_redis
from tests.running_service import Command


@pytest.mark.parametrize("half_written", [b"", b"*3\r\n$3\r\nSE"])
def test_redis_starts_on_a_file_that_ends_in_zeros(tmp_path, half_written):
    with private_redis(tmp_path) as (url, _), Redis.from_url(url) as redis:
        redis.set("kept", 1)
    (path,) = tmp_path.rglob("*.aof")
    path.write_bytes(path.read_bytes() + half_written + bytes(100_000))
    with private_redis(tmp_path) as (url, _), Redis.from_url(url) as redis:
        assert redis.get("kept") == b"1"


def test_a_user_without_channels_is_refused_at_the_start_and_breaks_no_record(tmp_path):
    with private_redis(tmp_path) as (url, _), Redis.from_url(url) as redis:
        redis.execute_command("ACL", "SETUSER", "default", "resetchannels")
        for command in (["bayesd", "serve", "--port", "0"], ["bayesd-worker"]):
            with Command(tmp_path, [*command, "--redis-url", url]) as started:
                assert started.process.wait(60) == 1
                assert "&bayesd:*" in started.output
        records = Backend(Settings(redis_url=url, data_dir=tmp_path)).records
        records.create(NewJob("job", "mcmc", {}, 1), "ann", {})
        assert records.succeed(records.claim().latest_attempt)
        assert records.get("job").status is Status.SUCCEEDED
