-- Token buckets on the server's clock. docs/redis.md has the stored format. Times are in microseconds.
--
-- One call runs a list of steps in order. Step i works on KEYS[i], and ARGV[i] describes it:
--
--   OPERATION JOINED N TIMES MORE PAID_AT SHAPE DAY MINUTE COUNT PERIOD BURST
--
-- The last six are a quota. With the shape `u` there is no limit, and only a pause counts. These
-- operations first move the bucket to the quota:
--
--   check   passes if N tokens are there
--   take    takes N tokens up to TIMES times, and then up to MORE single tokens
--   charge  takes up to MORE tokens, going into debt by one burst at most
--   give    gives N tokens back
--
-- These leave the bucket under its own quota:
--
--   look    says what `check` would
--   refund  gives back N tokens that were paid at PAID_AT under the step's quota
--   undo    the same, less what has refilled since
--   add     charges N tokens on top of those, of which the bucket in force still counts MORE
--   late    the same, for tokens that were also used at PAID_AT
--   pause   refuses every take for the next N microseconds at least
--   reset   makes the bucket as new
--   once    passes unless its key was used in the last N milliseconds, which stops a repeat of the step it joins
--
-- A step whose JOINED is `j` passes or fails together with the next. The reply is one string: the time, and
-- for each step but `once` its verdict, its tokens, and its bucket in the stored format.
--
-- Takes and refills are in exact integers. A change of quota is in doubles, which are within a microsecond of
-- refill. No number is written with %d, which holds only 32 bits on some servers.
local PASSED, REFUSED, FOREIGN, REMEMBERED, LATER = 0, 1, 2, 3, 4
local DAY, SLICES, NEVER, NOISE = 864e8, 20, math.huge, 1e-6
local floor, ceil, min, max, match, byte = math.floor, math.ceil, math.min, math.max, string.match, string.byte
local pack, unpack, call, try_call = struct.pack, struct.unpack, redis.call, redis.pcall
local keys, descriptions = KEYS, ARGV
local time = call('TIME')
local now = time[1] * 1e6 + time[2]

---- Quotas and their windows ----

-- Years that begin in March have their leap day last. Month zero is the first of 1970.
local function first_day_of(month)
  local year, since_march = floor((month + 22) / 12) + 1968.0, (month + 22) % 12
  local leap_days = floor(year / 4) - floor(year / 100) + floor(year / 400)
  return 365 * year + leap_days + floor((153 * since_march + 2) / 5) - 719468
end

-- The time at which a fixed or calendar window opens.
local function start_of(quota, window)
  if not quota.months then
    return window * quota.period + quota.offset
  end
  local month = window * quota.months
  return (min(first_day_of(month) + quota.day, first_day_of(month + 1)) - 1) * DAY + quota.offset
end

local function window_of(quota, at)
  if not quota.months then
    return floor((at - quota.offset) / quota.period) + 0.0
  end
  -- No month starts five days before an even spacing would have it, so this is not too few.
  local window = floor((at / DAY + 5) * 4800 / 146097 / quota.months) + 0.0
  while start_of(quota, window) > at do
    window = window - 1
  end
  return window
end

-- Quotas by their stored bytes, so that equal ones are the same table. The shape is `r` for a steady rate, `f`,
-- `c` or `s` for a fixed, calendar or sliding window, and `t` for a total.
local quotas = {}
local function quota_of(bytes)
  if quotas[bytes] then
    return quotas[bytes]
  end
  local shape, day, minute, count, period, burst = unpack('<c1BHddd', bytes)
  if not (match(shape, '[rfcst]') and period >= 1 and count >= 0 and burst >= 0 and count + period + burst < 2 ^ 53) then
    return nil
  end
  local quota = {
    bytes = bytes, shape = shape, count = count, period = period, burst = burst, day = day,
    is_fixed = shape == 'f' or shape == 'c', is_window = shape == 'f' or shape == 'c' or shape == 's',
    -- Two quotas count use in the same windows if this is the same.
    windows = shape ~= 'r' and pack('<c1BHd', shape, day, minute, period),
  }
  if quota.is_fixed then
    local days = shape == 'c' and period / DAY
    -- 1970 began three days after a Monday.
    quota.offset = minute * 6e7 - (days == 7 and 3 * DAY or 0)
    quota.months = (days == 31 and 1) or (days == 366 and 12)
    quota.window = window_of(quota, now)
    quota.opens, quota.closes = start_of(quota, quota.window), start_of(quota, quota.window + 1)
  end
  quotas[bytes] = quota
  return quota
