//! All that the page shows of one moment, but for the profile.

use std::cmp::Reverse;
use std::time::SystemTime;

use serde::Serialize;

use crate::pressure::Level;
use crate::report::memory::Memory;
use crate::report::requests::{self, requests};
use crate::{Cause, Snapshot, profile};

#[derive(Serialize)]
pub struct State {
    /// In milliseconds since 1970, as all times here are.
    time: u64,
    pid: u32,
    program: Option<String>,
    is_installed: bool,
    memory: Option<RealMemory>,
    /// The profiler's present mark, if it is recording.
    mark: Option<u64>,
    /// Each after its parent. Finished and dropped trackers are left out, as their parents' `retained`.
    trackers: Vec<Row>,
    rejected: Vec<Request>,
    highest: Vec<Request>,
}

#[derive(Serialize)]
struct RealMemory {
    resident: usize,
    limit: usize,
    /// The monitor's level, if one is running.
    level: Option<&'static str>,
    /// What the allocator holds and has not handed out, if it tells.
    waste: Option<usize>,
}

/// A tracker as an array, since there may be 10,000 of them every second: its parent's index, its
/// name, its state, its limit, and the figures that `trackers.js` names.
#[derive(Serialize)]
struct Row(Option<usize>, Box<str>, &'static str, Option<usize>, [usize; 7]);

#[derive(Serialize)]
struct Request {
    time: u64,
    tenant: String,
    label: String,
    peak: usize,
    error: Option<String>,
}

impl State {
    pub fn of(snapshot: &Snapshot) -> Self {
        let mut trackers: Vec<Row> = Vec::new();
        add_rows(snapshot, None, &mut trackers);
        let memory = Memory::now().map(|memory| RealMemory {
            resident: memory.reading.resident,
            limit: memory.limit,
            level: memory.level.map(|level| match level {
                Level::Normal => "normal",
                Level::Soft => "soft",
                Level::Hard => "hard",
            }),
            waste: waste(snapshot, &memory),
        });
        let (rejected, highest) = {
            let requests = requests();
            let rejected = requests.last_rejected.iter().map(Request::of).collect();
            (rejected, requests.highest.iter().map(Request::of).collect())
        };
        Self {
            time: milliseconds(SystemTime::now()),
            pid: std::process::id(),
            program: std::env::current_exe()
                .ok()
                .and_then(|it| Some(it.file_name()?.to_string_lossy().into())),
            is_installed: cfg!(feature = "interposer") || crate::is_installed(),
            memory,
            mark: profile::is_recording().then(profile::mark),
            trackers,
            rejected,
            highest,
        }
    }

    /// Keeps only what a history needs: the real memory, and the `most` largest trackers.
    pub fn abridge(&mut self, most: usize) {
        // The sort is stable, so a parent is still before its children.
        let mut rows: Vec<(usize, Row)> =
            std::mem::take(&mut self.trackers).into_iter().enumerate().collect();
        rows.sort_by_key(|(_, Row(.., [used, _, _, _, _, _, _]))| Reverse(*used));
        let mut indices: Vec<usize> = Vec::new();
        for (index, mut row) in rows.into_iter().take(most) {
            let parent = row.0.map(|parent| indices.iter().position(|kept| *kept == parent));
            // A child that grew during the snapshot may be larger than its parent.
            if parent != Some(None) {
                row.0 = parent.flatten();
                indices.push(index);
                self.trackers.push(row);
            }
        }
        (self.rejected, self.highest) = (Vec::new(), Vec::new());
    }
}

/// Whether the tracker or a descendant is still running.
fn is_listed(tracker: &Snapshot) -> bool {
    tracker.cancelled != Some(Cause::Finished)
        && (!tracker.dropped || tracker.children.iter().any(is_listed))
}

fn add_rows(tracker: &Snapshot, parent: Option<usize>, rows: &mut Vec<Row>) {
    let listed = || tracker.children.iter().filter(|child| is_listed(child));
    // These two leave out the listed children, so that no byte is in two rows' share of the growth.
    let own: usize = if tracker.dropped { 0 } else { tracker.own() };
    let here =
        listed().fold(tracker.used.saturating_sub(own), |rest, it| rest.saturating_sub(it.used));
    let state: &'static str = match tracker.cancelled {
        _ if tracker.merged > 0 => "merged",
        _ if tracker.dropped => "dropped",
        Some(_) => "stopped",
        None => "",
    };
    let Snapshot { used, retained, peak, totals, .. } = *tracker;
    let stops: usize = totals.cancellations.saturating_add(totals.overruns);
    let figures = [used, retained, own, here, peak, totals.refusals, stops];
    let index: usize = rows.len();
    rows.push(Row(parent, tracker.name.as_str().into(), state, tracker.limit, figures));
    listed().for_each(|child| add_rows(child, Some(index), rows));
}

/// jemalloc's unused pages and the gaps in its used ones, and the freed blocks that threads keep.
#[cfg(all(feature = "jemalloc", target_os = "linux"))]
fn waste(root: &Snapshot, memory: &Memory) -> Option<usize> {
    use heapledger_linux::memory::jemalloc;
    // SAFETY: both are sizes. Taking the reading has refreshed them.
    let (active, allocated) =
        unsafe { (jemalloc::size(c"stats.active")?, jemalloc::size(c"stats.allocated")?) };
    let waste: usize = active.saturating_sub(allocated) + memory.reading.purgeable + root.cached?;
    // A program may have the feature and use another allocator.
    (allocated >= root.used / 2).then_some(waste)
}

#[cfg(not(all(feature = "jemalloc", target_os = "linux")))]
fn waste(_root: &Snapshot, _memory: &Memory) -> Option<usize> {
    None
}

impl Request {
    fn of(request: &requests::Request) -> Self {
        Self {
            time: milliseconds(request.time),
            tenant: request.tenant.as_ref().map(ToString::to_string).unwrap_or_default(),
            label: request.label.clone(),
            peak: request.peak,
            error: request.error.as_ref().map(ToString::to_string),
        }
    }
}

pub fn milliseconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}
