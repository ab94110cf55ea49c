-- Like work.lua, but shorter and with no errors, since uftrace does not survive their longjmps.
local function tree(depth)
  if depth == 0 then return {} end
  return {tree(depth - 1), tree(depth - 1)}
end

local function size(node)
  if not node[1] then return 1 end
  return 1 + size(node[1]) + size(node[2])
end

local nodes = 0
for _ = 1, 4 do nodes = nodes + size(tree(13)) end

local words = {}
for n = 1, 24500 do words[n] = string.format("%x-%d", n * 2654435761 % 4294967296, n) end
table.sort(words)

local hits = 0
for _, word in ipairs(words) do
  if word:find("a.b") then hits = hits + 1 end
end
print(nodes, #words, hits)
