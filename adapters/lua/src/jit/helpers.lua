-- What LuaJIT offers only to Lua code. The libraries are taken now, in case a script hides them.
local ours, get_handlers = ...
local jit = assert(jit, "the jit library is not loaded")
local attach, flush, status, off, on = jit.attach, jit.flush, jit.status, jit.off, jit.on
local pairs, type = pairs, type
local helpers = {}

-- An event has room for one handler, so ours calls the script's or the host's.
local others, installed = {}, {}

local function install(event)
  local own, other = ours[event], others[event]
  installed[event] = other and function(...) own(...) return other(...) end or own
  attach(installed[event], event)
end

local function attach_beside_ours(handler, event)
  if ours[event] and type(handler) == "function" then
    others[event] = handler
    return install(event)
  end
  attach(handler, event)
  for known, other in pairs(others) do
    if event == nil and other == handler then
      others[known] = nil
      install(known)
    end
  end
end

function helpers.listen(wants_stacks)
  -- Older traces have no record.
  if wants_stacks then flush() else ours.record = nil end
  for event, own in pairs(ours) do
    local before = {}
    for key, handler in pairs(get_handlers() or {}) do before[key] = handler end
    attach(own, event)
    for key, handler in pairs(get_handlers()) do
      if handler == own then others[event] = before[key] end
    end
    install(event)
  end
  jit.attach = attach_beside_ours
end

function helpers.stop_listening()
  for event, handler in pairs(installed) do
    attach(handler)
    if others[event] then attach(others[event], event) end
  end
  ours, others = {}, {}
  if jit.attach == attach_beside_ours then jit.attach = attach end
end

function helpers.stop_compiling()
  local was_on = status()
  off()
  flush()
  return was_on
end

function helpers.resume_compiling()
  on()
end

-- They are not worth compiling, and would show among the script's compilations.
off(true, true)
return helpers
