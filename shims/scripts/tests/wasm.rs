//! WebAssembly modules under limits.

mod suite;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};

use heapledger::{MIB, Tracker};
use heapledger_scripts::wasmtime::{Caller, Config, Engine, Func, Instance, Module};
use heapledger_scripts::{Error, Limited, Wasm};
use suite::{Host, Runtime, start, tenant};

static ENGINE: LazyLock<Engine> =
    LazyLock::new(|| Engine::new(Config::new().epoch_interruption(true)).unwrap());

/// A module with these fields, which imports `host` and exports `main`. `$grow` traps if it is refused.
fn module(fields: &str) -> Module {
    static COMPILED: LazyLock<Mutex<HashMap<String, Module>>> = LazyLock::new(Mutex::default);
    let text = format!(
        r#"(module (import "" "host" (func $host)) (memory 1) (export "main" (func $main))
           (func $grow (param i32)
             (if (i32.eq (memory.grow (local.get 0)) (i32.const -1)) (then unreachable)))
           {fields})"#
    );
    let compile = |text: &String| {
        let module = Module::new(&ENGINE, text).unwrap();
        // The module keeps this, and would otherwise make it in the first tenant's scope.
        module.initialize_copy_on_write_image().unwrap();
        module
    };
    COMPILED.lock().unwrap().entry(text).or_insert_with_key(compile).clone()
}

impl Runtime for Wasm<Arc<Host>> {
    const RUNAWAYS: &[&str] = &[
        "(func $main (loop (call $grow (memory.size)) (br 0)))",
        "(func $main (loop (call $grow (i32.const 1)) (br 0)))",
        "(func $main (call $grow (i32.const 60000)))",
        "(func $main (call $grow (i32.const 1)) (call $main))",
        "(table 1 funcref) (func $main
           (loop (br_if 0 (i32.ne (table.grow (ref.null func) (i32.const 1000)) (i32.const -1))))
           unreachable)",
        "(table 1 funcref) (func $main
           (drop (table.grow (ref.null func) (i32.const 1000000000))) unreachable)",
        "(func $main (local $tries i32)
           (loop (drop (memory.grow (i32.const 1)))
             (local.tee $tries (i32.add (local.get $tries) (i32.const 1)))
             (br_if 0 (i32.lt_u (i32.const 5000))))
           (call $grow (i32.const 1)))",
        // Wasmtime reports the failure of a growth past 4 GiB, which it never asked about.
        "(func $main (loop (call $grow (i32.const 16)) (drop (memory.grow (i32.const -1))) (br 0)))",
    ];
    const OUT_OF_MEMORY: &str = "unreachable";
    const DEEP_RECURSION: &str = "(func $main (call $main) (call $host))";
    // A module collects its own garbage. This one writes 1 GiB through one spare MiB.
    const GARBAGE: &[&str] = &["(func $main (local $i i32) (call $grow (i32.const 176))
        (loop (memory.fill (i32.const 0xa00000) (local.get $i) (i32.const 0x100000))
          (local.tee $i (i32.add (local.get $i) (i32.const 1)))
          (br_if 0 (i32.lt_u (i32.const 1024)))))"];
    const HOLD: &str = "(func $main (call $grow (i32.const 160)))";
    const ENDLESS: &[&str] = &[
        "(func $main (call $host) (loop (br 0)))",
        "(func $main (call $host) (loop (drop (memory.grow (i32.const 1))) (br 0)))",
    ];
    const CALL_HOST: &str = "(func $main (loop (call $host) (br 0)))";
    const VARIED: &str = "(memory 2) (table 10 funcref) (func $main
        (call $grow (i32.const 1)) (call $grow (i32.const 2)) (call $grow (i32.const 3))
        (if (i32.lt_s (table.grow (ref.null func) (i32.const 99)) (i32.const 0)) (then unreachable))
        (call $host))";

    fn start(tracker: &Tracker, host: Host) -> Result<Self, Error<String>> {
        Wasm::new(tracker, &ENGINE, Arc::new(host)).map_err(suite::stopped)
    }

    fn eval(&mut self, script: &str) -> Result<(), Error<String>> {
        let module = module(script);
        self.run(|store| {
            let host = Func::wrap(&mut *store, |it: Caller<Limited<Arc<Host>>>| (**it.data())());
            let instance = Instance::new(&mut *store, &module, &[host.into()]);
            let main = instance.and_then(|it| it.get_typed_func::<(), ()>(&mut *store, "main"));
            main.and_then(|main| main.call(store, ())).map_err(|error| format!("{error:#}"))
        })
    }
}

suite::suite!(Wasm<Arc<Host>>);

#[test]
fn a_module_that_starts_too_large_is_refused() {
    for fields in ["(memory 1000)", "(memory 200) (memory 200)", "(table 9000000 funcref)"] {
        let tenant = tenant();
        let error = start::<Wasm<_>>(&tenant).eval(&format!("{fields} (func $main)")).unwrap_err();
        assert!(matches!(error, Error::OutOfMemory { .. }) && tenant.peak() <= suite::LIMIT);
    }
}

#[test]
fn growth_past_a_memorys_own_maximum_is_not_charged() {
    let tenant = tenant();
    let mut wasm = start::<Wasm<_>>(&tenant);
    wasm.eval("(memory $b 1 2) (func $main (drop (memory.grow $b (i32.const 100))))").unwrap();
    assert!(tenant.peak() < MIB);
}

#[test]
fn an_engine_that_a_module_could_escape_is_rejected() {
    let mut shares = Config::new();
    shares.epoch_interruption(true).shared_memory(true);
    for (config, advice) in [(Config::new(), "epoch_interruption"), (shares, "shared_memory")] {
        let error = Wasm::new(&tenant(), &Engine::new(&config).unwrap(), ()).err().unwrap();
        assert!(error.to_string().contains(advice));
    }
}
