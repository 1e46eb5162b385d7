//! The limits and usage of memory cgroups.

use std::path::{Path, PathBuf};

use super::file::{Fields, Files, ReadError, exists, optional};
use super::mounts::{Hierarchy, Version};

/// A cgroup whose limit is less than the machine's memory.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cgroup {
    /// Where its files are.
    pub folder: PathBuf,
    /// Its limit in bytes. In cgroup v2, that is the lesser of `memory.max` and `memory.high`.
    pub limit: usize,
    /// What all its processes hold, without the pages and slabs that the kernel can drop.
    pub usage: usize,
}

impl Cgroup {
    pub(super) fn room(&self) -> usize {
        self.limit.saturating_sub(self.usage)
    }
}

/// The cgroups of `hierarchy` that allow less than the machine's `total`.
pub fn limited(
    files: &mut Files,
    hierarchy: &Hierarchy,
    total: usize,
) -> Result<Vec<Cgroup>, ReadError> {
    let mut groups = Vec::new();
    for (index, folder) in hierarchy.folders.iter().enumerate() {
        let is_top = index + 1 == hierarchy.folders.len();
        let limit = match hierarchy.version {
            Version::V1 => v1_limit(files, folder, is_top)?,
            Version::V2 => v2_limit(files, folder)?,
        };
        // Version 1 spells "no limit" as a huge number that depends on the page size.
        if limit >= total || index > 0 && !binds_descendants(files, hierarchy.version, folder)? {
            continue;
        }
        let usage = match (optional(files.fields(folder.join("memory.stat")))?, hierarchy.version) {
            (Some(stat), Version::V1) => v1_usage(&stat)?,
            (Some(stat), Version::V2) => v2_usage(&stat)?,
            // gVisor gives only a total.
            (None, Version::V1) => files.fields(folder.join(V1_TOTAL))?.only_number()?,
            (None, Version::V2) => files.fields(folder.join(V2_TOTAL))?.only_number()?,
        };
        groups.push(Cgroup { folder: folder.clone(), limit, usage });
    }
    Ok(groups)
}

const V1_TOTAL: &str = "memory.usage_in_bytes";
const V2_TOTAL: &str = "memory.current";

/// Before Linux 5.11, a cgroup of version 1 could leave its descendants out of its limit.
fn binds_descendants(
    files: &mut Files,
    version: Version,
    folder: &Path,
) -> Result<bool, ReadError> {
    if version == Version::V2 {
        return Ok(true);
    }
    let setting = optional(files.fields(folder.join("memory.use_hierarchy")))?;
    setting.map_or(Ok(true), |setting| Ok(setting.only_number()? != 0))
}

/// Reads the file `name`. It may be missing only if its `siblings` are too, as they are where the
/// cgroup has no memory controller, in the root of version 2, and under WSL 1.
fn limit(
    files: &mut Files,
    folder: &Path,
    name: &str,
    siblings: [&str; 2],
) -> Result<usize, ReadError> {
    let path = folder.join(name);
    let [one, other] = siblings.map(|sibling| folder.join(sibling));
    if exists(&path)? || exists(&one)? || exists(&other)? {
        files.fields(path)?.limit()
    } else {
        Ok(usize::MAX)
    }
}

fn v1_limit(files: &mut Files, folder: &Path, is_top: bool) -> Result<usize, ReadError> {
    let own = limit(files, folder, "memory.limit_in_bytes", [V1_TOTAL, "memory.stat"])?;
    // Only the true root has a release agent. Any other top has ancestors that are out of sight.
    if !is_top || exists(&folder.join("release_agent"))? {
        return Ok(own);
    }
    let stat = optional(files.fields(folder.join("memory.stat")))?;
    stat.map_or(Ok(own), |stat| Ok(own.min(stat.bytes("hierarchical_memory_limit")?)))
}

fn v2_limit(files: &mut Files, folder: &Path) -> Result<usize, ReadError> {
    let max = limit(files, folder, "memory.max", [V2_TOTAL, "memory.high"])?;
    // Above `memory.high` the kernel stalls the process, which is no better than a refusal.
    let high = optional(files.fields(folder.join("memory.high")))?;
    high.map_or(Ok(max), |high| Ok(max.min(high.limit()?)))
}

fn v1_usage(stat: &Fields) -> Result<usize, ReadError> {
    let lists = ["total_active_anon", "total_inactive_anon", "total_unevictable"];
    pages_that_stay(stat, lists, "total_rss", "total_shmem")
}

fn v2_usage(stat: &Fields) -> Result<usize, ReadError> {
    let lists = ["active_anon", "inactive_anon", "unevictable"];
    let pages = pages_that_stay(stat, lists, "anon", "shmem")?;
    // The total of kernel memory arrived in Linux 5.18.
    let parts = ["kernel_stack", "slab", "pagetables", "percpu"];
    let kernel = if stat.has("kernel") { stat.bytes("kernel")? } else { stat.sum(&parts)? };
    let kernel = kernel.saturating_sub(stat.sum(&["slab_reclaimable"])?);
    // `hugetlb` is listed only where it counts against the limit.
    Ok(pages.saturating_add(kernel).saturating_add(stat.sum(&["sock", "hugetlb"])?))
}

/// The pages that the kernel cannot drop. Its reclaim `lists` tell them best: those hold shared
/// memory, locked files and ramfs, and leave out pages given back with `MADV_FREE`.
fn pages_that_stay(
    stat: &Fields,
    lists: [&str; 3],
    anonymous: &str,
    shared: &str,
) -> Result<usize, ReadError> {
    let by_type = stat.bytes(anonymous)?.saturating_add(stat.sum(&[shared])?);
    if lists.iter().all(|list| stat.has(list)) { stat.sum(&lists) } else { Ok(by_type) }
}
