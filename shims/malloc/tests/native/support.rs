//! Building and running the programs in `tests/programs`.

use std::env;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

pub const SHARED: &str = "libheapledger_malloc.so";
pub const STATIC: &str = "libheapledger_malloc.a";

/// One of the libraries, which cargo builds beside this executable.
pub fn library(name: &str) -> PathBuf {
    env::current_exe().unwrap().with_file_name(name)
}

pub fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs").join(name)
}

/// Compiles a program into `folder`. `more` adds libraries and flags.
pub fn build(
    folder: &Path,
    name: &str,
    more: impl FnOnce(&mut Command) -> &mut Command,
) -> PathBuf {
    let program = folder.join(name).with_extension("");
    let mut compiler = Command::new(if name.ends_with(".c") { "cc" } else { "g++" });
    // Without built-ins, the compiler keeps each call and assumes nothing of its result.
    compiler.args(["-O1", "-g", "-fno-builtin", "-pthread", "-o"]).arg(&program).arg(source(name));
    compiler.arg("-I").arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("include"));
    stdout(more(&mut compiler).arg("-ldl"));
    program
}

/// Runs a command that must succeed.
pub fn stdout(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {}\n{errors}", output.status);
    String::from_utf8(output.stdout).unwrap()
}

/// Makes the command for one run of a real program.
pub type Workload = fn() -> Command;

pub fn sqlite() -> Command {
    let mut command = Command::new("sqlite3");
    command.args(["-init", "/dev/null", ":memory:"]);
    command.stdin(File::open(source("workload.sql")).unwrap());
    command
}

pub fn python() -> Command {
    let mut command = Command::new("/usr/bin/python3");
    command.arg(source("workload.py"));
    command
}

/// Python otherwise keeps small objects in arenas that it maps itself.
pub fn python_on_malloc() -> Command {
    let mut command = python();
    command.env("PYTHONMALLOC", "malloc");
    command
}

pub fn compiler() -> Command {
    let mut command = Command::new("g++");
    command.args(["-O2", "-S", "-o", "-"]).arg(source("workload.cpp"));
    command
}
