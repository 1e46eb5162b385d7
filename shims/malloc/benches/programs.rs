//! How much longer real programs take under the preload than with bare jemalloc preloaded.
//!
//! It needs `sqlite3`, `python3` and `g++`. Arguments select programs by name.

#[path = "../tests/native/support.rs"]
mod support;

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use support::{SHARED, STATIC, Workload, build, library, stdout};

const ROUNDS: usize = 11;

/// The same build of jemalloc, taken from the static library, under the C library's names.
fn bare_jemalloc(folder: &Path) -> PathBuf {
    let names = "malloc calloc realloc free aligned_alloc memalign posix_memalign valloc pvalloc \
                 malloc_usable_size";
    let path = folder.join("libjemalloc.so");
    let mut linker = Command::new("cc");
    linker.args(["-shared", "-pthread", "-Wl,-Bsymbolic", "-o"]).arg(&path);
    for name in names.split(' ') {
        linker.arg(format!("-Wl,-u,_rjem_{name},--defsym={name}=_rjem_{name}"));
    }
    stdout(linker.arg(library(STATIC)));
    path
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Each round runs all three settings, starting from a different one, and gives its own ratios.
fn compare(name: &str, bare: &Path, command: impl Fn() -> Command) {
    let mut wanted = env::args().skip(1).filter(|argument| !argument.starts_with('-')).peekable();
    if wanted.peek().is_some() && !wanted.any(|wanted| name.contains(&wanted)) {
        return;
    }
    let ours = library(SHARED);
    let settings: [(&Path, &str); 3] = [(bare, ""), (&ours, ""), (&ours, "1GiB")];
    let mut rounds = [[0f64; 3]; ROUNDS];
    for (round, seconds) in rounds.iter_mut().enumerate() {
        for setting in (round..round + 3).map(|turn| turn % 3) {
            let (preload, limit) = settings[setting];
            let start = Instant::now();
            stdout(command().env("LD_PRELOAD", preload).env("HEAPLEDGER_LIMIT", limit));
            seconds[setting] = start.elapsed().as_secs_f64();
        }
    }
    let over_rounds = |figure: fn(&[f64; 3]) -> f64| median(rounds.iter().map(figure).collect());
    println!(
        "{name:28} {:>7.0} ms {:>10.2} {:>10.2}",
        over_rounds(|seconds| seconds[0] * 1e3),
        over_rounds(|seconds| seconds[1] / seconds[0]),
        over_rounds(|seconds| seconds[2] / seconds[0]),
    );
}

fn main() {
    let folder = tempfile::tempdir().unwrap();
    let bare = bare_jemalloc(folder.path());
    println!("{:28} {:>10} {:>10} {:>10}", "program", "jemalloc", "no limit", "a limit");
    let workloads: [(&str, Workload); 4] = [
        ("sqlite3", support::sqlite),
        ("python3", support::python),
        ("python3, PYTHONMALLOC=malloc", support::python_on_malloc),
        ("g++", support::compiler),
    ];
    for (name, workload) in workloads {
        compare(name, &bare, workload);
    }
    let pairs = build(folder.path(), "pairs.c", |cc| cc);
    compare("only malloc and free", &bare, || Command::new(&pairs));
    let patterns: PathBuf = build(folder.path(), "patterns.c", |cc| cc);
    for name in ["calloc", "aligned_alloc", "realloc", "buffers", "threads"] {
        compare(&format!("only {name}"), &bare, || {
            let mut command = Command::new(&patterns);
            command.arg(name);
            command
        });
    }
}
