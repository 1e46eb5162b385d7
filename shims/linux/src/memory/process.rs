//! What the process itself occupies.

use std::path::Path;
use std::time::Instant;

use super::file::{Files, ReadError, optional};

/// Resident memory, less the pages of mapped files that the kernel can drop.
pub fn resident(files: &mut Files, root: &Path) -> Result<usize, ReadError> {
    let status = files.fields(root.join("proc/self/status"))?;
    let all = status.bytes("VmRSS:")?;
    let without_files = if status.has("RssFile:") {
        let rest = all.checked_sub(status.bytes("RssFile:")?);
        rest.ok_or_else(|| status.malformed("RssFile is more than VmRSS"))?
    } else {
        // Before Linux 4.5, only the third column of `statm` tells the pages of files.
        let statm = optional(files.fields(root.join("proc/self/statm")))?;
        let pages = statm.map_or(Ok(0), |statm| statm.column(2))?;
        all.saturating_sub(pages.saturating_mul(page_size()))
    };
    // Locked pages stay, of whichever kind they are. The kernel does not say how many are of files.
    Ok(without_files.max(status.sum(&["VmLck:"])?.min(all)))
}

fn page_size() -> usize {
    // SAFETY: the call has no precondition.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// A count of lazily freed pages is kept for this many times as long as it took.
const KEPT_FOR: u32 = 100;

/// The resident pages that were given back with `MADV_FREE`.
#[derive(Debug, Default)]
pub struct LazyFree {
    bytes: usize,
    /// What was resident when they were counted.
    resident: usize,
    /// When to count again. There is no such time while none are known.
    expires: Option<Instant>,
    has_opened: bool,
}

impl LazyFree {
    pub fn expire(&mut self) {
        self.expires = Some(Instant::now());
    }

    /// The last count, or a new one if that may be out of date.
    pub fn read(
        &mut self,
        files: &mut Files,
        root: &Path,
        resident: usize,
    ) -> Result<usize, ReadError> {
        let path = || root.join("proc/self/smaps_rollup");
        if !self.has_opened {
            // There may be no descriptor left by the time that it is needed.
            self.has_opened = true;
            _ = files.open(&path());
        }
        // An allocator reuses such pages before it takes more, and a kernel that drops them makes
        // the process smaller. So a change of size means that the count is wrong.
        let has_moved = resident.abs_diff(self.resident) > self.bytes / 16;
        let start = Instant::now();
        if self.expires.is_some_and(|expires| has_moved || start >= expires) {
            // gVisor, and Linux before 4.14, have no such file.
            let rollup = optional(files.fields(path()))?;
            self.bytes = rollup.map_or(Ok(0), |rollup| rollup.sum(&["LazyFree:"]))?;
            self.resident = resident;
            self.expires = (self.bytes > 0).then(|| start + start.elapsed() * KEPT_FOR);
        }
        Ok(self.bytes)
    }
}