end

local function new_quota(...)
  return quota_of(pack('<c1BHddd', ...))
end

local function same_windows(a, b)
  return a.windows and a.windows == b.windows
end

-- When tokens that were paid at a time stop counting against a window.
local function end_of(quota, at)
  if quota.is_fixed then
    return start_of(quota, window_of(quota, at) + 1)
  elseif quota.shape == 's' then
    return at - at % (quota.period / SLICES) + quota.period + quota.period / SLICES
  end
  return NEVER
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

---- A sliding window's slices: the tokens taken in each, from the current one back ----

local function slice_of(quota, at)
  local length = quota.period / SLICES
  return max(0, floor(now / length) - floor(at / length)) + 1
end

local function add_to(slices, slice, tokens)
  for place = #slices + 1, slice do
    slices[place] = 0
  end
  slices[slice] = slices[slice] + tokens
end

-- Takes up to n tokens out of one slice, and out of earlier ones if it has too few. Says how many.
local function take_out(slices, first, n)
  local sum = 0
  for slice = first, #slices do
    local tokens = min(slices[slice], n - sum)
    slices[slice], sum = slices[slice] - tokens, sum + tokens
  end
  return sum
end

-- Slices that are as of `stamp`, as of now, and the tokens that have come back.
local function aged(slices, quota, stamp)
  local new, returned, gone = {}, 0, slice_of(quota, stamp) - 1
  for slice, tokens in ipairs(slices) do
    if slice + gone > SLICES + 1 then
      returned = returned + tokens
    elseif tokens > 0 then
      add_to(new, slice + gone, tokens)
    end
  end
  return new, returned
end

-- So many tokens in the slices of `quota`. They keep the times of the latest in `old`, rounded towards now,
-- and any others count as taken now. Those that are too old for a shorter period go in its oldest slice.
local function resliced(tokens, quota, old, old_quota)
  local new, length = { 0 }, old_quota.period / SLICES
  for slice, taken in ipairs(old or {}) do
    local last = now - now % length + (2 - slice) * length - 1
    add_to(new, min(slice_of(quota, last), SLICES + 1), min(taken, tokens))
    tokens = max(0, tokens - taken)
  end
  new[1] = new[1] + tokens
  return new
end

-- When the latest token is back.
local function last_return(slices, quota)
  for slice, tokens in ipairs(slices) do
    if tokens > 0 then
      return end_of(quota, now) - (slice - 1) * quota.period / SLICES
    end
  end
  return now
end

---- A bucket's past. src/bucket/past.rs says what each number is, and change.rs and settle.rs take these steps. ----

local function shown_by(bucket)
  return bucket.quota.burst - bucket.left - bucket.fraction / bucket.quota.period
end

local function hidden_in(bucket)
  local hidden, quota = bucket.hidden, bucket.quota
  return hidden and max(hidden.tokens, hidden.unshared - (quota.is_window and quota.burst or 0)) or 0
end

local function fade(bucket, elapsed, gained, spilled)
  local hidden, budget, quota = bucket.hidden, bucket.budget, bucket.quota
  if hidden and hidden.quota.shape == 'r' then
    local own = elapsed * hidden.quota.count / hidden.quota.period
    hidden.tokens = max(0, hidden.tokens - own)
    hidden.unshared = hidden.unshared + gained - spilled - max(own, elapsed * quota.count / quota.period)
    bucket.hidden = max(hidden.tokens, hidden.unshared) > NOISE and hidden or nil
  elseif hidden and hidden.ends <= now then
    bucket.hidden = nil
  end
  if budget then
    local returned = budget.ends <= now and budget.used or 0
    if budget.slices then
      budget.slices, returned = aged(budget.slices, budget.quota, now - elapsed)
    end
    budget.used, budget.excused = budget.used - returned, budget.excused + returned
    budget.carried = max(0, budget.carried - gained)
    bucket.budget = (budget.ends > now or budget.carried > NOISE) and budget or nil
  end
end

