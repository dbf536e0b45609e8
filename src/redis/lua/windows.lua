-- The edges of fixed and calendar windows, and the slices of sliding ones.
local DAY = 864e8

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

-- Gives a fixed or calendar quota its edges, and the window that is open now.
local function add_edges(quota, day, minute)
  local days = quota.shape == 'c' and quota.period / DAY
  -- 1970 began three days after a Monday.
  quota.day, quota.offset = day, minute * 6e7 - (days == 7 and 3 * DAY or 0)
  quota.months = (days == 31 and 1) or (days == 366 and 12)
  quota.window = window_of(quota, now)
  quota.opens, quota.closes = start_of(quota, quota.window), start_of(quota, quota.window + 1)
end

-- When a fixed or calendar window will have brought so many tokens.
local function time_when_full(bucket, tokens)
  local quota = bucket.quota
  if tokens <= quota.count and bucket.stamp == now then
    return quota.closes
  end
  return quota.count > 0 and start_of(quota, window_of(quota, bucket.stamp) + ceil(tokens / quota.count)) or NEVER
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

-- A sliding window's slices hold the tokens taken in each, from the current one back. This is a time's place,
-- as of now or of another time.
local function slice_of(quota, at, as_of)
  local length = quota.period / SLICES
  return max(0, floor((as_of or now) / length) - floor(at / length)) + 1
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

-- Slices that are as of `stamp`, as of now or of another time, and the tokens that have come back.
local function aged(slices, quota, stamp, as_of)
  local new, returned, gone = {}, 0, slice_of(quota, stamp, as_of) - 1
  for slice, tokens in ipairs(slices) do
    if slice + gone > SLICES + 1 then
      returned = returned + tokens
    elseif tokens > 0 then
      add_to(new, slice + gone, tokens)
    end
  end
  return new, returned
end

-- The tokens that a bucket's windows bring between its own time and a later one. Its slices are then as of that.
local function returned_by(bucket, at)
  local quota, returned = bucket.quota, 0
  if bucket.slices then
    bucket.slices, returned = aged(bucket.slices, quota, bucket.stamp, at)
    return returned
  end
  return (window_of(quota, at) - window_of(quota, bucket.stamp)) * quota.count
end

-- When they will have brought so many.
local function time_when_back(bucket, tokens)
  local quota = bucket.quota
  if not bucket.slices then
    return time_when_full(bucket, tokens)
  end
  for slice = #bucket.slices, 1, -1 do
    tokens = tokens - bucket.slices[slice]
    if tokens <= 0 then
      return end_of(quota, bucket.stamp) - (slice - 1) * quota.period / SLICES
    end
  end
  return end_of(quota, bucket.stamp)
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

return {
  window_of = window_of, add_edges = add_edges, time_when_full = time_when_full, end_of = end_of,
  start_of = start_of, slice_of = slice_of, add_to = add_to, take_out = take_out, aged = aged,
  resliced = resliced, last_return = last_return, returned_by = returned_by, time_when_back = time_when_back,
}
