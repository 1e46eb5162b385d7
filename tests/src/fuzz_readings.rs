//! The parsers of memory readings, for the fuzzer, and the folders of files that they read.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, fs, process};

use heapledger_linux::memory::{Memory, ReadError, Reader};

/// A 64 GiB machine with both versions of cgroups mounted. The process is in `/pod/app` of
/// version 2, which has a limit of 8 GiB. The group `/app` of version 1 has one of 4 GiB.
pub const MACHINE: [(&str, &str); 14] = [
    ("proc/meminfo", "MemTotal:       67108864 kB\nMemFree: 1 kB\nMemAvailable:   50331648 kB\n"),
    ("proc/self/status", "Name:\tapp\nVmRSS:\t 3145728 kB\nRssFile:\t 1048576 kB\n"),
    ("proc/self/cgroup", "0::/pod/app\n"),
    (
        "proc/self/mountinfo",
        "21 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n\
         30 21 0:26 / /sys/v2 rw shared:4 - cgroup2 cgroup2 rw\n\
         31 21 0:27 / /sys/v1 rw - cgroup cgroup rw,memory\n",
    ),
    ("sys/v2/pod/memory.max", "max\n"),
    ("sys/v2/pod/memory.high", "max\n"),
    ("sys/v2/pod/app/memory.max", "8589934592\n"),
    ("sys/v2/pod/app/memory.high", "max\n"),
    (
        "sys/v2/pod/app/memory.stat",
        "anon 2147483648\nfile 5242880000\nkernel 893386752\nkernel_stack 16384\nsock 104857600\n\
         shmem 314572800\nanon_thp 0\nslab_reclaimable 788529152\n",
    ),
    ("sys/v2/pod/app/memory.current", "8388608000\n"),
    ("sys/v1/memory.limit_in_bytes", "9223372036854771712\n"),
    (
        "sys/v1/memory.stat",
        "hierarchical_memory_limit 9223372036854771712\ntotal_rss 3221225472\ntotal_shmem 0\n",
    ),
    ("sys/v1/app/memory.limit_in_bytes", "4294967296\n"),
    ("sys/v1/app/memory.stat", "rss 1\ntotal_cache 999\ntotal_rss 1073741824\ntotal_shmem 4096\n"),
];

/// A temporary folder that stands for `/`.
pub struct Fixture(PathBuf);

impl Fixture {
    /// A folder with the files of [`MACHINE`].
    pub fn machine() -> Self {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let count = MADE.fetch_add(1, Ordering::Relaxed);
        let folder = env::temp_dir().join(format!("heapledger-{}-{count}", process::id()));
        fs::create_dir(&folder).unwrap();
        let fixture = Self(folder);
        for (name, text) in MACHINE {
            fixture.write(name, text);
        }
        fixture
    }

    /// The folder.
    pub fn root(&self) -> &Path {
        &self.0
    }

    /// Adds or replaces a file.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        let path = self.0.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    /// Removes a file.
    pub fn remove(&self, name: &str) -> &Self {
        fs::remove_file(self.0.join(name)).unwrap();
        self
    }

    /// Takes a reading of the folder.
    pub fn read(&self) -> Result<Memory, ReadError> {
        Reader::new(&self.0).read()
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

/// Splices the input into one file of [`MACHINE`], and checks what the reader makes of it.
///
/// The first four bytes choose the cgroup version, the file, and the start and length of the cut.
pub fn read_damaged_files(input: &[u8]) {
    let [version, file, start, len, patch @ ..] = input else { return };
    let fixture = Fixture::machine();
    if version % 2 == 1 {
        fixture.write("proc/self/cgroup", "4:memory:/app\n0::/\n");
    }
    let sound = fixture.read().unwrap();
    let (name, _) = MACHINE[usize::from(*file) % MACHINE.len()];
    let mut content = fs::read(fixture.root().join(name)).unwrap();
    let start = usize::from(*start).min(content.len());
    let end = (start + usize::from(*len)).min(content.len());
    content.splice(start..end, patch.iter().copied());
    match fixture.write(name, &content).read() {
        Err(error) => {
            assert!(error.path().starts_with(fixture.root()), "{error}");
            assert!(!error.to_string().contains('\n'), "{error}");
        }
        Ok(memory) => {
            for group in &memory.cgroups {
                assert!(group.folder.starts_with(fixture.root()));
                assert!(memory.physical <= group.limit);
                assert!(memory.available <= group.limit.saturating_sub(group.usage));
            }
            if name != "proc/self/status" {
                assert_eq!(memory.resident, sound.resident);
            }
            // A limit is lifted only by a file that says so.
            if name.starts_with("sys/") && memory.physical > sound.physical {
                let text = str::from_utf8(&content).unwrap().trim();
                assert!(text == "max" || text.parse::<usize>().unwrap() >= memory.physical);
            }
        }
    }
}
