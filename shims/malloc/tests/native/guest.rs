//! The preload is a guest: it must not harm a program, whatever that does to its own process.

use std::io::Read;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::{env, fs, io};

use tempfile::{TempDir, tempdir};

use crate::support::{build, stdout};
use crate::{LIMIT, PROFILE, REPORT, preloaded, read_report};

/// A folder that has the folder `out`, and a command that runs `unruly` there.
fn unruly(how: &str) -> (TempDir, Command) {
    let folder = tempdir().unwrap();
    fs::create_dir(folder.path().join("out")).unwrap();
    let mut command = preloaded(build(folder.path(), "unruly.c", |cc| cc));
    command.arg(how).current_dir(&folder);
    (folder, command)
}

fn errors(output: &Output) -> &str {
    str::from_utf8(&output.stderr).unwrap()
}

fn text(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap()
}

#[test]
fn a_file_that_takes_the_place_of_standard_error_is_left_alone() {
    for (how, reports) in [("reuse", 1), ("reuse-all", 0)] {
        for name in ["/dev/stderr", "/dev/fd/2", "/proc/self/fd/2"] {
            let (folder, mut command) = unruly(how);
            let output = command.env(LIMIT, "16M").env(REPORT, name).output().unwrap();
            assert!(output.status.success());
            assert_eq!(text(folder.path().join("store")), "data");
            assert_eq!(errors(&output).matches("{\"pid\":").count(), reports, "{how} {name}");
        }
    }
}

