-- The string library. The numbers below 10^4 have 38,889 digits in all.
local function join(limit)
  local words = {}
  for number = 1, limit do words[number] = string.format("<%d>", number) end
  return table.concat(words, " ")
end

local function digits(text)
  local total = 0
  for word in text:gmatch("%d+") do total = total + #word end
  return total
end

for _ = 1, 3 do assert(digits(join(9999)) == 38889) end
