//! A file without a name, in which space is reserved and given back.

use std::ffi::CString;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, IntoRawFd, RawFd};

use libc::c_int;

// File systems, by the magic numbers of `statfs(2)`.
const TMPFS: u32 = 0x0102_1994;
const RAMFS: u32 = 0x8584_58f6;
const HUGETLBFS: u32 = 0x9584_58f6;
const BTRFS: u32 = 0x9123_683e;
const BCACHEFS: u32 = 0xca45_1a4e;
const ZFS: u32 = 0x2fc1_2fc1;
const OVERLAYFS: u32 = 0x794c_7630;

/// A descriptor that is used only while it still names its file. A daemon closes every descriptor
/// after `fork`, and this number may then be given to a file of the program's own.
struct Descriptor {
    number: RawFd,
    identity: (u64, u64),
}

impl Descriptor {
    /// Takes over a new descriptor.
    fn new(number: RawFd) -> io::Result<Self> {
        Ok(Self { number, identity: Self::identify(number)? })
    }

    fn get(&self) -> io::Result<RawFd> {
        let is_same: bool = Self::identify(self.number)? == self.identity;
        is_same.then_some(self.number).ok_or_else(|| io::Error::from_raw_os_error(libc::EBADF))
    }

    /// The device and the inode.
    fn identify(number: RawFd) -> io::Result<(u64, u64)> {
        let mut facts: MaybeUninit<libc::stat64> = MaybeUninit::uninit();
        // SAFETY: the call writes only to `facts`, and fills it if it succeeds.
        let facts: libc::stat64 = unsafe {
            check(libc::fstat64(number, facts.as_mut_ptr()))?;
            facts.assume_init()
        };
        Ok((facts.st_dev, facts.st_ino))
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: the descriptor is still ours.
        _ = self.get().map(|number| unsafe { libc::close(number) });
    }
}

/// A folder in whose files a write to reserved space can never need more.
pub struct Folder(Descriptor);

impl Folder {
    pub fn new(folder: BorrowedFd<'_>) -> io::Result<Self> {
        let folder: Self = Self(Descriptor::new(folder.try_clone_to_owned()?.into_raw_fd())?);
        let kind: u32 = file_system(folder.0.get()?)?.f_type as u32;
        let refuse = |why: &str| Err(io::Error::new(io::ErrorKind::Unsupported, why));
        match kind {
            TMPFS | RAMFS | HUGETLBFS => {
                return refuse("it is on tmpfs or the like, which is memory and not a disk");
            }
            // btrfs wants free space for each write to a mapping, even with copy on write off.
            BTRFS | BCACHEFS | ZFS => {
                return refuse("its file system copies on write, and so cannot reserve space");
            }
            _ => {}
        }
        let file: SparseFile = folder.create()?;
        file.reserve(0, super::UNIT).map_err(explain("no space can be reserved in it"))?;
        if kind == OVERLAYFS && !file.is_written_in_place() {
            return refuse("the file system beneath its overlay is memory, or copies on write");
        }
        file.punch(0, super::UNIT).map_err(explain("its file system cannot give space back"))?;
        Ok(folder)
    }

    /// Makes an empty file and removes its name. Overlays before Linux 6.10 lack `O_TMPFILE`.
    pub fn create(&self) -> io::Result<SparseFile> {
        let random: u64 = RandomState::new().hash_one(std::process::id());
        let name: CString = CString::new(format!(".heapledger-{random:016x}"))?;
        let flags: c_int =
            libc::O_CREAT | libc::O_EXCL | libc::O_RDWR | libc::O_CLOEXEC | libc::O_LARGEFILE;
        let folder: RawFd = self.0.get()?;
        // SAFETY: the name is a C string.
        let opened: RawFd = check(unsafe { libc::openat(folder, name.as_ptr(), flags, 0o600) })
            .map_err(explain("no file can be made in it"))?;
        let file: io::Result<SparseFile> = Descriptor::new(opened).map(SparseFile);
        // SAFETY: the name is a C string.
        check(unsafe { libc::unlinkat(folder, name.as_ptr(), 0) })
            .map_err(explain("no file can be removed from it"))?;
        file
    }
}

pub struct SparseFile(Descriptor);

impl SparseFile {
    pub fn descriptor(&self) -> io::Result<RawFd> {
        self.0.get()
    }

    /// Whether two writes of the first byte go to one place on a disk. An overlay hides the kind of
    /// the file system beneath it, so only its behaviour can tell.
    fn is_written_in_place(&self) -> bool {
        let first: Option<u64> = self.write_and_locate(1);
        first.is_some() && first == self.write_and_locate(2)
    }

    fn write_and_locate(&self, byte: u8) -> Option<u64> {
        /// `struct fiemap` of `linux/fiemap.h`, with room for one extent.
        #[derive(Default)]
        #[repr(C)]
        struct Fiemap {
            start: u64,
            length: u64,
            flags: u32,
            found: u32,
            most: u32,
            _reserved: u32,
            logical: u64,
            physical: u64,
            _rest_of_extent: [u64; 5],
        }
        const FS_IOC_FIEMAP: u32 = 0xc020_660b;
        const FIEMAP_FLAG_SYNC: u32 = 1;
        let mut map = Fiemap { length: 1, flags: FIEMAP_FLAG_SYNC, most: 1, ..Fiemap::default() };
        let file: RawFd = self.descriptor().ok()?;
        // SAFETY: the write reads one byte, and the request fills at most one extent.
        let has_worked: bool = unsafe {
            libc::pwrite64(file, (&raw const byte).cast(), 1, 0) == 1
                && libc::ioctl(file, FS_IOC_FIEMAP as _, &raw mut map) == 0
        };
        (has_worked && map.found == 1).then_some(map.physical)
    }

    /// The greatest length that the process may give a file.
    pub fn longest() -> io::Result<usize> {
        let mut limit: libc::rlimit64 = libc::rlimit64 { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: the call writes only to `limit`.
        check(unsafe { libc::getrlimit64(libc::RLIMIT_FSIZE, &mut limit) })?;
        Ok(limit.rlim_cur.try_into().unwrap_or(usize::MAX))
    }

    pub fn disk_size(&self) -> io::Result<usize> {
        let disk: libc::statfs64 = file_system(self.descriptor()?)?;
        Ok(disk.f_blocks.saturating_mul(disk.f_bsize as u64).try_into().unwrap_or(usize::MAX))
    }

    pub fn disk_has_room(&self, bytes: usize) -> bool {
        self.descriptor()
            .and_then(file_system)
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
        let file: RawFd = self.descriptor()?;
        loop {
            // SAFETY: the call touches no memory.
            match check(unsafe { libc::fallocate64(file, mode, start as _, bytes as _) }) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                outcome => return outcome.map(drop),
            }
        }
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
