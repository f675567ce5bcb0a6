-- The atomic transitions of a job's record. ARGV is the transition's name, the job's id, and then its arguments.
-- A record is a hash. Each owner also has an index of all jobs and one index for each status. One sorted set holds
-- the running attempts, by the time at which their lease ends.
--
-- A parent job lists its child jobs in the field `parts`, and each child names its parent in the field `whole`. While
-- the children work, the parent is running with attempt 0 and no lease. It can be claimed once all have succeeded, and
-- fails as soon as one of them no longer can. A parent with `each` waits until all have ended, in any way.
--
-- A job that could start now is also in its owner's waiting line. Workers serve the owners' lines in turn.

local LEASES = 'bayesd:leases'
local WAITING_OWNERS = 'bayesd:waiting-owners' -- the owners whose line is not empty
local TURNS = 'bayesd:turns' -- when each owner last had a job started
local ENDED = 'bayesd:ended-at'
local EXPIRING = 'bayesd:expires-at' -- the jobs that set `keep_seconds`
local CALLBACK_OWNERS = 'bayesd:callback-owners' -- the owners with pending callbacks
local LOOSE_FILES = 'bayesd:loose-files' -- ids that may have files and no record, by when to remove the files
local COUNTERS = 'bayesd:counters'
local BOUNDS = {'0.01', '0.05', '0.25', '1', '5', '15', '60', '300', '1800', '7200'}
local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6
local timestamp = string.format('%.6f', now)

local function key(id) return 'bayesd:job:' .. id end
local function get(id, field) return redis.call('HGET', key(id), field) end
local function set(id, ...) redis.call('HSET', key(id), ...) end
local function index(id, status) return 'bayesd:index:' .. status .. ':' .. get(id, 'owner') end
local function lease(id) return id .. ':' .. get(id, 'attempt') end
local function record(id) return redis.call('HGETALL', key(id)) end
local function children(id) return cjson.decode(get(id, 'parts') or '{}') end
local function is_live(id) return get(id, 'status') == 'queued' or get(id, 'status') == 'running' end

-- A script that fails is not rolled back, so a refused channel must not stop it halfway.
local function announce(channel, id) redis.pcall('PUBLISH', channel, id) end

-- Fencing: only the latest attempt of a running job may change it.
local function held_by(id, attempt) return get(id, 'status') == 'running' and get(id, 'attempt') == attempt end

local function live_parent(id)
  local parent = get(id, 'whole')
  return parent and is_live(parent) and parent
end

local function observe(measure, id, since)
  local prefix, seconds, bucket = measure .. ':' .. get(id, 'kind') .. ':', math.max(now - since, 0), '+Inf'
  for at = #BOUNDS, 1, -1 do
    if seconds <= tonumber(BOUNDS[at]) then bucket = BOUNDS[at] end
  end
  redis.call('HINCRBY', COUNTERS, prefix .. bucket, 1)
  redis.call('HINCRBYFLOAT', COUNTERS, prefix .. 'sum', string.format('%.6f', seconds))
end

local function line(owner) return 'bayesd:line:' .. owner end
local function first_in_line(owner) return redis.call('ZRANGE', line(owner), 0, 0)[1] end

-- Combining the children's results is quick, so a parent should not wait behind long jobs.
local function join_line(id)
  redis.call('ZADD', line(get(id, 'owner')), get(id, 'parts') and 0 or get(id, 'sequence'), id)
  redis.call('SADD', WAITING_OWNERS, get(id, 'owner'))
  set(id, 'in_line_since', timestamp)
end

local function leave_line(id)
  local owner = get(id, 'owner')
  redis.call('ZREM', line(owner), id)
  if not first_in_line(owner) then redis.call('SREM', WAITING_OWNERS, owner) end
end

local function workers_by_owner()
  local held = {}
  for _, running in ipairs(redis.call('ZRANGE', LEASES, 0, -1)) do
    local owner = get(running:match('^(.*):'), 'owner')
    if owner then held[owner] = (held[owner] or 0) + 1 end
  end
  return held
end

