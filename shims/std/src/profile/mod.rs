//! Live-heap profiles: which code allocated the memory that is held, and for which tracker.
//!
//! ```
//! use heapledger::{MIB, Tracked, profile};
//!
//! #[global_allocator]
//! static HEAP: Tracked = Tracked::system();
//!
//! fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     profile::start(profile::Options::default())?;
//!     let query = heapledger::root().child("query").build()?;
//!     let _rows = query.scope(|| std::hint::black_box(vec![0u8; 8 * MIB]));
//!
//!     let profile = profile::live().expect("it has been started");
//!     assert_eq!((&*profile.stacks[0].tracker, profile.stacks[0].bytes), ("root/query", 8 * MIB));
//!     profile.write_pprof(std::io::sink())?;
//!     Ok(())
//! }
//! ```
//!
//! The recorder runs inside the allocator, which may be `malloc` itself. It allocates nothing,
//! waits for no lock of its own and uses no thread-local. Its tables are mapped once, and are
//! charged to no tracker.

mod budget;
mod folded;
#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(not(target_os = "linux"), path = "plain.rs")]
mod libraries;
mod pprof;
mod recorder;
mod selection;
mod stack;
mod sums;
mod symbols;
mod table;
mod totals;

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use self::recorder::RECORDER;
pub use self::symbols::Call;
use crate::process::LEDGER;

/// What to sample. Write `Options { interval: 4096, ..Options::default() }`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Options {
    /// One block is sampled for about this many bytes, and every block at least this large is.
    /// The default is 512 KiB. It doubles whenever the table of samples is full.
    pub interval: u32,
    /// Only blocks whose size class is in this range are sampled. The default is all of them.
    pub sizes: RangeInclusive<usize>,
    /// How far the root's usage must pass its earlier high for [`at_peak`] to be renewed, or 0
    /// for never. The default is 1 MiB.
    pub peak_step: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self { interval: 512 << 10, sizes: 0..=usize::MAX, peak_step: crate::MIB }
    }
}

/// Starts recording, and forgets any earlier recording. Blocks that are already live are not seen.
///
/// It replaces the ledger's sampler. With an interval under 8 KiB, no allocation takes the fast path.
///
/// # Errors
/// If the interval is 0, the range of sizes is empty, or the tables cannot be mapped.
pub fn start(options: Options) -> io::Result<()> {
    let invalid = |why| Err(io::Error::new(io::ErrorKind::InvalidInput, why));
    if options.interval == 0 {
        return invalid("a profile's interval must be at least 1 byte");
    }
    if options.sizes.is_empty() {
        return invalid("a profile's range of sizes is empty");
    }
    LEDGER.unobserved(|| RECORDER.start(options))
}

/// Stops recording. Take the profiles first.
pub fn stop() {
    RECORDER.stop();
}

/// The blocks that are live now, or `None` unless it is recording.
///
/// It reads the program's symbols, which is slow. The profile's own memory is the root's, and is
/// kept to a part of the room that the process has left. With little room the profile has a longer
/// interval, and may have addresses in place of names.
pub fn live() -> Option<Profile> {
    RECORDER.live(0)
}

/// Whether it has been started, and not stopped since.
pub fn is_recording() -> bool {
    RECORDER.is_recording()
}

/// Keeps the caller's stack for the page, since a request that was refused is in no sample. It is
/// for the preload, and allocates nothing.
#[doc(hidden)]
pub fn note_refusal() {
    RECORDER.note_refusal();
}

/// The present moment, for [`live_since`].
pub fn mark() -> u64 {
    RECORDER.mark()
}

/// [`live`] with only the blocks that were allocated or resized after `mark`.
pub fn live_since(mark: u64) -> Option<Profile> {
    RECORDER.live(mark)
}

/// The blocks that were live when the root's usage was highest since [`start`]. That moment is found
/// to within [`Options::peak_step`], or 1/32 of the usage if that is more, plus the lag of
/// [`used`](heapledger_core::Tracker::used).
///
/// It is `None` unless it is recording, and a sample has found usage at a step or more. A child of
/// `fork` starts afresh.
pub fn at_peak() -> Option<Profile> {
    RECORDER.at_peak()
}

/// An estimate of the bytes that were live at one moment, by call stack and tracker.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Profile {
    /// The interval that was in effect. An estimate of `n` bytes has a standard error of at most
    /// `sqrt(n × interval)`.
    pub interval: usize,
    /// The moment.
    pub time: SystemTime,
    /// The stacks, largest first.
    pub stacks: Vec<Stack>,
    /// The calls that led to the last `note_refusal`, innermost first.
    #[doc(hidden)]
    pub refused: Vec<Call>,
    allocated: Vec<Allocated>,
}

/// All that one call stack has allocated since [`start`], freed or not.
#[derive(Clone, Debug)]
struct Allocated {
    bytes: u64,
    blocks: u64,
    frames: Arc<[Arc<symbols::Frame>]>,
}

/// The live blocks that one call stack allocated for one tracker.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stack {
    /// The tracker's [path](crate::Path), as it prints.
    pub tracker: String,
    /// An estimate of their size.
    pub bytes: usize,
    /// The part of `bytes` whose trackers have finished or been dropped. It is 0 in [`at_peak`].
    pub retained: usize,
    /// An estimate of their number.
    pub blocks: usize,
    /// Innermost first.
    frames: Arc<[Arc<symbols::Frame>]>,
}

impl Stack {
    /// The calls, from the one that allocated outwards. Inlined functions have one each.
    pub fn calls(&self) -> impl DoubleEndedIterator<Item = &Call> {
        self.frames.iter().flat_map(|frame| &frame.calls)
    }

    /// The [names](Call::function) of their functions.
    pub fn functions(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.calls().map(Call::function)
    }
}

impl Profile {
    /// An estimate of all the bytes.
    pub fn bytes(&self) -> usize {
        self.stacks.iter().map(|stack| stack.bytes).sum()
    }

    /// Writes a file: folded stacks if its name ends in `.folded`, and otherwise pprof.
    ///
    /// # Errors
    /// If the file cannot be written. The error names it.
    pub fn save(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let path = path.as_ref();
        let write = || {
            let mut file = BufWriter::new(File::create(path)?);
            if path.extension().is_some_and(|extension| extension == "folded") {
                self.write_folded(&mut file)?;
            } else {
                self.write_pprof(&mut file)?;
            }
            file.flush()
        };
        LEDGER.unobserved(write).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot write the profile {path:?}: {error}"))
        })
    }
}
