//! The shared library's variables, on programs that do not know of it.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::tempdir;

use crate::support::{SHARED, build, library, stdout};
use crate::{LIMIT, PROFILE, REPORT, preloaded, read_report, shared};

#[test]
fn every_symbol_is_exported() {
    let listing = stdout(Command::new("nm").args(["-D", "--defined-only"]).arg(library(SHARED)));
    let exported: Vec<&str> = listing.lines().filter_map(|line| line.split(' ').nth(2)).collect();
    let (aligned, nothrow) = ("St11align_val_t", "RKSt9nothrow_t");
    let mut wanted: Vec<String> = Vec::new();
    for name in ["malloc", "calloc", "realloc", "free", "memalign", "valloc", "pvalloc"] {
        wanted.extend([name.into(), format!("__libc_{name}")]);
    }
    for align in ["", aligned] {
        for operator in ["_Znwm", "_Znam", "_ZdlPv", "_ZdaPv"] {
            wanted.extend([format!("{operator}{align}"), format!("{operator}{align}{nothrow}")]);
        }
        wanted.extend([format!("_ZdlPvm{align}"), format!("_ZdaPvm{align}")]);
    }
    wanted.extend(["aligned_alloc", "posix_memalign", "malloc_usable_size"].map(String::from));
    wanted.extend(["free_sized", "free_aligned_sized"].map(String::from));
    wanted.extend(
        ["malloc_trim", "malloc_stats", "malloc_info", "mallinfo", "mallinfo2"].map(String::from),
    );
    wanted.retain(|name| !exported.contains(&name.as_str()));
    assert_eq!(wanted, [""; 0]);
}

#[test]
fn the_reported_peak_matches_an_independent_count() {
    let folder = tempdir().unwrap();
    let (program, report) = (build(folder.path(), "known.c", |cc| cc), folder.path().join("r"));
    for threads in ["1", "8"] {
        let counted = stdout(preloaded(&program).arg(threads).env(REPORT, &report));
        let counted: u64 = counted.trim().parse().unwrap();
        let peak = read_report(&report)["peak"].as_u64().unwrap();
        println!("{threads} threads: counted {counted}, reported {peak}");
        assert!(peak.abs_diff(counted) < counted / 100, "{peak} against {counted}");
    }
    let report = read_report(report);
    assert!(report["used"].as_u64().unwrap() < 16 << 10);
    assert_eq!(
        [&report["version"], &report["name"], &report["limit"], &report["children"]],
        [&json!(1), &json!("root"), &Value::Null, &json!([])]
    );
}

#[test]
fn a_limit_refuses_what_does_not_fit() {
    let folder = tempdir().unwrap();
    let (program, report) = (build(folder.path(), "fill.c", |cc| cc), folder.path().join("r"));
    // The odd 32 KiB are for what the C library holds.
    assert_eq!(stdout(preloaded(program).env(LIMIT, "8224K").env(REPORT, &report)), "128\n");
    let report = read_report(report);
    assert_eq!([&report["limit"], &report["refusals"]], [8224 << 10, 1]);
    assert!((8 << 20..=8224 << 10).contains(&report["peak"].as_u64().unwrap()));
}

#[test]
fn the_librarys_own_start_is_not_refused() {
    let folder = tempdir().unwrap();
    let program = build(folder.path(), "untouched.c", |cc| cc.arg("-ldl"));
    let report = folder.path().join("r");
    stdout(preloaded(program).env(LIMIT, "64K").env(REPORT, &report));
    assert_eq!(read_report(report)["refusals"], 0);
}

#[test]
fn sizes_are_read_as_people_type_them() {
    let folder = tempdir().unwrap();
    let report = folder.path().join("r");
    let sizes: [(&[&str], u64); 6] = [
        (&["64M", "64m", "64MiB", "64 MiB", "64mib", "64Mi", " 64M\r\n", "65536K"], 64 << 20),
        (&["67108864", "67108864B", "67_108_864"], 64 << 20),
        (&["64MB", "64 mb", "64e6"], 64_000_000),
        (&["1.5g", "1.5 GiB"], 3 << 29),
        (&["2T"], 2 << 40),
        (&[".5G", "0.5G"], 1 << 29),
    ];
    for (spellings, bytes) in sizes {
        for text in spellings {
            stdout(preloaded("true").env(LIMIT, text).env(REPORT, &report));
            assert_eq!(read_report(&report)["limit"], bytes, "{text:?}");
        }
    }
    for text in ["max", "unlimited", "Infinity", " none\n"] {
        stdout(preloaded("true").env(LIMIT, text).env(REPORT, &report));
        assert_eq!(read_report(&report)["limit"], Value::Null, "{text:?}");
    }
}

