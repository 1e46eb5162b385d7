//! The trackers' figures as Prometheus metrics.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt::{self, Write};
use std::sync::{Arc, Mutex, PoisonError};

use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};

use crate::{Snapshot, Totals};

/// Reads the process's trackers at each scrape. `docs/reports.md` lists the metrics.
///
/// ```
/// use prometheus_client::{encoding::prometheus_text, registry::Registry};
///
/// let mut registry = Registry::default();
/// registry.register_collector(Box::new(heapledger::report::Collector::to_depth(1)));
///
/// let tenant = heapledger::root().child("acme").build()?;
/// let _held = tenant.child("q-17").build()?.try_charge(4096)?;
/// let mut page = String::new();
/// prometheus_text::encode(&mut page, &registry)?;
/// assert!(page.contains("heapledger_used_bytes{tracker=\"root/acme\"} 4096\n"));
/// assert!(!page.contains("q-17"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Collector {
    depth: usize,
    /// The series of the last scrape, by path.
    last: Arc<Mutex<BTreeMap<String, Series>>>,
}

impl Collector {
    /// A collector of the root and `depth` levels beneath it. Each tracker is a series, so stop
    /// above those that come and go. Their bytes and events count in their ancestors'.
    pub fn to_depth(depth: usize) -> Self {
        Self { depth, last: Arc::default() }
    }
}

/// The figures of the trackers that have one path. Prometheus rejects a series that is repeated.
#[derive(Debug)]
struct Series {
    used: usize,
    own: usize,
    on_disk: usize,
    peak: usize,
    limit: Option<usize>,
    /// The events of each of those trackers, by its serial number.
    events: BTreeMap<usize, Totals>,
    /// The events of the trackers that have left the series, so that its counters never fall.
    past_events: Totals,
}

impl Series {
    fn totals(&self) -> Totals {
        let mut sum = self.past_events;
        self.events.values().for_each(|totals| sum += *totals);
        sum
    }

    /// Takes over the events of the trackers that `last` had and this has not.
    fn follow(&mut self, last: &Self) {
        self.past_events = last.past_events;
        for (_, totals) in last.events.iter().filter(|(it, _)| !self.events.contains_key(it)) {
            self.past_events += *totals;
        }
    }
}

/// A name, a help text, a type, and the figure if a series has it.
type Metric = (&'static str, &'static str, MetricType, fn(&Series) -> Option<usize>);

#[rustfmt::skip]
const METRICS: [Metric; 10] = [
    ("heapledger_used_bytes", "What the tracker and its descendants hold.",
        Gauge, |it| Some(it.used)),
    ("heapledger_own_bytes", "What the tracker itself holds. The root's are in no scope.",
        Gauge, |it| Some(it.own)),
    ("heapledger_on_disk_bytes", "What the tracker and its descendants have overflowed to disk.",
        Gauge, |it| Some(it.on_disk)),
    ("heapledger_peak_bytes", "The most that the tracker and its descendants ever held.",
        Gauge, |it| Some(it.peak)),
    ("heapledger_limit_bytes", "The tracker's own limit.",
        Gauge, |it| it.limit),
    ("heapledger_refusals", "Charges refused at and beneath the tracker.",
        Counter, |it| Some(it.totals().refusals)),
    ("heapledger_cancellations", "Trackers cancelled at and beneath the tracker.",
        Counter, |it| Some(it.totals().cancellations)),
    ("heapledger_overruns", "Times that a tracker at or beneath this one went over its limit.",
        Counter, |it| Some(it.totals().overruns)),
    ("heapledger_failed_checkpoints", "Checkpoints that failed for a limit at or beneath the tracker.",
        Counter, |it| Some(it.totals().failed_checkpoints)),
    ("heapledger_forced_past_limit_bytes", "Bytes forced past a limit at and beneath the tracker.",
        Counter, |it| Some(it.totals().forced_past_limit)),
];

impl prometheus_client::collector::Collector for Collector {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        super::reporting(|| self.scrape(encoder))
    }
}

impl Collector {
    fn scrape(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let mut all = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        let root = super::snapshot_to_depth(self.depth);
        // The series outlast the scrape, so they are not its scope's to pay for.
        crate::root().scope(|| {
            crate::without_refusals(|| {
                let last = std::mem::take(&mut *all);
                gather(&root, root.name.clone(), &mut all);
                for (path, series) in all.iter_mut() {
                    last.get(path).inspect(|last| series.follow(last));
                }
            });
        });

        for (name, help, kind, figure) in METRICS {
            let mut metric = encoder.encode_descriptor(name, help, None, kind)?;
            for (path, series) in all.iter() {
                let Some(value) = figure(series) else { continue };
                let labels = [("tracker", path.as_str())];
                let mut sample = metric.encode_family(&labels)?;
                match kind {
                    Counter => sample.encode_counter::<NoLabelSet, _, u64>(&value, None)?,
                    _ => sample.encode_gauge(&value)?,
                }
            }
        }

        let mut gauge = |name, help, value: Option<i64>| {
            value.map_or(Ok(()), |value| {
                encoder.encode_descriptor(name, help, None, Gauge)?.encode_gauge(&value)
            })
        };
        let deferred = root.deferred.map(|bytes| bytes as i64);
        gauge("heapledger_deferred_bytes", "What all threads had yet to flush.", deferred)?;
        let overhead = root.overhead.map(|bytes| bytes as i64);
        gauge("heapledger_overhead_bytes", "The memory that the ledger itself takes.", overhead)?;
        let cached = root.cached.map(|bytes| bytes as i64);
        gauge("heapledger_cached_bytes", "The most that threads keep of freed blocks.", cached)?;
        let held = Some(root.held_threads as i64);
        gauge("heapledger_held_threads", "Threads held at a request that does not fit.", held)?;
        let resident = root.resident.map(|bytes| bytes as i64);
        gauge("heapledger_resident_bytes", "The process's resident memory.", resident)
    }
}

fn gather(tracker: &Snapshot, path: String, all: &mut BTreeMap<String, Series>) {
    for child in &tracker.children {
        gather(child, format!("{path}/{}", Segment(&child.name)), all);
    }
    let Snapshot { used, on_disk, peak, limit, totals, serial, .. } = *tracker;
    match all.entry(path) {
        Entry::Vacant(entry) => {
            let (events, past_events) = (BTreeMap::from([(serial, totals)]), Totals::default());
            entry.insert(Series {
                used,
                own: tracker.own(),
                on_disk,
                peak,
                limit,
                events,
                past_events,
            });
        }
        Entry::Occupied(entry) => {
            let series = entry.into_mut();
            series.used = series.used.saturating_add(used);
            series.own = series.own.saturating_add(tracker.own());
            series.on_disk = series.on_disk.saturating_add(on_disk);
            series.peak = series.peak.max(peak).max(series.used);
            series.limit = series.limit.zip(limit).map(|(one, other)| one.saturating_add(other));
            series.events.insert(serial, totals);
        }
    }
}

/// A name as part of a path. `/`, `%` and control characters are percent-encoded, so that no name
/// can pass for another tracker's path. The encoder escapes quotes and backslashes itself.
struct Segment<'n>(&'n str);

impl fmt::Display for Segment<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| {
            if matches!(c, '/' | '%') || c.is_control() {
                c.encode_utf8(&mut [0; 4]).bytes().try_for_each(|byte| write!(f, "%{byte:02X}"))
            } else {
                f.write_char(c)
            }
        })
    }
}
