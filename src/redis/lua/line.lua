-- The callers who are waiting for a bucket, each with a booking: a time at which its tokens will have come.
--
-- Nothing is taken before its waiter passes, so the bucket stays true and a line can end at any moment. The line is
-- kept as a second bucket, the tail, which is the first as it will be when the last waiter has passed. Under `10/s`,
-- with three waiting for a token each, the tail is an empty bucket 300 ms from now. A new waiter takes from the tail,
-- and the time that the tail then has is its booking.
--
-- A booking that is given up leaves a gap: so many tokens that are there by a time. One later caller gets it. Under a
-- steady rate, gaps that touch become one, and it is handed out again from its front.
--
-- The line counts each replica's waiters, and when it last heard from that replica. `fields.lua` ends it if one that
-- still has bookings to come has fallen silent.
local windows = use('windows')
local MAX_GAPS, MAX_REPLICAS, LAST_TIME = 32, 1500, 2 ^ 52
-- A last waiter that is no later than this costs the next caller no time.
local JITTER = 5e4
local SILENCE = 1e7
local lines_made = 0

local function copy_of(bucket)
  local copy = new_bucket(bucket.quota, bucket.left, bucket.fraction, bucket.stamp)
  for slice, tokens in ipairs(bucket.slices or {}) do
    copy.slices[slice] = tokens
  end
  return copy
end

local function advance(tail, at)
  local quota, whole, part = tail.quota, 0, tail.fraction
  if at <= tail.stamp then
    return tail
  elseif quota.shape == 'r' then
    whole, part = muldiv(at - tail.stamp, quota.count, part, quota.period)
  elseif quota.is_window then
    whole = windows.returned_by(tail, at)
  end
  tail.stamp, tail.left = at, min(tail.left + whole, quota.burst)
  tail.fraction = tail.left < quota.burst and part or 0
  return tail
end

-- The time that n tokens take to refill. Under a window they come together.
local function span_of(quota, n)
  return quota.shape == 'r' and floor(n * quota.period / quota.count) or 0
end

local function time_when_there(tail, n)
  local quota, lacking = tail.quota, n - tail.left
  if lacking <= 0 then
    return tail.stamp
  elseif n > quota.burst or quota.shape == 't' then
    return NEVER
  elseif quota.shape == 'r' then
    return tail.stamp + ceil((lacking * quota.period - tail.fraction) / quota.count)
  end
  return windows.time_when_back(tail, lacking)
end

