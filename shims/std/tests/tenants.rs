//! `Tenants` gives each name one tracker, for as long as anything uses it.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use heapledger::{MAX_NAME, MIB, TenantError, Tenants, Tracked, Tracker};

#[global_allocator]
static HEAP: Tracked = Tracked::system();

fn parent() -> Tracker {
    heapledger::root().child("tenants").build().unwrap()
}

#[test]
fn threads_that_ask_for_one_name_get_one_tracker() {
    let (parent, caller) = (parent(), parent());
    let tenants = Tenants::new(&parent, |_| MIB);
    let got = std::thread::scope(|threads| {
        let get = || caller.scope(|| tenants.get("acme").unwrap());
        [(); 4].map(|()| threads.spawn(get)).map(|thread| thread.join().unwrap())
    });
    assert!(got.iter().all(|tenant| *tenant == got[0]));
    assert_eq!((got[0].limit(), parent.children().count(), caller.used_exact()), (Some(MIB), 1, 0));
}

#[test]
fn any_bytes_give_a_tenant_or_an_error() {
    let tenants = Tenants::new(&parent(), |name| (name != "stranger").then_some(MIB));
    for name in [&b""[..], b"\xff", &[b'a'; MAX_NAME + 1]] {
        assert_eq!(tenants.get(name), Err(TenantError::BadName));
    }
    assert_eq!(tenants.get("stranger"), Err(TenantError::Unknown));
    for name in ["a".repeat(MAX_NAME), "\0<é>\"/".into()] {
        assert_eq!(tenants.get(&name).unwrap().name(), name);
    }
}

#[test]
fn a_reload_changes_limits_and_forgets_tenants_that_are_gone() {
    let limit = Arc::new(AtomicUsize::new(MIB));
    let setting = limit.clone();
    let tenants =
        Tenants::new(&parent(), move |_| Some(setting.load(Relaxed)).filter(|it| *it > 0));
    let acme = tenants.get("acme").unwrap();
    limit.store(2 * MIB, Relaxed);
    tenants.reload();
    assert_eq!(acme.limit(), Some(2 * MIB));
    limit.store(0, Relaxed);
    tenants.reload();
    assert_eq!(tenants.get("acme"), Err(TenantError::Unknown));
}

#[test]
fn only_idle_tenants_are_forgotten() {
    let tenants = Tenants::new(&parent(), |_| MIB).capacity(4);
    let block = tenants.get("bytes").unwrap().scope(|| std::hint::black_box(vec![0u8; 8192]));
    let request = tenants.get("child").unwrap().child("request").build().unwrap();
    let handle = tenants.get("handle").unwrap();
    for n in 0..1000 {
        tenants.get(format!("passing-{n}")).unwrap();
    }
    let last = tenants.get("last").unwrap();
    assert_eq!(tenants.get("one too many"), Err(TenantError::TooMany));
    assert_eq!(tenants.get("bytes").unwrap().used_exact(), 8192);
    assert_eq!(tenants.get("child").ok(), request.parent());
    assert_eq!(tenants.get("handle").unwrap(), handle);

    drop((block, request, handle, last));
    assert_eq!(tenants.forget_idle(), 4);
    tenants.get("one too many").unwrap();
}

#[test]
fn a_panic_in_the_users_function_breaks_only_that_call() {
    let tenants = Tenants::new(&parent(), |name| name.parse::<usize>().unwrap());
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| tenants.get("x"))).is_err());
    assert_eq!(tenants.get("7").unwrap().limit(), Some(7));
}
