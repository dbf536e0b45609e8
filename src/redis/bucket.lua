-- Token buckets in exact integers, on the server's clock. docs/redis.md has the stored format.
--
-- One call runs a list of steps in order. Step i works on KEYS[i], and ARGV[i] describes it:
--
--   OPERATION JOINED N TIMES MORE TAKEN_AT COUNT PERIOD BURST WINDOW
--
--   look    changes nothing, and passes if N tokens are there
--   take    takes N tokens up to TIMES times, and then up to MORE single tokens
--   charge  takes up to MORE tokens, going into debt by one burst at most
--   give    gives back what has not refilled of N tokens that were taken at TAKEN_AT
--   reset   makes the bucket as new
--   once    passes the first time that its key is used, which stops a repeat of the step it joins
--
-- A step with JOINED = 1 passes or fails together with the next. The last four numbers are the
-- quota, with WINDOW = 1 for a fixed window. Times are in microseconds.
--
-- The reply is the time, and then three numbers for each step: the tokens taken (or REFUSED or
-- FOREIGN), the whole tokens left, and the numerator of the fraction of another.
--
-- It must run on Lua 5.1 and 5.4. Adding 0.0 reads text as a double on both, and `floor` makes an
-- integer of a double where 5.4 needs one.
local REFUSED, FOREIGN = -1, -2
local floor, format, match = math.floor, string.format, string.match
local call, try_call, keys, descriptions = redis.call, redis.pcall, KEYS, ARGV
local time = call('TIME')
local now = time[1] * 1e6 + time[2]

-- The quotient and remainder of (a * b + r) / c. Doubles divide exactly only up to 2^52, so a larger
-- product goes six bits of a at a time. That needs c < 2^45, and 366 days in microseconds is.
local function muldiv(a, b, r, c)
  local quotient, rest = 0, a * b + r
  if rest >= 2 ^ 52 then
    local small = math.fmod(b, c)
    rest = 0
    for shift = 48, 0, -6 do
      local part = rest * 64 + floor(a / 2 ^ shift) % 64 * small
      rest = part % c
      quotient = quotient * 64 + (part - rest) / c
    end
    quotient, rest = quotient + a * ((b - small) / c), rest + r
  end
  local remainder = rest % c
  return quotient + (rest - remainder) / c, remainder
end

-- The whole tokens and the fraction that have refilled since a time. Past 2^53 the answer is
-- inexact, but still more than any burst.
local function refill(step, since, fraction)
  local period = step.period
  -- After a failover to a slower clock, count from now rather than wait for the old time.
  if since > now then
    since = now
  end
  if step.window then
    return (now - now % period - since + since % period) / period * step.count, 0
  end
  return muldiv(now - since, step.count, fraction, period)
end

-- Most steps of one call have the same description, so each is read only once.
local steps = {}
local function parse(text)
  local operation, joined, n, times, more, taken_at, count, period, burst, window =
    match(text, '^(%a+) (%d) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d)$')
  steps[text] = {
    operation = operation, joined = joined == '1',
    n = n + 0.0, times = times + 0.0, more = more + 0.0, taken_at = taken_at + 0.0,
    count = count + 0.0, period = period + 0.0, burst = burst + 0.0, window = window == '1',
  }
  return steps[text]
end

-- A bucket's `top` is the largest burst that it has had. After a change to a lower one, `left` may be
-- above the burst: those tokens cannot be taken, but a change back finds them. `write` is how the
-- bucket is saved, if it needs to be. This gives false for a foreign value.
local function read(key)
  local value = try_call('GET', key)
  if not value then
    return { left = 0, fraction = 0, period = 1, stamp = now, top = 0, step = false, write = false }
  end
  local version, left, fraction, period, stamp, top =
    match(value.err or value, '^([12] %-?)(%d+) (%d+) (%d+) (%d+) (%d+)$')
  if version ~= '1 ' and version ~= '2 -' then
    return false
  end
  left, fraction, period, stamp, top = left + 0.0, fraction + 0.0, period + 0.0, stamp + 0.0, top + 0.0
  if fraction >= period or left + period + stamp + top >= 2 ^ 53 then
    return false
  end
  -- The key may have been under another quota until now, and nothing stored can tell. So every call
  -- writes it. A server that refuses that write, as a full one does, can still give its answer.
  return {
    left = version == '1 ' and left or -left, fraction = fraction, period = period, stamp = stamp,
    top = top, step = false, write = try_call,
  }
end

