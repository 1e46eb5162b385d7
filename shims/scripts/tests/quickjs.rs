//! JavaScript under limits.

mod suite;

use heapledger::Tracker;
use heapledger_scripts::rquickjs::{self, CatchResultExt, Function, Module, Persistent};
use heapledger_scripts::{Error, QuickJs};
use suite::{Host, Runtime, start, tenant};

impl Runtime for QuickJs {
    const RUNAWAYS: &[&str] = &[
        // `+` makes a rope, which shares its halves.
        "let s = 'x'; for (;;) s = [s, s].join('')",
        "const a = []; for (;;) a.push(1)",
        "globalThis.list = null; for (;;) list = {list}",
        "new ArrayBuffer(2 ** 30)",
        "'x'.repeat(2 ** 29)",
        "function f() { const a = new ArrayBuffer(2 ** 20); return f() + a.byteLength } f()",
        "const kept = []; function fill() { for (;;) kept.push(new ArrayBuffer(2 ** 16)) }
         for (let i = 0; i < 100; i++) try { fill() } catch {} fill()",
        // `catch` does not see this error, but `new Promise` does.
        "const kept = []; function fill() { for (;;) kept.push(new ArrayBuffer(2 ** 16)) }
         for (let i = 0; i < 20; i++) new Promise(fill); fill()",
    ];
    const OUT_OF_MEMORY: &str = "out of memory";
    const DEEP_RECURSION: &str = "function f(n) { return 1 + f(n + 1) } f(1)";
    const GARBAGE: &[&str] = &[
        "const live = new ArrayBuffer(10 << 20);
         for (let i = 0; i < 1024; i++) { const o = {data: new ArrayBuffer(1 << 20)}; o.self = o }",
        "const live = new ArrayBuffer(12 << 20);
         for (let i = 0; i < 1e6; i++) { const o = {i}; o.self = o }",
        "const live = new ArrayBuffer(10 << 20);
         for (let i = 0; i < 50; i++) { const data = new ArrayBuffer(5 << 20) }",
    ];
    const HOLD: &str = "globalThis.held = new ArrayBuffer(10 << 20)";
    const ENDLESS: &[&str] = &[
        "host(); for (;;);",
        "host(); for (;;) try { for (;;); } catch {} finally { continue }",
        "let list; function fill() { for (;;) list = {list} }
         let spare = new ArrayBuffer(50000); new Promise(fill); spare = null; host();
         for (let i = 0; i < 50; i++) new Promise(fill);
         for (;;) try { for (;;); } catch {}",
        "host(); for (;;) try { new Promise(() => { for (;;); }).catch(() => {}) } catch {}",
        "async function spin() { for (;;); } host(); for (;;) try { spin().catch(spin) } catch {}",
        "function again() { Promise.resolve().then(again, again) } host(); again()",
        "Error.prepareStackTrace = () => { for (;;); }; host(); for (;;) try { null.x } catch {}",
        "Error.stackTraceLimit = {valueOf() { for (;;); }}; host(); for (;;) try { null.x } catch {}",
        "const endless = {[Symbol.iterator]: () => ({next: () => ({}), return() { for (;;); }})};
         host(); for (;;) try { for (const _ of endless) throw 0 } catch {}",
        "function deep() { try { deep() } catch { for (;;); } } host(); deep()",
        "host(); for (;;) try { /(a+)+b/.test('a'.repeat(60)) } catch {}",
    ];
    const CALL_HOST: &str = "for (;;) host()";
    const VARIED: &str = "{
        class Row { constructor(i) { this.i = i; this.text = `row ${i}`.repeat(100); this.me = this } }
        const rows = Array.from({length: 12}, (_, i) => new Row(i));
        const map = new Map(rows.map(row => [row.text, [row.i, 2n ** 200n]]));
        const text = JSON.stringify([...map.keys()]).replace(/w (\\d)/g, (_, digit) => digit);
        function* all() { yield* JSON.parse(text).sort() }
        for (let i = 0; i < 5; i++) Math.max.bind(null, ...Array(99).fill(i))();
        for (let i = 0; i < 20; i++) Promise.allSettled([i]);
        Array.fromAsync(Iterator.zip([rows, rows]));
        if ([...all()].length != 12) throw new Error('wrong');
        (async () => { await new Uint8Array(9999); host() })();
    }";

    fn start(tracker: &Tracker, host: Host) -> Result<Self, Error<String>> {
        let js = QuickJs::new(tracker).map_err(suite::stopped)?;
        let added = js.run(|ctx| ctx.globals().set("host", Function::new(ctx.clone(), host)?));
        added.map(|()| js).map_err(suite::stopped)
    }

    fn eval(&mut self, script: &str) -> Result<(), Error<String>> {
        self.run(|ctx| {
            QuickJs::eval::<()>(self, &ctx, script)
                .catch(&ctx)
                .map_err(|error| error.to_string())?;
            ctx.drain_jobs().map_err(|error| error.to_string())
        })
    }
}

