//! The most memory that the process has had resident, which includes what a runtime maps itself.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use heapledger::{Bytes, MIB};
pub use heapledger_linux::memory::PeakResident;

use crate::stderr::complain;

/// What the program is not to be blamed for: what a child of `fork` began with, and what the preload
/// took to write a profile. Relaxed: it publishes nothing.
static EXCUSED: AtomicUsize = AtomicUsize::new(0);

pub fn peak() -> Option<PeakResident> {
    heapledger_linux::memory::peak_resident().ok()
}

pub fn note_fork() {
    EXCUSED.store(upper_bound(), Relaxed);
}

/// Runs the preload's own work, and excuses what that adds to the peak.
pub fn excusing(work: impl FnOnce()) {
    let before: usize = upper_bound();
    work();
    EXCUSED.fetch_add(upper_bound().saturating_sub(before), Relaxed);
}

/// It opens no file, but may be the figure of the program that this one replaced by `exec`.
fn upper_bound() -> usize {
    usage().ru_maxrss as usize * 1024
}

pub fn usage() -> libc::rusage {
    // SAFETY: any bits make a `rusage`, and the call writes only to it.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage
    }
}

/// Says so if the process took far more memory than its limit.
pub fn check(limit: usize, program: &str) {
    // A heap that has grown by copying may keep as many free pages as it has in use.
    let expected = limit.max(2 * heapledger::root().flushed_peak());
    let margin = (limit / 4).max(32 * MIB) + EXCUSED.load(Relaxed);
    let far = expected.saturating_add(margin);
    if upper_bound() > far
        && let Some(peak) = peak().filter(|peak| peak.all.saturating_sub(peak.files) > far)
    {
        complain(format_args!(
            "{program} had {} resident, far past its limit of {}. HEAPLEDGER_LIMIT covers the blocks \
             of malloc and new, and not memory that a program maps for itself",
            Bytes(peak.all),
            Bytes(limit)
        ));
    }
}