-- The booking that a step would get, if that is soon enough. It also gives the gap that holds it, or else the tail.
local function next_booking(bucket, step)
  local line, from, n = bucket.line, bucket.pause or now, step.n
  local at, gap, tail
  for _, it in ipairs(line and line.gaps or {}) do
    if not gap and it.n >= n and it.at >= from and n <= bucket.quota.burst then
      at, gap = max(from, it.at - span_of(bucket.quota, it.n - n)), it
    end
  end
  if not gap then
    tail = advance(copy_of(line and line.tail or bucket), from)
    at = time_when_there(tail, n)
  end
  return not (line and #line.replicas >= MAX_REPLICAS) and at <= min(now + step.wait, LAST_TIME) and at, gap, tail
end

-- Adds to the waiters of a step's replica, the latest of whom has its booking at a time. Says whether the line has any.
local function count(line, step, waiters, at)
  local own, total = nil, waiters
  for _, replica in ipairs(line.replicas) do
    own, total = replica.id == step.replica and replica or own, total + replica.waiters
  end
  if not own then
    own = { id = step.replica, waiters = 0, last = 0 }
    table.insert(line.replicas, own)
  end
  total = total - min(0, own.waiters + waiters)
  own.waiters, own.last, own.ends = max(0, own.waiters + waiters), max(own.last, at), now + SILENCE
  return total > 0
end

-- Books up to so many callers, and gives their times.
local function book(bucket, step, callers)
  local times, quota, last = {}, bucket.quota, 0
  for caller = 1, callers do
    local at, gap, tail = next_booking(bucket, step)
    if not at then
      break
    elseif not bucket.line then
      lines_made = lines_made + 1
      bucket.line = { id = step.paid_at + lines_made, quota = quota, changed = 0, ends = 0, gaps = {}, replicas = {} }
    end
    local line = bucket.line
    if gap then
      gap.n = gap.n - step.n
      -- The tokens of a gap's time that has gone are lost.
      gap.n = at > gap.at - span_of(quota, gap.n) and floor((gap.at - at) * quota.count / quota.period) or gap.n
    else
      line.tail = advance(tail, at)
      spend(tail, step.n)
    end
    line.ends, last, times[caller] = max(line.ends, at), max(last, at), pack('<d', at)
  end
  if times[1] then
    count(bucket.line, step, #times, last)
    bucket.is_plain, bucket.write = false, call
  end
  return table.concat(times)
end

-- The tokens that a caller with no booking can have now.
local function free_in(bucket)
  local tail = advance(bucket.line.tail, now)
  return min(bucket.left, tail.stamp > now and 0 or tail.left)
end

-- Passes on to the tail what a step has taken from the bucket. A refund gives nothing to a later window. An undo gives
-- nothing to a later time at all, where it would put a caller in the last waiter's place.
local function follow(bucket, step, tokens)
  local tail = bucket.line.tail
  if step.operation == 'turn' then
    return
  elseif tokens > 0 then
    spend(tail, tokens)
  elseif tail.stamp <= now or not (tail.quota.is_window or step.operation == 'undo') then
    use('settle').give(tail, { n = -tokens })
  end
end

-- A quota that is lower than the line's first ends it, and the key is kept under that quota until its waiters have come
-- to learn of it. Any other applies behind those who are waiting.
local function change(bucket, to)
  local line = bucket.line
  local first, tail = line.quota, line.tail
  if to.windows ~= first.windows or to.burst < first.burst or to.count / to.period < first.count / first.period then
    bucket.line, bucket.kept = nil, max(bucket.kept or 0, use('fields').end_of_line(line))
    return
  end
  advance(tail, now)
  tail.left = tail.left + to.burst - tail.quota.burst
  tail.quota, tail.fraction = to, floor(tail.fraction / tail.quota.period * to.period)
  line.changed, line.gaps = line.ends, {}
end

local function turn(bucket, step)
  local line, quota, n = bucket.line, bucket.quota, step.n * step.times
  -- Waiters who are woken together can be more than a burst of debt. The tail has counted them all.
  spend(bucket, max(0, min(n, bucket.left + quota.burst)))
  if not count(line, step, -step.times, 0) then
    local tail = line.tail
    if quota.shape == 'r' and tail.stamp <= now and now <= line.ends + JITTER and shown_by(tail) < shown_by(bucket) then
      bucket.left, bucket.fraction = tail.left, tail.fraction
    end
    bucket.line = nil
  end
  return PASSED, n
end

local function add_gap(line, at, n)
  local gaps, tail, place = line.gaps, line.tail, 1
  while gaps[place] and gaps[place].at < at do
    place = place + 1
  end
  table.insert(gaps, place, { at = at, n = n })
  for later = place + 1, place, -1 do
    local before, after = gaps[later - 1], gaps[later]
    if before and after and math.abs(after.at - span_of(tail.quota, after.n) - before.at) <= 1 then
      after.n = after.n + table.remove(gaps, later - 1).n
    end
  end
  -- A gap at the very end is no gap, but a shorter line.
  if gaps[#gaps].at >= tail.stamp then
    n = table.remove(gaps).n
    tail.stamp = tail.stamp - span_of(tail.quota, n)
    if tail.quota.shape ~= 'r' then
      use('settle').give(tail, { n = n })
    end
  end
  gaps[MAX_GAPS + 1] = nil
end

local function leave(bucket, step)
  local line = bucket.line
  if line and line.id == step.more then
    if not count(line, step, -1, 0) then
      bucket.line = nil
    elseif step.paid_at > max(now, line.changed) then
      add_gap(line, step.paid_at, step.n)
    end
  end
  return PASSED, 0
end

local function renew(bucket, step)
  if bucket.line then
    count(bucket.line, step, 0, 0)
  end
  return PASSED, 0
end

return {
  next_booking = next_booking, book = book, free_in = free_in, follow = follow, change = change, turn = turn,
  leave = leave, renew = renew,
}
