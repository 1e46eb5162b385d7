-- Keeps one table for each line of the text, while it makes and drops binary trees.
local function tree(depth)
  if depth == 0 then return {} end
  return { tree(depth - 1), tree(depth - 1) }
end

local kept, nodes = {}, 0
for line in io.lines("text.md") do
  local words = {}
  for word in line:gmatch("%a+") do words[#words + 1] = word:upper() end
  kept[#kept + 1] = { text = table.concat(words, " "), words = words }
  nodes = nodes + #tree(2)
  if #kept == 30000 then break end
end
print(#kept, nodes)
