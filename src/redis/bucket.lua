-- Token buckets in exact integers, on the server's clock. docs/redis.md has the stored format.
--
-- One call runs a list of steps in order. Step i works on KEYS[i], and ARGV[i] describes it:
--
--   OPERATION FLAGS N TIMES MORE TAKEN_AT COUNT PERIOD BURST
--
--   look    changes nothing, and passes if N tokens are there
--   take    takes N tokens up to TIMES times, and then up to MORE single tokens
--   charge  takes up to MORE tokens, going into debt by one burst at most
--   give    gives back what has not refilled of N tokens that were taken at TAKEN_AT
--   reset   makes the bucket as new
--   once    passes the first time that its key is used, which stops a repeat of the step it joins
--
-- FLAGS is three letters, with a dash for each that is off. With `j` the step is joined to the next,
-- and they pass or fail together. With `a` a later step uses the key again. With `w` the quota, which
-- is the last three numbers, is a fixed window. Times are in microseconds.
--
-- The reply is the time, and then three numbers for each step: the tokens taken (or REFUSED or
-- FOREIGN), the whole tokens left, and the numerator of the fraction of another.
--
-- A step keeps its bucket in locals, since a table for each would add a third to its cost. Adding 0.0
-- reads text as a double, on Lua 5.1 and 5.4 alike.
local REFUSED, FOREIGN = -1, -2
local format, match, call, try_call = string.format, string.match, redis.call, redis.pcall
local keys, descriptions = KEYS, ARGV
local time = call('TIME')
local now = time[1] * 1e6 + time[2]
local reply, steps, unsaved = { now, 0, 0, 0 }, {}, {}

-- The quotient and remainder of (a * b + r) / c. Doubles divide exactly only up to 2^52, so a larger
-- product goes six bits of a at a time. That needs c < 2^45, and 366 days in microseconds is.
local function muldiv(a, b, r, c)
  local quotient, rest = 0, a * b + r
  if rest >= 2 ^ 52 then
    local small = b % c
    rest = 0
    for shift = 48, 0, -6 do
      local part = rest * 64 + math.floor(a / 2 ^ shift) % 64 * small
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
  if since >= now then
    return 0, fraction
  elseif step.window then
    return (now - now % period - since + since % period) / period * step.count, 0
  end
  return muldiv(now - since, step.count, fraction, period)
end

-- Most steps of one call have the same description, so each is read only once.
local function parse(text)
  local operation, flags, n, times, more, taken_at, count, period, burst =
    match(text, '(%a+) (...) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+)')
  local joined, again, window = string.byte(flags, 1, 3)
  local dash = 45
  steps[text] = {
    operation = operation, joined = joined ~= dash, again = again ~= dash, window = window ~= dash,
    n = n + 0.0, times = times + 0.0, more = more + 0.0, taken_at = taken_at + 0.0,
    count = count + 0.0, period = period + 0.0, burst = burst + 0.0,
    period_text = period, burst_text = burst,
    usual_value = format('1 %%d %%d %s %d %s', period, now, burst),
  }
  return steps[text]
end

-- A bucket's tokens, fraction, period, time and top, and how to write it if it needs that. `top` is
-- the largest burst that it has had. After a change to a lower one, its tokens may be above the burst.
-- Those cannot be taken, but a change back finds them. A foreign value gives nothing.
local function read(key, step)
  local held = unsaved[key]
  if held then
    return held[1], held[2], held[3], now, held[4], held[5]
  end
  local value = try_call('GET', key)
  if not value then
    return 0, 0, 1, now, 0, false
  elseif value.err and not string.find(value.err, 'WRONGTYPE') then
    -- It is not the value that is wrong, so raise the error.
    call('GET', key)
  end
  local left, fraction, period, stamp, top = match(value.err or value, '^1 (%d+) (%d+) (%d+) (%d+) (%d+)$')
  if not left then
    left, fraction, period, stamp, top = match(value.err or value, '^2 (%-%d+) (%d+) (%d+) (%d+) (%d+)$')
  end
  if left then
    left, fraction, stamp = left + 0.0, fraction + 0.0, stamp + 0.0
    period = period == step.period_text and step.period or period + 0.0
    top = top == step.burst_text and step.burst or top + 0.0
    if fraction < period and period + stamp + top < 2 ^ 53 and left * left < 2 ^ 104 then
      -- The key may have been under another quota until now, and nothing stored can tell. So every
      -- call writes it. A server that refuses that write, as a full one does, can still answer.
      return left, fraction, period, stamp, top, try_call
    end
  end
