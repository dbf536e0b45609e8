-- One call runs a list of steps in order. Step i works on KEYS[i], and ARGV[i] describes it:
--
--   JOINED N TIMES MORE PAID_AT WAIT REPLICA QUOTA OPERATION
--
-- JOINED is a byte, the next six are doubles, and the quota is as it is stored. An empty description is the same
-- as the one before. With the shape `u` there is no limit, and only a pause counts. These operations first move
-- the bucket to the quota:
--
--   check   passes if N tokens are there
--   take    takes N tokens up to TIMES times, and then up to MORE single tokens. Each time that they are not there, it
--           makes a booking if that is within WAIT microseconds. A new line is numbered from PAID_AT.
--   charge  takes up to MORE tokens, going into debt by one burst at most
--   give    gives N tokens back
--
-- These leave the bucket under its own quota:
--
--   look    says what `check` would
--   retake  is `take`, for a waiter who has lost its booking
--   turn    takes N tokens for each of TIMES bookings in line MORE, unless that line has ended or there is a pause
--   leave   gives up such a booking, which was for the time PAID_AT
--   renew   notes that the waiters of the REPLICA are still there
--   hold    notes for WAIT microseconds that the REPLICA holds MORE permits. It grants up to TIMES more, if at
--           least N of the burst are free.
--   refund  gives back N tokens that were paid at PAID_AT under the step's quota. If a token is left, a lock-out ends.
--   undo    gives back what has not refilled of such tokens
--   add     charges N tokens on top of those, of which the bucket in force still counts MORE
--   late    the same, for tokens that were also used at PAID_AT
--   pause   refuses every take for the next N microseconds at least
--   lock    begins a lock-out, which is a pause of MORE microseconds, unless there is a pause or N tokens are there
--   resume  ends any pause, and the line that has formed behind it
--   reset   makes the bucket as new
--   once    passes unless a marker was set in the last N milliseconds, which stops a repeat of the step it joins. The
--           two steps have each other's keys, since a proxy sends a script to the server of its first key.
--
-- A step whose JOINED is 1 passes or fails together with the next. If some of them must wait and all of those can,
-- they are booked and the rest do nothing. The reply is one string: the time, and for each step but `once` its
-- verdict, its tokens, its bucket in the stored format, and the times of any bookings.
local keys, descriptions = KEYS, ARGV

local steps = {}
local function parse(text)
  local joined, n, times, more, paid_at, wait, replica, bytes = unpack('<Bddddddc28', text)
  local name, is_off = text:sub(78), bytes:byte() == 117
  local operation = name == 'retake' and 'take' or name
  local needs_tokens = operation == 'take' or operation == 'check' or operation == 'look'
  steps[text] = {
    operation = operation, is_joined = joined == 1, n = n, times = times, more = more, paid_at = paid_at, wait = wait,
    quota = quota_of(is_off and 't' .. bytes:sub(2) or bytes), is_off = is_off, needs_tokens = needs_tokens,
    moves = not is_off and name ~= 'retake' and (needs_tokens or operation == 'charge' or operation == 'give'),
    may_wait = wait > 0 and needs_tokens and not is_off, replica = replica, tokens = false, kind = false, head = false,
  }
  return steps[text]
end

-- The value of a bucket in format 1 or 2 that a step with no limit has read. Nothing says which quota wrote it,
-- or so when it will be full.
local function as_text(bucket)
  return bucket.pause and format('4 %.0f %s', bucket.pause, bucket.text) or bucket.text
end

-- Each key is read once, and written once at the end. A look works on a copy.
local by_key, reply = {}, { pack('<d', now) }
local function bucket_for(key, step)
  local bucket, is_look, quota = by_key[key], step.operation == 'look', step.quota
  if not bucket or is_look or bucket.text then
    local value = bucket and (bucket.text and as_text or encode)(bucket) or try_call('GET', key)
    if value and value.err then
      -- Unless it is the value that is wrong, this raises the error.
      return not value.err:find('WRONGTYPE') and call('GET', key) and nil
    end
    local write = bucket and bucket.write
    bucket = not value and new_bucket(quota) or decode(value, step)
    -- One that is as new has no quota to keep, since its key may as well have expired.
    if bucket and bucket.quota ~= quota and not bucket.text and lifetime_of(bucket) <= 0 then
      bucket = new_bucket(quota)
    end
    if bucket and not is_look then
      by_key[key], bucket.write = bucket, write or bucket.write
    end
  end
  if bucket and bucket.quota ~= quota and step.moves then
    use('past').change(bucket, quota)
    if bucket.line then
      use('line').change(bucket, quota)
    end
    -- A server that refuses this write, as a full one does, can still answer.
    bucket.write = bucket.write or try_call
  end
  return bucket
end

