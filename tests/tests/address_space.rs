//! The ledger reserves no large range of addresses.

#![cfg(target_os = "linux")]

use std::hint::black_box;
use std::process::Command;
use std::{env, thread};

use heapledger::{KIB, MIB, Tracked};

#[global_allocator]
static HEAP: Tracked = Tracked::system();

#[test]
fn threads_charge_many_trackers() {
    let tenant = heapledger::root().child("tenant").build().unwrap();
    let request = |size: usize| {
        let request = tenant.child("request").build().unwrap();
        (request.scope(|| black_box(vec![1u8; size])), request)
    };
    let serve = || [100, 8 * KIB].repeat(1000).into_iter().map(request).collect::<Vec<_>>();
    let kept = thread::scope(|scope| [(); 4].map(|()| scope.spawn(serve)).map(|it| it.join()));
    assert!(tenant.used_exact() > 31 * MIB);
    drop(kept);
    assert_eq!(tenant.used_exact(), 0);
}

#[test]
fn they_do_so_in_a_gigabyte_of_address_space() {
    let script = r#"ulimit -v 1000000 && exec "$0" --exact threads_charge_many_trackers"#;
    let output = Command::new("sh").args(["-c", script]).arg(env::current_exe().unwrap()).output();
    let output = output.unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
}
