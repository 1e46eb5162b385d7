//! Runs one program, and reads what it cost from the kernel.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hasher};
use std::io::{BufReader, Read};
use std::mem;
use std::process::{Command, Stdio};

/// What one run took, or the ratio of two runs.
#[derive(Clone, Copy)]
pub struct Cost {
    /// User and system time in seconds, without the time that aging took.
    pub time: f64,
    /// Peak resident memory in MiB.
    pub memory: f64,
}

/// Makes a command of `line`, which may start with variables as in a shell.
fn command(line: &str) -> Command {
    let words: Vec<&str> = line.split_whitespace().collect();
    let variables: Vec<(&str, &str)> =
        words.iter().map_while(|word| word.split_once('=')).collect();
    let mut command: Command = Command::new(words[variables.len()]);
    command.args(&words[variables.len() + 1..]).envs(variables);
    command
}

/// Runs a command that must succeed. Returns its cost and a hash of its output.
///
/// A child's peak starts from this process's own, so the output is never held in memory.
#[expect(clippy::zombie_processes, reason = "`wait4` waits for the child")]
pub fn run(line: &str) -> (Cost, u64) {
    let child = (command(line).stdin(Stdio::null()))
        .stdout(File::create("stdout").unwrap())
        .stderr(File::create("stderr").unwrap())
        .spawn()
        .unwrap_or_else(|error| panic!("{line}: {error}"));
    // SAFETY: zeroes are a valid `rusage`.
    let (mut status, mut usage): (i32, libc::rusage) = (0, unsafe { mem::zeroed() });
    // SAFETY: both pointers are valid.
    let waited: i32 = unsafe { libc::wait4(child.id() as i32, &mut status, 0, &mut usage) };
    let errors: String = fs::read_to_string("stderr").unwrap();
    assert!(waited > 0 && status == 0, "{line}: wait status {status}\n{errors}");

    let aging: Option<f64> =
        errors.lines().find_map(|line| line.strip_prefix("aged in ")?.parse().ok());
    assert_eq!(aging.is_some(), line.contains("AGE_BY_CENSUS"), "{line}: not aged\n{errors}");
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    let time: f64 = seconds(usage.ru_utime) + seconds(usage.ru_stime) - aging.unwrap_or(0.0);

    let mut output: DefaultHasher = DefaultHasher::new();
    for byte in BufReader::new(File::open("stdout").unwrap()).bytes() {
        output.write_u8(byte.unwrap());
    }
    (Cost { time, memory: usage.ru_maxrss as f64 / 1024.0 }, output.finish())
}

/// Runs the bare and the tracked command in turn, and returns the medians of the bare cost and of
/// the ratio. A ratio is taken within a round, since a shared machine's speed changes between them.
pub fn compare(lines: [String; 2], is_enough: impl Fn(usize) -> bool) -> [Cost; 2] {
    let mut rounds: Vec<[Cost; 2]> = Vec::new();
    while rounds.len().is_multiple_of(2) || !is_enough(rounds.len()) {
        let first: usize = rounds.len() % 2;
        let mut runs: [(Cost, u64); 2] = [run(&lines[first]), run(&lines[1 - first])];
        runs.rotate_left(first);
        let [(bare, expected), (tracked, output)] = runs;
        assert_eq!(output, expected, "the outputs differ: {lines:?}");
        let ratio = Cost { time: tracked.time / bare.time, memory: tracked.memory / bare.memory };
        rounds.push([bare, ratio]);
    }
    [0, 1].map(|index| Cost::summary(rounds.iter().map(|round| round[index]), median))
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

impl Cost {
    /// Applies `statistic` to the times, and to the memories.
    pub fn summary(costs: impl Iterator<Item = Cost>, statistic: fn(Vec<f64>) -> f64) -> Cost {
        let (times, memories) = costs.map(|cost| (cost.time, cost.memory)).unzip();
        Cost { time: statistic(times), memory: statistic(memories) }
    }
}
