"""The RQ queue. An RQ job is only a ticket that wakes a worker, which then asks the records which job to run."""

from typing import Any

from redis import Redis
from redis.client import Pipeline
from rq import Queue
from rq.serializers import JSONSerializer

_SUPERVISORS_KEY = "bayesd:supervisors"
_WORKERS_SECONDS = 5
_LOST_TICKET_SECONDS = 600


class Tickets:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        # One queue only: RQ can lose a ticket between popping and starting it when a worker listens on several.
        self.queue = Queue("bayesd", connection=redis, serializer=JSONSerializer)

    def issue(self, transaction: Pipeline) -> None:
        """Queue a ticket.

        Call this before the transaction's other commands, because RQ opens the transaction. The worker chooses the
        function, its arguments and its timeout.
        """
        self.queue.enqueue_call("ticket", timeout=-1, result_ttl=0, failure_ttl=600, pipeline=transaction)

    def in_transit(self) -> set[str]:
        """The tickets that a worker has taken and not yet started. A ticket that stays here has lost its worker."""
        return set(self.queue.intermediate_queue.get_job_ids())

    def reissue(self, ticket_id: str) -> None:
        ticket = self.queue.fetch_job(ticket_id)
        with self._redis.pipeline() as transaction:
            if ticket is not None:
                self.issue(transaction)
                # Its worker may only be slow, and RQ would fail to finish a ticket that is gone.
                transaction.expire(ticket.key, _LOST_TICKET_SECONDS)
            transaction.lrem(self.queue.intermediate_queue_key, 1, ticket_id)
            transaction.execute()

    def announce_workers(self, supervisor: str, count: int) -> None:
        """Record that a supervisor's workers are alive.

        This expires in seconds, but RQ's own list would keep a killed worker for minutes.
        """
        clock: Any = self._redis.time()
        self._redis.zremrangebyscore(_SUPERVISORS_KEY, "-inf", clock[0])
        self._redis.zadd(_SUPERVISORS_KEY, {f"{supervisor}:{count}": clock[0] + _WORKERS_SECONDS})

    def live_workers(self) -> int:
        clock: Any = self._redis.time()
        announcements: Any = self._redis.zrangebyscore(_SUPERVISORS_KEY, clock[0], "+inf")
        return sum(int(entry.partition(b":")[2]) for entry in announcements)
