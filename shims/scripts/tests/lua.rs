//! Lua scripts under limits.

mod suite;

use heapledger::{MIB, Tracker};
use heapledger_scripts::mlua::StdLib;
use heapledger_scripts::{Error, Lua};
use suite::{Host, Runtime, eval, start, tenant};

impl Runtime for Lua {
    const RUNAWAYS: &[&str] = &[
        "local s = 'x' while true do s = s .. s end",
        "local t = {} for i = 1, math.huge do t[i] = i end",
        "local t = {} for i = 1, math.huge do t['k' .. i] = {} end",
        "local list while true do list = {list} end",
        "for i = 1, math.huge do _G[i + 0.5] = i end",
        "return string.rep('x', 1 << 30)",
        "local list while true do list = {list, coroutine.create(print)} end",
        "local function f(n) local t = {n, n, n, n, n, n, n, n} return f(n + 1) + #t end f(1)",
        "local function fill() while true do list = {list} end end
         for i = 1, 20 do pcall(fill) end fill()",
    ];
    const OUT_OF_MEMORY: &str = "not enough memory";
    const DEEP_RECURSION: &str = "local function f(n) return 1 + f(n + 1) end f(1)";
    const GARBAGE: &[&str] = &[
        "local live, piece = {}, ('x'):rep(1024) for i = 1, 10 do live[i] = piece:rep(1024) end
         for i = 1, 1024 do local _ = piece:rep(1024) end",
        "local live = {} for i = 1, 150000 do live[i] = {} end
         for i = 1, 2000000 do local _ = {i} end",
        "local live, piece = {}, ('x'):rep(1024) for i = 1, 10 do live[i] = piece:rep(1024) end
         for i = 1, 50 do local _ = #piece:rep(2560) end",
        "local live, piece = {}, ('x'):rep(1024) for i = 1, 10 do live[i] = piece:rep(1024) end
         local function f(n) return n > 0 and 1 + f(n - 1) or coroutine.yield() end
         for i = 1, 5000 do coroutine.wrap(f)(200) end",
    ];
    const HOLD: &str = "local half = ('x'):rep(1 << 19) held = {}
        for i = 1, 10 do held[i] = half .. half end";
    const ENDLESS: &[&str] = &[
        "host() while true do end",
        "host() while true do pcall(function() while true do end end) end",
        "local function spin() while true do end end host() while true do xpcall(spin, spin) end",
        "local function fill() while true do list = {list} end end
         local spare = ('x'):rep(5000) pcall(fill) spare = nil host() while true do pcall(fill) end",
        "local function spin() host() while true do end end
         while true do coroutine.resume(coroutine.create(spin)) end",
        "host() while true do coroutine.wrap(function() coroutine.yield() end)() end",
        "local function spin() while true do end end
         coroutine.wrap(function()
           local _ <close> = setmetatable({}, {__close = spin})
           table.sort({1, 2}, function() host() spin() end)
         end)()",
        "host() return pcall(function() while true do end end)",
    ];
    const CALL_HOST: &str = "while true do host() end";
    const VARIED: &str = "
        local t = setmetatable({}, {__index = function(_, k) return k .. '!' end})
        for i = 1, 20 do t[i] = ('%d'):format(i):rep(100) t['k' .. i] = {i} end
        local text = table.concat(t, ','):gsub('1', function(one) return one .. t.x end)
        local function f(n) return n > 0 and 1 + f(n - 1) or coroutine.yield(#text) end
        assert(coroutine.wrap(f)(50) > 2000 and load('return 1')() == 1)
        assert(not pcall(error, {})) host()";

    fn start(tracker: &Tracker, host: Host) -> Result<Self, Error<String>> {
        let lua = Lua::new(tracker, StdLib::ALL_SAFE).map_err(suite::stopped)?;
        let call = move |_: &_, ()| {
            host();
            Ok(())
        };
        let added = lua.run(|lua| lua.globals().set("host", lua.create_function(call)?));
        added.map(|()| lua).map_err(suite::stopped)
    }

    fn eval(&mut self, script: &str) -> Result<(), Error<String>> {
        self.run(|lua| lua.load(script).exec().map_err(|error| error.to_string()))
    }
}

suite::suite!(Lua);

#[test]
fn garbage_is_collected_for_a_buffer_that_needs_all_of_its_room() {
    let script = "local piece = ('x'):rep(1024) local t = {}
        for i = 1, 12 do t[i] = piece:rep(1024) end
        collectgarbage() t = nil
        assert(#piece:rep(7 * 1024) == 7 << 20)";
    assert_eq!(eval::<Lua>(&tenant(), script), Ok(()));
}

#[test]
fn a_script_can_catch_a_refusal_and_go_on() {
    let script =
        "local ok, why = pcall(string.rep, 'x', 1 << 30) assert(why == 'not enough memory')";
    let mut lua = start::<Lua>(&tenant());
    assert!(lua.eval(script).is_ok());
    assert!(matches!(lua.eval("error('its own')"), Err(Error::Script(_))));
}

#[test]
fn a_finalizer_is_rejected_and_the_rest_of_the_library_works_as_before() {
    let spin = "setmetatable({}, {__gc = function() while true do end end})";
    assert!(eval::<Lua>(&tenant(), spin).unwrap_err().contains("__gc is not allowed"));
    let script = "
        local meta = {} local t = setmetatable({}, meta)
        meta.__gc = function() while true do end end
        assert(getmetatable(t) == meta and getmetatable(setmetatable(t, nil)) == nil)
        assert(not pcall(setmetatable, setmetatable({}, {__metatable = 1}), {}))
        assert(not pcall(setmetatable, 1, {}) and not pcall(coroutine.wrap, 1))
        local next = coroutine.wrap(function(a, b) return coroutine.yield(a + b), nil, 3 end)
        assert(next(1, 2) == 3 and select('#', next('x')) == 3 and not pcall(next))
        assert(select(2, pcall(coroutine.wrap(error), t)) == t)";
    assert_eq!(eval::<Lua>(&tenant(), script), Ok(()));
}

#[test]
fn a_state_that_outlives_its_wrapper_is_still_held_to_the_limit() {
    let tenant = tenant();
    let kept = start::<Lua>(&tenant).run(|lua| Ok::<_, ()>(lua.clone())).unwrap();
    kept.load(Lua::HOLD).exec().unwrap();
    assert!(tenant.used_exact() > 10 * MIB && kept.load(Lua::RUNAWAYS[0]).exec().is_err());
    drop(kept);
    assert_eq!(tenant.used_exact(), 0);
}

#[test]
fn a_panic_in_a_host_function_reaches_the_host_and_leaks_nothing() {
    let tenant = tenant();
    let mut lua =
        Lua::start(&tenant, Box::new(|| std::panic::resume_unwind(Box::new(())))).unwrap();
    assert!(std::thread::spawn(move || lua.eval("host()").is_ok()).join().is_err());
    assert_eq!(tenant.used_exact(), 0);
}

#[cfg(unix)]
#[test]
fn a_thread_that_blocks_every_signal_is_interrupted_and_keeps_its_mask() {
    let tenant = tenant();
    let cancelled = tenant.clone();
    let mut lua = Lua::start(&tenant, Box::new(move || cancelled.cancel())).unwrap();
    // SAFETY: the pointers are to a set that is initialised, or null where that is allowed.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigfillset(&mut set);
        libc::pthread_sigmask(libc::SIG_BLOCK, &set, std::ptr::null_mut());
        assert!(matches!(lua.eval(Lua::ENDLESS[0]), Err(Error::Stopped(_))));
        libc::pthread_sigmask(libc::SIG_BLOCK, std::ptr::null(), &mut set);
        assert_eq!(libc::sigismember(&set, libc::SIGURG), 1);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_child_that_is_forked_while_the_watchdog_is_busy_can_stop_a_script() {
    let (parents, childs) = (tenant(), tenant());
    let (entered, has_entered) = std::sync::mpsc::channel();
    let (release, released) = std::sync::mpsc::channel::<()>();
    // The watchdog holds its lock while it calls this.
    let interrupt = move || _ = (entered.send(()), released.recv());
    let mut status = -1;
    let outcome = heapledger_scripts::Limiter::new(&parents).run(interrupt, || {
        parents.cancel();
        has_entered.recv()?;
        // SAFETY: the child leaves by `_exit`, and `status` outlives the wait.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                libc::alarm(60);
                let limiter = heapledger_scripts::Limiter::new(&childs);
                let script = || {
                    childs.cancel();
                    while !limiter.is_stopped() {
                        std::thread::yield_now();
                    }
                    Ok::<(), ()>(())
                };
                libc::_exit(!matches!(limiter.run(|| (), script), Err(Error::Stopped(_))) as i32);
            }
            drop(release);
            libc::waitpid(child, &mut status, 0);
        }
        Ok::<(), std::sync::mpsc::RecvError>(())
    });
    assert!(matches!(outcome, Err(Error::Stopped(_))));
    assert_eq!(status, 0);
}

#[test]
fn an_interrupt_may_arrive_while_coroutines_are_made_and_collected() {
    let script = "local function f(n) return n > 0 and f(n - 1) + 1 or coroutine.yield() end
        while true do pcall(coroutine.wrap(f), 30) end";
    for micros in (0..100).map(|round| round * 53) {
        let tenant = tenant();
        let mut lua = start::<Lua>(&tenant);
        std::thread::scope(|threads| {
            threads.spawn(|| {
                std::thread::sleep(std::time::Duration::from_micros(micros));
                tenant.cancel();
            });
            assert!(matches!(lua.eval(script), Err(Error::Stopped(_))));
        });
        drop(lua);
        assert_eq!(tenant.used_exact(), 0);
    }
}