-- Brings a bucket up to now, under the step's quota.
local function advance(bucket, step)
  local left, fraction, top, burst, period = bucket.left, bucket.fraction, bucket.top, step.burst, step.period
  if left >= top then
    left, top = burst, burst
  else
    if bucket.period ~= period then
      fraction = muldiv(fraction, period, 0, bucket.period)
    end
    local gained
    gained, fraction = refill(step, bucket.stamp, fraction)
    left = left + gained
    if burst > top then
      -- An upgrade adds the difference, but a total gains stock only by a refund.
      left, top = step.count > 0 and left + burst - top or left, burst
    elseif step.window and bucket.stamp < now - now % period then
      -- A new window forgets a larger burst.
      top = burst
    end
  end
  if left >= top then
    left, fraction = top, 0
  end
  bucket.left, bucket.fraction, bucket.top = left, fraction, top
  bucket.period, bucket.stamp, bucket.step = period, now, step
end

local function take(bucket, step)
  local left, burst, n = bucket.left, step.burst, step.n
  local within_burst = left < burst and left or burst
  local room = step.operation == 'charge' and within_burst + burst or within_burst
  local taken = n * step.times
  if taken > room then
    taken = n > 0 and room - room % n or 0
  end
  if taken < room then
    taken = taken + step.more < room and taken + step.more or room
  end
  if taken > 0 then
    bucket.left, bucket.fraction, bucket.write = within_burst - taken, left < burst and bucket.fraction or 0, call
  end
  return taken
end

-- What has refilled since the take is not given back, nor is anything to a later window.
local function give(bucket, step)
  local whole, part = refill(step, step.taken_at, 0)
  if bucket.left >= step.burst or whole >= step.n or (step.window and whole > 0) then
    return
  end
  local left, fraction = bucket.left + step.n - whole, bucket.fraction - part
  if fraction < 0 then
    left, fraction = left - 1, fraction + step.period
  end
  if left >= step.burst then
    left, fraction = step.burst, 0
  end
  bucket.left, bucket.fraction, bucket.write = left, fraction, call
end

-- No key means a new bucket, so a key stays until it would hold `top` tokens, or for a window until
-- it has forgotten `top` and is full.
local function save(key, bucket)
  local left, fraction, top, step, write = bucket.left, bucket.fraction, bucket.top, bucket.step, bucket.write
  if left >= top then
    return write('DEL', key)
  end
  local count, period = step.count, step.period
  local value = format(left < 0 and '2 %d %d %d %d %d' or '1 %d %d %d %d %d', left, fraction, period, now, top)
  if count == 0 then
    return write('SET', key, value)
  end
  local until_new = step.window and math.max(1, math.ceil((step.burst - left) / count)) * period - now % period
    or ((top - left) * period - fraction) / count
  local milliseconds = until_new < 2e14 and until_new / 1000 + 2 or 2e11
  write('SET', key, value, 'PX', format('%d', milliseconds - milliseconds % 1))
end

local reply, buckets = { floor(now) }, {}

-- Runs step i if it and those that it joins have passed, and answers it.
local function finish(i, passed)
  local step, bucket = steps[descriptions[i]], buckets[keys[i]]
  local operation, taken, left, fraction = step.operation, passed and 0 or REFUSED, 0, 0
  if bucket then
    if not passed then
    elseif operation == 'take' or operation == 'charge' then
      taken = take(bucket, step)
    elseif operation == 'give' then
      give(bucket, step)
    elseif operation == 'reset' then
      bucket.left, bucket.fraction, bucket.write = bucket.top, 0, call
    end
    left, fraction = bucket.left, bucket.fraction
    if left >= step.burst then
      left, fraction = step.burst, 0
    end
  elseif operation ~= 'once' then
    taken = FOREIGN
  end
  reply[i * 3 - 1], reply[i * 3], reply[i * 3 + 1] = floor(taken), floor(left), floor(fraction)
end

local first_joined, passed = 1, true
for i = 1, #keys do
  local key, step = keys[i], steps[descriptions[i]] or parse(descriptions[i])
  local operation = step.operation
  if operation == 'once' then
    passed = call('SET', key, '', 'NX', 'PX', '60000') and passed
  else
    local bucket = buckets[key] or read(key)
    if bucket then
      buckets[key] = bucket
      advance(bucket, step)
    end
    local needs_tokens = operation == 'take' or operation == 'look'
    passed = passed and bucket and not (needs_tokens and (step.n > bucket.left or step.n > step.burst))
  end
  if not step.joined then
    for j = first_joined, i do
      finish(j, passed)
    end
    first_joined, passed = i + 1, true
  end
end

for i = 1, #keys do
  local bucket = buckets[keys[i]]
  if bucket and bucket.write then
    save(keys[i], bucket)
    bucket.write = false
  end
end

return reply
