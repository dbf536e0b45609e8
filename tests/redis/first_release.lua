-- Token buckets in exact integers, on the server's clock. docs/redis.md has the stored format.
--
-- ARGV: the operation (take, look or refund), then six numbers for each bucket: count, period in
-- microseconds, burst, 1 for a fixed window, n, and an extra. A take's extra is how many more
-- tokens it would like. A refund's is when its take was: a server time, or minus an age, or 0.
-- A refund's last key is a marker that stops it from being applied twice.
--
-- Reply: the verdict (1 yes, 0 no, or minus the place of a foreign value) and the time, then for
-- each bucket the whole tokens left, the fraction's numerator, and the extra tokens taken.
local floor, fmod, min, tonumber = math.floor, math.fmod, math.min, tonumber

-- The quotient and remainder of (a * b + r) / c. Doubles are exact only to 2^53, so a larger
-- product goes six bits of a at a time. That needs c < 2^45, and 366 days in microseconds is.
local function muldiv(a, b, r, c)
  local quotient, rest = 0, a * b + r
  if rest >= 2 ^ 53 then
    local small = fmod(b, c)
    rest = 0
    for shift = 48, 0, -6 do
      local part = rest * 64 + fmod(floor(a / 2 ^ shift), 64) * small
      rest = fmod(part, c)
      quotient = quotient * 64 + (part - rest) / c
    end
    quotient, rest = quotient + a * ((b - small) / c), rest + r
  end
  local remainder = fmod(rest, c)
  return quotient + (rest - remainder) / c, remainder
end

-- The whole tokens and the fraction that refill between two times. Past 2^53 the answer is
-- inexact, but still more than any burst.
local function refill(count, period, window, from, to, fraction)
  if window then
    return (to - fmod(to, period) - from + fmod(from, period)) / period * count, 0
  end
  return muldiv(to - from, count, fraction, period)
end

local operation, time = ARGV[1], redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local reply, buckets = { 1, now }, {}

for i = 1, (#ARGV - 1) / 6 do
  local at = i * 6 - 4
  local count, period, burst = tonumber(ARGV[at]), tonumber(ARGV[at + 1]), tonumber(ARGV[at + 2])
  local window, n = ARGV[at + 3] == '1', tonumber(ARGV[at + 4])
  local left, fraction, top, stepped_back = burst, 0, burst, false
  local value = redis.pcall('GET', KEYS[i])
  if value then
    local a, b, c, d, e = string.match(type(value) == 'string' and value or '', '^1 (%d+) (%d+) (%d+) (%d+) (%d+)$')
    local denominator, stamp = tonumber(c or 0), tonumber(d or 0)
    left, fraction, top = tonumber(a or 0), tonumber(b or 0), tonumber(e or 0)
    if fraction >= denominator or math.max(left, denominator, stamp, top) >= 2 ^ 53 then
      return { -i, now }
    end
    if denominator ~= period then
      fraction = muldiv(fraction, period, 0, denominator)
    end
    -- After a failover to a slower clock, count from now rather than wait for the old time.
    stepped_back = stamp > now
    local gained
    gained, fraction = refill(count, period, window, min(stamp, now), now, fraction)
    left, top = left + gained, math.max(top, burst)
    if left >= burst then
      left, fraction = burst, 0
    end
  end
  if left < n and operation ~= 'refund' then
    reply[1] = 0
  end
  buckets[i] = { count, period, burst, window, n, tonumber(ARGV[at + 5]), left, fraction, top, stepped_back }
end

if operation == 'refund' and not redis.call('SET', KEYS[#KEYS], '', 'NX', 'PX', 60000) then
  operation = 'look'
end

for i = 1, #buckets do
  local count, period, burst, window, n, extra, left, fraction, top, changed = unpack(buckets[i])
  local more = 0
  if operation == 'take' and reply[1] == 1 then
    more = min(extra, left - n)
    left, changed = left - n - more, changed or n + more > 0
  elseif operation == 'refund' then
    -- What has refilled since the take is not given back, nor is anything to a later window.
    local taken_at = extra > 0 and min(extra, now) or now + extra
    local whole, part = refill(count, period, window, taken_at, now, 0)
    if whole < n and not (window and whole > 0) then
      left, fraction, changed = left + n - whole, fraction - part, true
      if fraction < 0 then
        left, fraction = left - 1, fraction + period
      end
      if left >= burst then
        left, fraction = burst, 0
      end
    end
  end

  if changed and left >= top then
    redis.call('DEL', KEYS[i])
  elseif changed then
    local value = string.format('1 %d %d %d %d %d', left, fraction, period, now, top)
    if count == 0 then
      redis.call('SET', KEYS[i], value)
    else
      -- No key means a full bucket to every replica, so it stays until the largest burst is due.
      local until_full = window and math.ceil((top - left) / count) * period - fmod(now, period)
        or ((top - left) * period - fraction) / count
      redis.call('SET', KEYS[i], value, 'PX', string.format('%d', min(until_full / 1000 + 2, 2e11)))
    end
  end
  reply[i * 3], reply[i * 3 + 1], reply[i * 3 + 2] = left, fraction, more
end

return reply
