-- Every change to a job's record, each atomic. ARGV is: the transition's name, the job's id, its own arguments.
-- A record is a hash. Beside it are, for each owner, an index of all jobs and one for each status, and one
-- sorted set of the running attempts by the time at which their lease ends.
--
-- A whole has `parts`, each of which names it as its `whole`. While they work it is running with attempt 0 and no
-- lease. It can be claimed once all have succeeded, and ends as soon as one of them no longer can.

local LEASES = 'bayesd:leases'
local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6
local timestamp = string.format('%.6f', now)

local function key(id) return 'bayesd:job:' .. id end
local function get(id, field) return redis.call('HGET', key(id), field) end
local function set(id, ...) redis.call('HSET', key(id), ...) end
local function index(id, status) return 'bayesd:index:' .. status .. ':' .. get(id, 'owner') end
local function lease(id) return id .. ':' .. get(id, 'attempt') end
local function record(id) return redis.call('HGETALL', key(id)) end
local function parts(id) return cjson.decode(get(id, 'parts') or '{}') end
local function is_live(id) return get(id, 'status') == 'queued' or get(id, 'status') == 'running' end

-- The fence: only the latest attempt of a running job may change it.
local function held_by(id, attempt) return get(id, 'status') == 'running' and get(id, 'attempt') == attempt end

local function live_whole(id)
  local whole = get(id, 'whole')
  return whole and is_live(whole) and whole
end

local function move(id, status)
  redis.call('ZREM', index(id, get(id, 'status')), id)
  redis.call('ZADD', index(id, status), get(id, 'sequence'), id)
  redis.call('ZREM', LEASES, lease(id))
  set(id, 'status', status)
end

local function start(id)
  move(id, 'running')
  redis.call('HSETNX', key(id), 'started_at', timestamp)
end

local function finish(id, status)
  move(id, status)
  set(id, 'finished_at', timestamp)
  redis.call('PUBLISH', 'bayesd:ended', id)
  for _, part in pairs(parts(id)) do
    if is_live(part) then finish(part, 'cancelled') end
  end
end

local function fail_whole(id, fate)
  local whole = live_whole(id)
  if not whole then return end
  for name, part in pairs(parts(whole)) do
    if part == id then
      local message = 'The job of the model `' .. name .. '` (' .. id .. ') ' .. fate
      set(whole, 'error', cjson.encode({code = 'part_failed', message = message}))
    end
  end
  finish(whole, 'failed')
end

local function progress(id, phase, fraction)
  set(id, 'phase', phase, 'fraction', fraction)
  local whole = live_whole(id)
  if not whole then return end
  local sum, count = 0, 0
  for _, part in pairs(parts(whole)) do
    sum, count = sum + get(part, 'fraction'), count + 1
  end
  set(whole, 'fraction', math.min(sum / count, 0.99))
  if phase ~= 'queued' and phase ~= 'done' then set(whole, 'phase', phase) end
end

local function requeue(id)
  move(id, 'queued')
  progress(id, 'queued', 0)
end

local function is_ready(id)
  if not is_live(id) or get(id, 'status') == 'running' and get(id, 'attempt') ~= '0' then return false end
  for _, part in pairs(parts(id)) do
    if get(part, 'status') ~= 'succeeded' then return false end
  end
  return true
end

local transitions = {}

function transitions.create(id, ...)
  if not get(id, 'status') then
    set(id, 'id', id, 'sequence', redis.call('INCR', 'bayesd:sequence'), 'created_at', timestamp, 'status', 'queued',
      'phase', 'queued', 'fraction', 0, 'attempt', 0, 'crashes', 0, ...)
    redis.call('ZADD', index(id, 'all'), get(id, 'sequence'), id)
    redis.call('ZADD', index(id, 'queued'), get(id, 'sequence'), id)
  end
  return record(id)
end

function transitions.claim(id, lease_seconds)
  if not is_ready(id) then return {} end
  start(id)
  redis.call('HINCRBY', key(id), 'attempt', 1)
  redis.call('ZADD', LEASES, now + lease_seconds, lease(id))
  local whole = live_whole(id)
  if whole then start(whole) end
  progress(id, get(id, 'parts') and 'summary' or 'compile', get(id, 'fraction'))
  return record(id)
end

function transitions.renew(id, attempt, lease_seconds)
  if not held_by(id, attempt) then return 0 end
  redis.call('ZADD', LEASES, now + lease_seconds, lease(id))
  return 1
end

function transitions.report(id, attempt, phase, fraction)
  if not held_by(id, attempt) then return 0 end
  progress(id, phase, fraction)
  return 1
end

function transitions.succeed(id, attempt)
  if not held_by(id, attempt) then return 0 end
  progress(id, 'done', 1)
  finish(id, 'succeeded')
  return 1
end

function transitions.fail(id, attempt, reason)
  if not held_by(id, attempt) then return 0 end
  set(id, 'error', reason)
  finish(id, 'failed')
  fail_whole(id, 'failed: ' .. cjson.decode(reason).message)
  return 1
end

function transitions.hand_back(id, attempt)
  if held_by(id, attempt) then requeue(id) end
end

function transitions.crash(id, attempt, reason, max_crashes)
  if not held_by(id, attempt) then return end
  if redis.call('HINCRBY', key(id), 'crashes', 1) < tonumber(max_crashes) then
    requeue(id)
  else
    transitions.fail(id, attempt, reason)
  end
end

function transitions.cancel(id)
  if is_live(id) then
    finish(id, 'cancelled')
    fail_whole(id, 'was cancelled. Submit the comparison again.')
  end
  return record(id)
end

function transitions.delete(id)
  local deleted = {}
  if not get(id, 'status') then return deleted end
  fail_whole(id, 'was deleted. Submit the comparison again.')
  transitions.cancel(id)
  for _, part in pairs(parts(id)) do
    transitions.delete(part)
    table.insert(deleted, part)
  end
  redis.call('ZREM', index(id, 'all'), id)
  redis.call('ZREM', index(id, get(id, 'status')), id)
  redis.call('DEL', key(id))
  return deleted
end

return transitions[ARGV[1]](unpack(ARGV, 2))
