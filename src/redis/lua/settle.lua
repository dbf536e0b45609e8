-- Refunds, and the charges that settle a request. They take the steps of src/bucket/settle.rs. Each operation
-- gives its verdict and its tokens.
local windows, past = use('windows'), use('past')
local same_windows, hidden_in, forgive_hidden = past.same_windows, past.hidden_in, past.forgive_hidden

-- Gives back up to n tokens, to this slice if there are slices. Says how many that was, and how many exactly.
local function give(bucket, n, slice)
  local exact = min(n, shown_by(bucket))
  n = bucket.slices and windows.take_out(bucket.slices, slice, n) or min(n, bucket.quota.burst - bucket.left)
  bucket.left = bucket.left + n
  bucket.fraction = bucket.left < bucket.quota.burst and bucket.fraction or 0
  if bucket.slices then
    -- A ring cannot tell a refund from a token that came back.
    past.fade(bucket, 0, n, 0)
  end
  return n, exact
end

-- The slice that holds a step's tokens, or 1 if there are no slices. It is nil if the bucket in force does not
-- count them in its present window. It also gives the budget that counts them, if the bucket has left that.
local function place_of(bucket, step)
  local quota, budget, ends = bucket.quota, bucket.budget, windows.end_of(step.quota, step.paid_at)
  if ends <= bucket.stamp then
    return nil
  end
  local slice = bucket.slices and windows.slice_of(quota, ends - step.quota.period - 1) or 1
  local is_counted = quota.shape == step.quota.shape and slice <= SLICES + 1
    and not (quota.is_fixed and step.paid_at < windows.start_of(quota, windows.window_of(quota, bucket.stamp)))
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
  past.add_to_budget(budget, -n, step.paid_at)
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
    past.add_to_budget(budget, tokens, step.paid_at)
    budget.debt = max(budget.debt, budget.used - budget.quota.burst)
    budget.carried, budget.excused = budget.carried + charged, max(0, budget.excused - (n - wanted))
    return REMEMBERED, max(tokens, charged)
  end
  local rest = min(n - charged, ceil(2 * home.burst - shown_by(bucket) - hidden_in(bucket) - NOISE))
  if slice and home.burst > quota.burst and rest > 0 then
    ends = home.shape == 'r' and now + rest * home.period / home.count or ends
    local excess = (bucket.hidden and bucket.hidden.excess or 0) + rest
    past.hide(bucket, hidden_in(bucket) + rest, excess, past.longer(home, ends, bucket))
    charged = charged + rest
  end
  return slice == 1 and PASSED or LATER, charged
end

return {
  give = function(bucket, step) return PASSED, (give(bucket, step.n, 1)) end,
  refund = function(bucket, step)
    local verdict, tokens = refund(bucket, step, step.n)
    if bucket.lifted and bucket.left > 0 then
      bucket.pause, bucket.lifted = bucket.lifted > now and bucket.lifted or nil, nil
    end
    return verdict, tokens
  end,
  undo = undo, add = add, late = add,
}
