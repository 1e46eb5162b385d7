//! C and C++ programs, linked with the static library or run under the preload.
//!
//! Tests that need more than a C compiler are ignored. `.ci/run malloc` runs them.

#![cfg(preload)]

mod any_program;
mod guest;
mod linked;
mod page;
mod preload;
mod real_programs;
mod reports;
mod support;

use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

const LIMIT: &str = "HEAPLEDGER_LIMIT";
const REPORT: &str = "HEAPLEDGER_REPORT";
const PROFILE: &str = "HEAPLEDGER_PROFILE";

/// Has the compiler build a shared library.
fn shared(compiler: &mut Command) -> &mut Command {
    compiler.args(["-shared", "-fPIC"])
}

fn preloaded(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env("LD_PRELOAD", support::library(support::SHARED));
    command
}

fn read_report(path: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// Folded stacks without their files and lines.
fn read_functions(path: impl AsRef<Path>) -> String {
    let stacks = fs::read_to_string(path).unwrap();
    let mut parts = stacks.split(" (");
    let first = parts.next().unwrap();
    parts.fold(first.into(), |all, part| all + part.split_once(')').unwrap().1)
}