-- The first job of the owner who has the fewest workers. In a tie, the owner whose last turn is longest ago wins.
local function next_job()
  local held = workers_by_owner()
  local best, best_count, best_turn
  for _, owner in ipairs(redis.call('SMEMBERS', WAITING_OWNERS)) do
    local count, turn = held[owner] or 0, tonumber(redis.call('HGET', TURNS, owner) or 0)
    if not best or count < best_count or count == best_count and turn < best_turn then
      best, best_count, best_turn = owner, count, turn
    end
  end
  return best and first_in_line(best)
end

-- A removal comes first, because a full Redis lets a script continue after one. Jobs can then still be cancelled.
local function move(id, status)
  redis.call('ZREM', index(id, get(id, 'status')), id)
  redis.call('ZADD', index(id, status), get(id, 'sequence'), id)
  redis.call('ZREM', LEASES, lease(id))
  redis.call('SREM', 'bayesd:all:' .. get(id, 'status'), id)
  leave_line(id)
  set(id, 'status', status)
  if is_live(id) then redis.call('SADD', 'bayesd:all:' .. status, id) end
  announce('bayesd:changed', id)
end

local function start(id)
  move(id, 'running')
  if redis.call('HSETNX', key(id), 'started_at', timestamp) == 1 then observe('wait', id, get(id, 'created_at')) end
end

local function callbacks(owner) return 'bayesd:callbacks-of:' .. owner end -- by when each is due

local function schedule_callback(id, owner, due)
  redis.call('ZADD', callbacks(owner), due, id)
  redis.call('SADD', CALLBACK_OWNERS, owner)
end

local function finish(id, status)
  move(id, status)
  set(id, 'finished_at', timestamp)
  redis.call('HINCRBY', COUNTERS, 'outcome:' .. get(id, 'kind') .. ':' .. status, 1)
  if get(id, 'started_at') then observe('duration', id, get(id, 'started_at')) end
  if get(id, 'keep_seconds') then
    redis.call('ZADD', EXPIRING, now + get(id, 'keep_seconds'), id)
  elseif not get(id, 'whole') then
    redis.call('ZADD', ENDED, timestamp, id)
  end
  if get(id, 'callback_url') then -- sent from a copy of the record, which outlives the job
    redis.call('HSET', 'bayesd:callback:' .. id, unpack(record(id)))
    schedule_callback(id, get(id, 'owner'), timestamp)
  end
  announce('bayesd:ended', id)
  for _, child in pairs(children(id)) do
    if is_live(child) then finish(child, 'cancelled') end
  end
end

local function is_ready(id)
  if not is_live(id) or get(id, 'status') == 'running' and get(id, 'attempt') ~= '0' then return false end
  local has_each = get(id, 'each')
  for _, child in pairs(children(id)) do
    if is_live(child) or not has_each and get(child, 'status') ~= 'succeeded' then return false end
  end
  return true
end

local function notify_parent(id, failure)
  local parent = live_parent(id)
  if not parent then return end
  if not failure or get(parent, 'each') then
    if is_ready(parent) then join_line(parent) end
    return
  end
  for name, child in pairs(children(parent)) do
    if child == id then
      local kind = get(parent, 'kind')
      local subject = ({comparison = 'The job of the model `', cross_validation = 'The fold `'})[kind] or 'The part `'
      local reason = cjson.encode({code = 'part_failed', message = subject .. name .. '` (' .. id .. ') ' .. failure})
      -- How a table was cut into parts is no concern of the client's.
      set(parent, 'error', kind == 'prediction' and get(id, 'error') or reason)
    end
  end
  finish(parent, 'failed')
end

local function progress(id, phase, fraction)
  local gain = fraction - get(id, 'fraction')
  set(id, 'phase', phase, 'fraction', fraction)
  announce('bayesd:changed', id)
  local parent = live_parent(id)
  if not parent then return end
  announce('bayesd:changed', parent)
  if not get(parent, 'part_count') then
    for _ in pairs(children(parent)) do redis.call('HINCRBY', key(parent), 'part_count', 1) end
  end
  set(parent, 'fraction', math.max(math.min(get(parent, 'fraction') + gain / get(parent, 'part_count'), 0.99), 0))
  if phase ~= 'queued' and phase ~= 'done' then set(parent, 'phase', phase) end
