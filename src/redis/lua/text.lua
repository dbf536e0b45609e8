-- Reads formats 1 to 4, which are text.
local match = string.match

local function new_quota(...)
  return quota_of(pack('<c1BHddd', ...))
end

-- The first two do not say which quota wrote them, so that is taken to be the step's. They say the largest burst
-- that the key has had, and what it has used beyond this one is hidden.
local function decode_text(value, step)
  local quota, pause, text = step.quota, match(value, '^4 (%d+) ?(.*)$')
  text = text or value
  local count, period, stamp, list = match(text, '^3 (%d+) ([1-9]%d*000) (%d+)( [%d ]*%d)$')
  local version, left, fraction, denominator, written, top =
    match(text, '^([12]) (%-?%d+) (%d+) ([1-9]%d*) (%d+) (%d+)$')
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
      use('past').hide(bucket, hidden, hidden, earlier, NEVER)
    end
  end
  if bucket and (pause or 0) + 0.0 < 2 ^ 53 then
    bucket.pause, bucket.text = pause and pause + 0.0 > now and pause + 0.0 or nil, version and step.is_off and text
    bucket.is_plain, bucket.write = false, not bucket.text and try_call
    return bucket, bucket.quota, bucket.left, bucket.fraction, bucket.stamp
  end
end

return { decode = decode_text }
