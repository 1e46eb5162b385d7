//! Real parsers and collections, each in a process of its own, which checks its own figures.
//! `.ci/long/47-overflow` runs them at full size.

use std::process::Command;

use crate::FOLDER;

const WORKLOADS: [&str; 6] = ["gzip", "json", "boxes", "vec", "vectors", "map"];

fn run(workload: &str, way: &str, limit: &str, rounds: &str) -> Result<(), String> {
    let args = [FOLDER, workload, way, limit, "1024", rounds];
    let output = Command::new(env!("CARGO_BIN_EXE_runaway")).args(args).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    if output.status.success() { Ok(()) } else { Err(text) }
}

#[test]
fn each_workload_is_held_to_its_limit_in_each_way() {
    for workload in WORKLOADS {
        for way in ["scope", "run", "isolate"] {
            assert_eq!(run(workload, way, "8", "1"), Ok(()));
        }
    }
}

#[test]
fn without_overflow_the_same_check_fails() {
    assert!(run("vec", "plain", "8", "1").unwrap_err().contains("the limit was passed"));
}

#[test]
fn a_hundred_in_a_row_leak_nothing() {
    assert_eq!(run("vec", "isolate", "4", "100"), Ok(()));
}
