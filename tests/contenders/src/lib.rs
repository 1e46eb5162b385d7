//! What the contenders share. Each is run as `PROGRAM CASE THREADS OPERATIONS SIZE`, and prints one
//! number. The workloads are compiled once, so every contender runs the same code.

pub mod baseline;
pub mod owners;
pub mod patterns;
pub mod scoped_service;
#[path = "../../src/service.rs"]
pub mod service;
pub mod workloads;

use std::sync::Barrier;
use std::time::Instant;
use std::{env, fs, thread};

/// Each tracker on the three levels has this limit, which no workload reaches.
pub const LIMIT: usize = 16 << 30;

/// What the driver asked for.
pub struct Run {
    pub case: String,
    pub threads: usize,
    /// For each thread.
    pub operations: usize,
    pub size: usize,
    /// Whether the case's name ended in `-peak`, which asks for its peak resident memory.
    pub wants_peak: bool,
}

/// Runs a thread's work in that thread's scope, if the contender has such a thing.
pub type InScope<'a> = &'a (dyn Fn(&mut dyn FnMut()) + Sync);

impl Run {
    pub fn from_arguments() -> Self {
        let arguments: Vec<String> = env::args().skip(1).collect();
        let [case, numbers @ ..] = &arguments[..] else { panic!("the driver names a case") };
        let number = |index: usize| numbers[index].parse().expect("the driver gives numbers");
        let without_peak = case.strip_suffix("-peak");
        Self {
            case: without_peak.unwrap_or(case).into(),
            threads: number(0),
            operations: number(1),
            size: number(2),
            wants_peak: without_peak.is_some(),
        }
    }

    /// Prints the figure that was asked for.
    pub fn report(&self, figure: f64) {
        println!("{}", if self.wants_peak { resident("VmHWM:") } else { figure });
    }

    /// Runs `work` on each thread. It is given its index, and returns the nanoseconds it took.
    /// The result is their mean, for one operation.
    pub fn on_threads(
        &self,
        in_scope: InScope,
        work: &(dyn Fn(usize, &Barrier) -> f64 + Sync),
    ) -> f64 {
        let start = &Barrier::new(self.threads);
        let total: f64 = thread::scope(|scope| {
            let run = |index| {
                let mut taken = 0.0;
                in_scope(&mut || taken = work(index, start));
                taken
            };
            let threads: Vec<_> =
                (0..self.threads).map(|index| scope.spawn(move || run(index))).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).sum()
        });
        total / (self.threads * self.operations) as f64
    }
}

/// The nanoseconds that `f` takes, once every thread is ready.
pub fn timed(start: &Barrier, f: impl FnOnce()) -> f64 {
    start.wait();
    let started = Instant::now();
    f();
    started.elapsed().as_nanos() as f64
}

/// The `main` of a contender without scopes.
pub fn main_without_scopes() {
    let run = Run::from_arguments();
    run.report(workloads::measure(&run, &|work| work()));
}

/// One of the process's figures in `/proc/self/status`, in bytes.
pub fn resident(key: &str) -> f64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(key)).unwrap();
    line.split_whitespace().next().unwrap().parse::<f64>().unwrap() * 1024.0
}