#[test]
fn a_program_that_closes_standard_error_as_it_exits_still_reports() {
    let output = preloaded("sort").arg("/dev/null").env(REPORT, "/dev/stderr").output().unwrap();
    assert!(errors(&output).contains(r#""command":["sort","/dev/null"]"#));
}

#[test]
fn a_childs_redirected_output_gets_no_report() {
    let folder = tempdir().unwrap();
    let mut shell = preloaded("sh");
    shell.args(["-c", "/bin/echo data >store; /bin/true; :"]).current_dir(&folder);
    assert_eq!(stdout(shell.env(REPORT, "/dev/stdout")).lines().count(), 2);
    assert_eq!(text(folder.path().join("store")), "data\n");
}

#[test]
fn a_daemon_does_not_keep_its_starters_pipe_open() {
    let (_folder, mut command) = unruly("daemon");
    command.env(REPORT, "/dev/stderr").stdin(Stdio::piped()).stderr(Stdio::piped());
    let mut starter = command.spawn().unwrap();
    // The daemon lives until its input is closed, which is after this read has ended.
    let mut lines = String::new();
    starter.stderr.take().unwrap().read_to_string(&mut lines).unwrap();
    assert!(starter.wait().unwrap().success());
    assert_eq!(lines.lines().count(), 1);
}

#[test]
fn a_write_that_fails_raises_no_signal() {
    let (_folder, mut command) = unruly("no-room");
    let output = command.env(REPORT, "r").output().unwrap();
    assert!(output.status.success() && errors(&output).contains("File too large"), "{output:?}");

    let (_, unread) = io::pipe().unwrap();
    assert!(
        preloaded("true").env(REPORT, "/dev/stderr").stderr(unread).status().unwrap().success()
    );
}

#[test]
fn the_files_are_written_when_their_paths_no_longer_serve() {
    for (how, place) in [("exhaust", "out"), ("move", "moved"), ("chroot", "out")] {
        let (folder, mut command) = unruly(how);
        print!("{}", stdout(command.env(REPORT, "out/r").env(PROFILE, "out/p.folded")));
        let place = folder.path().join(place);
        assert_eq!(read_report(place.join("r"))["peak"].as_u64().unwrap() >> 20, 3, "{how}");
        assert!(text(place.join("p.folded")).contains(" 3145728\n"), "{how}");
    }
}

#[test]
fn a_path_that_now_leads_to_the_programs_data_is_not_written() {
    for variable in [REPORT, PROFILE] {
        let (folder, mut command) = unruly("link");
        let output = command.env(variable, "out/r").output().unwrap();
        assert!(errors(&output).contains("something else has written to it"), "{output:?}");
        assert_eq!(text(folder.path().join("store")), "data");
    }
}

#[test]
fn a_free_of_what_is_not_a_live_block_aborts() {
    let folder = tempdir().unwrap();
    let program = build(folder.path(), "mistakes.c", |cc| cc.arg("-w"));
    let mistakes =
        ["twice", "later", "destructor", "realloc", "moved", "static", "unaligned", "inside"];
    for which in mistakes {
        for size in [8, 40, 1000, 5000, 100_000, 9_000_000] {
            // With 8 bytes the next block starts there, and a large block may grow in place.
            if (which, size) == ("inside", 8) || which == "moved" && size > 5000 {
                continue;
            }
            let mut command = preloaded(&program);
            let output =
                command.args([which, &size.to_string()]).current_dir(&folder).output().unwrap();
            assert_eq!(output.status.signal(), Some(libc::SIGABRT), "{which} {size}");
            assert!(errors(&output).contains("double free or invalid pointer"), "{which} {size}");
        }
    }
}

#[test]
fn a_write_after_free_leaves_the_heap_whole_and_no_valid_free_aborts() {
    let folder = tempdir().unwrap();
    let program = build(folder.path(), "mistakes.c", |cc| cc.arg("-w"));
    for which in ["write", "none"] {
        for size in ["12", "44", "1020", "4096", "40000"] {
            stdout(preloaded(&program).args([which, size]));
        }
    }
}

#[test]
fn resident_memory_stays_within_twice_the_limit() {
    let folder = tempdir().unwrap();
    let program = build(folder.path(), "producers.c", |cc| cc);
    for arguments in
        ["8 48000000 100000", "8 48000000 200", "8 40000000 4000000 own", "200 4000000 30000 own"]
    {
        let output =
            preloaded(&program).args(arguments.split(' ')).env(LIMIT, "64M").output().unwrap();
        assert_eq!(errors(&output), "", "{arguments}");
        let resident: usize = str::from_utf8(&output.stdout).unwrap().parse().unwrap();
        println!("{arguments}: {resident} MiB");
        assert!(resident <= 128, "{arguments}: {resident} MiB");
    }
}

#[test]
fn every_mode_works_on_the_least_stack() {
    let folder = tempdir().unwrap();
    let program = build(folder.path(), "small_stack.c", |cc| cc);
    for (limit, report, profile) in [
        ("", "", ""),
        ("16M", "", ""),
        ("16M", "r", ""),
        ("", "r", "p.pb.gz"),
        ("16M", "r", "p.folded"),
    ] {
        let mut command = preloaded(&program);
        command.args(["1", "exit"]).current_dir(&folder);
        stdout(command.envs([(LIMIT, limit), (REPORT, report), (PROFILE, profile)]));
    }
    assert_eq!(read_report(folder.path().join("r"))["written_at"], "exit");
    assert!(text(folder.path().join("p.folded")).contains(";hoard "));
}

#[test]
fn a_program_that_dies_of_its_limit_leaves_a_profile() {
    let folder = tempdir().unwrap();
    let program = build(folder.path(), "small_stack.c", |cc| cc);
    for threads in ["1", "8"] {
        let mut command = preloaded(&program);
        command.args([threads, "abort"]).current_dir(&folder).env(LIMIT, "32M");
        assert_eq!(
            command.env(PROFILE, "p.folded").status().unwrap().signal(),
            Some(libc::SIGABRT)
        );
        let stacks = crate::read_functions(folder.path().join("p.folded"));
        let held =
            stacks.lines().filter_map(|line| line.split_once(";hoard ")?.1.parse::<u64>().ok());
        assert!(held.sum::<u64>() > 26 << 20, "{stacks}");
    }
}

/// Set `GLIBC_FOLDER` to the libraries of another glibc: `fork` takes popen's lock only in recent ones.
#[test]
fn fork_works_beside_popen_and_new_fork_handlers() {
    let folder = tempdir().unwrap();
    let other: Option<PathBuf> = env::var_os("GLIBC_FOLDER").map(PathBuf::from);
    let flags = other.map(|other| {
        format!(
            "-Wl,--disable-new-dtags,-rpath={0},-dynamic-linker={0}/ld-linux-x86-64.so.2",
            other.display()
        )
    });
    stdout(preloaded(build(folder.path(), "popen_fork.c", |cc| cc.args(flags))).env(LIMIT, "64M"));
}

/// Set `PYTHON` to another interpreter: only 3.12 and later reset their allocator.
#[test]
#[ignore = "needs libpython"]
fn every_start_of_an_embedded_python_is_limited() {
    let script =
        "import sysconfig; print(*sysconfig.get_config_vars('prefix', 'LIBDIR', 'VERSION'))";
    let python = env::var_os("PYTHON").unwrap_or("/usr/bin/python3".into());
    let facts = stdout(Command::new(python).args(["-c", script]));
    let [home, libraries, version] = facts.split_whitespace().collect::<Vec<_>>()[..] else {
        panic!()
    };
    let folder = tempdir().unwrap();
    let program = build(folder.path(), "python_again.c", |cc| {
        cc.args([
            format!("{libraries}/libpython{version}.so.1.0"),
            format!("-Wl,-rpath={libraries}"),
        ])
    });
    stdout(preloaded(program).env("PYTHONHOME", home).env(LIMIT, "64M"));
}
