//! The report: the root's snapshot, and which process it is of, as JSON or as the page.

use std::{io, process};

use heapledger::Snapshot;
use heapledger::profile::Profile;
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
    Signal,
}

/// A page starts with this and its process's peak, by which other processes judge it.
const PAGE_START: &str = "<!-- heapledger peak ";

#[derive(Serialize)]
pub struct Report<'c> {
    pid: u32,
    command: &'c [String],
    written_at: Occasion,
    peak_resident: Option<usize>,
    #[serde(flatten)]
    snapshot: Snapshot,
    #[serde(skip)]
    pub profile: Option<Profile>,
}

/// What matters of the report that is already in a file.
#[derive(Deserialize)]
struct Rival {
    peak: usize,
}

impl<'c> Report<'c> {
    pub fn new(command: &'c [String], written_at: Occasion, snapshot: Snapshot) -> Self {
        let peak_resident = resident::peak().map(|peak| peak.all);
        Self { pid: process::id(), command, written_at, peak_resident, snapshot, profile: None }
    }

    /// Writes the report, unless the file is shared and has one with a higher peak and no
    /// signal has asked for this one. If it has written it, it returns the file. Other processes wait until that is closed.
    pub fn save(&self, output: &Output) -> io::Result<Option<Opened>> {
        self.write(output).map_err(|error| {
            io::Error::other(format!("cannot write the report {:?}: {error}", output.path()))
        })
    }

    fn write(&self, output: &Output) -> io::Result<Option<Opened>> {
        let (text, start): (Vec<u8>, &str) = match output.is_page() {
            true => (self.page()?, PAGE_START),
            false => ((serde_json::to_string(self)? + "\n").into(), "{\"pid\":"),
        };
        let Some(file) = output.open()? else { return Ok(None) };
        let present: Vec<u8> = file.read(|present| present.starts_with(start.as_bytes()))?;
        let competes: bool = output.is_shared() && self.written_at != Occasion::Signal;
        if competes && peak_in(&present).is_some_and(|peak| peak > self.snapshot.peak) {
            return Ok(None);
        }
        file.write(&text).map(|()| Some(file))
    }

    fn page(&self) -> io::Result<Vec<u8>> {
        let occasion: &str = match self.written_at {
            Occasion::Exit => "Written at exit, with the profile of the peak",
            Occasion::Refusal => "Written when a request was refused",
            Occasion::Signal => "Written on a signal",
        };
        let mut page: Vec<u8> = format!("{PAGE_START}{} -->\n", self.snapshot.peak).into();
        heapledger::report::write_page(&mut page, occasion, &self.snapshot, self.profile.as_ref())?;
        Ok(page)
    }
}

/// The peak of the report that is already in a file.
fn peak_in(report: &[u8]) -> Option<usize> {
    match report.strip_prefix(PAGE_START.as_bytes()) {
        Some(page) => str::from_utf8(page.split(|byte| *byte == b' ').next()?).ok()?.parse().ok(),
        None => serde_json::from_slice(report).ok().map(|rival: Rival| rival.peak),
    }
}
