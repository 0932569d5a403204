-- Binary trees: many small tables. One of depth d has 2^(d+1) - 1 nodes.
local function build(depth)
  if depth == 0 then return {} end
  return { build(depth - 1), build(depth - 1) }
end

local function count(tree)
  if not tree[1] then return 1 end
  return 1 + count(tree[1]) + count(tree[2])
end

for _ = 1, 16 do
  assert(count(build(11)) == 2 ^ 12 - 1)
end
