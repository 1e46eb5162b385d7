//! C and C++ programs, linked with the static library or run under the preload.
//!
//! Tests that need more than a C compiler are ignored. `.ci/run malloc` runs them.

#![cfg(all(supported, feature = "preload"))]

mod linked;
mod preload;
mod real_programs;
mod support;

use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

fn preloaded(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env("LD_PRELOAD", support::library(support::SHARED));
    command
}

fn read_report(path: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}
