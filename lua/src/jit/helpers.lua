-- What LuaJIT offers only to Lua code. The libraries are taken now, in case a script hides them.
local on_trace = ...
local jit = assert(jit, "the jit library is not loaded")
local util = require("jit.util")
local type = type
local helpers = {}

function helpers.listen() jit.attach(on_trace, "trace") end

function helpers.stop_listening() jit.attach(on_trace) end

function helpers.stop_compiling()
  local was_on = jit.status()
  jit.off()
  jit.flush()
  return was_on
end

function helpers.resume_compiling(was_on)
  if was_on then jit.on() end
end

-- For a function and each one inside it: its first line, its last, and each line with code.
function helpers.prototypes(outer, found)
  found = found or {}
  local info = util.funcinfo(outer)
  local lines = { info.linedefined, info.lastlinedefined }
  found[#found + 1] = lines
  for position = 1, info.bytecodes - 1 do
    lines[#lines + 1] = util.funcinfo(outer, position).currentline
  end
  for index = 1, info.gcconsts do
    local constant = util.funck(outer, -index)
    if type(constant) == "proto" then helpers.prototypes(constant, found) end
  end
  return found
end

return helpers