-- Whether use under a quota that lasts until `ends` outlasts the other. Of two totals, the larger does.
local function outlasts(quota, ends, other)
  return quota and (ends > other.ends or (ends == other.ends and quota.burst > other.quota.burst))
end

-- Of such use and what a bucket hides, the quota and the end of the one that lasts longer.
local function longer(quota, ends, bucket)
  local hidden, tokens = bucket.hidden, hidden_in(bucket)
  if hidden and hidden.quota.shape == 'r' then
    hidden = tokens > 0 and { quota = hidden.quota, ends = now + tokens * hidden.quota.period / hidden.quota.count }
  end
  if hidden and not outlasts(quota, ends, hidden) then
    return hidden.quota, hidden.ends
  end
  return quota, ends
end

local function hide(bucket, tokens, excess, quota, ends)
  ends = (ends == NEVER or ends <= now) and end_of(bucket.quota, bucket.stamp) or ends
  local unshared = quota.shape == 'r' and tokens or 0
  bucket.hidden = { quota = quota, ends = ends, tokens = tokens, unshared = unshared, excess = excess }
end

local function forgive_hidden(bucket, n)
  local hidden = bucket.hidden
  n = min(n, ceil(hidden_in(bucket) - NOISE))
  if n > 0 then
    hidden.tokens, hidden.unshared = max(0, hidden.tokens - n), hidden.unshared - n
    hidden.excess = min(hidden.excess, hidden_in(bucket))
    bucket.hidden = hidden_in(bucket) > NOISE and hidden or nil
  end
  return max(0, n)
end

-- Adds to a budget's use, or with a negative number lowers it, for tokens that were paid at a time.
local function add_to_budget(budget, tokens, at)
  if budget.slices then
    local slice = min(slice_of(budget.quota, at), SLICES + 1)
    tokens = tokens < 0 and -take_out(budget.slices, slice, floor(NOISE - tokens)) or max(0, ceil(tokens - NOISE))
    add_to(budget.slices, slice, max(0, tokens))
    budget.ends = max(budget.ends, last_return(budget.slices, budget.quota))
  end
  budget.used = max(0, budget.used + tokens)
end

-- The budget that a bucket remembers as it leaves its quota. Of two, it is the one that ends last.
local function leave(bucket, earlier, debt)
  local quota, hidden = bucket.quota, bucket.hidden
  local budget = { quota = quota, used = shown_by(bucket), debt = debt, excused = 0 }
  if hidden and same_windows(hidden.quota, quota) then
    budget.used = budget.used + hidden.tokens
    budget.quota = hidden.quota.burst > quota.burst and hidden.quota or quota
  end
  budget.ends = budget.used > 0 and end_of(quota, bucket.stamp) or now
  if bucket.slices then
    budget.used = max(0, ceil(budget.used - NOISE))
    budget.slices = resliced(budget.used, quota, bucket.slices, quota)
    budget.ends = last_return(budget.slices, quota)
  end
  return earlier and earlier.ends >= budget.ends and earlier or budget
end

