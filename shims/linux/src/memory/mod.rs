//! How much memory the process has and may have, from `/proc` and the cgroup file system.
//!
//! A file that is missing or malformed is an error that names it. It never reads as 0 or as no limit.

mod allocator;
mod cgroup;
mod file;
mod mounts;

use std::path::PathBuf;

pub use allocator::{purge, purgeable};
pub use cgroup::Cgroup;
pub use file::ReadError;

use self::file::Fields;
use self::mounts::Hierarchy;

/// This process's resident memory in bytes, as `top` shows it.
///
/// # Errors
/// If `/proc/self/status` is missing or malformed.
pub fn resident() -> Result<usize, ReadError> {
    Fields::read("/proc/self/status".into())?.kibibytes("VmRSS:")
}

/// What the kernel says of memory at one moment, in bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Memory {
    /// The process's resident memory, less the pages of mapped files, which the kernel can drop.
    pub resident: usize,
    /// The machine's memory, or the least limit of `cgroups` if that is less.
    pub physical: usize,
    /// The machine's `MemAvailable`, or the least room in any of `cgroups` if that is less.
    pub available: usize,
    /// Those of the process's cgroup and its ancestors that have a limit, nearest first.
    pub cgroups: Vec<Cgroup>,
}

/// Reads [`Memory`]. It follows changes of limits, and moves to another cgroup.
#[derive(Debug)]
pub struct Reader {
    root: PathBuf,
    reads_cgroups: bool,
    /// The last content of `/proc/self/cgroup`, and where it led.
    located: Option<(Vec<u8>, Option<Hierarchy>)>,
}

impl Reader {
    /// A reader of the `proc` and `sys` folders in `root`, which is `/` for the running system.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into(), reads_cgroups: true, located: None }
    }

    /// Leaves cgroups out, for a sandbox that does not mount them.
    #[must_use]
    pub fn without_cgroups(self) -> Self {
        Self { reads_cgroups: false, ..self }
    }

    /// Takes a reading.
    ///
    /// # Errors
    /// If a file is missing or malformed, or the process's cgroup is not mounted.
    pub fn read(&mut self) -> Result<Memory, ReadError> {
        let machine = Fields::read(self.root.join("proc/meminfo"))?;
        let total = machine.kibibytes("MemTotal:")?;
        if total == 0 {
            return Err(machine.malformed("MemTotal is 0"));
        }
        let available = machine.kibibytes("MemAvailable:")?;
        let cgroups = match self.hierarchy()? {
            Some(hierarchy) => cgroup::limited(hierarchy, total)?,
            None => Vec::new(),
        };
        Ok(Memory {
            resident: self.resident_without_files()?,
            physical: cgroups.iter().map(|group| group.limit).fold(total, usize::min),
            available: cgroups.iter().map(Cgroup::room).fold(available, usize::min),
            cgroups,
        })
    }

    fn resident_without_files(&self) -> Result<usize, ReadError> {
        let status = Fields::read(self.root.join("proc/self/status"))?;
        // Before Linux 4.5 files are not told apart, and so they count.
        let files = if status.has("RssFile:") { status.kibibytes("RssFile:")? } else { 0 };
        let resident = status.kibibytes("VmRSS:")?.checked_sub(files);
        resident.ok_or_else(|| status.malformed("RssFile is more than VmRSS"))
    }

    fn hierarchy(&mut self) -> Result<Option<&Hierarchy>, ReadError> {
        if self.reads_cgroups {
            let path = self.root.join("proc/self/cgroup");
            let membership = file::read(&path)?;
            if self.located.as_ref().is_none_or(|(known, _)| *known != membership) {
                let hierarchy = Hierarchy::locate(&self.root, &path, &membership)?;
                self.located = Some((membership, hierarchy));
            }
        }
        Ok(self.located.as_ref().and_then(|(_, hierarchy)| hierarchy.as_ref()))
    }
}
