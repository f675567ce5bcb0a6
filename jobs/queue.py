"""The RQ queue. An RQ job is only a ticket: the records say which job it starts, if there is work to do."""

from typing import Any

from redis import Redis
from redis.client import Pipeline
from rq import Queue
from rq.serializers import JSONSerializer

_TASK = "worker.attempt.run_attempt"
_WORKERS_KEY = "bayesd:workers-present"
_SUPERVISORS_KEY = "bayesd:supervisors"
_WORKERS_SECONDS = 5
_LOST_TICKET_SECONDS = 600


class Tickets:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        # One queue only: RQ can lose a ticket between popping and starting it when a worker listens on several.
        self.queue = Queue("bayesd", connection=redis, serializer=JSONSerializer)

    def issue(self, job_id: str, transaction: Pipeline) -> None:
        """Tickets must be the transaction's first commands, since RQ opens it. The worker sets the timeout."""
        self.queue.enqueue_call(_TASK, args=(job_id,), timeout=-1, result_ttl=0, failure_ttl=600, pipeline=transaction)

    def in_transit(self) -> set[str]:
        """Tickets that a worker has taken and not yet started. One that stays here has lost its worker."""
        return set(self.queue.intermediate_queue.get_job_ids())

    def reissue(self, ticket_id: str) -> None:
        ticket = self.queue.fetch_job(ticket_id)
        with self._redis.pipeline() as transaction:
            if ticket is not None:
                self.issue(ticket.args[0], transaction)
                # Its worker may only be slow, and RQ would fail to finish a ticket that is gone.
                transaction.expire(ticket.key, _LOST_TICKET_SECONDS)
            transaction.lrem(self.queue.intermediate_queue_key, 1, ticket_id)
            transaction.execute()

    def announce_workers(self, supervisor: str, count: int) -> None:
        """RQ's own list of workers keeps a killed one for minutes; this mark lapses in seconds."""
        self._redis.set(_WORKERS_KEY, 1, ex=_WORKERS_SECONDS)
        clock: Any = self._redis.time()
        self._redis.zremrangebyscore(_SUPERVISORS_KEY, "-inf", clock[0])
        self._redis.zadd(_SUPERVISORS_KEY, {f"{supervisor}:{count}": clock[0] + _WORKERS_SECONDS})

    def live_workers(self) -> int:
        clock: Any = self._redis.time()
        marks: Any = self._redis.zrangebyscore(_SUPERVISORS_KEY, clock[0], "+inf")
        return sum(int(mark.partition(b":")[2]) for mark in marks)

    def has_workers(self) -> bool:
        return bool(self._redis.exists(_WORKERS_KEY))