local function change(bucket, to)
  local from, hidden, budget = bucket.quota, bucket.hidden, bucket.budget
  local shown, unshown = shown_by(bucket), hidden_in(bucket)
  local unstocked, excess = bucket.unstocked or 0, hidden and hidden.excess or 0
  local lacks_stock = from.shape == 't' and min(unstocked, shown + unshown) or 0
  local owed = shown + unshown - lacks_stock
  unstocked = from.shape == 't' and lacks_stock or unstocked
  local debt = max(0, unshown + max(0, shown - from.burst) - (bucket.slices and excess or min(excess, unshown)))
  if budget then
    add_to_budget(budget, min(shown - budget.carried, max(0, budget.quota.burst - budget.used)), now)
    budget.excused = min(budget.excused, budget.carried + unshown)
  end
  local resumed = budget and same_windows(budget.quota, to) and budget
  local used = owed + (to.shape == 't' and unstocked or 0)
  used = resumed and max(budget.used, used - budget.excused) or used

  local left = resumed and budget.quota.burst - used or from.burst - shown
  local kept = max(0, left) - max(debt, resumed and min(budget.debt, budget.used) or 0)
  local burst = to.burst
  if to.shape == 't' and used > NOISE then
    local had = -1
    for _, it in ipairs { bucket, hidden or bucket, budget or bucket } do
      had = it.quota.shape == 't' and max(had, it.quota.burst) or had
    end
    burst = min(burst, had < 0 and max(from.burst, (hidden or bucket).quota.burst) or had)
  end
  local tokens = max(burst - used - (to.shape == 'r' and lacks_stock or 0), min(kept, to.is_window and 0 or to.burst))
  left = max(tokens, -to.burst)
  if to.is_window then
    left = min(floor(left + NOISE), bucket.slices and same_windows(from, to) and to.burst - shown or NEVER)
  end

  local ends = bucket.slices and last_return(bucket.slices, from) or end_of(from, bucket.stamp)
  local source
  source, ends = longer(shown > 0 and from, from.shape == 'r' and now + shown * from.period / from.count or ends, bucket)
  if resumed and (budget.used + NOISE > used or (budget.used > to.burst - left + NOISE and not outlasts(source, ends, budget))) then
    source, ends = budget.quota, budget.ends
  end
  local kept_budget = budget and not resumed and budget.ends > now and budget or nil
  if from.shape ~= 'r' and not same_windows(from, to) then
    kept_budget = leave(bucket, kept_budget, debt)
  end

  local earlier = resumed or bucket
  bucket.slices = to.shape == 's' and resliced(to.burst - left, to, earlier.slices, earlier.quota) or nil
  bucket.quota, bucket.stamp, bucket.hidden = to, to.is_fixed and bucket.stamp or now, nil
  bucket.left, bucket.fraction = floor(left) + 0.0, floor(left % 1 * to.period + 0.5) + 0.0
  if bucket.fraction == to.period then
    bucket.left, bucket.fraction = bucket.left + 1, 0
  end
  shown = to.burst - left
  unshown = max(0, used - shown)
  excess = unshown + max(0, -left) - max(0, -tokens)
  if source and (unshown > NOISE or (bucket.slices and excess + NOISE >= 1)) then
    hide(bucket, unshown, excess, source, ends)
  end
  lacks_stock = to.shape == 't' and used > NOISE and unstocked + floor(shown + unshown - used + NOISE) or 0
  if kept_budget then
    kept_budget.carried, kept_budget.excused = shown, kept_budget.excused + max(0, shown + unshown - lacks_stock - owed)
  end
  local matters = kept_budget and (kept_budget.ends > now or (kept_budget.excused + NOISE >= 1 and shown > NOISE))
  bucket.budget = matters and kept_budget or nil
  unstocked = matters and kept_budget.quota.shape == 't' and kept_budget.ends > now and unstocked or lacks_stock
  bucket.unstocked = unstocked > NOISE and unstocked or nil
end

---- Refills, takes and settlements ----

-- It has `left` whole tokens, and `fraction` over the period of another. Naming the other usual fields here spares
-- the table from growing.
local function new_bucket(quota, left, fraction, stamp)
  return {
    quota = quota, left = left or quota.burst, fraction = fraction or 0, stamp = stamp or now,
    slices = quota.shape == 's' and {}, key = false, value = false, write = false,
  }
end

-- Brings a stored bucket up to now, under its own quota.
local function advance(bucket)
  local quota, stamp, left, fraction = bucket.quota, bucket.stamp, bucket.left, bucket.fraction
  if stamp > now then
    -- The clock has stepped back. A window that has been granted stays in force until it has ended, but after a
    -- long step any other quota counts from now, and does not wait for the old time.
    if not (quota.shape == 'c' or (quota.is_fixed and stamp - now <= quota.period)) then
      bucket.stamp, bucket.write = now, try_call
    end
    return
  end
  local whole, part = 0, fraction
  if quota.shape == 'r' then
    whole, part = muldiv(now - stamp, quota.count, fraction, quota.period)
  elseif quota.is_fixed and stamp < quota.opens then
    whole = (quota.window - window_of(quota, stamp)) * quota.count
  elseif bucket.slices then
    bucket.slices, whole = aged(bucket.slices, quota, stamp)
  end
  bucket.stamp, bucket.left, bucket.fraction = now, left + whole, part
  if left + whole >= quota.burst then
    bucket.left, bucket.fraction = quota.burst, 0
  end
  if bucket.hidden or bucket.budget then
    local gained = whole + (part - fraction) / quota.period
    fade(bucket, now - stamp, gained, max(0, left + fraction / quota.period + gained - quota.burst))
  end
