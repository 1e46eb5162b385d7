//! Building the contenders' programs, and running them in turn.

use std::path::{Path, PathBuf};
use std::process::Command;

/// The first is what the others are compared with.
pub const ALL: [&str; 8] = [
    "bare",
    "tagged",
    "bound",
    "clickhouse",
    "unbatched",
    "cap",
    "stats_alloc",
    "tracking_allocator",
];

/// Bare jemalloc, whose own cache may keep 2,048 blocks of each class up to 4 KiB.
pub const LARGER_CACHE: &str = "larger tcache";

/// One run of one contender.
#[derive(Clone, Copy)]
pub struct Case {
    pub contender: &'static str,
    pub name: &'static str,
    pub threads: usize,
    pub operations: usize,
    pub size: usize,
}

pub struct Contenders {
    pub folder: PathBuf,
    rounds: usize,
}

impl Contenders {
    pub fn build(rounds: usize) -> Self {
        let package = Path::new(env!("CARGO_MANIFEST_DIR")).join("contenders");
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(&package).args([
            "build",
            "--release",
            "--locked",
            "--target-dir",
            "target",
        ]);
        assert!(cargo.status().unwrap().success(), "the contenders did not build");
        Self { folder: package.join("target/release"), rounds }
    }

    /// The program and its arguments.
    pub fn command_line(&self, case: Case) -> Vec<String> {
        let words = [self.folder.join(case.contender).display().to_string(), case.name.into()];
        words
            .into_iter()
            .chain([case.threads, case.operations, case.size].map(|n| n.to_string()))
            .collect()
    }

    /// Runs the cases in turn, round after round, and gives the median of each.
    pub fn measure<const N: usize>(&self, cases: [Case; N]) -> [f64; N] {
        self.medians(|| cases.map(|case| self.run(case)))
    }

    /// The same, but each case after the first is given as a ratio to the first. That is taken
    /// within each round, since a shared machine's speed changes from one to the next.
    pub fn compare<const N: usize>(&self, cases: [Case; N]) -> [f64; N] {
        self.medians(|| {
            let mut figures = cases.map(|case| self.run(case));
            let first = figures[0];
            figures[1..].iter_mut().for_each(|figure| *figure /= first);
            figures
        })
    }

    fn medians<const N: usize>(&self, round: impl Fn() -> [f64; N]) -> [f64; N] {
        let rounds: Vec<[f64; N]> = (0..self.rounds).map(|_| round()).collect();
        std::array::from_fn(|index| {
            let mut figures: Vec<f64> = rounds.iter().map(|round| round[index]).collect();
            figures.sort_by(f64::total_cmp);
            figures[figures.len() / 2]
        })
    }

    pub fn run(&self, case: Case) -> f64 {
        let (contender, settings): (&str, &str) = match case.contender {
            LARGER_CACHE => ("bare", "tcache_ncached_max:1-4096:2048"),
            other => (other, ""),
        };
        let line = self.command_line(Case { contender, ..case });
        let mut program = Command::new(&line[0]);
        let output = program.args(&line[1..]).env("_RJEM_MALLOC_CONF", settings).output().unwrap();
        let figure = String::from_utf8_lossy(&output.stdout).trim().parse();
        figure.unwrap_or_else(|_| panic!("{line:?}: {}", String::from_utf8_lossy(&output.stderr)))
    }
}
