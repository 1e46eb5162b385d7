//! Finding the folder of the process's memory cgroup.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};
use std::ptr;

use super::file::{Files, ReadError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    V1,
    V2,
}

/// The cgroups that bind the process, as far up as they are mounted.
#[derive(Debug)]
pub struct Hierarchy {
    pub version: Version,
    /// The process's own cgroup, then each ancestor up to the mount point.
    pub folders: Vec<PathBuf>,
}

impl Hierarchy {
    /// Follows `membership`, the content of the file at `source`. `None` means that the process
    /// is in no memory cgroup that it could see.
    pub fn locate(
        root: &Path,
        source: &Path,
        membership: &[u8],
    ) -> Result<Option<Self>, ReadError> {
        let Some((version, group)) = memory_group(source, membership)? else { return Ok(None) };
        let path = root.join("proc/self/mountinfo");
        let table = Files::default().read(&path)?;
        let mounts = lines(&table).enumerate().map(|(index, line)| {
            let fault = || ReadError::malformed(&path, format!("line {} is no mount", index + 1));
            Mount::parse(line).ok_or_else(fault)
        });
        let mounts: Vec<Mount<'_>> = mounts.collect::<Result<_, _>>()?;
        let candidates = mounts.iter().filter(|mount| mount.version == Some(version));
        let views = candidates.filter_map(|mount| Some((mount, mount.folders(root, &group)?)));
        // Of several mounts, the one that shows the most ancestors shows the most limits.
        let widest = views.filter(|(mount, _)| mount.is_on_top(&mounts)).map(|(_, view)| view);
        match widest.max_by_key(Vec::len) {
            Some(folders) => Ok(Some(Self { version, folders })),
            // A system that makes no use of cgroups leaves every process in the root.
            None if group == Path::new("/") => Ok(None),
            None => {
                let fault = format!("no mount shows the cgroup {group:?}, so its limit is unknown");
                Err(ReadError::malformed(&path, fault))
            }
        }
    }
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| *byte == b'\n').filter(|line| !line.is_empty())
}

fn lists_memory(list: &[u8]) -> bool {
    list.split(|byte| *byte == b',').any(|item| item == b"memory")
}

/// On a hybrid system both versions are listed, and memory is on the first if it is named there.
fn memory_group(source: &Path, text: &[u8]) -> Result<Option<(Version, PathBuf)>, ReadError> {
    let mut found = None;
    for (index, line) in lines(text).enumerate() {
        let fields: Vec<_> = line.splitn(3, |byte| *byte == b':').collect();
        let (version, group) = match fields[..] {
            [b"0", b"", group @ [b'/', ..]] => (Version::V2, group),
            [_, list, group @ [b'/', ..]] if lists_memory(list) => (Version::V1, group),
            [[b'1'..=b'9', ..], [_, ..], [b'/', ..]] => continue,
            _ => {
                let fault = format!("line {} is not \"id:controllers:/path\"", index + 1);
                return Err(ReadError::malformed(source, fault));
            }
        };
        if found.is_none() || version == Version::V1 {
            found = Some((version, OsString::from_vec(group.to_vec()).into()));
        }
    }
    Ok(found)
}

/// A line of `mountinfo`.
struct Mount<'t> {
    id: &'t [u8],
    /// The mount in which its mount point lies.
    parent: &'t [u8],
    /// The cgroup that appears at the mount point.
    top: &'t [u8],
    point: PathBuf,
    /// `None` unless it can hold the memory controller.
    version: Option<Version>,
}

impl<'t> Mount<'t> {
    fn parse(line: &'t [u8]) -> Option<Self> {
        let mut fields = line.split(|byte| *byte == b' ');
        let (id, parent) = (fields.next()?, fields.next()?);
        let (top, point) = (fields.nth(1)?, unescape(fields.next()?));
        fields.find(|field| *field == b"-")?;
        let version = match (fields.next()?, fields.nth(1)?) {
            (b"cgroup2", _) => Some(Version::V2),
            (b"cgroup", options) if lists_memory(options) => Some(Version::V1),
            _ => None,
        };
        Some(Self { id, parent, top, point, version })
    }

    /// Whether its mount point leads to it, and not into a mount that covers it.
    ///
    /// The table is not in order of stacking, so this follows the path down as the kernel does:
    /// from each mount into the first of its children that the path meets.
    fn is_on_top(&self, mounts: &[Self]) -> bool {
        let mut on_path: Vec<&Self> =
            mounts.iter().filter(|mount| self.point.starts_with(&mount.point)).collect();
        let mut reached: Option<&Self> = None;
        loop {
            let is_next = |mount: &Self| match reached {
                Some(reached) => mount.parent == reached.id,
                None => !on_path.iter().any(|at| at.id == mount.parent && at.id != mount.id),
            };
            let children = (0..on_path.len()).rev().filter(|at| is_next(on_path[*at]));
            match children.min_by_key(|at| on_path[*at].point.as_os_str().len()) {
                Some(first) => reached = Some(on_path.remove(first)),
                None => return reached.is_some_and(|reached| ptr::eq(reached, self)),
            }
        }
    }

    /// The folders from `group` up to the mount point, if the mount shows that group.
    fn folders(&self, root: &Path, group: &Path) -> Option<Vec<PathBuf>> {
        let point = self.point.strip_prefix("/").ok()?;
        let beneath = group.strip_prefix(unescape(self.top)).ok()?;
        // A group outside this cgroup namespace has `..` in its path.
        let mut parts = point.components().chain(beneath.components());
        let descends = parts.all(|part| matches!(part, Component::Normal(_)));
        let fits = group.as_os_str().len() <= libc::PATH_MAX as usize;
        let folder = |group| root.join(point).join(group);
        (descends && fits).then(|| beneath.ancestors().map(folder).collect())
    }
}

/// Undoes the octal escapes of a path in `mountinfo`, such as `\040` for a space.
fn unescape(mut text: &[u8]) -> PathBuf {
    let mut path = Vec::new();
    loop {
        let (byte, rest) = match text {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), rest)
            }
            [byte, rest @ ..] => (*byte, rest),
            [] => return OsString::from_vec(path).into(),
        };
        path.push(byte);
        text = rest;
    }
}
