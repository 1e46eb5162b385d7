//! The report as a page, and reports on a signal. Chromium opens such a page in `tests/page`.

use std::fs;
use std::os::unix::process::ExitStatusExt;

use tempfile::tempdir;

use crate::support::{build, stdout};
use crate::{LIMIT, PROFILE, REPORT, preloaded, read_report};

const SIGNAL: &str = "HEAPLEDGER_SIGNAL";

#[test]
#[ignore = "needs g++"]
fn a_cpp_program_that_dies_of_its_limit_leaves_a_page_that_names_the_function() {
    let folder = tempdir().unwrap();
    let program = build(folder.path(), "dies.cpp", |cc| cc);
    for (how, function) in [("grows", "index_documents()"), ("huge", "size_matrix()")] {
        let mut command = preloaded(&program);
        command.arg(how).current_dir(&folder).envs([(LIMIT, "32M"), (REPORT, "heap.html")]);
        assert_eq!(command.output().unwrap().status.signal(), Some(libc::SIGABRT));
        let page = fs::read_to_string(folder.path().join("heap.html")).unwrap();
        assert!(page.contains(function) && page.contains("a request was refused"), "{how}");
    }
}

#[test]
fn a_shared_page_is_that_of_the_highest_peak() {
    let folder = tempdir().unwrap();
    build(folder.path(), "ends.c", |cc| cc);
    let script = "./ends 5 exit; ./ends 30 exit; ./ends 7 exit";
    stdout(preloaded("sh").args(["-c", script]).current_dir(&folder).env(REPORT, "heap.html"));
    let page = fs::read_to_string(folder.path().join("heap.html")).unwrap();
    assert!(page.contains(",31457280,0]") && page.ends_with("</script>\n"));
}

#[test]
fn a_signal_has_the_present_written() {
    let folder = tempdir().unwrap();
    let program = build(folder.path(), "signalled.c", |cc| cc);
    let command = |how| {
        let mut command = preloaded(&program);
        command.arg(how).current_dir(&folder);
        command.envs([(REPORT, "r"), (PROFILE, "p.folded"), (SIGNAL, "USR2")]);
        command
    };
    for how in ["plain", "blocked", "child"] {
        assert_eq!(command(how).status().unwrap().signal(), Some(libc::SIGKILL), "{how}");
        assert_eq!(read_report(folder.path().join("r"))["written_at"], "signal");
        let stacks = fs::read_to_string(folder.path().join("p.folded")).unwrap();
        assert!(stacks.contains(";hold (signalled.c:13) 8388608\n"), "{how}: {stacks}");
        assert!(!stacks.contains(" 20971520\n"), "{how}: {stacks}");
    }
    // The preload's thread does not keep the process alive.
    stdout(&mut command("pthread_exit"));
}

#[test]
fn a_signal_that_cannot_serve_stops_the_program() {
    for (signal, report, why) in
        [("KILL", "/dev/null", "USR1"), ("11", "/dev/null", "USR1"), ("USR1", "", REPORT)]
    {
        let output = preloaded("true").envs([(SIGNAL, signal), (REPORT, report)]).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(125) && message.contains(why), "{message}");
    }
}
