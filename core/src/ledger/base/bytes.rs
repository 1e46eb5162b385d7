//! The range of the ledger's signed counts of bytes.

/// The most that a tracker admits, and the limit of a tracker that has none. The rest of the range
/// absorbs forced charges and leases' windows.
pub const CAPACITY: isize = isize::MAX - isize::MAX / 8;

/// Deferred frees never take a count below this. So a lower count has wrapped, as forced charges
/// of more than 2 GiB make it do on a 32-bit target, and is read as unsigned.
const LOWEST: isize = CAPACITY - isize::MAX;

/// A size as a count, or `None` if the size is too large.
#[inline]
pub fn countable(bytes: usize) -> Option<isize> {
    (bytes <= CAPACITY as usize).then_some(bytes as isize)
}

/// A count as it is reported. Deferred frees can make a count negative for a while (promise 1).
#[inline]
pub fn reported(bytes: isize) -> usize {
    if (LOWEST..0).contains(&bytes) { 0 } else { bytes as usize }
}

#[inline(always)]
pub fn has_wrapped(bytes: isize) -> bool {
    bytes < LOWEST
}

/// A count as it is compared with a limit. A count that has wrapped is above every limit.
#[inline(always)]
pub fn saturated(bytes: isize) -> isize {
    if has_wrapped(bytes) { isize::MAX } else { bytes }
}
