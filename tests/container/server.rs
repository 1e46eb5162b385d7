//! A server with the default monitor, which runaways try to get killed. It fails if anything else is
//! stopped, or if it cannot serve afterwards. Its settings are arguments such as `step=16`:
//!
//! | Setting | Meaning |
//! |---|---|
//! | `queries`, `step` | How many runaways there are, and the MiB that each takes between two checkpoints |
//! | `vector=1` | Each runaway extends one `Vec`, and otherwise takes a block for each step |
//! | `hold` | The MiB of a query that does not grow |
//! | `idle` | The milliseconds before the runaways start |
//! | `stop`, `wait` | Each runaway stops growing at this many MiB, and then waits this many milliseconds |
//! | `innocent=1` | It also fails if a runaway is stopped |
//! | `hidden` | This many MiB are untracked, behind a runaway's untouched capacity |
//! | `reach` | It also fails if tracked memory never came to this many MiB |
//! | `sibling` | It only holds this many MiB, with no monitor |
//! | `log=1` | It prints what the monitor does |

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use heapledger::pressure::{Config, Monitor, listen};
use heapledger::{Error, KIB, MIB, Tracker, checkpoint, root};

const TICK: Duration = Duration::from_millis(10);

fn setting(name: &str, default: usize) -> usize {
    let value = |it: String| it.strip_prefix(name)?.strip_prefix('=')?.parse().ok();
    std::env::args().find_map(value).unwrap_or(default)
}

fn query(name: &str) -> Tracker {
    root().child(name).query().build().unwrap()
}

fn filled(mebibytes: usize) -> Result<Vec<Vec<u8>>, Error> {
    (0..mebibytes).map(|_| checkpoint().map(|()| black_box(vec![7; MIB]))).collect()
}

fn run_away() -> Result<(), Error> {
    let (step, hidden) = (setting("step", 1) * MIB, setting("hidden", 0) * MIB);
    let (mut rows, mut blocks) = (Vec::<u8>::new(), Vec::new());
    if hidden > 0 {
        rows.reserve(hidden / 10 * 17);
        // SAFETY: the size is not 0, and the block has that size.
        unsafe {
            let block = black_box(System.alloc(Layout::array::<u8>(hidden).unwrap()));
            block.write_bytes(1, hidden);
        }
    }
    let is_vector = hidden > 0 || setting("vector", 0) > 0;
    for _ in 0..setting("stop", 2048) * MIB / step {
        if is_vector {
            rows.resize(rows.len() + step, 7);
        } else {
            blocks.push(vec![7_u8; step]);
        }
        black_box((&rows, &blocks));
        checkpoint()?;
    }
    (0..setting("wait", 2000) / 10).try_for_each(|_| (sleep(TICK), checkpoint()).1)
}

pub fn main() -> ExitCode {
    if setting("sibling", 0) > 0 {
        let _held = filled(setting("sibling", 0));
        std::fs::write("/tmp/ready", "").unwrap();
        sleep(Duration::MAX);
    }
    let _monitor = Monitor::start(Config::DEFAULT).unwrap();
    let start = Instant::now();
    let _log = (setting("log", 0) > 0)
        .then(|| listen(move |event| println!("{:?}: {event}", start.elapsed())));
    let (steady, is_done) = (query("steady"), AtomicBool::new(false));
    let _held = steady.scope(|| filled(setting("hold", 8)));
    let serve = || {
        let request = || (sleep(TICK), black_box(vec![1_u8; 16 * KIB]), checkpoint()).2;
        let requests = (0..).take_while(|_| !is_done.load(Relaxed));
        let errors = requests.filter_map(|_| query("small").scope(request).err());
        errors
            .inspect(|error| println!("{:?}: a small request failed: {error}", start.elapsed()))
            .count()
    };
    let (stopped, small_failed) = thread::scope(|threads| {
        let small = threads.spawn(serve);
        // The runaways start at any point between two of the monitor's passes.
        sleep(TICK * (setting("idle", 250) as u32 / 10 + std::process::id() % 11));
        let start = |_| threads.spawn(|| query("runaway").scope(run_away));
        let runaways: Vec<_> = (0..setting("queries", 4)).map(start).collect();
        let stopped = runaways.into_iter().filter_map(|it| it.join().unwrap().err()).count();
        is_done.store(true, Relaxed);
        (stopped, small.join().unwrap())
    });
    let serves = query("after").scope(|| filled(16)).is_ok();
    let (is_steady, peak) = (!steady.is_cancelled(), root().peak() / MIB);
    println!(
        "stopped={stopped} small_failed={small_failed} steady={is_steady} serves={serves} tracked={peak}MiB"
    );
    let are_innocents_spared =
        is_steady && small_failed == 0 && (stopped == 0 || setting("innocent", 0) == 0);
    let is_right = are_innocents_spared && serves && peak >= setting("reach", 0);
    if is_right { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
