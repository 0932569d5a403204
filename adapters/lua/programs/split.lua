-- Three quarters of the time in `heavy` and one in `light`, directly or inside coroutines.
local function heavy(n)
  local sum = 0
  for i = 1, 3 * n do sum = sum + i % 7 end
  return sum
end

local function light(n)
  local sum = 0
  for i = 1, n do sum = sum + i % 7 end
  return sum
end

local run = ... and coroutine.wrap or function(f) return f end
-- Each seven numbers in a row add 21.
local began = os.clock()
assert(run(heavy)(70000) == 630000)
local between = os.clock()
assert(run(light)(70000) == 210000)
return between - began, os.clock() - between
