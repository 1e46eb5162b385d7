//! The folder of dumps: making private files in it, and removing the oldest.

use std::fs::{self, DirBuilder, File};
use std::io::{self, BufWriter, Write};
#[cfg(unix)]
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub const PAGE: &str = "heap.html";
pub const SNAPSHOT: &str = "snapshot.json";
pub const PROFILE: &str = "heap.pb.gz";

/// How many dumps are kept, of all the processes that share the folder.
const KEPT: usize = 8;

pub struct Folder {
    /// Absolute, since the process may change its own folder.
    path: PathBuf,
    /// The time in the last dump's name.
    last: u128,
}

/// The folder of one dump.
pub struct Files(PathBuf);

impl Folder {
    /// Makes the folder, and finds out now whether a dump could be written.
    pub fn open(path: &Path) -> io::Result<Self> {
        let path: PathBuf = std::path::absolute(path).map_err(|error| naming(path, &error))?;
        let mut folder = Self { path, last: 0 };
        let trial: PathBuf = folder.make()?;
        fs::remove_dir(&trial).map_err(|error| naming(&trial, &error))?;
        Ok(folder)
    }

    /// Adds a dump whose files `fill` writes, and returns its path.
    pub fn add(&mut self, fill: impl FnOnce(&Files) -> io::Result<()>) -> io::Result<PathBuf> {
        let files = Files(self.make()?);
        // The oldest go first, in case the disk is full or this process is killed while it writes.
        self.remove_oldest(&files.0);
        fill(&files).map(|()| files.0)
    }

    fn make(&mut self) -> io::Result<PathBuf> {
        let mut builder = DirBuilder::new();
        #[cfg(unix)]
        builder.mode(0o700);
        builder.recursive(true).create(&self.path).map_err(|error| naming(&self.path, &error))?;
        let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        self.last = now.as_millis().max(self.last + 1);
        let path: PathBuf = self.path.join(format!("heap-{}-{}", self.last, std::process::id()));
        // This fails on whatever is there already, so nobody can lead the files elsewhere by a link.
        builder.recursive(false).create(&path).map_err(|error| naming(&path, &error))?;
        Ok(path)
    }

    /// Removes only the files that a dump has written, and the folder if that leaves it empty.
    fn remove_oldest(&self, newest: &Path) {
        let entries = fs::read_dir(&self.path).into_iter().flatten().flatten();
        let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        let timed =
            folders.filter_map(|entry| Some((time_of(entry.file_name().to_str()?)?, entry.path())));
        let mut dumps: Vec<(u128, PathBuf)> = timed.filter(|(_, path)| path != newest).collect();
        dumps.sort_unstable();
        for (_, path) in dumps.iter().rev().skip(KEPT - 1) {
            [PAGE, SNAPSHOT, PROFILE].iter().for_each(|name| _ = fs::remove_file(path.join(name)));
            _ = fs::remove_dir(path);
        }
    }
}

impl Files {
    pub fn write(
        &self,
        name: &str,
        fill: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
    ) -> io::Result<()> {
        let (path, mut options) = (self.0.join(name), File::options());
        #[cfg(unix)]
        options.mode(0o600);
        let written = options.write(true).create_new(true).open(&path).and_then(|file| {
            let mut out = BufWriter::new(file);
            fill(&mut out).and_then(|()| out.flush())
        });
        written.map_err(|error| naming(&path, &error))
    }
}

/// The time in a name such as `heap-1798761600000-42`.
fn time_of(name: &str) -> Option<u128> {
    let (time, process) = name.strip_prefix("heap-")?.split_once('-')?;
    process.parse::<u32>().and(time.parse()).ok()
}

fn naming(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot write a dump to {path:?}: {error}"))
}
