//! How much longer a script takes under heapledger than under its runtime's own limit.
//!
//! Each round runs a script in a new runtime of each kind, in turn. The figure is the median of the
//! rounds' ratios. Under its own limit a runtime has nothing that could interrupt a script.
//! An argument selects the scripts whose names contain it.

#![allow(dead_code, unused_imports, reason = "each runtime is a feature")]

use std::time::Instant;

use heapledger::{MIB, Tracker};

const LIMIT: usize = 16 * MIB;
const ROUNDS: usize = 21;

fn tenant() -> Tracker {
    heapledger::root().child("tenant").limit(LIMIT).build().unwrap()
}

fn seconds(run: &impl Fn()) -> f64 {
    let start = Instant::now();
    run();
    start.elapsed().as_secs_f64()
}

fn compare(runtime: &str, name: &str, own: impl Fn(), held: impl Fn()) {
    if std::env::args().skip(1).any(|word| word != "--bench" && !name.contains(&word)) {
        return;
    }
    let round = |_| {
        let own = seconds(&own);
        (seconds(&held) / own, own)
    };
    let mut rounds: Vec<(f64, f64)> = (0..ROUNDS).map(round).collect();
    rounds.sort_by(|a, b| a.0.total_cmp(&b.0));
    let [low, (median, own), high] = [1, 2, 3].map(|quarter| rounds[ROUNDS * quarter / 4]);
    let (own, low, high) = (own * 1e3, low.0, high.0);
    println!("{runtime:<9}{name:<24}{own:>6.0} ms  {median:.2}  (quartiles {low:.2} to {high:.2})");
}

#[cfg(feature = "lua")]
fn lua() {
    use heapledger_scripts::{Lua, mlua};

    let scripts = [
        ("calls", "local function f(n) return n < 2 and n or f(n - 1) + f(n - 2) end f(30)"),
        (
            "trees",
            "local function tree(d) return d > 0 and {tree(d - 1), tree(d - 1)} or {} end
             for i = 1, 40 do tree(12) end",
        ),
        (
            "strings",
            "for i = 1, 100 do
               local t = {} for j = 1, 1000 do t[j] = ('%d:%d'):format(i, j) end
               table.concat(t, ','):gsub('%d+', string.reverse)
             end",
        ),
        (
            "objects",
            "local Point = {} Point.__index = Point
             function Point:add(o) return setmetatable({x = self.x + o.x}, Point) end
             local p = setmetatable({x = 0}, Point) for i = 1, 5e5 do p = p:add(p) end",
        ),
        (
            "coroutines",
            "for i = 1, 2e4 do
               for _ in coroutine.wrap(function() for j = 1, 50 do coroutine.yield(j) end end) do end
             end",
        ),
        (
            "garbage beside 10 MiB",
            "local live = {} for i = 1, 13e4 do live[i] = {} end for i = 1, 1e6 do local _ = {i} end",
        ),
    ];
    for (name, script) in scripts {
        let own = || {
            let lua = mlua::Lua::new();
            lua.set_memory_limit(LIMIT).unwrap();
            lua.load(script).exec().unwrap();
        };
        let held = || {
            let lua = Lua::new(&tenant(), mlua::StdLib::ALL_SAFE).unwrap();
            lua.run(|lua| lua.load(script).exec()).unwrap();
        };
        compare("Lua", name, own, held);
    }
}

#[cfg(feature = "quickjs")]
fn quickjs() {
    use heapledger_scripts::QuickJs;
    use heapledger_scripts::rquickjs::{Context, Runtime};

    let scripts = [
        ("calls", "function f(n) { return n < 2 ? n : f(n - 1) + f(n - 2) } f(30)"),
        (
            "trees",
            "const tree = d => d > 0 ? [tree(d - 1), tree(d - 1)] : [];
             for (let i = 0; i < 60; i++) tree(12)",
        ),
        (
            "strings",
            "for (let i = 0; i < 40; i++) {
               const rows = Array.from({length: 1000}, (_, j) => ({id: j, text: `${i}:${j}`}));
               JSON.parse(JSON.stringify(rows).replace(/:\\d+\"/g, '\"'))
             }",
        ),
        (
            "garbage beside 10 MiB",
            "const live = Array.from({length: 6e4}, (_, i) => ({i}));
             for (let i = 0; i < 5e5; i++) { const o = {i}; o.self = o }",
        ),
    ];
    for (name, script) in scripts {
        let own = || {
            let runtime = Runtime::new().unwrap();
            runtime.set_memory_limit(LIMIT);
            Context::full(&runtime).unwrap().with(|ctx| ctx.eval::<(), _>(script)).unwrap();
        };
        let held = || {
            let js = QuickJs::new(&tenant()).unwrap();
            js.run(|ctx| js.eval::<()>(&ctx, script)).unwrap();
        };
        compare("QuickJS", name, own, held);
    }
}

#[cfg(feature = "wasmtime")]
fn wasm() {
    use heapledger_scripts::Wasm;
    use heapledger_scripts::wasmtime::{
        Config, Engine, Instance, Module, Store, StoreLimitsBuilder,
    };

    fn call<T>(store: &mut Store<T>, module: &Module) -> heapledger_scripts::wasmtime::Result<()> {
        let instance = Instance::new(&mut *store, module, &[])?;
        instance.get_typed_func(&mut *store, "main")?.call(store, ())
    }
    let modules = [
        (
            "calls",
            r#"(module (func (export "main") (drop (call $f (i32.const 35))))
               (func $f (param i32) (result i32)
                 (if (result i32) (i32.lt_u (local.get 0) (i32.const 2)) (then (local.get 0))
                   (else (i32.add (call $f (i32.sub (local.get 0) (i32.const 1)))
                                  (call $f (i32.sub (local.get 0) (i32.const 2))))))))"#,
        ),
        (
            "growing and hashing",
            r#"(module (memory 0) (func (export "main") (local $at i32) (local $hash i32)
               (loop $page (drop (memory.grow (i32.const 1)))
                 (loop $byte
                   (local.set $hash (i32.mul (i32.xor (local.get $hash) (local.get $at)) (i32.const 16777619)))
                   (i32.store8 (local.get $at) (local.get $hash))
                   (local.tee $at (i32.add (local.get $at) (i32.const 1)))
                   (br_if $byte (i32.and (i32.const 0xffff))))
                 (br_if $page (i32.lt_u (memory.size) (i32.const 240))))))"#,
        ),
    ];
    let [plain, epochs] =
        [false, true].map(|is_on| Engine::new(Config::new().epoch_interruption(is_on)).unwrap());
    for (name, text) in modules {
        let interruptible = Module::new(&epochs, text).unwrap();
        let held = || {
            let mut wasm = Wasm::new(&tenant(), &epochs, ()).unwrap();
            wasm.run(|store| call(store, &interruptible)).unwrap();
        };
        for (runtime, engine) in [("Wasmtime", &plain), ("+ epochs", &epochs)] {
            let module = Module::new(engine, text).unwrap();
            let own = || {
                let mut store =
                    Store::new(engine, StoreLimitsBuilder::new().memory_size(LIMIT).build());
                store.limiter(|limits| limits);
                store.set_epoch_deadline(1);
                call(&mut store, &module).unwrap();
            };
            compare(runtime, name, own, held);
        }
    }
}

pub fn compare_all() {
    println!("{:<33}own limit  ratio", "");
    #[cfg(feature = "lua")]
    lua();
    #[cfg(feature = "quickjs")]
    quickjs();
    #[cfg(feature = "wasmtime")]
    if heapledger::is_installed() {
        wasm();
    }
}
