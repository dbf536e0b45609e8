-- Token buckets in exact integers, on the server's clock. docs/redis.md has the stored format.
--
-- ARGV[1] is the operation, and ARGV[2] is its argument:
--   look            takes nothing
--   take    more    takes n from every bucket or from none, and up to `more` extra if they are there
--   refund  age     gives back what has not refilled of n tokens taken `age` microseconds ago
--   undo    time    the same, for tokens taken at this time on the server's clock
--   reset           makes the bucket as new
-- Five numbers follow for each bucket: count, period in microseconds, burst, 1 for a fixed window,
-- and n. An operation that gives tokens has one more key, which stops it from being applied twice.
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

local operation, argument, time = ARGV[1], tonumber(ARGV[2]), redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local gives = operation ~= 'take' and operation ~= 'look'
local reply, buckets = { 1, now }, {}

-- Read each bucket as of now. `top` is the largest burst that it has had. After a change to a lower
-- one, `left` may be above the burst: those tokens cannot be taken, but a change back finds them.
for i = 1, (#ARGV - 2) / 5 do
  local at = i * 5 - 2
  local count, period, burst = tonumber(ARGV[at]), tonumber(ARGV[at + 1]), tonumber(ARGV[at + 2])
  local window, n = ARGV[at + 3] == '1', tonumber(ARGV[at + 4])
  local left, fraction, top = burst, 0, burst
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
    local gained
    gained, fraction = refill(count, period, window, min(stamp, now), now, fraction)
    left = left + gained
    if burst > top then
      -- An upgrade adds the difference, but a total gains stock only by a refund.
      left, top = count > 0 and left + burst - top or left, burst
    elseif window and stamp < now - fmod(now, period) then
      -- A new window forgets a larger burst.
      top = burst
    end
    if left >= top then
      left, fraction = top, 0
    end
  end
  if min(left, burst) < n and not gives then
    reply[1] = 0
  end
  buckets[i] = { count, period, burst, window, n, left, fraction, top, value }
end

if gives and not redis.call('SET', KEYS[#KEYS], '', 'NX', 'PX', 60000) then
  operation, gives = 'look', false
end

-- No key means a new bucket, so a key stays until it would hold `top` tokens, or for a window until
-- it has forgotten `top` and is full.
local function store(key, count, period, burst, window, left, fraction, top)
  if left >= top then
    return redis.call('DEL', key)
  end
  local value = string.format('1 %d %d %d %d %d', left, fraction, period, now, top)
  if count == 0 then
    return redis.call('SET', key, value)
  end
  local until_new = window and math.max(1, math.ceil((burst - left) / count)) * period - fmod(now, period)
    or ((top - left) * period - fraction) / count
  redis.call('SET', key, value, 'PX', string.format('%d', min(until_new / 1000 + 2, 2e11)))
end

for i = 1, #buckets do
  local count, period, burst, window, n, left, fraction, top, exists = unpack(buckets[i])
  local more, changed = 0, false
  if operation == 'take' and reply[1] == 1 then
    more = min(argument, min(left, burst) - n)
    if n + more > 0 then
      if left >= burst then
        left, fraction = burst, 0
      end
      left, changed = left - n - more, true
    end
  elseif operation == 'reset' then
    left, fraction, changed = top, 0, true
  elseif gives and left < burst then
    -- What has refilled since the take is not given back, nor is anything to a later window.
    local taken_at = operation == 'undo' and min(argument, now) or now - argument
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

  if changed then
    store(KEYS[i], count, period, burst, window, left, fraction, top)
  elseif exists then
    -- The key may have been under another quota until now, and nothing stored can tell. So every
    -- call writes it. A server that refuses the write, as a full one does, can still give this answer.
    pcall(store, KEYS[i], count, period, burst, window, left, fraction, top)
  end
  reply[i * 3], reply[i * 3 + 1], reply[i * 3 + 2] = min(left, burst), left < burst and fraction or 0, more
end

return reply
