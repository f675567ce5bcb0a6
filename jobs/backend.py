"""Redis and the store: all that the processes of one service share."""

from __future__ import annotations

import secrets

from redis import Redis, RedisError
from redis.backoff import ExponentialBackoff
from redis.retry import Retry

from bayesd.long_run import random_seed
from jobs.kinds import KINDS, JobSpec
from jobs.queue import Tickets
from jobs.records import Record, Records
from jobs.settings import Settings
from jobs.store import Store


class Backend:
    def __init__(self, settings: Settings) -> None:
        assert settings.redis_url, "a command finds or starts Redis first"
        self.settings = settings
        self.redis_url = settings.redis_url
        # `from_url` does not retry unless told to. Every transition is safe to repeat.
        self.redis = Redis.from_url(self.redis_url, retry=Retry(ExponentialBackoff(cap=0.5, base=0.02), retries=4))
        self.tickets = Tickets(self.redis)
        self.records = Records(self.redis, self.tickets)
        self.store = Store(settings.storage_location)

    def submit(self, spec: JobSpec, owner: str) -> Record:
        """Check a job, keep its request with the seed settled, and queue it."""
        seed = random_seed() if spec.seed is None else spec.seed
        spec = spec.model_copy(update={"kind": spec.kind, "seed": seed})
        KINDS[spec.kind].check(spec)
        job_id = secrets.token_hex(12)
        self.store.write_request(job_id, spec.model_dump_json(exclude_unset=True).encode())
        try:
            return self.records.create(
                job_id, owner=owner, kind=spec.kind, metadata=spec.metadata, max_seconds=spec.max_seconds
            )
        except RedisError:
            self.store.delete_job(job_id)
            raise

    def delete(self, job_id: str) -> None:
        # The record goes first: that stops a running attempt, whose worker then removes anything written since.
        self.records.delete(job_id)
        self.store.delete_job(job_id)
