"""Brings what an earlier release left in Redis to the current layout, so that no other code reads an older one.

Every step is atomic and safe to repeat. Several API processes may therefore run the migration at the same time, and
an interrupted migration can simply be run again.
"""

import logging
from typing import Any

from pydantic_core import from_json
from redis import Redis

from jobs.damage import Damaged
from jobs.records import Attempt, Status
from jobs.store import Store

_LAYOUT_KEY = "bayesd:layout"  # absent in format 1
_LAYOUT = 2
_KEYS_PER_SCAN = 1000

# Format 1 kept the pending callbacks of all owners in one sorted set. This returns how many it has moved.
_MOVE_CALLBACKS = """
local pending = redis.call('ZRANGE', 'bayesd:callbacks', 0, 999, 'WITHSCORES')
for at = 1, #pending, 2 do
  local id, due = pending[at], pending[at + 1]
  local owner = redis.call('HGET', 'bayesd:callback:' .. id, 'owner')
  redis.call('ZREM', 'bayesd:callbacks', id)
  if owner then
    redis.call('ZADD', 'bayesd:callbacks-of:' .. owner, due, id)
    redis.call('SADD', 'bayesd:callback-owners', owner)
  end
end
return #pending / 2
"""

# Format 1 counted the jobs that did not converge in a hash apart from the other counters.
_MOVE_COUNTERS = """
local counts = redis.call('HGETALL', 'bayesd:not-converged')
redis.call('DEL', 'bayesd:not-converged')
for at = 1, #counts, 2 do
  redis.call('HINCRBY', 'bayesd:counters', 'not_converged:' .. counts[at] .. ':total', counts[at + 1])
end
"""

# A job that was deleted meanwhile must not come back as a record of one field.
_SET_CONVERGED = "if redis.call('EXISTS', KEYS[1]) == 1 then redis.call('HSET', KEYS[1], 'converged', ARGV[1]) end"

log = logging.getLogger(__name__)


def migrate_redis(redis: Redis, store: Store) -> None:
    """Raises a RedisError or an OSError if Redis or the store is unavailable, and must then be called again."""
    layout: Any = redis.get(_LAYOUT_KEY)
    if int(layout or 1) >= _LAYOUT:
        return
    while redis.eval(_MOVE_CALLBACKS, 0):
        pass
    redis.eval(_MOVE_COUNTERS, 0)
    unreadable = [attempt for attempt in _without_converged(redis) if not _copy_converged(redis, store, attempt)]
    if unreadable:  # The store may be the wrong one, or may yet be restored, so the next start tries these again.
        log.warning("The results of %d jobs cannot be read, so their `converged` is still null", len(unreadable))
    else:
        redis.set(_LAYOUT_KEY, _LAYOUT)


def _without_converged(redis: Redis) -> list[Attempt]:
    """The succeeded jobs from the time when `converged` was stored only in the result."""
    keys, attempts = list(redis.scan_iter("bayesd:job:*", _KEYS_PER_SCAN)), []
    for start in range(0, len(keys), _KEYS_PER_SCAN):
        with redis.pipeline(transaction=False) as pipeline:
            for key in keys[start : start + _KEYS_PER_SCAN]:
                pipeline.hmget(key, ["id", "attempt", "status", "converged"])
            attempts += [
                Attempt(job_id.decode(), int(number))
                for job_id, number, status, converged in pipeline.execute()
                if status == Status.SUCCEEDED.encode() and converged is None
            ]
    return attempts


def _copy_converged(redis: Redis, store: Store, attempt: Attempt) -> bool:
    """Copy `converged` from a job's result to its record. Return whether the result could be read."""
    try:
        converged = from_json(store.read_result(attempt))["converged"]
    except (FileNotFoundError, Damaged):
        return False
    redis.eval(_SET_CONVERGED, 1, f"bayesd:job:{attempt.job_id}", int(converged))
    return True
