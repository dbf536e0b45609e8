-- A token bucket on the server's clock, and its stored value. docs/redis.md has the format.
--
-- Times are in microseconds. Takes and refills are in exact integers. A change of quota is in doubles, which are
-- within a microsecond of refill. On some servers %d holds only 32 bits, and division by an integer zero is an
-- error, so every number here is a double.
local PASSED, REFUSED, FOREIGN, REMEMBERED, LATER, BOOKED = 0, 1, 2, 3, 4, 5
local SLICES, NEVER, NOISE = 20, math.huge, 1e-6
local floor, ceil, min, max, format = math.floor, math.ceil, math.min, math.max, string.format
local pack, unpack, call, try_call = struct.pack, struct.unpack, redis.call, redis.pcall
local time = call('TIME')
local now = time[1] * 1e6 + time[2]

-- Redis makes each function anew for every call, so those that many calls do not need are in modules.
local modules, make = {}, nil
local function use(name)
  modules[name] = modules[name] or make(name)
  return modules[name]
end

-- Quotas by their stored bytes, so that equal ones are the same table. The shape is `r` for a steady rate, `f`,
-- `c` or `s` for a fixed, calendar or sliding window, and `t` for a total.
local quotas = {}
local function quota_of(bytes)
  if quotas[bytes] then
    return quotas[bytes]
  end
  local shape, day, minute, count, period, burst = unpack('<c1BHddd', bytes)
  local is_fixed = shape == 'f' or shape == 'c'
  local is_window = is_fixed or shape == 's'
  if not ((is_window or shape == 'r' or shape == 't') and period >= 1 and count >= 0 and burst >= 0
    and count + period + burst < 2 ^ 53) then
    return nil
  end
  local quota = {
    bytes = bytes, shape = shape, count = count, period = period, burst = burst,
    is_fixed = is_fixed, is_window = is_window,
    -- Two quotas count use in the same windows if this is the same.
    windows = shape ~= 'r' and pack('<c1BHd', shape, day, minute, period),
  }
  if is_fixed then
    use('windows').add_edges(quota, day, minute)
  end
  quotas[bytes] = quota
  return quota
end

-- The quotient and remainder of (a * b + r) / c. Doubles divide exactly only up to 2^52, so a larger product
-- goes six bits of a at a time. That needs c < 2^45, and 366 days in microseconds is.
local function muldiv(a, b, r, c)
  local quotient, rest = 0, a * b + r
  if rest >= 2 ^ 52 then
    local small = b % c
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

-- It has `left` whole tokens, and `fraction` over the period of another. While it `is_plain`, it has no slices, no
-- pause, no line and no past. Naming `value` and `write` here spares the table from growing.
local function new_bucket(quota, left, fraction, stamp)
  local slices = quota.shape == 's' and {}
  return {
    quota = quota, left = left or quota.burst, fraction = fraction or 0, stamp = stamp or now,
    slices = slices, is_plain = not slices, value = false, write = false,
  }
end

-- The use that a bucket shows, which is what it lacks of being full.
local function shown_by(bucket)
  return bucket.quota.burst - bucket.left - bucket.fraction / bucket.quota.period
end

local function spend(bucket, n, slice)
  bucket.left = bucket.left - n
  if bucket.slices then
    use('windows').add_to(bucket.slices, slice or 1, n)
  end
  return n
end

local function encode(bucket)
  local value = pack('<c1c28ddd', '5', bucket.quota.bytes, bucket.left, bucket.fraction, bucket.stamp)
  return bucket.is_plain and value or value .. use('fields').encode(bucket)
end

-- The bucket in a value, brought up to now under its own quota. It is nil if the value is no bucket.
local function decode(value, step)
  local version, bytes, left, fraction, stamp, quota, bucket
  if #value >= 53 then
    version, bytes, left, fraction, stamp = unpack('<c1c28ddd', value)
  end
  if version == '5' then
    quota = quotas[bytes] or quota_of(bytes)
    bucket = quota and new_bucket(quota, left, fraction, stamp)
    if bucket and #value > 53 then
      use('fields').decode(bucket, value, 54)
    end
  else
    bucket, quota, left, fraction, stamp = use('text').decode(value, step)
  end
  if not (bucket and left <= quota.burst and fraction < quota.period and stamp - left < 2 ^ 53) then
    return nil
  elseif stamp > now then
    -- The clock has stepped back. A window that has been granted stays in force until it has ended, but after a
    -- long step any other quota counts from now, and does not wait for the old time.
    if not (quota.shape == 'c' or (quota.is_fixed and stamp - now <= quota.period)) then
      bucket.stamp, bucket.write, bucket.line = now, try_call, nil
    end
    return bucket
  end
  local whole, part = 0, fraction
  if quota.shape == 'r' then
    whole, part = muldiv(now - stamp, quota.count, fraction, quota.period)
  elseif bucket.slices or (quota.is_fixed and stamp < quota.opens) then
    whole = use('windows').returned_by(bucket, now)
  end
  if left + whole < quota.burst then
    bucket.stamp, bucket.left, bucket.fraction = now, left + whole, part
  else
    bucket.stamp, bucket.left, bucket.fraction = now, quota.burst, 0
  end
  if not bucket.is_plain and (bucket.hidden or bucket.budget) then
    local gained = whole + (part - fraction) / quota.period
    use('past').fade(bucket, now - stamp, gained, max(0, left + fraction / quota.period + gained - quota.burst))
  end
  return bucket
end

-- The milliseconds until a bucket is as new, if nothing more is taken.
local function lifetime_of(bucket)
  local quota, budget, ends = bucket.quota, bucket.budget, now
  local lacking = budget and max(budget.carried, shown_by(bucket)) or shown_by(bucket)
  if bucket.slices then
    ends = use('windows').last_return(bucket.slices, quota)
  elseif lacking > 0 and quota.is_fixed then
    ends = use('windows').time_when_full(bucket, lacking)
  elseif lacking > 0 then
    -- The extra microsecond covers what the sum rounds away.
    ends = now + 1 + lacking * quota.period / quota.count
  end
  if not bucket.is_plain then
    ends = max(ends, use('fields').time_when_gone(bucket))
    if bucket.hidden or budget or bucket.unstocked then
      ends = max(ends, use('past').time_when_gone(bucket, lacking))
    end
  end
  return (ends - now) / 1000
end
