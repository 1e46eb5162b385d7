//! SQLite, Python and g++ under the preload.

use std::fs;

use tempfile::tempdir;

use crate::support::{self, SHARED, Workload, library, stdout};
use crate::{preloaded, read_report};

fn gives_the_same_output(workload: Workload) {
    let expected = stdout(&mut workload());
    assert!(expected.lines().count() > 5);
    for limit in ["", "1G"] {
        let folder = tempdir().unwrap();
        let mut command = workload();
        command.env("LD_PRELOAD", library(SHARED)).env("HEAPLEDGER_LIMIT", limit);
        command.env("HEAPLEDGER_REPORT", folder.path().join("%p"));
        assert_eq!(stdout(&mut command), expected);
        let reports = fs::read_dir(&folder).unwrap().map(|file| read_report(file.unwrap().path()));
        let peak = reports.map(|report| report["peak"].as_u64().unwrap()).max();
        assert!(peak > Some(1 << 20), "the preload saw a peak of {peak:?}");
    }
}

#[test]
#[ignore = "needs sqlite3"]
fn sqlite_gives_the_same_output() {
    gives_the_same_output(support::sqlite);
}

#[test]
#[ignore = "needs python3"]
fn python_gives_the_same_output() {
    gives_the_same_output(support::python);
    gives_the_same_output(support::python_on_malloc);
}

#[test]
#[ignore = "needs g++"]
fn the_compiler_gives_the_same_output() {
    gives_the_same_output(support::compiler);
}

#[test]
#[ignore = "needs sqlite3"]
fn sqlite_reports_that_it_is_out_of_memory() {
    let mut command = support::sqlite();
    command.env("LD_PRELOAD", library(SHARED)).env("HEAPLEDGER_LIMIT", "4MiB");
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8(output.stderr).unwrap().contains("out of memory"));
}

#[test]
#[ignore = "needs python3"]
fn python_raises_memory_error_and_carries_on() {
    let script = "
rows = []
try:
    while len(rows) < 1000:
        rows.append(bytearray(1_000_000))
except MemoryError:
    print(50 < len(rows) < 68)
rows.clear()
print(len(bytearray(50_000_000)))";
    let mut python = preloaded(support::python().get_program());
    assert_eq!(
        stdout(python.args(["-c", script]).env("HEAPLEDGER_LIMIT", "64MiB")),
        "True\n50000000\n"
    );
}

#[test]
#[ignore = "needs python3"]
fn pythons_small_objects_are_limited() {
    let script = "
import resource
rows = [None] * 3_000_000
try:
    for n in range(len(rows)):
        rows[n] = str(n) * 60
except MemoryError:
    del rows
    print(n > 50_000, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 96 << 10)";
    // With `-I`, Python reads none of its own variables.
    let mut python = preloaded(support::python().get_program());
    python.args(["-I", "-c", script]).env("HEAPLEDGER_LIMIT", "64MiB");
    assert_eq!(stdout(&mut python), "True True\n");
}
