//! Closes the two ways in which Lua's library lets a script run with hooks off, beyond interruption.

use std::ffi::c_int;

use mlua::Function;
use mlua::ffi::{self, lua_State};

/// An error from a hook leaves hooks off in the coroutine that it ends, and `coroutine.wrap` then
/// runs that coroutine's `__close` methods. A `pcall` inside the coroutine turns hooks on first.
const WRAP: &str = r#"
if not coroutine then return end
local wrap, pcall, error, type = coroutine.wrap, pcall, error, type
local function finish(ok, ...)
  if ok then return ... end
  error((...), 0)
end
function coroutine.wrap(body)
  if type(body) ~= "function" then return wrap(body) end
  return wrap(function(...) return finish(pcall(body, ...)) end)
end
"#;

pub fn make_interruptible(lua: &mlua::Lua) -> mlua::Result<()> {
    lua.load(WRAP).set_name("=coroutine.wrap").exec()?;
    let upvalues = (lua.globals().get::<Function>("setmetatable")?, "__gc");
    // SAFETY: the closure takes the two values that are on the stack.
    let checked: Function =
        unsafe { lua.exec_raw(upvalues, |main| ffi::lua_pushcclosure(main, set_metatable, 2)) }?;
    lua.globals().set("setmetatable", checked)
}

/// `setmetatable`, for any metatable but one with a finalizer. Lua ignores one that is added later.
unsafe extern "C-unwind" fn set_metatable(thread: *mut lua_State) -> c_int {
    // SAFETY: the upvalues are Lua's own function, which is C and has none itself, and `"__gc"`. The
    // first two arguments are left as they were, and nothing here needs to be dropped.
    unsafe {
        if ffi::lua_type(thread, 2) == ffi::LUA_TTABLE {
            ffi::lua_pushvalue(thread, ffi::lua_upvalueindex(2));
            if ffi::lua_rawget(thread, 2) != ffi::LUA_TNIL {
                ffi::luaL_argerror(thread, 2, c"__gc is not allowed: use __close".as_ptr());
            }
            ffi::lua_settop(thread, 2);
            // The usual case, of a new object, needs none of the other checks.
            if ffi::lua_type(thread, 1) == ffi::LUA_TTABLE && ffi::lua_getmetatable(thread, 1) == 0
            {
                ffi::lua_setmetatable(thread, 1);
                return 1;
            }
        }
        ffi::lua_tocfunction(thread, ffi::lua_upvalueindex(1)).map_or(0, |own| own(thread))
    }
}