end

local function spend(bucket, n, slice)
  bucket.left = bucket.left - n
  if bucket.slices then
    add_to(bucket.slices, slice or 1, n)
  end
  return n
end

-- Gives back up to n tokens, to this slice if there are slices. Says how many that was, and how many exactly.
local function give(bucket, n, slice)
  local exact = min(n, shown_by(bucket))
  n = bucket.slices and take_out(bucket.slices, slice, n) or min(n, bucket.quota.burst - bucket.left)
  bucket.left = bucket.left + n
  bucket.fraction = bucket.left < bucket.quota.burst and bucket.fraction or 0
  if bucket.slices then
    -- A ring cannot tell a refund from a token that came back.
    fade(bucket, 0, n, 0)
  end
  return n, exact
end

-- The slice that holds a step's tokens, or 1 if there are no slices. It is nil if the bucket in force does not
-- count them in its present window. It also gives the budget that counts them, if the bucket has left that.
local function place_of(bucket, step)
  local quota, budget, ends = bucket.quota, bucket.budget, end_of(step.quota, step.paid_at)
  if ends <= bucket.stamp then
    return nil
  end
  local slice = bucket.slices and slice_of(quota, ends - step.quota.period - 1) or 1
  local is_counted = quota.shape == step.quota.shape and slice <= SLICES + 1
    and not (quota.is_fixed and step.paid_at < start_of(quota, window_of(quota, bucket.stamp)))
  return is_counted and slice, budget and budget.ends > now and same_windows(budget.quota, step.quota) and budget, ends
end

local function refund(bucket, step, n)
  local quota, hidden = bucket.quota, bucket.hidden and bucket.hidden.quota
  local slice, budget = place_of(bucket, step)
  local given, from_word, exact = 0, 0, 0
  if slice then
    given = quota.is_fixed and hidden and same_windows(hidden, quota) and forgive_hidden(bucket, n) or 0
    from_word, exact = give(bucket, n - given, slice)
    given = given + from_word
    given = given + (bucket.hidden and hidden.shape == quota.shape and forgive_hidden(bucket, n - given) or 0)
  end
  if not budget then
    return PASSED, given
  end
  local forgiven = budget.used
  add_to_budget(budget, -n, step.paid_at)
  forgiven = forgiven - budget.used
  budget.carried = max(0, budget.carried - (bucket.slices and 0 or exact))
  budget.excused = budget.excused + max(0, forgiven - given)
  return slice and PASSED or REMEMBERED, max(given, ceil(forgiven - NOISE))
end

local function undo(bucket, step)
  local whole, part, quota = 0, 0, step.quota
  if quota.shape == 'r' then
    whole, part = muldiv(max(0, now - step.paid_at), quota.count, 0, quota.period)
  end
  if part > 0 and quota == bucket.quota and whole < step.n and bucket.left < quota.burst then
    -- The token that has partly refilled is given back whole, so that part is taken first.
    local fraction = bucket.fraction - part
    bucket.left, bucket.fraction = bucket.left - (fraction < 0 and 1 or 0), fraction % quota.period
  elseif part > 0 then
    whole = whole + 1
  end
  return refund(bucket, step, max(0, step.n - whole))
end

local function add(bucket, step)
  local quota, home, n = bucket.quota, step.quota, step.n
  local slice, budget, ends = place_of(bucket, step)
  local wanted = budget and not slice and n - step.more or n
  local charged = spend(bucket, max(0, min(wanted, bucket.left + quota.burst)), step.operation == 'late' and slice)
  if budget then
    local tokens = max(0, min(n, ceil(2 * home.burst - budget.used - NOISE)))
    add_to_budget(budget, tokens, step.paid_at)
    budget.debt = max(budget.debt, budget.used - budget.quota.burst)
    budget.carried, budget.excused = budget.carried + charged, max(0, budget.excused - (n - wanted))
    return REMEMBERED, max(tokens, charged)
  end
  local rest = min(n - charged, ceil(2 * home.burst - shown_by(bucket) - hidden_in(bucket) - NOISE))
  if slice and home.burst > quota.burst and rest > 0 then
    ends = home.shape == 'r' and now + rest * home.period / home.count or ends
    local excess = (bucket.hidden and bucket.hidden.excess or 0) + rest
    hide(bucket, hidden_in(bucket) + rest, excess, longer(home, ends, bucket))
    charged = charged + rest
  end
  return slice == 1 and PASSED or LATER, charged
