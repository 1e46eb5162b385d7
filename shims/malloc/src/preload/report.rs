//! The report: the root's snapshot, and which process it is of.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process;

use heapledger::Snapshot;
use serde::{Deserialize, Serialize};

use super::output::is_stream;
use super::resident;

/// When a report is written.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Occasion {
    Exit,
    /// The program may not survive it.
    Refusal,
}

#[derive(Serialize)]
pub struct Report<'c> {
    pid: u32,
    command: &'c [String],
    written_at: Occasion,
    peak_resident: Option<usize>,
    #[serde(flatten)]
    snapshot: Snapshot,
}

/// What matters of the report that is already in a file.
#[derive(Deserialize)]
struct Rival {
    peak: usize,
}

impl<'c> Report<'c> {
    pub fn new(command: &'c [String], written_at: Occasion, snapshot: Snapshot) -> Self {
        let peak_resident = resident::peak().map(|peak| peak.all);
        Self { pid: process::id(), command, written_at, peak_resident, snapshot }
    }

    /// Writes the report, unless the file is shared and has one with a higher peak. If it has
    /// written it, it returns the file. Other processes wait until that is closed.
    pub fn save(&self, path: &Path, is_shared: bool) -> io::Result<Option<File>> {
        self.write(path, is_shared)
            .map_err(|error| io::Error::other(format!("cannot write the report {path:?}: {error}")))
    }

    fn write(&self, path: &Path, is_shared: bool) -> io::Result<Option<File>> {
        let text = serde_json::to_string(self)? + "\n";
        if is_stream(path) {
            let mut stream = File::options().append(true).open(path)?;
            return stream.write_all(text.as_bytes()).map(|()| Some(stream));
        }
        let mut file =
            File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        lock(&file);
        let mut present: Vec<u8> = Vec::new();
        file.read_to_end(&mut present)?;
        let is_higher = |rival: Rival| rival.peak > self.snapshot.peak;
        if is_shared && serde_json::from_slice(&present).is_ok_and(is_higher) {
            return Ok(None);
        }
        // One write replaces all of the old text, so that a kill leaves one report or the other.
        let padding = " ".repeat(present.len().saturating_sub(text.len()));
        file.write_all_at((text.clone() + &padding).as_bytes(), 0)?;
        file.set_len(text.len() as u64)?;
        Ok(Some(file))
    }
}

/// Waits for other processes to finish with the file, if its file system has locks. Unlike the
/// lock of `flock`, this one does not pass to a child that another thread forks meanwhile.
fn lock(file: &File) {
    // SAFETY: the descriptor is open.
    unsafe { libc::lockf(file.as_raw_fd(), libc::F_LOCK, 0) };
}