end

-- No key means a new bucket, so a key stays until it would hold `top` tokens, or for a window until
-- it has forgotten `top` and is full.
local function save(write, key, step, left, fraction, top)
  if left >= top then
    return write('DEL', key)
  end
  local count, period = step.count, step.period
  local value = left >= 0 and top == step.burst and format(step.usual_value, left, fraction)
    or format('%d %d %d %d %d %d', left < 0 and 2 or 1, left, fraction, period, now, top)
  if count == 0 then
    return write('SET', key, value)
  end
  local until_new = step.window and math.max(1, math.ceil((step.burst - left) / count)) * period - now % period
    or ((top - left) * period - fraction) / count
  local milliseconds = until_new < 2e14 and until_new / 1000 + 2 or 2e11
  write('SET', key, value, 'PX', format('%d', milliseconds - milliseconds % 1))
end

-- Brings a stored bucket up to now, under the step's quota.
local function advance(step, left, fraction, period, stamp, top)
  local burst, gained = step.burst, 0
  if left >= top then
    return burst, 0, burst
  elseif period ~= step.period then
    fraction = muldiv(fraction, step.period, 0, period)
  end
  gained, fraction = refill(step, stamp, fraction)
  left = left + gained
  if burst > top then
    -- An upgrade adds the difference, but a total gains stock only by a refund.
    left, top = step.count > 0 and left + burst - top or left, burst
  elseif step.window and stamp < now - now % step.period then
    -- A new window forgets a larger burst.
    top = burst
  end
  if left >= top then
    return top, 0, top
  end
  return left, fraction, top
end

-- How many tokens a step takes when there is `room` for so many.
local function amount(step, room)
  local taken = step.n * step.times
  if taken > room then
    taken = step.n > 0 and room - room % step.n or 0
  end
  return (taken >= room and taken) or (taken + step.more < room and taken + step.more) or room
end

-- What has refilled since the take is not given back, nor is anything to a later window.
local function give(step, left, fraction)
  local whole, part = refill(step, step.taken_at, 0)
  if left >= step.burst or whole >= step.n or (step.window and whole > 0) then
    return left, fraction
  end
  left, fraction = left + step.n - whole, fraction - part
  if fraction < 0 then
    left, fraction = left - 1, fraction + step.period
  end
  if left >= step.burst then
    return step.burst, 0
  end
  return left, fraction
end

-- Runs step i and the later ones that are joined to it. `passed` says whether the earlier ones could
-- pass. It gives whether they all did, and the last of them.
local function run(i, passed)
  local key, step, last = keys[i], steps[descriptions[i]] or parse(descriptions[i]), i
  local operation, burst = step.operation, step.burst
  reply[i * 3 - 1], reply[i * 3], reply[i * 3 + 1] = 0, 0, 0
  if operation == 'once' then
    return run(i + 1, call('SET', key, '', 'NX', 'PX', '60000'))
  end
  local left, fraction, period, stamp, top, write = read(key, step)
  if not left then
    reply[i * 3 - 1] = FOREIGN
    if step.joined then
      return run(i + 1, false)
    end
    return false, i
  end
  left, fraction, top = advance(step, left, fraction, period, stamp, top)

  local usable, taken = left < burst and left or burst, 0
  if step.n > usable and (operation == 'take' or operation == 'look') then
    passed = false
  end
  if step.joined then
    passed, last = run(i + 1, passed)
  end
  if not passed then
    taken = REFUSED
  elseif operation == 'take' or operation == 'charge' then
    taken = amount(step, operation == 'charge' and usable + burst or usable)
    if taken > 0 then
      left, fraction, write = usable - taken, left < burst and fraction or 0, call
    end
  elseif operation == 'give' then
    write, left, fraction = write and call, give(step, left, fraction)
  elseif operation == 'reset' then
    left, fraction, write = top, 0, call
  end

  if step.again then
    unsaved[key] = { left, fraction, step.period, top, write }
  elseif write then
    save(write, key, step, left, fraction, top)
  end
  if left >= burst then
    left, fraction = burst, 0
  end
  reply[i * 3 - 1], reply[i * 3], reply[i * 3 + 1] = taken, left, fraction
  return passed, last
end

local done = 0
while done < #keys do
  local _, last = run(done + 1, true)
  done = last
end

-- On Lua 5.4 a server would not send these doubles as integers.
for i = 1, math.tointeger and #reply or 0 do
  reply[i] = math.tointeger(reply[i])
end
return reply
