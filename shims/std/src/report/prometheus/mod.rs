//! The trackers' figures as Prometheus metrics.

mod series;

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};

use self::series::{Scrape, Series};
use super::memory::Memory;
use super::requests::requests;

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
    most: usize,
    last: Arc<Mutex<Scrape>>,
}

impl Collector {
    /// A collector of the root and `depth` levels beneath it. Choose a depth that includes tenants
    /// but not requests. The bytes and events of deeper trackers count in their ancestors'.
    pub fn to_depth(depth: usize) -> Self {
        Self { depth, most: 100, last: Arc::default() }
    }

    /// Sets how many of the largest trackers get series of their own. The default is 100. As many
    /// again get them for being near their limits, and each tracker's other children share one.
    #[must_use]
    pub fn largest(self, trackers: usize) -> Self {
        Self { most: trackers, ..self }
    }
}

/// A name, a help text, a type, and the figure if a series has it.
type Metric = (&'static str, &'static str, MetricType, fn(&Series) -> Option<usize>);

#[rustfmt::skip]
const METRICS: [Metric; 11] = [
    ("heapledger_used_bytes", "What the tracker and its descendants hold.",
        Gauge, |it| Some(it.used)),
    ("heapledger_own_bytes", "What the tracker itself holds. The root's are in no scope.",
        Gauge, |it| Some(it.own)),
    ("heapledger_retained_bytes", "What the tracker's finished and dropped descendants still own.",
        Gauge, |it| Some(it.retained)),
    ("heapledger_on_disk_bytes", "What the tracker and its descendants have overflowed to disk.",
        Gauge, |it| Some(it.on_disk)),
    ("heapledger_peak_bytes", "The most that the tracker and its descendants ever held.",
        Gauge, |it| Some(it.peak)),
    ("heapledger_limit_bytes", "The tracker's own limit.",
        Gauge, |it| it.limit.flatten()),
    ("heapledger_refusals", "Charges refused at and beneath the tracker.",
        Counter, |it| Some(it.totals.refusals)),
    ("heapledger_cancellations", "Trackers cancelled at and beneath the tracker.",
        Counter, |it| Some(it.totals.cancellations)),
    ("heapledger_overruns", "Times that a tracker at or beneath this one went over its limit.",
        Counter, |it| Some(it.totals.overruns)),
    ("heapledger_failed_checkpoints", "Checkpoints that failed for a limit at or beneath the tracker.",
        Counter, |it| Some(it.totals.failed_checkpoints)),
    ("heapledger_forced_past_limit_bytes", "Bytes forced past a limit at and beneath the tracker.",
        Counter, |it| Some(it.totals.forced_past_limit)),
];

impl prometheus_client::collector::Collector for Collector {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        super::reporting(|| self.scrape(encoder))
    }
}

impl Collector {
    fn scrape(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        let root = super::snapshot_to_depth(self.depth);
        *last = last.next(&root, self.most);

        for (name, help, kind, figure) in METRICS {
            let mut metric = encoder.encode_descriptor(name, help, None, kind)?;
            for (path, series) in &last.series {
                let Some(value) = figure(series) else { continue };
                let labels = [("tracker", path.as_str())];
                let mut sample = metric.encode_family(&labels)?;
                match kind {
                    Counter => sample.encode_counter::<NoLabelSet, _, u64>(&value, None)?,
                    _ => sample.encode_gauge(&value)?,
                }
            }
        }

        let (help, rejected) =
            ("Requests refused or stopped, by whose limit they met.", requests().rejected);
        let mut metric =
            encoder.encode_descriptor("heapledger_rejected_requests", help, None, Counter)?;
        for (whose, count) in ["request", "tenant", "process"].into_iter().zip(rejected) {
            metric
                .encode_family(&[("limit", whose)])?
                .encode_counter::<NoLabelSet, _, u64>(&count, None)?;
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
        let memory: Option<Memory> = Memory::now();
        let usage = memory.as_ref().map(|memory| memory.usage() as i64);
        gauge(
            "heapledger_memory_usage_bytes",
            "Real memory that cannot be dropped or purged.",
            usage,
        )?;
        let limit = memory.as_ref().map(|memory| memory.limit as i64);
        gauge(
            "heapledger_memory_limit_bytes",
            "The monitor's limit, or else the container's or the machine's.",
            limit,
        )?;
        let level = memory.and_then(|memory| memory.level).map(|level| level as i64);
        gauge(
            "heapledger_pressure_level",
            "The monitor's level: 0 for none, 1 for soft and 2 for hard.",
            level,
        )?;
        let resident = root.resident.map(|bytes| bytes as i64);
        gauge("heapledger_resident_bytes", "The process's resident memory.", resident)
    }
}
