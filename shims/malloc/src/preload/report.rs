//! The report: the root's snapshot, and which process it is of.

use std::{io, process};

use heapledger::Snapshot;
use serde::{Deserialize, Serialize};

use super::opened::Opened;
use super::output::Output;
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
    pub fn save(&self, output: &Output) -> io::Result<Option<Opened>> {
        self.write(output).map_err(|error| {
            io::Error::other(format!("cannot write the report {:?}: {error}", output.path()))
        })
    }

    fn write(&self, output: &Output) -> io::Result<Option<Opened>> {
        let text: String = serde_json::to_string(self)? + "\n";
        let Some(file) = output.open()? else { return Ok(None) };
        let present: Vec<u8> = file.read(|start| start.starts_with(b"{\"pid\":"))?;
        let is_higher = |rival: Rival| rival.peak > self.snapshot.peak;
        if output.is_shared() && serde_json::from_slice(&present).is_ok_and(is_higher) {
            return Ok(None);
        }
        file.write(text.as_bytes()).map(|()| Some(file))
    }
}
