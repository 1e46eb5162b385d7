//! What every runtime must do. Each test file gives the scripts in its own language.

use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use heapledger::pressure::{self, Cache};
use heapledger::{Cause, Charge, Faults, KIB, MIB, Tracked, Tracker, root};
use heapledger_scripts::Error;

#[global_allocator]
static HEAP: Tracked = Tracked::system();

pub const LIMIT: usize = 16 * MIB;

/// A host function, which scripts know as `host`.
pub type Host = Box<dyn Fn() + Send + Sync>;

pub trait Runtime: Sized + Send + 'static {
    /// Each wants more than any limit, and ends with the language's out-of-memory error.
    const RUNAWAYS: &[&str];
    /// What that error says.
    const OUT_OF_MEMORY: &str;
    const DEEP_RECURSION: &str;
    /// Each keeps 10 MiB alive. The first makes 1 GiB of garbage, and the others 100 MiB or more.
    const GARBAGE: &[&str];
    /// Holds 10 MiB until the runtime is dropped.
    const HOLD: &str;
    /// Each calls `host` and never ends.
    const ENDLESS: &[&str];
    /// Calls `host` for ever.
    const CALL_HOST: &str;
    /// Allocates in many ways, and succeeds.
    const VARIED: &str;

    fn start(tracker: &Tracker, host: Host) -> Result<Self, Error<String>>;

    fn eval(&mut self, script: &str) -> Result<(), Error<String>>;
}

/// The error of a constructor, which can only be a stop here.
pub fn stopped<E: std::fmt::Debug>(error: Error<E>) -> Error<String> {
    error.memory_error().unwrap_or_else(|| panic!("{error:?}")).clone().into()
}

pub fn tenant() -> Tracker {
    root().child("tenant").limit(LIMIT).build().unwrap()
}

pub fn start<R: Runtime>(tracker: &Tracker) -> R {
    R::start(tracker, Box::new(|| ())).unwrap()
}

/// Runs `script` in a new runtime. The copy of its error is charged to the caller.
pub fn eval<R: Runtime>(tracker: &Tracker, script: &str) -> Result<(), String> {
    start::<R>(tracker).eval(script).map_err(|error| error.to_string())
}

/// Fails the test, instead of hanging it, if `work` does not end.
fn finish<T: Send + 'static>(what: &str, work: impl FnOnce() -> T + Send + 'static) -> T {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || sender.send(work()));
    receiver.recv_timeout(Duration::from_secs(30)).unwrap_or_else(|error| panic!("{error}: {what}"))
}

fn assert_kept_to_limit(tenant: &Tracker, script: &str) {
    assert!(tenant.peak() <= LIMIT, "peak {}: {script}", tenant.peak());
    assert_eq!(tenant.used_exact(), 0, "{script}");
}

pub fn runaways_fail_within_the_limit<R: Runtime>() {
    for script in R::RUNAWAYS {
        let tenant = tenant();
        let error = start::<R>(&tenant).eval(script).expect_err(script);
        let Error::OutOfMemory { error: own, .. } = &error else { panic!("{error}: {script}") };
        assert!(own.contains(R::OUT_OF_MEMORY), "{own}: {script}");
        assert_eq!(error.limit_depth(), Some(tenant.depth()), "{error}: {script}");
        drop(error);
        assert_eq!(eval::<R>(&tenant, R::VARIED), Ok(()));
        assert_kept_to_limit(&tenant, script);
    }
}

pub fn deep_recursion_fails_within_the_limit<R: Runtime>() {
    let tenant = tenant();
    assert!(eval::<R>(&tenant, R::DEEP_RECURSION).is_err());
    assert_kept_to_limit(&tenant, R::DEEP_RECURSION);
}

pub fn garbage_does_not_count_against_a_script<R: Runtime>() {
    for script in R::GARBAGE {
        let tenant = tenant();
        assert_eq!(eval::<R>(&tenant, script), Ok(()), "{script}");
        assert!(tenant.peak() >= 10 * MIB, "peak {}: {script}", tenant.peak());
        assert_kept_to_limit(&tenant, script);
    }
}

pub fn two_scripts_share_their_tenants_limit_and_harm_no_other<R: Runtime>() {
    let (tenant, neighbour) = (tenant(), tenant());
    let requests = [(); 2].map(|()| tenant.child("request").limit(12 * MIB).build().unwrap());
    let mut runtimes = [&requests[0], &requests[1], &neighbour].map(start::<R>);
    let [first, second, other] = thread::scope(|threads| {
        let running = runtimes.each_mut().map(|runtime| threads.spawn(|| runtime.eval(R::HOLD)));
        running.map(|thread| thread.join().unwrap().map_err(|error| error.limit_depth()))
    });
    assert!(first.is_err() || second.is_err());
    for outcome in [first, second] {
        assert!(outcome == Ok(()) || outcome == Err(Some(tenant.depth())), "{outcome:?}");
    }
    assert_eq!(other, Ok(()));
    assert!(neighbour.used_exact() >= 10 * MIB && neighbour.refusals() == 0);
    drop(runtimes);
    assert_kept_to_limit(&tenant, R::HOLD);
    assert_kept_to_limit(&neighbour, R::HOLD);

    let small = tenant.child("request").limit(4 * MIB).build().unwrap();
    let error = start::<R>(&small).eval(R::HOLD).unwrap_err();
    assert_eq!(error.limit_depth(), Some(small.depth()));
}

