-- The permits that each replica holds of one key.
--
-- A replica says how many it holds in all, and never by how many that has changed. So a step does no harm if it runs
-- twice, and the next one mends whatever a lost reply or a restart has left.
local MAX_HOLDERS = 2000

local function hold(bucket, step)
  local holders, free = {}, step.quota.burst - step.more
  for _, holder in ipairs(bucket.holders or {}) do
    if holder.id ~= step.replica then
      holders[#holders + 1], free = holder, free - holder.count
    end
  end
  local has_room = #holders < MAX_HOLDERS
  local granted = has_room and free >= step.n and max(0, min(step.times, free)) or 0
  if has_room and step.more + granted > 0 then
    holders[#holders + 1] = { id = step.replica, count = step.more + granted, ends = now + step.wait }
  end
  bucket.is_plain, bucket.holders = false, holders[1] and holders
  return PASSED, granted
end

return { hold = hold }
