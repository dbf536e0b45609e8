-- Token buckets in exact integers, on the server's clock. docs/redis.md has the stored format.
--
-- One call runs a list of steps in order. Step i works on KEYS[i], and ARGV[i] describes it:
--
--   OPERATION FLAGS N TIMES MORE TAKEN_AT COUNT PERIOD BURST
--
--   look    changes nothing, and passes if N tokens are there
--   take    takes N tokens up to TIMES times, and then up to MORE single tokens
--   charge  takes up to MORE tokens, going into debt by one burst at most, on top of any take at TAKEN_AT
--   give    gives back what has not refilled of N tokens that were taken at TAKEN_AT
--   pause   refuses every take and look for the next N microseconds at least
--   reset   makes the bucket as new
--   once    passes the first time that its key is used, which stops a repeat of the step it joins
--
-- FLAGS is three letters, with a dash for each that is off. With `j` the step is joined to the next,
-- and they pass or fail together. With `a` a later step uses the key again. The third is the shape of
-- the quota, which is the last three numbers: `s` for a sliding window, `w` for a fixed one, and `k`,
-- `m` or `y` for a calendar's week, month or year. With `u` there is no limit, and only a pause
-- counts. Times are in microseconds.
--
-- The reply is the time, and then three numbers for each step: the tokens taken (or REFUSED or
-- FOREIGN), the whole tokens left, and the numerator of the fraction of another. For a sliding window
-- the third says where in the reply its slices are, which come after all the steps. Last come the
-- number and the rest of the pause of each step that has one, and how many steps those are.
--
-- A step keeps its bucket in locals, since a table for each would add a third to its cost. Adding 0.0
-- reads text as a double, on Lua 5.1 and 5.4 alike.
local REFUSED, FOREIGN = -1, -2
local DAY, SLICES = 864e8, 20
local format, match, call, try_call = string.format, string.match, redis.call, redis.pcall
local keys, descriptions = KEYS, ARGV
local time = call('TIME')
local now = time[1] * 1e6 + time[2]
local reply, reply_length, steps, unsaved = { now, 0, 0, 0 }, 1 + 3 * #keys, {}, {}
local pauses = {}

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

-- The time at which a step's window opens. Window zero holds the first day of 1970, a Thursday.
local function start_of(step, window)
  if not step.months then
    return window * step.period - step.lead
  end
  -- Years that begin in March have their leap day last. The first here is 1968.
  local floor, month = math.floor, window * step.months + 22
  local year = floor(month / 12) + 1968.0
  local leap_days = floor(year / 4) - floor(year / 100) + floor(year / 400)
  return (365 * year + leap_days + floor((153 * (month % 12) + 2) / 5) - 719468) * DAY
end

local function window_of(step, at)
  if not step.months then
    return (at + step.lead - (at + step.lead) % step.period) / step.period
  end
  -- No month starts five days before an even spacing would have it, so this is right or one too many.
  local guess = math.floor((at / DAY + 5) * 4800 / 146097 / step.months)
  return start_of(step, guess) > at and guess - 1 or guess
end

-- Where a sliding window counts a take that was made at this time. The current slice is 1.
local function slice_of(at, period)
  local length = period / SLICES
  return at < now and (now - now % length - at + at % length) / length + 1 or 1
end

-- The tokens in each slice of `period` as of now, and their sum. `old` has them in slices of
-- `old_period` as of `stamp`. Each counts as taken at the last instant when it can have been. Those that
-- are too old only for a shorter period go in its oldest slice, so that the change gives nothing back.
local function reslice(old, old_period, stamp, period)
  local slices, sum, old_length = {}, 0, old_period / SLICES
  for slice = 1, SLICES + 1 do
    slices[slice] = 0
  end
  for old_slice, tokens in ipairs(old) do
    local last = math.min(stamp, stamp - stamp % old_length + (2 - old_slice) * old_length - 1)
    if tokens > 0 and slice_of(last, old_period) <= SLICES + 1 then
      local slice = math.min(slice_of(last, period), SLICES + 1)
      slices[slice], sum = slices[slice] + tokens, sum + tokens
    end
  end
  return slices, sum
end

-- Takes up to n tokens out of one slice, and out of earlier ones if it has too few. Says how many.
local function take_out(slices, first, n)
  local sum = 0
  for slice = first, SLICES + 1 do
    local tokens = math.min(slices[slice], n - sum)
    slices[slice], sum = slices[slice] - tokens, sum + tokens
  end
  return sum
