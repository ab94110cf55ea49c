local function multiples(step)
  return coroutine.wrap(function()
    for n = 1, 30000 do coroutine.yield(n * step % 1009) end
  end)
end

local words, failures = {}, 0
for step = 1, 5 do
  for n in multiples(step) do
    words[n + 1] = (tostring(n) .. "x"):rep(3):gsub("1", "one")
    if n % 50 == 0 and not pcall(error, n) then failures = failures + 1 end
  end
end
table.sort(words)
print(#table.concat(words), failures, words[500])
