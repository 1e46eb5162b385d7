//! A file without a name, in which space is reserved and given back.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use libc::c_int;

// File systems, by the magic numbers of `statfs(2)`.
const TMPFS: u32 = 0x0102_1994;
const RAMFS: u32 = 0x8584_58f6;
const HUGETLBFS: u32 = 0x9584_58f6;
const BTRFS: u32 = 0x9123_683e;
const BCACHEFS: u32 = 0xca45_1a4e;
const ZFS: u32 = 0x2fc1_2fc1;

/// The attribute that `chattr +C` sets.
const FS_NOCOW_FL: c_int = 0x0080_0000;

pub struct SparseFile(OwnedFd);

impl SparseFile {
    /// Makes a file in `folder`, if a write to its reserved space can never need more.
    pub fn create(folder: BorrowedFd<'_>) -> io::Result<Self> {
        let kind: u32 = file_system(folder.as_raw_fd())?.f_type as u32;
        let refuse = |why: &str| Err(io::Error::new(io::ErrorKind::Unsupported, why));
        match kind {
            TMPFS | RAMFS | HUGETLBFS => {
                return refuse("it is on tmpfs or the like, which is memory and not a disk");
            }
            BCACHEFS | ZFS => {
                return refuse("its file system copies on write, and so cannot reserve space");
            }
            _ => {}
        }
        // With `O_EXCL`, the file can never be given a name.
        let flags: c_int = libc::O_TMPFILE | libc::O_EXCL | libc::O_RDWR | libc::O_CLOEXEC;
        // SAFETY: the path is a C string.
        let opened: c_int =
            unsafe { libc::openat(folder.as_raw_fd(), c".".as_ptr(), flags, 0o600) };
        let opened: RawFd = check(opened).map_err(explain("no unnamed file can be made in it"))?;
        // SAFETY: the descriptor is new.
        let file: Self = Self(unsafe { OwnedFd::from_raw_fd(opened) });
        if kind == BTRFS {
            // SAFETY: the request reads an `int`.
            check(unsafe { libc::ioctl(opened, libc::FS_IOC_SETFLAGS, &FS_NOCOW_FL) })
                .map_err(explain("copy on write cannot be turned off"))?;
        }
        file.reserve(0, 1).map_err(explain("no space can be reserved in it"))?;
        file.punch(0, super::UNIT).map_err(explain("its file system cannot give space back"))?;
        Ok(file)
    }

    /// The greatest length that the process may give a file.
    pub fn longest() -> io::Result<usize> {
        let mut limit: libc::rlimit64 = libc::rlimit64 { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: the call writes only to `limit`.
        check(unsafe { libc::getrlimit64(libc::RLIMIT_FSIZE, &mut limit) })?;
        Ok(limit.rlim_cur.try_into().unwrap_or(usize::MAX))
    }

    pub fn disk_size(&self) -> io::Result<usize> {
        let disk: libc::statfs64 = file_system(self.as_raw_fd())?;
        Ok(disk.f_blocks.saturating_mul(disk.f_bsize as u64).try_into().unwrap_or(usize::MAX))
    }

    pub fn disk_has_room(&self, bytes: usize) -> bool {
        file_system(self.as_raw_fd())
            .is_ok_and(|disk| disk.f_bavail.saturating_mul(disk.f_bsize as u64) >= bytes as u64)
    }

    /// Gives a range disk space, and makes the file long enough to hold it.
    pub fn reserve(&self, start: usize, bytes: usize) -> io::Result<()> {
        self.fallocate(0, start, bytes)
    }

    /// Turns a range into a hole, which reads as zeros and takes neither disk nor memory.
    pub fn punch(&self, start: usize, bytes: usize) -> io::Result<()> {
        self.fallocate(libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE, start, bytes)
    }

    fn fallocate(&self, mode: c_int, start: usize, bytes: usize) -> io::Result<()> {
        loop {
            // SAFETY: the call touches no memory.
            match check(unsafe {
                libc::fallocate64(self.as_raw_fd(), mode, start as _, bytes as _)
            }) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                outcome => return outcome.map(drop),
            }
        }
    }
}

impl AsRawFd for SparseFile {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

fn file_system(file: RawFd) -> io::Result<libc::statfs64> {
    let mut facts: MaybeUninit<libc::statfs64> = MaybeUninit::uninit();
    // SAFETY: the call writes only to `facts`, and fills it if it succeeds.
    unsafe { check(libc::fstatfs64(file, facts.as_mut_ptr())).map(|_| facts.assume_init()) }
}

fn check(returned: c_int) -> io::Result<c_int> {
    if returned < 0 { Err(io::Error::last_os_error()) } else { Ok(returned) }
}

fn explain(what: &'static str) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{what}: {error}"))
}