end

-- The whole tokens and the fraction that have refilled since a time. Past 2^53 the answer is
-- inexact, but still more than any burst.
local function refill(step, since, fraction)
  -- After a failover to a slower clock, count from now rather than wait for the old time.
  if since >= now then
    return 0, fraction
  elseif step.window then
    return (window_of(step, now) - window_of(step, since) + 0.0) * step.count, 0
  end
  return muldiv(now - since, step.count, fraction, step.period)
end

-- Most steps of one call have the same description, so each is read only once.
local function parse(text)
  local operation, joined, again, shape, n, times, more, taken_at, count, period, burst =
    match(text, '(%a+) (.)(.)(.) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+)')
  local step = {
    operation = operation, joined = joined ~= '-', again = again ~= '-',
    sliding = shape == 's', off = shape == 'u', window = shape ~= 's' and shape ~= 'u' and shape ~= '-',
    n = n + 0.0, times = times + 0.0, more = more + 0.0, taken_at = taken_at + 0.0,
    count = count + 0.0, period = period + 0.0, burst = burst + 0.0,
    period_text = period, burst_text = burst,
    -- Such a step has the quota of its take, which the key may since have left.
    follows_take = taken_at ~= '0' and taken_at + 0.0 < 2 ^ 53,
    usual_value = format('1 %%d %%d %s %d %s', period, now, burst),
  }
  if step.window then
    step.lead, step.months = shape == 'k' and 3 * DAY or 0, (shape == 'm' and 1) or (shape == 'y' and 12)
  end
  steps[text] = step
  return step
end

