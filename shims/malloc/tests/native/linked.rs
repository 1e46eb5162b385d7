//! Programs that use the header. Each checks itself, and fails with the line that did not hold.

use std::process::Command;

use tempfile::tempdir;

use crate::support::{SHARED, STATIC, build, library, stdout};

fn passes(name: &str, with: &str, flags: &[&str]) {
    let folder = tempdir().unwrap();
    let program = build(folder.path(), name, |cc| cc.args(flags).arg(library(with)));
    stdout(&mut Command::new(program));
}

#[test]
fn the_malloc_family_keeps_its_contract() {
    passes("family.c", STATIC, &[]);
    passes("family.c", SHARED, &[]);
}

#[test]
fn c_makes_trackers_and_limits() {
    passes("trackers.c", STATIC, &["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]);
}

#[test]
fn malloc_works_at_every_point_of_a_programs_life() {
    passes("lifetimes.c", STATIC, &[]);
}

#[test]
fn the_static_library_ignores_the_environment() {
    let folder = tempdir().unwrap();
    let program = build(folder.path(), "fill.c", |cc| cc.arg(library(STATIC)));
    assert_eq!(stdout(Command::new(program).env("HEAPLEDGER_LIMIT", "1M")), "1000\n");
}

#[test]
#[ignore = "needs g++"]
fn operator_new_counts_and_throws() {
    passes("operators.cpp", STATIC, &["-std=c++17"]);
    passes("operators.cpp", SHARED, &["-std=c++17"]);
    passes("operators.cpp", STATIC, &["-std=c++17", "-static-libstdc++", "-DSTATIC_RUNTIME"]);
}
