//! Room that a pool has granted, and that the heap does not show yet.
//!
//! An operator may ask before it allocates, as a join does for its table, or afterwards, as it
//! does for a batch. A pool cannot tell which, and to count both for good would count most bytes
//! twice. So a grant holds room only until its operator has had the chance to use it, which is
//! when the first of these happens:
//!
//! - The query's heap grows by that much.
//! - The operator asks again, or gives the bytes back.
//! - The task that asked yields.
//!
//! The last rule keeps the list about as long as there are threads, however many queries run. The
//! list is the process's, since queries share their ancestors' limits and real memory.

use std::iter::successors;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};

use datafusion::error::Result;
use heapledger::{MIB, Tracker};

/// A smaller request holds no room. It is about a batch, and the most frequent by far.
const LEAST: usize = MIB;

#[derive(Clone)]
struct Grant {
    tracker: Tracker,
    consumer: usize,
    thread: ThreadId,
    bytes: usize,
    /// The tracker's usage once this grant and those before it have been allocated.
    used_after: usize,
}

static GRANTS: Mutex<Vec<Grant>> = Mutex::new(Vec::new());
/// Whether `GRANTS` has any, which spares most calls the lock. It is written under the lock, and
/// orders nothing: a thread that misses a new grant has only come first.
static ANY: AtomicBool = AtomicBool::new(false);

fn lock() -> MutexGuard<'static, Vec<Grant>> {
    GRANTS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Lowers each grant to what `left` gives for it.
fn reduce(grants: &mut Vec<Grant>, left: impl Fn(&Grant) -> usize) {
    grants.retain_mut(|grant| {
        grant.bytes = grant.bytes.min(left(grant));
        grant.bytes > 0
    });
    ANY.store(!grants.is_empty(), Relaxed);
}

/// The grants that other operators have yet to allocate.
pub(crate) struct Outstanding(Vec<Grant>);

impl Outstanding {
    /// Their bytes at and beneath `level`.
    pub(crate) fn beneath(&self, level: &Tracker) -> usize {
        let is_beneath = |grant: &&Grant| {
            successors(Some(grant.tracker.clone()), Tracker::parent).any(|above| above == *level)
        };
        self.0.iter().filter(is_beneath).fold(0, |sum, grant| sum.saturating_add(grant.bytes))
    }
}

/// Holds room for `bytes` if `admit` agrees.
///
/// A request is listed before it is judged, so of two that race, the later sees the earlier.
pub(crate) fn request(
    tracker: &Tracker,
    consumer: usize,
    bytes: usize,
    admit: impl FnOnce(&Outstanding) -> Result<()>,
) -> Result<()> {
    if bytes < LEAST && !ANY.load(Relaxed) {
        return admit(&Outstanding(Vec::new()));
    }
    let mut grants = lock();
    reduce(&mut grants, |grant| match grant.consumer == consumer {
        true => 0,
        false => grant.used_after.saturating_sub(grant.tracker.used_exact()),
    });
    let outstanding = Outstanding(grants.clone());
    if bytes >= LEAST {
        let used = tracker.used_exact().saturating_add(outstanding.beneath(tracker));
        let (tracker, thread) = (tracker.clone(), thread::current().id());
        let grant =
            Grant { tracker, consumer, thread, bytes, used_after: used.saturating_add(bytes) };
        // The list outlives the query.
        heapledger::root().scope(|| grants.push(grant));
        ANY.store(true, Relaxed);
    }
    drop(grants);
    admit(&outstanding).inspect_err(|_| give_back(consumer, bytes))
}

/// Frees up to `bytes` of the room that `consumer` holds.
pub(crate) fn give_back(consumer: usize, bytes: usize) {
    if ANY.load(Relaxed) {
        reduce(&mut lock(), |grant| match grant.consumer == consumer {
            true => grant.bytes.saturating_sub(bytes),
            false => grant.bytes,
        });
    }
}

/// Runs one poll of a task, and then frees the room that this thread was granted.
pub(crate) fn ending_after<R>(poll: impl FnOnce() -> R) -> R {
    let output = poll();
    if ANY.load(Relaxed) {
        let thread = thread::current().id();
        reduce(&mut lock(), |grant| if grant.thread == thread { 0 } else { grant.bytes });
    }
    output
}
