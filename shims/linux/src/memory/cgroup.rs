//! The limits and usage of memory cgroups.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::file::{Fields, ReadError};
use super::mounts::{Hierarchy, Version};

/// A cgroup whose limit is less than the machine's memory.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cgroup {
    /// Where its files are.
    pub folder: PathBuf,
    /// Its limit in bytes. In cgroup v2, that is the lesser of `memory.max` and `memory.high`.
    pub limit: usize,
    /// What all its processes hold, without the page cache and slabs that the kernel can drop.
    pub usage: usize,
}

impl Cgroup {
    pub(super) fn room(&self) -> usize {
        self.limit.saturating_sub(self.usage)
    }
}

/// The cgroups of `hierarchy` that allow less than the machine's `total`.
pub fn limited(hierarchy: &Hierarchy, total: usize) -> Result<Vec<Cgroup>, ReadError> {
    let mut groups = Vec::new();
    for (index, folder) in hierarchy.folders.iter().enumerate() {
        let is_top = index + 1 == hierarchy.folders.len();
        let limit = match hierarchy.version {
            Version::V1 => v1_limit(folder, is_top)?,
            Version::V2 => v2_limit(folder, is_top)?,
        };
        // Version 1 spells "no limit" as a huge number that depends on the page size.
        if limit < total {
            let stat = Fields::read(folder.join("memory.stat"))?;
            let usage = match hierarchy.version {
                Version::V1 => v1_usage(&stat)?,
                Version::V2 => v2_usage(&stat)?,
            };
            groups.push(Cgroup { folder: folder.clone(), limit, usage });
        }
    }
    Ok(groups)
}

fn v1_limit(folder: &Path, is_top: bool) -> Result<usize, ReadError> {
    let own = Fields::read(folder.join("memory.limit_in_bytes"))?.limit()?;
    // Only the true root has a release agent. Any other top has ancestors that are out of sight.
    if !is_top || exists(&folder.join("release_agent"))? {
        return Ok(own);
    }
    Ok(own.min(Fields::read(folder.join("memory.stat"))?.bytes("hierarchical_memory_limit")?))
}

fn v1_usage(stat: &Fields) -> Result<usize, ReadError> {
    // Shared memory is counted as page cache, but cannot be dropped. Old kernels do not list it.
    stat.sum(if stat.has("total_shmem") { &["total_rss", "total_shmem"] } else { &["total_rss"] })
}

fn v2_limit(folder: &Path, is_top: bool) -> Result<usize, ReadError> {
    match Fields::read(folder.join("memory.max")) {
        // Above `memory.high` the kernel stalls the process, which is no better than a refusal.
        Ok(max) => Ok(max.limit()?.min(Fields::read(folder.join("memory.high"))?.limit()?)),
        Err(error) if error.kind() == ErrorKind::NotFound && has_no_limit(folder, is_top) => {
            Ok(usize::MAX)
        }
        Err(error) => Err(error),
    }
}

/// Whether a cgroup rightly has no `memory.max`: it is the true root, or lacks the controller.
fn has_no_limit(folder: &Path, is_top: bool) -> bool {
    Fields::read(folder.join("cgroup.controllers")).is_ok_and(|controllers| {
        !controllers.lists("memory")
            || is_top && matches!(exists(&folder.join("memory.current")), Ok(false))
    })
}

fn v2_usage(stat: &Fields) -> Result<usize, ReadError> {
    // The total of kernel memory arrived in Linux 5.18.
    let kernel =
        stat.sum(if stat.has("kernel") { &["kernel"] } else { &["kernel_stack", "slab"] })?;
    let pinned = kernel.saturating_sub(stat.bytes("slab_reclaimable")?);
    Ok(stat.sum(&["anon", "sock", "shmem"])?.saturating_add(pinned))
}

fn exists(path: &Path) -> Result<bool, ReadError> {
    path.try_exists().map_err(|cause| ReadError::new(path, cause))
}
