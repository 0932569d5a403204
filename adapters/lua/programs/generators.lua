-- Coroutines that feed one another. The first n odd numbers add up to n^2.
local function numbers(limit)
  for number = 1, limit do coroutine.yield(number) end
end

local function odd(source)
  for number in source do
    if number % 2 == 1 then coroutine.yield(number) end
  end
end

local source = coroutine.wrap(function() numbers(100000) end)
local sum = 0
for number in coroutine.wrap(function() odd(source) end) do sum = sum + number end
assert(sum == 50000 ^ 2)
