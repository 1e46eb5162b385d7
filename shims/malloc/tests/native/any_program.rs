//! Programs that run on glibc's heap, and that a replacement for it can hang or crash.

use std::process::Command;

use tempfile::tempdir;

use crate::support::{STATIC, build, library, stdout};
use crate::{LIMIT, PROFILE, REPORT, preloaded, read_report, shared};

#[test]
fn fork_works_whatever_a_library_did_before_the_first_allocation() {
    let folder = tempdir().unwrap();
    let early = build(folder.path(), "early_library.c", shared);
    let program = build(folder.path(), "forks.c", |cc| cc.arg("-Wl,--no-as-needed").arg(&early));
    let elsewhere = tempdir().unwrap();
    let linked = build(elsewhere.path(), "forks.c", |cc| {
        cc.arg(library(STATIC)).arg("-Wl,--no-as-needed").arg(&early)
    });
    for mode in ["keys", "prepare", "parent", "child"] {
        stdout(preloaded(&program).env("MODE", mode));
        stdout(preloaded(&program).env("MODE", mode).env(LIMIT, "64M"));
        stdout(Command::new(&linked).env("MODE", mode));
    }
}

#[test]
fn fork_works_beside_threads_that_lock_streams() {
    let folder = tempdir().unwrap();
    stdout(preloaded(build(folder.path(), "forks.c", |cc| cc)).arg("300").env(LIMIT, "64M"));
}

#[test]
fn a_signal_handler_may_call_exit() {
    let folder = tempdir().unwrap();
    let program = build(folder.path(), "exit_in_handler.c", |cc| cc);
    let report = folder.path().join("r");
    for _ in 0..30 {
        assert_eq!(stdout(preloaded(&program).env(LIMIT, "64M")), "cleaned up\n");
        stdout(preloaded(&program).env(LIMIT, "64M").env(REPORT, &report));
        let report = read_report(&report);
        assert_eq!(
            [report["limit"].as_u64().unwrap(), report["peak"].as_u64().unwrap()]
                .map(|bytes| bytes >> 20),
            [64, 32]
        );
    }
}

#[test]
fn a_signal_handler_may_fork() {
    let folder = tempdir().unwrap();
    let program = build(folder.path(), "fork_in_handler.c", |cc| cc);
    stdout(preloaded(program).env(LIMIT, "64M").env(REPORT, folder.path().join("r")));
}

#[test]
fn a_program_with_a_jit_can_be_profiled() {
    let folder = tempdir().unwrap();
    let program = build(folder.path(), "registered_frames.c", |cc| cc.arg("-shared-libgcc"));
    let profile = folder.path().join("heap.folded");
    stdout(preloaded(program).env(PROFILE, &profile));
    assert!(crate::read_functions(profile).contains(";main 8388608\n"));
}

#[test]
fn mallinfo2_and_malloc_trim_speak_of_the_real_heap() {
    let folder = tempdir().unwrap();
    print!("{}", stdout(&mut preloaded(build(folder.path(), "trim.c", |cc| cc))));
}

#[test]
fn a_plugin_that_binds_to_glibc_first_has_the_same_heap() {
    let folder = tempdir().unwrap();
    let plugin = build(folder.path(), "deep_plugin.c", shared);
    stdout(preloaded(build(folder.path(), "deep_host.c", |cc| cc)).arg(plugin).env(LIMIT, "16M"));
}

#[test]
fn an_audited_program_starts_with_the_documented_tunable() {
    let folder = tempdir().unwrap();
    let mut command = preloaded("true");
    command.env("LD_AUDIT", build(folder.path(), "auditor.c", shared)).env(LIMIT, "64M");
    stdout(command.env("GLIBC_TUNABLES", "glibc.rtld.optional_static_tls=16384"));
}
