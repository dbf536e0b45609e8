-- A change of quota, and the use that a bucket remembers from earlier ones. It takes the steps of
-- src/bucket/change.rs, and past.rs there says what each number is.
local windows = use('windows')
local end_of, slice_of, add_to, take_out = windows.end_of, windows.slice_of, windows.add_to, windows.take_out
local aged, resliced, last_return = windows.aged, windows.resliced, windows.last_return

local function same_windows(a, b)
  return a.windows and a.windows == b.windows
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
  bucket.is_plain = false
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
  bucket.is_plain = false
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
  ends = from.shape == 'r' and now + shown * from.period / from.count or ends
  local source
  source, ends = longer(shown > 0 and from, ends, bucket)
  if resumed and (budget.used + NOISE > used
    or (budget.used > to.burst - left + NOISE and not outlasts(source, ends, budget))) then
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

-- When nothing is left of a bucket's past, if it still lacks so many tokens and nothing more is taken.
local function time_when_gone(bucket, lacking)
  local quota, hidden = bucket.quota, bucket.hidden
  local ends = bucket.unstocked and NEVER or max(hidden and hidden.ends or 0, bucket.budget and bucket.budget.ends or 0)
  if hidden and hidden.quota.shape == 'r' then
    local own = hidden.quota.count / hidden.quota.period
    return max(ends, now + max(hidden.tokens / own, (hidden.unshared + lacking) / max(own, quota.count / quota.period)))
  end
  return ends
end

return {
  same_windows = same_windows, hidden_in = hidden_in, fade = fade, longer = longer, hide = hide,
  forgive_hidden = forgive_hidden, add_to_budget = add_to_budget, change = change, time_when_gone = time_when_gone,
}