#[test]
fn a_bad_value_stops_the_program_and_names_its_variable() {
    let folder = tempdir().unwrap();
    let limits = ["lots", "-1", "64Q", "1,5G", "1.2.3M", "M", " ", "50%", "1 5G", "99999999999G"];
    let unclear = ["1_5G", "1_0000M", ".", ".G", "0", "512", "4096", "0.5"];
    let reports = [".", "missing/report.json", "missing/", "/dev/null/report.json"];
    let files = reports.into_iter().flat_map(|file| [(REPORT, file), (PROFILE, file)]);
    for (name, value) in files.chain(limits.into_iter().chain(unclear).map(|text| (LIMIT, text))) {
        let output = preloaded("echo").current_dir(&folder).env(name, value).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(
            message.starts_with(&format!("heapledger: {name}={value:?}: ")),
            "{value}: {message}"
        );
        assert_eq!((output.status.code(), output.stdout.len()), (Some(125), 0));
    }
}

#[test]
fn without_values_nothing_is_printed_or_written() {
    let folder = tempdir().unwrap();
    for empty in [&[][..], &[(LIMIT, ""), (REPORT, ""), (PROFILE, "")]] {
        let output = preloaded("true").current_dir(&folder).envs(empty.to_vec()).output().unwrap();
        assert!(output.status.success() && output.stdout.is_empty() && output.stderr.is_empty());
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn each_forked_child_writes_its_own_report() {
    let folder = tempdir().unwrap();
    let program = build(folder.path(), "lifetimes.c", |cc| cc);
    for limit in ["", "64M"] {
        let pattern = folder.path().join("%p.%%p");
        let children = stdout(preloaded(&program).env(LIMIT, limit).env(REPORT, pattern));
        assert_eq!(children.lines().count(), 20);
        for child in children.lines() {
            let report = read_report(folder.path().join(format!("{child}.%p")));
            assert!((1..8 << 20).contains(&report["used"].as_u64().unwrap()), "{report}");
        }
    }
}

#[test]
fn the_profile_shows_who_held_the_peak() {
    let folder = tempdir().unwrap();
    let program = build(folder.path(), "holders.c", |cc| cc);
    let profile = folder.path().join("heap.folded");
    for (keep, summary) in [(None, 0), (Some("keep"), 1 << 20)] {
        stdout(preloaded(&program).args(keep).env(PROFILE, &profile).env(LIMIT, "256M"));
        let stacks = crate::read_functions(&profile);
        let holders = ["warm_up", "read_rows", "load_index", "summarise"];
        for (holder, held) in holders.into_iter().zip([0, 64 << 20, 64 << 20, summary]) {
            let lines = stacks.lines().filter_map(|line| line.rsplit_once(' '));
            let own = lines.filter(|(stack, _)| stack.ends_with(&format!(";main;{holder}")));
            let bytes: u64 = own.map(|(_, bytes)| bytes.parse::<u64>().unwrap()).sum();
            assert!(bytes.abs_diff(held) <= held / 10, "{holder} has {bytes}:\n{stacks}");
        }
    }

    // A program that holds next to nothing gets a profile too. pprof is compressed with gzip.
    let profile = folder.path().join("heap.pb.gz");
    stdout(preloaded("true").env(PROFILE, &profile));
    assert!(fs::read(profile).unwrap().starts_with(&[0x1f, 0x8b]));
}

#[test]
fn a_relative_name_means_the_first_directory() {
    let folder = tempfile::Builder::new().prefix("100%p").tempdir().unwrap();
    fs::create_dir(folder.path().join("elsewhere")).unwrap();
    stdout(
        preloaded("env").args(["-C", "elsewhere", "true"]).current_dir(&folder).env(REPORT, "r"),
    );
    assert_eq!(read_report(folder.path().join("r"))["name"], "root");
}

#[test]
fn a_report_that_fails_says_so_and_keeps_the_exit_status() {
    let output = preloaded("true").env(REPORT, "/dev/full").output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success());
    assert!(message.starts_with("heapledger: HEAPLEDGER_REPORT: cannot write"), "{message}");
}

#[test]
fn a_program_with_its_own_malloc_is_warned() {
    let folder = tempdir().unwrap();
    let program = build(folder.path(), "own_malloc.c", |cc| cc);
    let output = preloaded(program).env(LIMIT, "1M").output().unwrap();
    assert!(output.status.success());
    assert!(String::from_utf8(output.stderr).unwrap().contains("has its own malloc"));
}

#[test]
#[ignore = "needs g++"]
fn a_programs_own_operator_new_gets_every_form() {
    let folder = tempdir().unwrap();
    for program in ["own_new.cpp", "own_array_new.cpp"] {
        stdout(&mut preloaded(build(folder.path(), program, |cc| cc)));
    }
}

#[test]
#[ignore = "needs g++"]
fn a_cpp_plugin_of_a_c_program_catches_bad_alloc() {
    let folder = tempdir().unwrap();
    let plugin = build(folder.path(), "plugin.cpp", shared);
    let host = build(folder.path(), "plugin_host.c", |cc| cc);
    stdout(preloaded(host).arg(plugin).env(LIMIT, "4M"));
}