suite::suite!(QuickJs);

#[test]
fn a_runtime_goes_on_after_a_refusal() {
    let mut js = start::<QuickJs>(&tenant());
    assert!(matches!(
        Runtime::eval(&mut js, "new ArrayBuffer(2 ** 30)"),
        Err(Error::OutOfMemory { .. })
    ));
    Runtime::eval(&mut js, QuickJs::VARIED).unwrap();
    assert!(matches!(Runtime::eval(&mut js, "throw new Error('its own')"), Err(Error::Script(_))));
}

#[test]
fn a_script_that_leaves_no_room_for_an_exception_still_fails_within_the_limit() {
    let scripts = [
        "let list; function fill() { for (;;) list = {list} }
         for (let i = 0; i < 100; i++) try { new Promise(fill) } catch {} fill()",
        // A map goes on after it is refused a larger table.
        "const m = new Map(); for (let i = 0; ; i++) m.set('k' + i, {})",
    ];
    for script in scripts {
        let tenant = tenant();
        let outcome = Runtime::eval(&mut start::<QuickJs>(&tenant), script);
        assert_eq!(outcome.map_err(|error| error.limit_depth()), Err(Some(1)));
        assert!(tenant.peak() <= suite::LIMIT, "{}", tenant.peak());
        assert_eq!(tenant.used_exact(), 0);
    }
}

/// QuickJS serves small requests from arenas of its own, so `Faults` meets only the request that finds
/// an arena full. Padding moves that to other requests. At a few of those QuickJS forgets an object,
/// as when it sets a prototype.
#[test]
fn refusals_at_other_points_of_a_script_crash_nothing_and_seldom_leave_the_runtime() {
    let mut left = Vec::new();
    for padding in 0..10 {
        let pad = format!(
            "var pad = []; for (let n = 0; n < 400; n += 8) for (let i = 0; i < {padding}; i++)
               pad.push({{}}, 'x'.repeat(n))"
        );
        for nth in 0.. {
            let tenant = tenant();
            let mut js = start::<QuickJs>(&tenant);
            Runtime::eval(&mut js, &pad).unwrap();
            tenant.inject(heapledger::Faults::From(nth));
            let has_failed = Runtime::eval(&mut js, QuickJs::VARIED).is_err();
            drop(js);
            left.push(tenant.used_exact());
            if !has_failed {
                break;
            }
        }
    }
    let leaks: Vec<_> = left.iter().filter(|bytes| **bytes > 0).collect();
    assert!(leaks.len() * 200 < left.len(), "{leaks:?} of {}", left.len());
}

#[test]
fn a_refusal_while_compiling_stops_the_runtime_and_leaks_nothing() {
    let function = "(function (a, b = 1) { try { switch (a) { case 1: return `x${b}` } }
        finally { for (const j of [1]) if (j) while (a--) () => j } });";
    let source = function.repeat(20);
    for nth in 0.. {
        let tenant = tenant();
        let mut js = start::<QuickJs>(&tenant);
        tenant.inject(heapledger::Faults::From(nth));
        let depth = Runtime::eval(&mut js, &source).map_err(|error| error.limit_depth());
        drop(js);
        assert_eq!(tenant.used_exact(), 0);
        if depth.is_ok() {
            assert!(nth > 20);
            break;
        }
        assert_eq!(depth, Err(Some(tenant.depth())));
    }
}

#[test]
fn a_source_that_is_too_large_is_not_compiled_to_its_end() {
    let tenant = tenant();
    let source = "(function (a) { return () => a });".repeat(100_000);
    assert!(suite::eval::<QuickJs>(&tenant, &source).unwrap_err().contains("refused"));
    assert!(tenant.peak() < suite::LIMIT + heapledger::MIB, "{}", tenant.peak());
}

#[test]
fn a_script_cannot_reach_the_compiler() {
    let makers = ["() => {}", "function* () {}", "async () => {}", "async function* () {}"];
    let calls = makers.map(|function| format!("({function}).constructor('1')"));
    for script in calls.iter().map(String::as_str).chain(["eval('1')", "new Function('1')"]) {
        assert!(suite::eval::<QuickJs>(&tenant(), script).unwrap_err().contains("not supported"));
    }
    let script = "if (!(Math.abs instanceof Function && Function.prototype.call)) throw 0";
    assert_eq!(suite::eval::<QuickJs>(&tenant(), script), Ok(()));
}

/// These calls would compile with refusals on.
#[test]
fn the_host_cannot_reach_the_compiler_except_through_eval() {
    let js = QuickJs::new(&tenant()).unwrap();
    let messages = js.run(|ctx| {
        let script = ctx.eval::<(), _>("1").catch(&ctx).unwrap_err();
        let module = Module::declare(ctx.clone(), "m", "1").catch(&ctx).unwrap_err();
        Ok::<_, ()>([script, module].map(|error| error.to_string()))
    });
    assert!(messages.unwrap().iter().all(|message| message.contains("eval is not supported")));
}

