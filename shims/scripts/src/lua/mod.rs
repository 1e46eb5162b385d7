//! Lua 5.4, through mlua.

mod interrupt;
mod library;
mod state;

use heapledger::{KIB, Tracker};
use mlua::{LuaOptions, StdLib};

use self::state::State;
use crate::{Error, Limiter};

/// More than a new state with every library takes.
const START: usize = 64 * KIB;

/// A Lua state whose memory is charged to a tracker.
///
/// ```
/// use heapledger_scripts::{Lua, mlua::StdLib};
///
/// let tenant = heapledger::root().child("acme").limit(16 * heapledger::MIB).build()?;
/// let lua = Lua::new(&tenant, StdLib::STRING | StdLib::TABLE | StdLib::MATH)?;
/// let outcome = lua.run(|lua| lua.load("local s = 'x' while true do s = s .. s end").exec());
/// assert_eq!(outcome.unwrap_err().limit_depth(), Some(tenant.depth()));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Lua {
    lua: mlua::Lua,
    limiter: Limiter,
}

impl Lua {
    /// A state with the basic functions and `libraries`. A script's `setmetatable` rejects `__gc`,
    /// since Lua cannot interrupt a finalizer.
    ///
    /// # Errors
    /// [`Error::Stopped`] if `tracker` is cancelled or has no room for a state, and
    /// [`Error::Script`] for a library that mlua deems unsafe.
    pub fn new(tracker: &Tracker, libraries: StdLib) -> Result<Self, Error<mlua::Error>> {
        interrupt::prepare().map_err(|error| Error::Script(error.into()))?;
        let limiter = Limiter::new(tracker);
        let lua: mlua::Lua = limiter.start(START, || {
            let lua = mlua::Lua::new_with(libraries, LuaOptions::default())?;
            library::make_interruptible(&lua)?;
            State::install(&lua, &limiter)?;
            Ok(lua)
        })?;
        Ok(Self { lua, limiter })
    }

    /// Calls `script` with the state, in the tracker's scope. No other thread can use the state
    /// meanwhile. To end a script early, cancel the tracker.
    ///
    /// # Errors
    /// As for [`Limiter::run`].
    pub fn run<T, E>(
        &self,
        script: impl FnOnce(&mlua::Lua) -> Result<T, E>,
    ) -> Result<T, Error<E>> {
        self.lua.exec_raw_lua(|locked| {
            // SAFETY: `new` installed a `State`, and mlua's lock keeps other threads away from it.
            let state: &State = unsafe { State::of(locked.state()) };
            interrupt::run(state, &self.limiter, || script(&self.lua))
        })
    }
}