end

local function requeue(id)
  move(id, 'queued')
  join_line(id)
  progress(id, 'queued', 0)
end

local transitions = {}

local function add(id, fields)
  set(id, 'id', id, 'sequence', redis.call('INCR', 'bayesd:sequence'), 'created_at', timestamp, 'status', 'queued',
    'phase', 'queued', 'fraction', 0, 'attempt', 0, 'crashes', 0)
  for name, value in pairs(fields) do set(id, name, value) end
  redis.call('ZADD', index(id, 'all'), get(id, 'sequence'), id)
  redis.call('ZADD', index(id, 'queued'), get(id, 'sequence'), id)
  redis.call('SADD', 'bayesd:all:queued', id)
  redis.call('ZREM', LOOSE_FILES, id)
  if not fields.parts and not fields.converged then join_line(id) end
end

local function idempotency(owner) return 'bayesd:idempotency:' .. owner end

-- What prevents a new job: the record of a job with the same idempotency key, 'full', or nothing.
function transitions.obstacle(_, owner, idempotency_key, max_queued)
  local earlier = redis.call('HGET', idempotency(owner), idempotency_key)
  if earlier then return record(earlier) end
  return redis.call('ZCARD', 'bayesd:index:queued:' .. owner) >= tonumber(max_queued) and 'full'
end

function transitions.create(id, job_fields, children_fields, max_queued)
  if get(id, 'status') then return record(id) end
  local fields = cjson.decode(job_fields)
  local obstacle = transitions.obstacle(id, fields.owner, fields.idempotency_key or '', max_queued)
  if obstacle then return obstacle end
  for _, child in ipairs(cjson.decode(children_fields)) do add(child.id, child) end
  add(id, fields)
  if fields.converged then -- its result is stored already
    start(id)
    set(id, 'attempt', 1)
    progress(id, 'done', 1)
    finish(id, 'succeeded')
  end
  if fields.idempotency_key then redis.call('HSET', idempotency(fields.owner), fields.idempotency_key, id) end
  return record(id)
end

function transitions.expect_files(id, seconds)
  redis.call('ZADD', LOOSE_FILES, now + seconds, id)
end

function transitions.unknown(...)
  local found = {}
  for _, id in ipairs({...}) do
    if not get(id, 'status') and not redis.call('ZSCORE', LOOSE_FILES, id) then table.insert(found, id) end
  end
  return found
end

-- There are at least as many tickets as jobs in the lines, so any ticket may start any of them.
-- A claim whose reply was lost comes again with the same token, and gets the same attempt.
function transitions.claim(_, lease_seconds, token)
  local earlier = redis.call('GET', 'bayesd:claim:' .. token)
  if earlier then
    local id, attempt = earlier:match('^(.*):(.*)$')
    return held_by(id, attempt) and record(id) or {}
  end
  local id = next_job()
  if not id or not is_ready(id) then return {} end
  start(id)
  redis.call('HINCRBY', key(id), 'attempt', 1)
  set(id, 'claimed_at', timestamp)
  redis.call('HSET', TURNS, get(id, 'owner'), timestamp)
  redis.call('DEL', 'bayesd:making-way-for:' .. get(id, 'owner'))
  redis.call('ZADD', LEASES, now + lease_seconds, lease(id))
  redis.call('SET', 'bayesd:claim:' .. token, lease(id), 'EX', 60)
  local parent = live_parent(id)
  if parent then start(parent) end
  progress(id, get(id, 'parts') and 'summary' or 'compile', get(id, 'fraction'))
  return record(id)
end

function transitions.renew(id, attempt, lease_seconds)
  if not held_by(id, attempt) then return 0 end
  redis.call('ZADD', LEASES, now + lease_seconds, lease(id))
  return 1
end

