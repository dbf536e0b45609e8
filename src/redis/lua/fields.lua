-- The fields at the end of a stored value, for what not every bucket has.

-- Those that are one number. During a lock-out, `lifted` is when the pause would end without it.
local NUMBERS = { p = 'pause', l = 'lifted', u = 'unstocked', k = 'kept' }

-- How long a line outlives its last booking, for a waiter who is late.
local GRACE = 2e6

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

local function end_of_line(line)
  return line.ends + GRACE
end

local function encode_line(line)
  local tail, gaps, replicas = line.tail, {}, {}
  for _, gap in ipairs(line.gaps) do
    gaps[#gaps + 1] = gap.n > 0 and gap.at >= now and pack('<dd', gap.at, gap.n) or nil
  end
  for _, it in ipairs(line.replicas) do
    replicas[#replicas + 1] = it.waiters > 0 and pack('<dddd', it.id, it.waiters, it.last, it.ends) or nil
  end
  local head = pack('<dddddd', line.id, tail.left, tail.fraction, tail.stamp, line.changed, line.ends)
  return field('w', head .. line.quota.bytes .. pack_all(tail.slices)) .. field('r', table.concat(replicas))
    .. (gaps[1] and field('g', table.concat(gaps)) or '')
end

local function decode_line(bytes, quota)
  local id, left, fraction, stamp, changed, ends, first = unpack('<ddddddc28', bytes)
  local tail = new_bucket(quota, left, fraction, stamp)
  tail.slices, first = tail.slices and unpack_all(bytes, 77), quota_of(first)
  local line = { id = id, tail = tail, changed = changed, ends = ends, quota = first, gaps = {}, replicas = {} }
  local is_sound = first and left <= quota.burst and fraction < quota.period and max(stamp, ends) - left < 2 ^ 53
  return is_sound and end_of_line(line) > now and line or nil
end

-- Gives the line, unless a replica that has fallen silent has left bookings in it that are still to come.
local function with_replicas(line, bytes)
  for place = 1, #bytes - 31, 32 do
    local id, waiters, last, ends = unpack('<dddd', bytes, place)
    if ends > now then
      table.insert(line.replicas, { id = id, waiters = waiters, last = last, ends = ends })
    elseif last > now then
      return nil
    end
  end
  return line
end

local function encode_holders(holders)
  local records = {}
  for place, holder in ipairs(holders) do
    records[place] = pack('<ddd', holder.id, holder.count, holder.ends)
  end
  return field('o', table.concat(records))
end

local function decode_holders(bytes)
  local holders = {}
  for place = 1, #bytes - 23, 24 do
    local id, count, ends = unpack('<ddd', bytes, place)
    holders[#holders + 1] = ends > now and { id = id, count = count, ends = ends } or nil
  end
  return holders[1] and holders
end

local function encode_fields(bucket)
  local value, hidden, budget = '', bucket.hidden, bucket.budget
  if bucket.pause then
    value = value .. field('p', pack('<d', bucket.pause))
  end
  if bucket.lifted then
    value = value .. field('l', pack('<d', bucket.lifted))
  end
  if bucket.unstocked then
    value = value .. field('u', pack('<d', bucket.unstocked))
  end
  if bucket.slices then
    value = value .. field('s', pack_all(bucket.slices))
  end
  if bucket.kept and bucket.kept > now then
    value = value .. field('k', pack('<d', bucket.kept))
  end
  if bucket.line then
    value = value .. encode_line(bucket.line)
  end
  if bucket.holders then
    value = value .. encode_holders(bucket.holders)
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
  bucket.is_plain = false
  while place <= #value do
    local tag, length = unpack('<c1H', value:sub(place, place + 2) .. '\0\0')
    local bytes = value:sub(place + 3, place + 2 + length)
    local quota = (tag == 'h' and #bytes >= 60 or tag == 'b' and #bytes >= 68) and quota_of(bytes:sub(1, 28))
    if NUMBERS[tag] and #bytes >= 8 then
      bucket[NUMBERS[tag]] = unpack('<d', bytes)
    elseif tag == 's' and bucket.slices then
      bucket.slices = unpack_all(bytes, 1)
    elseif tag == 'w' and #bytes >= 76 then
      bucket.line = decode_line(bytes, bucket.quota)
    elseif tag == 'r' then
      bucket.line = bucket.line and with_replicas(bucket.line, bytes)
    elseif tag == 'g' then
      for first = 1, bucket.line and #bytes - 15 or 0, 16 do
        local at, n = unpack('<dd', bytes, first)
        table.insert(bucket.line.gaps, { at = at, n = n })
      end
    elseif tag == 'o' then
      bucket.holders = decode_holders(bytes)
    elseif quota and tag == 'h' then
      local ends, tokens, unshared, excess = unpack('<dddd', bytes, 29)
      bucket.hidden = { quota = quota, ends = ends, tokens = tokens, unshared = unshared, excess = excess }
    elseif quota then
      local ends, used, debt, carried, excused = unpack('<ddddd', bytes, 29)
      local slices = quota.shape == 's' and unpack_all(bytes, 69) or nil
      bucket.budget = {
        quota = quota, ends = ends, used = used, debt = debt, carried = carried, excused = excused, slices = slices,
      }
    else
      bucket.unknown = (bucket.unknown or '') .. value:sub(place, place + 2 + length)
    end
    place = place + 3 + length
  end
  bucket.pause = bucket.pause and bucket.pause > now and min(bucket.pause, 2 ^ 52) or nil
  bucket.lifted = bucket.pause and bucket.lifted
end

-- When a bucket's pause, line and permits are all over.
local function time_when_gone(bucket)
  local ends = max(bucket.pause or 0, bucket.kept or 0, bucket.line and end_of_line(bucket.line) or 0)
  for _, holder in ipairs(bucket.holders or {}) do
    ends = max(ends, holder.ends)
  end
  return ends
end

return { encode = encode_fields, decode = decode_fields, time_when_gone = time_when_gone, end_of_line = end_of_line }