#[test]
fn a_syntax_error_belongs_to_the_scripts_context_and_names_its_line() {
    let js = QuickJs::new(&tenant()).unwrap();
    let outcome = js.run(|ctx| {
        js.eval::<()>(&ctx, "x +").unwrap_err();
        ctx.globals().set("error", ctx.catch())?;
        js.eval::<String>(&ctx, "error instanceof SyntaxError && error.message")
    });
    assert!(outcome.unwrap().contains(" at script:1"));
}

#[test]
fn compiled_code_belongs_to_the_scripts_context() {
    let script = r"const tag = (parts) => parts instanceof Array && parts.raw instanceof Array;
        const facts = [tag`a${1}`, /a+/ instanceof RegExp, 2n ** 70n, btoa('a'), (() => 1).toString()];
        if (facts.join() != 'true,true,1180591620717411303424,YQ==,() => 1') throw new Error(facts)";
    assert_eq!(suite::eval::<QuickJs>(&tenant(), script), Ok(()));
}

#[test]
fn many_evaluations_leave_nothing_behind() {
    let js = QuickJs::new(&tenant()).unwrap();
    for _ in 0..20_000 {
        assert_eq!(js.run(|ctx| js.eval::<i32>(&ctx, "1 + 2")).unwrap(), 3);
    }
}

#[test]
fn eval_gives_values_syntax_errors_and_the_panics_of_host_functions() {
    let panic = Box::new(|| std::panic::resume_unwind(Box::new(())));
    let js = QuickJs::start(&tenant(), panic).unwrap();
    assert_eq!(js.run(|ctx| js.eval::<i32>(&ctx, "var x = 2; x + 1")).unwrap(), 3);
    assert_eq!(js.run(|ctx| js.eval::<String>(&ctx, "x + '\0'")).unwrap(), "2\0");
    assert!(matches!(js.run(|ctx| js.eval::<()>(&ctx, "x +")), Err(Error::Script(_))));
    assert!(
        std::thread::spawn(move || js.run(|ctx| js.eval::<()>(&ctx, "host()")).is_ok())
            .join()
            .is_err()
    );
}

#[test]
fn bind_works_as_the_standard_says() {
    let script = "function sum(a, b, c) { return this.base + a + b + c }
        class Pair { constructor(a, b) { this.sum = a + b } }
        const add = sum.bind({base: 1}, 2), Bound = Pair.bind(null, 1), pair = new Bound(2);
        const facts = [add(3, 4), add.length, add.name, pair.sum, pair instanceof Bound].join();
        if (facts != '10,2,bound sum,3,true') throw new Error(facts)";
    assert_eq!(suite::eval::<QuickJs>(&tenant(), script), Ok(()));
}

#[test]
fn dropping_a_runtime_runs_none_of_its_script() {
    let script = "var kept = 1; Error.prepareStackTrace = () => { while (kept == 2); };
        Object.defineProperty(globalThis, 'trap', {get() { for (;;); }, configurable: true});
        Promise.resolve().then(() => { for (;;); }); new ArrayBuffer(2 ** 30)";
    let tenant = tenant();
    let js = QuickJs::new(&tenant).unwrap();
    assert!(js.run(|ctx| js.eval::<()>(&ctx, script)).is_err());
    js.run(|ctx| js.eval::<()>(&ctx, "kept = 2")).unwrap();
    drop(js);
    assert_eq!(tenant.used_exact(), 0);
}

#[test]
fn all_settled_works_as_the_standard_says() {
    let mut js = start::<QuickJs>(&tenant());
    let script = "Promise.allSettled([1, Promise.reject(2)]).then(all => globalThis.all = all)";
    Runtime::eval(&mut js, script).unwrap();
    let all: String = js.run(|ctx| js.eval(&ctx, "JSON.stringify(all)")).unwrap();
    assert_eq!(all, r#"[{"status":"fulfilled","value":1},{"status":"rejected","reason":2}]"#);
}

#[test]
fn eval_rejects_the_context_of_another_runtime() {
    let [js, other] = [(); 2].map(|()| QuickJs::new(&tenant()).unwrap());
    let error = other.run(|ctx| js.eval::<()>(&ctx, "1")).unwrap_err();
    assert!(matches!(error, Error::Script(rquickjs::Error::UnrelatedRuntime)));
}

#[test]
fn a_value_that_outlives_a_runtime_which_was_refused_memory_can_still_be_dropped() {
    let tenant = tenant();
    let js = QuickJs::new(&tenant).unwrap();
    let kept = js.run(|ctx| js.eval::<Persistent<Function>>(&ctx, "() => 1")).unwrap();
    assert!(js.run(|ctx| js.eval::<()>(&ctx, "new ArrayBuffer(2 ** 30)")).is_err());
    drop(js);
    assert!(tenant.used_exact() > 0, "the value was freed");
    drop(kept);
}
