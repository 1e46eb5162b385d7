//! JavaScript under limits.

mod suite;

use heapledger::Tracker;
use heapledger_scripts::rquickjs::{CatchResultExt, Function};
use heapledger_scripts::{Error, QuickJs};
use suite::{Host, Runtime, start, tenant};

impl Runtime for QuickJs {
    const RUNAWAYS: &[&str] = &[
        // `+` makes a rope, which shares its halves.
        "let s = 'x'; for (;;) s = [s, s].join('')",
        "const a = []; for (;;) a.push(1)",
        "const m = new Map(); for (let i = 0; ; i++) m.set('k' + i, {})",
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
        const rows = Array.from({length: 50}, (_, i) => new Row(i));
        const map = new Map(rows.map(row => [row.text, [row.i, 2n ** 200n]]));
        const text = JSON.stringify([...map.keys()]).replace(/w (\\d)/g, (_, digit) => digit);
        function* all() { yield* JSON.parse(text).sort() }
        if ([...all()].length != 50) throw new Error('wrong');
        (async () => { await new Uint8Array(9999); host() })();
    }";

    fn start(tracker: &Tracker, host: Host) -> Result<Self, Error<String>> {
        let js = QuickJs::new(tracker).map_err(suite::stopped)?;
        let added = js.run(|ctx| ctx.globals().set("host", Function::new(ctx.clone(), host)?));
        added.map(|()| js).map_err(suite::stopped)
    }

    fn eval(&mut self, script: &str) -> Result<(), Error<String>> {
        self.run(|ctx| {
            ctx.eval::<(), _>(script).catch(&ctx).map_err(|error| error.to_string())?;
            ctx.drain_jobs().map_err(|error| error.to_string())
        })
    }
}

suite::suite!(QuickJs);

#[test]
fn a_runtime_goes_on_after_a_refusal() {
    let mut js = start::<QuickJs>(&tenant());
    assert!(matches!(js.eval("new ArrayBuffer(2 ** 30)"), Err(Error::OutOfMemory { .. })));
    js.eval(QuickJs::VARIED).unwrap();
    assert!(matches!(js.eval("throw new Error('its own')"), Err(Error::Script(_))));
}

#[test]
fn a_script_that_leaves_no_room_for_an_exception_still_fails_within_the_limit() {
    let script = "let list; function fill() { for (;;) list = {list} }
        for (let i = 0; i < 100; i++) try { new Promise(fill) } catch {} fill()";
    let tenant = tenant();
    assert_eq!(start::<QuickJs>(&tenant).eval(script).unwrap_err().limit_depth(), Some(1));
    assert!(tenant.peak() <= suite::LIMIT && tenant.used_exact() == 0);
}