end

---- Stored values ----

local function pack_all(numbers)
  local bytes = ''
  for _, number in ipairs(numbers or {}) do
    bytes = bytes .. pack('<d', number)
  end
  return bytes
end

local function unpack_all(bytes, first)
  local numbers = {}
  for place = first, min(#bytes - 7, first + 8 * SLICES), 8 do
    numbers[#numbers + 1] = unpack('<d', bytes, place)
  end
  return numbers
end

local function field(tag, bytes)
  return pack('<c1H', tag, #bytes) .. bytes
end

local function encode(bucket)
  local value = pack('<c1c28ddd', '5', bucket.quota.bytes, bucket.left, bucket.fraction, bucket.stamp)
  local hidden, budget = bucket.hidden, bucket.budget
  if bucket.pause then
    value = value .. field('p', pack('<d', bucket.pause))
  end
  if bucket.unstocked then
    value = value .. field('u', pack('<d', bucket.unstocked))
  end
  if bucket.slices then
    value = value .. field('s', pack_all(bucket.slices))
  end
  if hidden then
    local numbers = pack_all { hidden.ends, hidden.tokens, hidden.unshared, hidden.excess }
    value = value .. field('h', hidden.quota.bytes .. numbers)
  end
  if budget then
    local numbers = pack_all { budget.ends, budget.used, budget.debt, budget.carried, budget.excused }
    value = value .. field('b', budget.quota.bytes .. numbers .. pack_all(budget.slices))
  end
  return bucket.unknown and value .. bucket.unknown or value
end

-- A field that this release does not know is written back as it was.
local function decode_fields(bucket, value, place)
  while place <= #value do
    local tag, length = unpack('<c1H', value:sub(place, place + 2) .. '\0\0')
    local bytes = value:sub(place + 3, place + 2 + length)
    local quota = (tag == 'h' and #bytes >= 60 or tag == 'b' and #bytes >= 68) and quota_of(bytes:sub(1, 28))
    if (tag == 'p' or tag == 'u') and #bytes >= 8 then
      bucket[tag == 'p' and 'pause' or 'unstocked'] = unpack('<d', bytes)
    elseif tag == 's' and bucket.slices then
      bucket.slices = unpack_all(bytes, 1)
    elseif quota and tag == 'h' then
      local ends, tokens, unshared, excess = unpack('<dddd', bytes, 29)
      bucket.hidden = { quota = quota, ends = ends, tokens = tokens, unshared = unshared, excess = excess }
    elseif quota then
      local ends, used, debt, carried, excused = unpack('<ddddd', bytes, 29)
      local slices = quota.shape == 's' and unpack_all(bytes, 69) or nil
      bucket.budget = { quota = quota, ends = ends, used = used, debt = debt, carried = carried, excused = excused, slices = slices }
    else
      bucket.unknown = (bucket.unknown or '') .. value:sub(place, place + 2 + length)
    end
    place = place + 3 + length
  end
end

-- Formats 1 to 4, which are text. The first two do not say which quota wrote them, so that is taken to be the
-- step's. They say the largest burst that the key has had, and what it has used beyond this one is hidden.
local function decode_text(value, step)
  local quota, pause, text = step.quota, match(value, '^4 (%d+) ?(.*)$')
  text = text or value
  local count, period, stamp, list = match(text, '^3 (%d+) ([1-9]%d*000) (%d+)( [%d ]*%d)$')
  local version, left, fraction, denominator, written, top = match(text, '^([12]) (%-?%d+) (%d+) ([1-9]%d*) (%d+) (%d+)$')
  local bucket = pause and text == '' and new_bucket(quota)
  if list then
    local sliding = new_quota('s', 0, 0, count + 0.0, period + 0.0, count + 0.0)
    bucket = sliding and new_bucket(sliding, nil, 0, stamp + 0.0)
    for tokens in list:gmatch(bucket and '%d+' or '^$') do
      bucket.slices[#bucket.slices + 1], bucket.left = tokens + 0.0, bucket.left - tokens
    end
  elseif version and (left + 0.0 < 0) == (version == '2') and fraction + 0.0 < denominator + 0.0 then
    local shape, day, minute = unpack('<c1BH', quota.bytes)
    local earlier = new_quota(shape, day, minute, shape == 's' and top + 0.0 or quota.count, quota.period, top + 0.0)
    fraction = quota.is_window and 0 or muldiv(fraction + 0.0, quota.period, 0, denominator + 0.0)
    bucket = earlier and new_bucket(earlier, left + 0.0, fraction, shape == 's' and now or written + 0.0)
    if bucket and bucket.slices then
      bucket.slices[1] = top - left
    elseif bucket and quota.is_fixed and top - quota.burst > 0 then
      bucket.quota, bucket.left = quota, min(bucket.left, quota.burst)
      local hidden = top - max(left + 0.0, quota.burst)
      hide(bucket, hidden, hidden, earlier, NEVER)
    end
  end
  if bucket then
    bucket.pause, bucket.text = pause and pause + 0.0, version and step.is_off and text
    bucket.write = not bucket.text and try_call
  end
  return bucket
end

-- The bucket in a value, as of now. It is nil if the value is no bucket.
local function decode(value, step)
  local bucket
  if #value >= 53 and byte(value) == 53 then
    local bytes, left, fraction, stamp = unpack('<c28ddd', value, 2)
    local quota = quota_of(bytes)
    bucket = quota and new_bucket(quota, left, fraction, stamp)
    if bucket and #value > 53 then
      decode_fields(bucket, value, 54)
    end
  else
    bucket = decode_text(value, step)
  end
  if bucket and bucket.left <= bucket.quota.burst and bucket.fraction < bucket.quota.period
    and bucket.stamp + (bucket.pause or 0) - bucket.left < 2 ^ 53 then
    advance(bucket)
    if bucket.pause and bucket.pause <= now then
      bucket.pause = nil
    end
    return bucket
  end
end

-- When a bucket will be as new, if nothing more is taken.
local function time_when_new(bucket)
  local quota, hidden, budget = bucket.quota, bucket.hidden, bucket.budget
  local lacking, ends = shown_by(bucket), now
  if budget then
    lacking, ends = max(lacking, budget.carried), budget.ends
  end
  if bucket.unstocked then
    return NEVER
  elseif bucket.slices then
    ends = max(ends, last_return(bucket.slices, quota))
  elseif lacking > 0 and quota.count == 0 then
    return NEVER
  elseif lacking > 0 and quota.is_fixed then
    local is_this_window = lacking <= quota.count and bucket.stamp == now
    ends = max(ends, is_this_window and quota.closes or start_of(quota, window_of(quota, bucket.stamp) + ceil(lacking / quota.count)))
  elseif lacking > 0 then
    ends = max(ends, now + ceil(lacking * quota.period / quota.count))
  end
  if hidden and hidden.quota.shape == 'r' then
    local own = hidden.quota.count / hidden.quota.period
    ends = max(ends, now + max(hidden.tokens / own, (hidden.unshared + lacking) / max(own, quota.count / quota.period)))
  end
  return max(ends, hidden and hidden.ends or 0, bucket.pause or 0)
end

-- No key means a new bucket, so a key expires when its bucket is as new.
local function save(bucket)
  local write, key, lifetime = bucket.write, bucket.key, time_when_new(bucket) - now
  if bucket.text and bucket.pause then
    -- Nothing says which quota wrote it, or so when it will be full.
    return write('SET', key, string.format('4 %.0f %s', bucket.pause, bucket.text))
  elseif lifetime <= 0 then
    return write('DEL', key)
  elseif lifetime == NEVER then
    return write('SET', key, bucket.value)
  end
  write('SET', key, bucket.value, 'PX', string.format('%.0f', floor(min(lifetime, 4e15) / 1000) + 2.0))
end

---- Steps ----

-- Most steps of one call have the same description, so each is read only once.
local steps = {}
local function parse(text)
  local operation, joined, n, times, more, paid_at, shape, day, minute, count, period, burst =
    match(text, '(%a+) (.) (%d+) (%d+) (%d+) (%d+) (%a) (%d+) (%d+) (%d+) (%d+) (%d+)')
  local step = {
    operation = operation, is_joined = joined == 'j',
    n = n + 0.0, times = times + 0.0, more = more + 0.0, paid_at = paid_at + 0.0,
    is_off = shape == 'u',
    quota = new_quota(shape == 'u' and 't' or shape, day + 0, minute + 0, count + 0.0, period + 0.0, burst + 0.0),
    needs_tokens = operation == 'take' or operation == 'check' or operation == 'look',
  }
  step.moves = not step.is_off and (step.needs_tokens or operation == 'charge' or operation == 'give')
  steps[text] = step
  return step
end

-- Each key is read once, and written once at the end. A look works on a copy.
local by_key, in_order, reply = {}, {}, { pack('<d', now) }
local function bucket_for(key, step)
  local bucket, is_look = by_key[key], step.operation == 'look'
  if not bucket or is_look then
    local value = bucket and encode(bucket) or try_call('GET', key)
    if value and value.err then
      -- Unless it is the value that is wrong, this raises the error.
      return not value.err:find('WRONGTYPE') and call('GET', key) and nil
    end
    bucket = not value and new_bucket(step.quota) or decode(value, step)
    -- One that is as new has no quota to keep, since its key may as well have expired.
    if bucket and bucket.quota ~= step.quota and not bucket.text and time_when_new(bucket) <= now then
      bucket = new_bucket(step.quota)
    end
    if bucket and not is_look then
      bucket.key, by_key[key], in_order[#in_order + 1] = key, not bucket.text and bucket, bucket
    end
  end
  if bucket and step.moves and bucket.quota ~= step.quota then
    change(bucket, step.quota)
    -- A server that refuses this write, as a full one does, can still answer.
    bucket.write = bucket.write or try_call
  end
  return bucket
end

-- Each gives its verdict and its tokens.
local operations = { refund = function(bucket, step) return refund(bucket, step, step.n) end, undo = undo, add = add, late = add }

function operations.take(bucket, step)
  local n, left = step.n * step.times, bucket.left
  if n > left then
    n = left - left % step.n
  end
  return PASSED, spend(bucket, step.more > 0 and min(n + step.more, left) or n)
end

function operations.charge(bucket, step)
  return PASSED, spend(bucket, max(0, min(step.more, bucket.left + bucket.quota.burst)))
end

function operations.give(bucket, step)
  return PASSED, (give(bucket, step.n, 1))
end

function operations.pause(bucket, step)
  bucket.pause = max(bucket.pause or 0, min(now + step.n, 2 ^ 52))
  return PASSED, 0
end

function operations.reset(bucket)
  bucket.left, bucket.fraction, bucket.stamp, bucket.slices = bucket.quota.burst, 0, now, bucket.slices and {}
  bucket.pause, bucket.hidden, bucket.budget, bucket.unstocked = nil, nil, nil, nil
  return PASSED, 0
end

-- Runs step i and the later ones that are joined to it. `passed` says whether the earlier ones could pass. It
-- gives whether they all did, and the last of them.
local function run(i, passed)
  local key, step, last = keys[i], steps[descriptions[i]] or parse(descriptions[i]), i
  if step.operation == 'once' then
    reply[i + 1] = ''
    return run(i + 1, call('SET', key, '', 'NX', 'PX', string.format('%.0f', step.n)))
  end
  local bucket, verdict, tokens = bucket_for(key, step), REFUSED, 0
  if not bucket or (step.needs_tokens and (bucket.pause or (step.n > bucket.left and not step.is_off))) then
    passed = false
  end
  if step.is_joined then
    reply[i + 1] = ''
    passed, last = run(i + 1, passed)
  end
  if not bucket then
    reply[i + 1] = pack('<BdH', FOREIGN, 0, 0)
    return false, last
  end
  local operation = operations[step.operation]
  if passed and operation and not (step.is_off and step.needs_tokens) then
    verdict, tokens = operation(bucket, step)
    bucket.write = (tokens > 0 or not step.moves) and call or bucket.write
  elseif passed then
    verdict = PASSED
  end
  bucket.value = encode(bucket)
  reply[i + 1] = pack('<BdH', verdict, tokens, #bucket.value) .. bucket.value
  return passed, last
end

local done = 0
while done < #keys do
  local _, last = run(done + 1, true)
  done = last
end
for _, bucket in ipairs(in_order) do
  if bucket.write then
    save(bucket)
  end
end
return table.concat(reply)
