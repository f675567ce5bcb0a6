-- Every change to a job's record, each atomic. ARGV is: the transition's name, the job's id, its own arguments.
-- A record is a hash. Beside it are, for each owner, an index of all jobs and one for each status, and one
-- sorted set of the running attempts by the time at which their lease ends.

local id = ARGV[2]
local key = 'bayesd:job:' .. id
local LEASES = 'bayesd:leases'
local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6
local timestamp = string.format('%.6f', now)

local function get(field) return redis.call('HGET', key, field) end
local function set(...) redis.call('HSET', key, ...) end
local function index(status) return 'bayesd:index:' .. status .. ':' .. get('owner') end
local function lease() return id .. ':' .. get('attempt') end
local function record() return redis.call('HGETALL', key) end

-- The fence: only the latest attempt of a running job may change it.
local function held_by(attempt) return get('status') == 'running' and get('attempt') == attempt end

local function move(status)
  redis.call('ZREM', index(get('status')), id)
  redis.call('ZADD', index(status), get('sequence'), id)
  redis.call('ZREM', LEASES, lease())
  set('status', status)
end

local function finish(status)
  move(status)
  set('finished_at', timestamp)
  redis.call('PUBLISH', 'bayesd:ended', id)
end

local function requeue()
  move('queued')
  set('phase', 'queued', 'fraction', 0)
end

local transitions = {}

function transitions.create(...)
  if not get('status') then
    set('id', id, 'sequence', redis.call('INCR', 'bayesd:sequence'), 'created_at', timestamp, 'status', 'queued',
      'phase', 'queued', 'fraction', 0, 'attempt', 0, 'crashes', 0, ...)
    redis.call('ZADD', index('all'), get('sequence'), id)
    redis.call('ZADD', index('queued'), get('sequence'), id)
  end
  return record()
end

function transitions.claim(lease_seconds)
  if get('status') ~= 'queued' then return {} end
  move('running')
  redis.call('HINCRBY', key, 'attempt', 1)
  redis.call('HSETNX', key, 'started_at', timestamp)
  redis.call('ZADD', LEASES, now + lease_seconds, lease())
  set('phase', 'compile')
  return record()
end

function transitions.renew(attempt, lease_seconds)
  if not held_by(attempt) then return 0 end
  redis.call('ZADD', LEASES, now + lease_seconds, lease())
  return 1
end

function transitions.report(attempt, phase, fraction)
  if not held_by(attempt) then return 0 end
  set('phase', phase, 'fraction', fraction)
  return 1
end

function transitions.succeed(attempt)
  if not held_by(attempt) then return 0 end
  set('phase', 'done', 'fraction', 1)
  finish('succeeded')
  return 1
end

function transitions.fail(attempt, reason)
  if not held_by(attempt) then return 0 end
  set('error', reason)
  finish('failed')
  return 1
end

function transitions.hand_back(attempt)
  if held_by(attempt) then requeue() end
end

function transitions.crash(attempt, reason, max_crashes)
  if not held_by(attempt) then return end
  if redis.call('HINCRBY', key, 'crashes', 1) < tonumber(max_crashes) then
    requeue()
  else
    transitions.fail(attempt, reason)
  end
end

function transitions.cancel()
  local status = get('status')
  if status == 'queued' or status == 'running' then finish('cancelled') end
  return record()
end

function transitions.delete()
  if not get('status') then return end
  transitions.cancel()
  redis.call('ZREM', index('all'), id)
  redis.call('ZREM', index(get('status')), id)
  redis.call('DEL', key)
end

return transitions[ARGV[1]](unpack(ARGV, 3))