pub fn refusing_each_request_in_turn_leaks_nothing<R: Runtime>() {
    for faults in [Faults::Nth, Faults::From] {
        let mut failures = 0;
        for nth in 0.. {
            let tenant = tenant();
            tenant.inject(faults(nth));
            let runtime = R::start(&tenant, Box::new(|| ()));
            let has_failed = runtime.and_then(|mut runtime| runtime.eval(R::VARIED)).is_err();
            failures += usize::from(has_failed);
            assert_eq!(tenant.used_exact(), 0, "{:?}", faults(nth));
            if tenant.refusals() == 0 {
                assert!(!has_failed && nth > 5);
                break;
            }
        }
        // A single refusal is answered by a retry.
        assert!(failures > 5 || faults(0) == Faults::Nth(0));
    }
}

/// A cache of 12 MiB.
struct Entries(Mutex<Vec<Charge>>);

impl Cache for Entries {
    fn used(&self) -> usize {
        self.0.lock().unwrap().iter().map(Charge::bytes).sum()
    }

    fn set_capacity(&self, percent: u8) {
        self.0.lock().unwrap().truncate(percent.into());
    }
}

pub fn a_tenants_cache_makes_room<R: Runtime>() {
    let tenant = tenant();
    let entries = (0..100).map(|_| tenant.charge(12 * MIB / 100).unwrap()).collect();
    let cache = Arc::new(Entries(Mutex::new(entries)));
    let _registration = pressure::add_cache_for(&tenant, cache.clone());
    assert_eq!(eval::<R>(&tenant.child("request").build().unwrap(), R::HOLD), Ok(()));
    assert!(tenant.peak() <= LIMIT && cache.used() < 6 * MIB);
}

pub fn cancelling_interrupts_any_script<R: Runtime>() {
    // A limit of 0 leaves no memory for the interrupt's error.
    for (script, limit) in R::ENDLESS.iter().flat_map(|script| [(script, LIMIT), (script, 0)]) {
        let tenant = tenant();
        let request = tenant.child("request").build().unwrap();
        let cancelled = tenant.clone();
        let cancel = move || {
            cancelled.cancel();
            cancelled.set_limit(Some(limit));
        };
        let mut runtime = R::start(&request, Box::new(cancel)).unwrap();
        let errors = finish(script, move || {
            [*script, R::VARIED].map(|it| runtime.eval(it).unwrap_err().memory_error().cloned())
        });
        for error in errors {
            let is_cancelled =
                matches!(error, Some(heapledger::Error::Cancelled { cause: Cause::Requested, .. }));
            assert!(is_cancelled, "{error:?}: {script}");
        }
        assert_eq!(tenant.used_exact(), 0, "{script}");
    }
}

pub fn a_victim_is_interrupted_and_its_neighbour_is_not<R: Runtime>() {
    let (tenant, neighbour) = (tenant(), tenant());
    let request = tenant.child("request").query().build().unwrap();
    let (sender, has_begun) = mpsc::channel();
    let mut victim = R::start(&request, Box::new(move || _ = sender.send(()))).unwrap();
    victim.eval(R::HOLD).unwrap();
    let other = thread::spawn(move || eval::<R>(&neighbour, R::GARBAGE[0]));
    let running = thread::spawn(move || victim.eval(R::ENDLESS[0]).unwrap_err());
    has_begun.recv().unwrap();
    let _forced = tenant.child("other").query().build().unwrap().charge(7 * MIB).unwrap();
    let error = finish("the victim", || running.join().unwrap());
    assert!(matches!(error, Error::Stopped(_)), "{error}");
    assert_eq!(error.limit_depth(), Some(tenant.depth()));
    assert_eq!(other.join().unwrap(), Ok(()));
}

pub fn what_host_functions_keep_stops_the_script<R: Runtime>() {
    let tenant = tenant();
    let log = Mutex::new(Vec::new());
    let keep = move || {
        log.lock().unwrap().push(Vec::<u8>::with_capacity(64 * KIB));
        thread::sleep(Duration::from_micros(50));
    };
    let mut runtime = R::start(&tenant, Box::new(keep)).unwrap();
    let error = finish(R::CALL_HOST, move || runtime.eval(R::CALL_HOST).unwrap_err());
    assert_eq!(error.limit_depth(), Some(tenant.depth()), "{error}");
}

pub fn a_runtime_needs_room_and_a_live_tracker<R: Runtime>() {
    for limit in (0..512 * KIB).step_by(16 * KIB) {
        let small = root().child("small").limit(limit).build().unwrap();
        let depth = R::start(&small, Box::new(|| ())).err().map(|error| error.limit_depth());
        assert!(small.peak() <= limit && small.used_exact() == 0, "{limit}");
        assert!(depth == Some(Some(1)) || depth.is_none() && limit > 0, "{limit}");
    }
    let tenant = tenant();
    tenant.cancel();
    assert!(matches!(R::start(&tenant, Box::new(|| ())), Err(Error::Stopped(_))));
}

/// Makes a test of each function above.
macro_rules! suite {
    ($runtime:ty) => {
        suite::suite!(
            $runtime,
            runaways_fail_within_the_limit,
            deep_recursion_fails_within_the_limit,
            garbage_does_not_count_against_a_script,
            two_scripts_share_their_tenants_limit_and_harm_no_other,
            refusing_each_request_in_turn_leaks_nothing,
            a_tenants_cache_makes_room,
            cancelling_interrupts_any_script,
            a_victim_is_interrupted_and_its_neighbour_is_not,
            what_host_functions_keep_stops_the_script,
            a_runtime_needs_room_and_a_live_tracker
        );
    };
    ($runtime:ty, $($name:ident),+) => {
        $(#[test]
        fn $name() {
            suite::$name::<$runtime>();
        })+
    };
}
pub(crate) use suite;