-- Whether to give way to an owner who has no worker. For each such owner, only one job is told to.
function transitions.must_give_way(id, attempt, turn_seconds, long_turn_seconds)
  if not held_by(id, attempt) or now - get(id, 'claimed_at') < tonumber(turn_seconds) then return 0 end
  local held = workers_by_owner()
  for _, owner in ipairs(redis.call('SMEMBERS', WAITING_OWNERS)) do
    local waiting = first_in_line(owner)
    local patience = tonumber(get(waiting, 'gave_way') and long_turn_seconds or turn_seconds)
    if not held[owner] and now - get(waiting, 'in_line_since') >= patience
      and redis.call('SET', 'bayesd:making-way-for:' .. owner, id, 'NX', 'EX', 10) then
      set(id, 'gave_way', 1)
      return 1
    end
  end
  return 0
end

function transitions.report(id, attempt, phase, fraction)
  if not held_by(id, attempt) then return 0 end
  progress(id, phase, fraction)
  return 1
end

function transitions.begin_publishing(id, attempt)
  if not held_by(id, attempt) then return 0 end
  set(id, 'is_publishing', 1)
  return 1
end

function transitions.succeed(id, attempt, converged, published_version)
  if not held_by(id, attempt) then return 0 end
  redis.call('ZREM', LEASES, lease(id)) -- a removal comes first, as in `move`
  set(id, 'converged', converged)
  if published_version ~= '' then set(id, 'published_version', published_version) end
  if converged == '0' then redis.call('HINCRBY', COUNTERS, 'not_converged:' .. get(id, 'kind') .. ':total', 1) end
  progress(id, 'done', 1)
  finish(id, 'succeeded')
  notify_parent(id)
  return 1
end

function transitions.take_callbacks(_, at_once, in_flight_json, lease_seconds)
  local owners, in_flight, taken = redis.call('SMEMBERS', CALLBACK_OWNERS), cjson.decode(in_flight_json), {}
  for _, owner in ipairs(owners) do
    local room = math.max(math.ceil(at_once / #owners) - (in_flight[owner] or 0), 0)
    for _, id in ipairs(redis.call('ZRANGEBYSCORE', callbacks(owner), '-inf', timestamp, 'LIMIT', 0, room)) do
      redis.call('ZADD', callbacks(owner), now + lease_seconds, id)
      table.insert(taken, redis.call('HGETALL', 'bayesd:callback:' .. id))
    end
  end
  return taken
end

function transitions.settle_callback(id, owner, state, tries, pause_seconds)
  if redis.call('ZREM', callbacks(owner), id) == 0 then return end
  if get(id, 'status') then set(id, 'callback', state) end
  if state == 'pending' then
    redis.call('HSET', 'bayesd:callback:' .. id, 'callback_tries', tries)
    return schedule_callback(id, owner, now + pause_seconds)
  end
  redis.call('DEL', 'bayesd:callback:' .. id)
  if redis.call('EXISTS', callbacks(owner)) == 0 then redis.call('SREM', CALLBACK_OWNERS, owner) end
end

function transitions.fail(id, attempt, reason)
  if not held_by(id, attempt) then return 0 end
  set(id, 'error', reason)
  finish(id, 'failed')
  notify_parent(id, 'failed: ' .. cjson.decode(reason).message)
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

function transitions.cancel(id, is_deleted)
  if is_live(id) and (is_deleted or not get(id, 'is_publishing')) then
    finish(id, 'cancelled')
    notify_parent(id, 'was cancelled. Submit the parent job again.')
  end
  return record(id)
end

function transitions.set_metadata(id, metadata)
  if get(id, 'status') then set(id, 'metadata', metadata) end
  return record(id)
end

function transitions.delete(id, grace_seconds)
  local deleted = {}
  if not get(id, 'status') then return deleted end
  redis.call('ZREM', index(id, 'all'), id)
  notify_parent(id, 'was deleted. Submit the parent job again.')
  transitions.cancel(id, true)
  for _, child in pairs(children(id)) do
    transitions.delete(child, grace_seconds)
    table.insert(deleted, child)
  end
  redis.call('ZREM', ENDED, id)
  redis.call('ZREM', EXPIRING, id)
  redis.call('ZREM', index(id, get(id, 'status')), id)
  redis.call('HDEL', idempotency(get(id, 'owner')), get(id, 'idempotency_key') or '')
  redis.call('DEL', key(id))
  transitions.expect_files(id, grace_seconds)
  return deleted
end

return transitions[ARGV[1]](unpack(ARGV, 2))
