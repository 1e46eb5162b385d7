//! Whose report a file has, however a run ends.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

use crate::support::{build, stdout};
use crate::{LIMIT, PROFILE, REPORT, preloaded, read_report, shared};

/// A folder with the program `ends`, in which commands report to the file `r`.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = tempdir().unwrap();
        build(folder.path(), "ends.c", |cc| cc);
        Self(folder)
    }

    fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, words: &[&str]) -> Command {
        let mut command = preloaded(words[0]);
        command.args(&words[1..]).current_dir(&self.0).env(REPORT, "r");
        command
    }

    fn report(&self) -> Value {
        read_report(self.file("r"))
    }
}

fn mib(figure: &Value) -> u64 {
    figure.as_u64().unwrap() >> 20
}

fn peaks(reports: &str) -> Vec<u64> {
    reports.lines().map(|line| mib(&serde_json::from_str::<Value>(line).unwrap()["peak"])).collect()
}

#[test]
fn the_file_has_the_process_with_the_highest_peak_beneath_any_shell() {
    let folder = Folder::new();
    fs::create_dir(folder.file("elsewhere")).unwrap();
    let script =
        "cd elsewhere; ../ends 9 exit; for n in 5 30 7 12; do ../ends $n exit & done; wait";
    for shell in ["sh", "bash"] {
        stdout(folder.command(&[shell, "-c", script]).env(PROFILE, "p.folded"));
        for report in [folder.report(), read_report(folder.file("p.folded.json"))] {
            assert_eq!(report["command"], json!(["../ends", "30", "exit"]), "{shell}");
            assert_eq!((mib(&report["peak"]), &report["written_at"]), (30, &json!("exit")));
        }
        assert!(crate::read_functions(folder.file("p.folded")).contains(";main 31457280\n"));
        assert_eq!(fs::read_dir(folder.file("elsewhere")).unwrap().count(), 0);
    }
}

#[test]
fn a_run_never_leaves_the_report_of_the_one_before() {
    let folder = Folder::new();
    stdout(&mut folder.command(&["./ends", "30", "exit"]));
    stdout(&mut folder.command(&["./ends", "3", "exit"]));
    assert_eq!(mib(&folder.report()["peak"]), 3);
    folder.command(&["./ends", "5", "kill"]).status().unwrap();
    assert_eq!(fs::read(folder.file("r")).unwrap(), b"");
}

#[test]
fn a_run_that_is_refused_and_then_dies_leaves_a_report() {
    let folder = Folder::new();
    for how in ["abort", "kill"] {
        let mut job = folder.command(&["./ends", "100", how]).env(LIMIT, "20M").spawn().unwrap();
        assert_eq!(job.wait().unwrap().code(), None);
        let report = folder.report();
        assert_eq!([&report["pid"], &report["refusals"]], [job.id(), 1]);
        assert!((19..=20).contains(&mib(&report["peak"])) && report["written_at"] == "refusal");
    }
}

#[test]
fn every_way_to_exit_leaves_a_report() {
    let folder = Folder::new();
    for (how, peak) in [("_exit", 6), ("_Exit", 6), ("quick_exit", 6), ("vfork", 14)] {
        stdout(&mut folder.command(&["./ends", "6", how]));
        assert_eq!(mib(&folder.report()["peak"]), peak, "{how}");
    }
}

#[test]
fn a_child_reports_its_own_peak_and_not_its_parents() {
    let folder = Folder::new();
    let lines = stdout(folder.command(&["./ends", "5", "fork"]).env(REPORT, "/dev/stdout"));
    assert_eq!(peaks(&lines), [5, 20]);
}

#[test]
fn a_stream_gets_a_line_from_each_process_and_loses_nothing() {
    let folder = Folder::new();
    fs::write(folder.file("log"), "earlier\n").unwrap();
    let log = fs::File::options().append(true).open(folder.file("log")).unwrap();
    let mut shell = folder.command(&["sh", "-c", "./ends 4 exit; ./ends 2 exit; :"]);
    stdout(shell.env(REPORT, "/dev/stderr").stderr(log));
    let log = fs::read_to_string(folder.file("log")).unwrap();
    assert_eq!(peaks(log.strip_prefix("earlier\n").unwrap()), [4, 2, 0]);
}

#[test]
fn memory_that_a_program_maps_for_itself_is_pointed_out() {
    let folder = Folder::new();
    let errors = |words: &[&str]| {
        String::from_utf8(folder.command(words).env(LIMIT, "16M").output().unwrap().stderr).unwrap()
    };
    assert_eq!(errors(&["./ends", "20", "map"]), "");
    let message = errors(&["./ends", "100", "map"]);
    assert!(message.starts_with("heapledger: ./ends had 1"), "{message}");
    assert!(message.contains("far past its limit of 16 MiB"), "{message}");
    let report = folder.report();
    assert!(mib(&report["peak"]) == 0 && mib(&report["peak_resident"]) >= 100, "{report}");
}

#[test]
fn a_profile_lays_nothing_to_the_library_that_took_anothers_place() {
    let (folder, elsewhere) = (Folder::new(), tempdir().unwrap());
    let plugin = |at: &TempDir, name| build(at.path(), "named_plugin.c", |cc| shared(cc).arg(name));
    let plugins = [plugin(&folder.0, "-DHOLDER=former"), plugin(&elsewhere, "-DHOLDER=latter")];
    build(folder.0.path(), "reloads.c", |cc| cc);
    stdout(folder.command(&["./reloads"]).args(plugins).env(PROFILE, "p.folded"));
    let stacks = crate::read_functions(folder.file("p.folded"));
    assert!(stacks.contains(";main;hold;latter 4194304\n"), "{stacks}");
    assert!(stacks.contains(";main;(unloaded);(unloaded) 8388608\n"), "{stacks}");
}