-- Makes a step that can pass, and gives its verdict and its tokens. So many are `free` of any line.
local function apply(bucket, step, free)
  local operation = step.operation
  if operation == 'take' and not step.is_off then
    local n = step.n * step.times
    if n > free then
      n = free - free % step.n
    end
    return PASSED, spend(bucket, step.more > 0 and min(n + step.more, free) or n)
  elseif operation == 'charge' then
    return PASSED, spend(bucket, max(0, min(step.more, bucket.left + bucket.quota.burst)))
  elseif operation == 'pause' then
    local ends = min(now + step.n, 2 ^ 52)
    bucket.is_plain, bucket.pause = false, max(bucket.pause or 0, ends)
    bucket.lifted = bucket.lifted and max(bucket.lifted, ends)
  elseif operation == 'lock' then
    if step.n > free and not bucket.pause then
      bucket.is_plain, bucket.pause, bucket.lifted = false, now + step.more, 0
    end
  elseif operation == 'resume' then
    bucket.pause, bucket.lifted, bucket.line = nil, nil, not bucket.pause and bucket.line or nil
  elseif operation == 'reset' then
    bucket.left, bucket.fraction, bucket.stamp, bucket.slices = bucket.quota.burst, 0, now, bucket.slices and {}
    bucket.pause, bucket.lifted, bucket.line, bucket.text = nil, nil, nil, nil
    bucket.hidden, bucket.budget, bucket.unstocked, bucket.kept = nil, nil, nil, nil
  elseif operation == 'turn' or operation == 'leave' or operation == 'renew' then
    return use('line')[operation](bucket, step)
  elseif operation == 'hold' then
    return use('permits').hold(bucket, step)
  elseif not step.needs_tokens then
    return use('settle')[operation](bucket, step)
  end
  return PASSED, 0
end

-- Runs step i and the later ones that are joined to it. `passed` says whether the earlier ones could pass, and
-- is BOOKED if they could after a wait. It gives the same for them all, and the last of them.
local latest
local function run(i, passed, key)
  local text, last = descriptions[i], i
  local step = text == '' and latest or steps[text] or parse(text)
  latest = step
  if step.is_joined then
    -- Filling its places in order keeps the reply an array.
    reply[2 * i], reply[2 * i + 1] = '', ''
    if step.operation == 'once' then
      return run(i + 1, call('SET', keys[i + 1], '', 'NX', 'PX', format('%.0f', step.n)), keys[i])
    end
  end
  local bucket, verdict, tokens, bookings = bucket_for(key or keys[i], step), REFUSED, 0, nil
  local line = bucket and bucket.line
  local free = line and use('line').free_in(bucket) or bucket and bucket.left
  local lacks = not bucket or (step.needs_tokens and (bucket.pause or (step.n > free and not step.is_off)))
  if lacks then
    passed = passed and bucket and step.may_wait and use('line').next_booking(bucket, step) and BOOKED
  elseif step.operation == 'turn' and (bucket.pause or not line or line.id ~= step.more) then
    passed = false
  end
  if step.is_joined then
    passed, last = run(i + 1, passed)
  end
  if passed and passed ~= BOOKED then
    local left = bucket.left
    verdict, tokens = apply(bucket, step, free)
    if tokens > 0 or not (step.moves or step.needs_tokens) then
      bucket.write = call
    end
    if line and bucket.line and bucket.left ~= left then
      use('line').follow(bucket, step, left - bucket.left)
    end
  end
  if step.may_wait and passed and (lacks or (passed ~= BOOKED and tokens < step.n * step.times)) then
    verdict, bookings = BOOKED, use('line').book(bucket, step, step.times - (tokens > 0 and tokens / step.n or 0))
  end
  local value = bucket and encode(bucket) or ''
  -- Steps in a row mostly end alike, and packing is slow.
  verdict = bucket and verdict or FOREIGN
  if step.tokens ~= tokens or step.kind ~= 8 * #value + verdict then
    step.tokens, step.kind, step.head = tokens, 8 * #value + verdict, pack('<BdH', verdict, tokens, #value)
  end
  reply[2 * i] = step.head
  reply[2 * i + 1] = bookings and value .. pack('<H', #bookings) .. bookings or value
  if bucket then
    bucket.value = value
  end
  return passed, last
end

local done, count, _ = 0, #keys
while done < count do
  _, done = run(done + 1, true)
end

-- No key means a new bucket, so a key expires when its bucket is as new.
for key, bucket in next, by_key do
  local write = bucket.write
  local lifetime = write and lifetime_of(bucket)
  if write and bucket.text then
    write('SET', key, as_text(bucket))
  elseif lifetime == NEVER then
    write('SET', key, bucket.value)
  elseif write and lifetime > 0 then
    lifetime = lifetime < 4e12 and lifetime - lifetime % 1 + 2 or 4e12
    write('SET', key, bucket.value, 'PX', format(lifetime < 2e9 and '%d' or '%.0f', lifetime))
  elseif write then
    write('DEL', key)
  end
end
return table.concat(reply)