local function read_sliding(value)
  local limit, period, stamp, list = match(value, '^3 (%d+) ([1-9]%d*000) (%d+)( [%d ]*%d)$')
  local slices, sum = {}, 0
  for tokens in string.gmatch(list or '', '%d+') do
    slices[#slices + 1], sum = tokens + 0.0, sum + tokens
  end
  if list and #slices <= SLICES + 1 and limit + 0.0 + period + stamp + sum < 2 ^ 53 then
    return limit - sum, 0, period + 0.0, stamp + 0.0, limit + 0.0, try_call, slices
  end
end

-- When a value's pause ends, and the value of its bucket, which is empty if that is as new.
local function split_pause(value)
  local ends, bucket = match(value, '^4 (%d+) ?(.*)$')
  if ends and ends + 0.0 < 2 ^ 53 then
    return ends + 0.0, bucket
  end
  return 0, value
end

local function read_bucket(value, step)
  local left, fraction, period, stamp, top = match(value, '^1 (%d+) (%d+) (%d+) (%d+) (%d+)$')
  if not left then
    left, fraction, period, stamp, top = match(value, '^2 (%-%d+) (%d+) (%d+) (%d+) (%d+)$')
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
  return read_sliding(value)
end

local function get(key)
  local value = try_call('GET', key)
  if value and value.err and not string.find(value.err, 'WRONGTYPE') then
    -- It is not the value that is wrong, so raise the error.
    call('GET', key)
  end
  return value and (value.err or value)
end

-- A bucket's tokens, fraction, period, time and top, and how to write it if it needs that. `top` is
-- the largest burst that it has had. After a change to a lower one, its tokens may be above the burst.
-- Those cannot be taken, but a change back finds them. A sliding window also gives its slices, and a
-- paused bucket the end of its pause. A foreign value gives nothing.
local function read(key, step)
  local held = unsaved[key]
  if held then
    return held[1], held[2], held[3], now, held[4], held[5], held[6], held[7]
  end
  local value = get(key)
  if not value then
    return 0, 0, 1, now, 0, false
  end
  local left, fraction, period, stamp, top, write, slices = read_bucket(value, step)
  if left then
    return left, fraction, period, stamp, top, write, slices
  end
  local pause_end, bucket = split_pause(value)
  if pause_end > 0 and bucket == '' then
    return 0, 0, 1, now, 0, try_call, nil, pause_end
  end
  left, fraction, period, stamp, top, write, slices = read_bucket(bucket, step)
  return left, fraction, period, stamp, top, write, slices, pause_end
end

-- A sliding window's value, and the time until its latest token is back.
local function sliding_value(step, slices)
  local words, latest, length = {}, nil, step.period / SLICES
  for slice = SLICES + 1, 1, -1 do
    latest = slices[slice] > 0 and slice or latest
    words[slice] = latest and format('%d', slices[slice])
  end
  local value = format('3 %s %s %d ', step.burst_text, step.period_text, now) .. table.concat(words, ' ')
  return value, (SLICES + 2 - latest) * length - now % length
end

-- Stores a value for `lifetime` microseconds, or with none for ever. A pause goes in front of it.
local function set(write, key, value, lifetime, pause_end)
  if pause_end then
    value = format(value == '' and '4 %d' or '4 %d %s', pause_end, value)
    lifetime = lifetime and math.max(lifetime, pause_end - now)
  end
  if not lifetime then
    return write('SET', key, value)
  end
  local milliseconds = lifetime < 4e15 and lifetime / 1000 + 2 or 4e12
  write('SET', key, value, 'PX', format('%d', milliseconds - milliseconds % 1))
end

-- No key means a new bucket, so a key stays until it would hold `top` tokens, or for a window until
-- it has forgotten `top` and is full.
local function save(write, key, step, left, fraction, top, slices, pause_end)
  if left >= top and pause_end then
    return set(write, key, '', 0, pause_end)
  elseif left >= top then
    return write('DEL', key)
  end
  local count, period = step.count, step.period
  local value, until_new
  if slices then
    value, until_new = sliding_value(step, slices)
  elseif left >= 0 and top == step.burst then
    value = format(step.usual_value, left, fraction)
  else
    value = format('%d %d %d %d %d %d', left < 0 and 2 or 1, left, fraction, period, now, top)
  end
  if count == 0 then
    return set(write, key, value, nil, pause_end)
  elseif step.window then
    until_new = start_of(step, window_of(step, now) + math.max(1, math.ceil((step.burst - left) / count))) - now
  elseif not slices then
    until_new = ((top - left) * period - fraction) / count
  end
  set(write, key, value, until_new < 2e14 and until_new or 2e14 - 2000, pause_end)
end

-- Brings a stored bucket up to now, under the step's quota.
local function advance(step, left, fraction, period, stamp, top, slices)
  local burst, gained = step.burst, 0
  if step.sliding then
    if not slices then
      -- What another shape has used counts as taken now.
      slices, period, stamp = { top - left }, step.period, now
    end
    local new, used = reslice(slices, period, stamp, step.period)
    return burst - used, 0, burst, new
  elseif slices then
    left, stamp = top - select(2, reslice(slices, period, stamp, period)), now
  end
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
  elseif step.window and not step.follows_take and window_of(step, stamp) < window_of(step, now) then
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
local function give(step, left, fraction, slices)
  if slices then
    return left + take_out(slices, slice_of(step.taken_at, step.period), step.n), 0
  end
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

-- Writes what earlier steps have left unsaved of a key.
local function flush(key)
  local held = unsaved[key]
  if held and held[5] then
    save(held[5], key, held[8], held[1], held[2], held[4], held[6], held[7])
  end
  unsaved[key] = nil
end

-- Whether a stored bucket shows that it has left the step's quota. A larger top may be one that it
-- remembers, but for a sliding window.
local function has_moved(step, period, top, slices)
  if slices then
    return not step.sliding or period ~= step.period or top ~= step.burst
  end
  return top > 0 and (step.sliding or period ~= step.period or top < step.burst)
end

-- Charges a bucket whose rate is not known, as of its last call. Its expiry stays as it is.
local function charge_as_it_is(key, n, left, fraction, period, stamp, top, _, slices, pause_end)
  local taken, value = math.max(0, math.min(n, left + top)), nil
  if slices then
    slices[1], value = slices[1] + taken, format('3 %d %d %d', top, period, stamp)
    for _, tokens in ipairs(slices) do
      value = format('%s %d', value, tokens)
    end
  else
    value = format('%d %d %d %d %d %d', left < taken and 2 or 1, left - taken, fraction, period, stamp, top)
  end
  call('SET', key, pause_end and format('4 %d %s', pause_end, value) or value, 'KEEPTTL')
end

local run

-- `run` for a step with no limit. It leaves the bucket as it is, for when the limit is back. Nothing says
-- when that bucket will be full, so a pause takes away its expiry.
local function run_off(i, passed, key, step)
  local operation, last = step.operation, i
  flush(key)
  local pause_end, bucket = split_pause(get(key) or '')
  if bucket ~= '' and not read_bucket(bucket, step) and (operation == 'pause' or operation == 'reset') then
    reply[i * 3 - 1] = FOREIGN
    return false, i
  elseif operation == 'pause' then
    pause_end = math.max(pause_end, now + step.n)
    set(call, key, bucket, bucket == '' and 0 or nil, pause_end)
  elseif operation == 'reset' then
    pause_end = 0
    call('DEL', key)
  end
  if pause_end > now then
    pauses[#pauses + 1], pauses[#pauses + 2] = i, pause_end - now
    passed = passed and operation ~= 'take' and operation ~= 'look'
  end
  if step.joined then
    passed, last = run(i + 1, passed)
  end
  reply[i * 3 - 1] = passed and 0 or REFUSED
  return passed, last
end

-- Runs step i and the later ones that are joined to it. `passed` says whether the earlier ones could
-- pass. It gives whether they all did, and the last of them.
run = function(i, passed)
  local key, step, last = keys[i], steps[descriptions[i]] or parse(descriptions[i]), i
  local operation, burst = step.operation, step.burst
  reply[i * 3 - 1], reply[i * 3], reply[i * 3 + 1] = 0, 0, 0
  if operation == 'once' then
    return run(i + 1, call('SET', key, '', 'NX', 'PX', '60000'))
  elseif step.off then
    return run_off(i, passed, key, step)
  end
  local left, fraction, period, stamp, top, write, slices, pause_end = read(key, step)
  if not left then
    reply[i * 3 - 1] = FOREIGN
    if step.joined then
      return run(i + 1, false)
    end
    return false, i
  end
  if step.follows_take and has_moved(step, period, top, slices) then
    if unsaved[key] then
      flush(key)
      return run(i, passed)
    elseif operation == 'charge' then
      charge_as_it_is(key, step.more, read(key, step))
    end
    -- Nothing is refunded across a change of quota, and there is no status to give under the step's.
    reply[i * 3 - 1] = FOREIGN
    return false, i
  end
  left, fraction, top, slices = advance(step, left, fraction, period, stamp, top, slices)

  local usable, taken = left < burst and left or burst, 0
  if step.follows_take and left > burst and left > burst + refill(step, step.taken_at, 0) then
    -- Only an upgrade since the take can have put so many there.
    usable = left
  end
  pause_end = pause_end and pause_end > now and pause_end
  if (step.n > usable or pause_end) and (operation == 'take' or operation == 'look') then
    passed = false
  end
  if step.joined then
    passed, last = run(i + 1, passed)
  end
  if not passed then
    taken = REFUSED
  elseif operation == 'take' or operation == 'charge' then
    taken = amount(step, operation == 'charge' and usable + (step.follows_take and top or burst) or usable)
    if taken > 0 then
      left, fraction, write = usable - taken, left < burst and fraction or 0, call
      if slices then
        slices[1] = slices[1] + taken
      end
    end
  elseif operation == 'give' then
    write, left, fraction = write and call, give(step, left, fraction, slices)
  elseif operation == 'pause' then
    pause_end, write = math.max(pause_end or 0, now + step.n), call
  elseif operation == 'reset' then
    left, fraction, write, slices = top, 0, call, slices and reslice({}, step.period, now, step.period)
    pause_end = nil
  end
  if pause_end then
    pauses[#pauses + 1], pauses[#pauses + 2] = i, pause_end - now
  end

  if step.again then
    unsaved[key] = { left, fraction, step.period, top, write, slices, pause_end, step }
  elseif write then
    save(write, key, step, left, fraction, top, slices, pause_end)
  end
  if left >= burst then
    left, fraction = burst, 0
  end
  if slices then
    for slice, tokens in ipairs(slices) do
      reply[reply_length + slice] = tokens
    end
    fraction, reply_length = reply_length, reply_length + #slices
  end
  reply[i * 3 - 1], reply[i * 3], reply[i * 3 + 1] = taken, left, fraction
  return passed, last
end

local done = 0
while done < #keys do
  local _, last = run(done + 1, true)
  done = last
end

for i, number in ipairs(pauses) do
  reply[reply_length + i] = number
end
reply_length = reply_length + #pauses + 1
reply[reply_length] = #pauses / 2

-- On Lua 5.4 a server would not send these doubles as integers.
for i = 1, math.tointeger and reply_length or 0 do
  reply[i] = math.tointeger(reply[i])
end
return reply
