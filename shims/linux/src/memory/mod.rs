//! How much memory the process has and may have, from `/proc` and the cgroup file system.
//!
//! A figure that a system does not give is derived from those that it does. A file that is
//! malformed, or missing with nothing in its place, is an error that names it.

mod allocator;
mod cgroup;
mod file;
mod mounts;
mod process;

use std::path::PathBuf;

#[cfg(feature = "jemalloc")]
pub use allocator::jemalloc;
pub use allocator::{purge, purgeable};
pub use cgroup::Cgroup;
pub use file::ReadError;

use self::file::{Fields, Files, optional};
use self::mounts::Hierarchy;
use self::process::LazyFree;

/// This process's resident memory in bytes, as `top` shows it.
///
/// # Errors
/// If `/proc/self/status` is missing or malformed.
pub fn resident() -> Result<usize, ReadError> {
    Files::default().fields("/proc/self/status".into())?.bytes("VmRSS:")
}

/// The most memory that this process has had resident since it last called `exec`, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct PeakResident {
    /// As `time` shows it.
    pub all: usize,
    /// The pages of mapped files that are resident now. The kernel keeps no peak of those.
    pub files: usize,
}

/// Reads this process's [`PeakResident`].
///
/// # Errors
/// If `/proc/self/status` is missing or malformed.
pub fn peak_resident() -> Result<PeakResident, ReadError> {
    let status = Files::default().fields("/proc/self/status".into())?;
    Ok(PeakResident { all: status.bytes("VmHWM:")?, files: status.sum(&["RssFile:"])? })
}

/// What the kernel says of memory at one moment, in bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Memory {
    /// The process's resident memory, less what the kernel can drop: the pages of mapped files,
    /// and those that [`Reader::count_lazy_free`] has found.
    pub resident: usize,
    /// The machine's memory, or the least limit of `cgroups` if that is less.
    pub physical: usize,
    /// The machine's `MemAvailable`, or the least room in any of `cgroups` if that is less.
    pub available: usize,
    /// Those of the process's cgroup and its ancestors that have a limit, nearest first.
    pub cgroups: Vec<Cgroup>,
}

/// Reads [`Memory`]. It follows changes of limits, and moves to another cgroup.
///
/// It keeps its files open, about a dozen, so that it works when no descriptor is free.
#[derive(Debug)]
pub struct Reader {
    root: PathBuf,
    reads_cgroups: bool,
    files: Files,
    lazy_free: LazyFree,
    /// The last content of `/proc/self/cgroup`, and where it led.
    located: Option<(Vec<u8>, Option<Hierarchy>)>,
}

impl Reader {
    /// A reader of the `proc` and `sys` folders in `root`, which is `/` for the running system.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        let (files, lazy_free) = Default::default();
        Self { root: root.into(), reads_cgroups: true, files, lazy_free, located: None }
    }

    /// Leaves cgroups out, for a sandbox that does not mount them.
    #[must_use]
    pub fn without_cgroups(self) -> Self {
        Self { reads_cgroups: false, ..self }
    }

    /// Takes a reading.
    ///
    /// # Errors
    /// If a file is malformed or a figure cannot be derived, or if the process is in a cgroup
    /// that is not mounted.
    pub fn read(&mut self) -> Result<Memory, ReadError> {
        let machine = self.files.fields(self.root.join("proc/meminfo"))?;
        let total = machine.bytes("MemTotal:")?;
        if total == 0 {
            return Err(machine.malformed("MemTotal is 0"));
        }
        let available = available(&machine)?.min(total);
        self.locate()?;
        let cgroups = match &self.located {
            Some((_, Some(hierarchy))) => cgroup::limited(&mut self.files, hierarchy, total)?,
            _ => Vec::new(),
        };
        let resident = process::resident(&mut self.files, &self.root)?;
        let lazy_free = self.lazy_free.read(&mut self.files, &self.root, resident)?;
        Ok(Memory {
            resident: resident.saturating_sub(lazy_free),
            physical: cgroups.iter().map(|group| group.limit).fold(total, usize::min),
            available: cgroups.iter().map(Cgroup::room).fold(available, usize::min),
            cgroups,
        })
    }

    /// Has the next reading look for pages that were given back with `MADV_FREE`. They stay
    /// resident until the kernel wants them. Later readings keep the count fresh while there are any.
    ///
    /// The kernel walks the page tables for this, so call it only when memory seems short.
    pub fn count_lazy_free(&mut self) {
        self.lazy_free.expire();
    }

    fn locate(&mut self) -> Result<(), ReadError> {
        if !self.reads_cgroups {
            return Ok(());
        }
        let path = self.root.join("proc/self/cgroup");
        let membership = optional(self.files.read(&path))?.unwrap_or_default();
        if self.located.as_ref().is_none_or(|(known, _)| *known != membership) {
            if let Some((_, Some(left))) = self.located.take() {
                left.folders.iter().for_each(|folder| self.files.close(folder));
            }
            let hierarchy = Hierarchy::locate(&self.root, &path, &membership)?;
            self.located = Some((membership, hierarchy));
        }
        Ok(())
    }
}

/// What the machine can still give. WSL 1, and Linux before 3.14, do not work that out themselves.
fn available(machine: &Fields) -> Result<usize, ReadError> {
    if machine.has("MemAvailable:") {
        return machine.bytes("MemAvailable:");
    }
    let cache = if machine.has("Inactive(file):") {
        machine.sum(&["Active(file):", "Inactive(file):"])?
    } else {
        machine.sum(&["Buffers:", "Cached:"])?.saturating_sub(machine.sum(&["Shmem:"])?)
    };
    let slabs = machine.sum(&["SReclaimable:"])?;
    Ok(machine.bytes("MemFree:")?.saturating_add(cache).saturating_add(slabs))
}
