-- Fills the script's tables with known data, and exits without closing the state.
orders = {}
for n = 1, 50000 do
  orders[n] = { id = n, name = "order " .. n, note = string.rep("x", 200) .. n }
end
local totals = {}
for n = 1, 20000 do
  totals["customer " .. n] = function() return n end
end
collectgarbage()
os.exit(#orders == 50000 and next(totals) ~= nil, false)
