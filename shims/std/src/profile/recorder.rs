//! The observer that keeps each sampled block's stack. It runs inside the allocator.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, SystemTime};

use heapledger_core::{Observer, Sample, Sampler};
use portable_atomic::AtomicU64;

use super::budget::Budget;
use super::selection::Selection;
use super::stack::CallStack;
use super::sums::Sums;
use super::symbols::profile_of;
use super::table::{Record, Table};
use super::totals::Totals;
use super::{Options, Profile};
use crate::process::LEDGER;

pub static RECORDER: Recorder = Recorder {
    live: OnceLock::new(),
    at_peak: OnceLock::new(),
    totals: OnceLock::new(),
    samples: AtomicU64::new(0),
    time_at_peak: AtomicU64::new(0),
    is_recording: AtomicBool::new(false),
    peak_step: AtomicUsize::new(0),
    used_at_peak: AtomicUsize::new(0),
    readers: AtomicUsize::new(0),
    is_copying: AtomicBool::new(false),
    refused: Mutex::new(None),
    samplers: Mutex::new(Vec::new()),
};

pub struct Recorder {
    live: OnceLock<&'static Table>,
    at_peak: OnceLock<&'static Table>,
    totals: OnceLock<&'static Totals>,
    /// How many samples have been taken. Relaxed: the count only orders them.
    samples: AtomicU64,
    /// When `at_peak` was last copied, in nanoseconds since 1970. `used_at_peak` publishes it.
    time_at_peak: AtomicU64,
    is_recording: AtomicBool,
    peak_step: AtomicUsize,
    /// The root's usage when `at_peak` was last copied, or 0.
    used_at_peak: AtomicUsize,
    /// How many threads are making a profile, whose symbols swell the heap for a moment.
    readers: AtomicUsize,
    is_copying: AtomicBool,
    /// The stack of the last refusal that was noted. Nobody waits for the lock.
    refused: Mutex<Option<CallStack>>,
    /// Every sampler so far, since a thread may use one at any later time. Only `start` and `stop`
    /// take the lock.
    samplers: Mutex<Vec<(Options, &'static Sampler)>>,
}

impl Recorder {
    pub fn start(&'static self, options: Options) -> io::Result<()> {
        let mut samplers = self.samplers.lock().unwrap_or_else(PoisonError::into_inner);
        let live = mapped(&self.live, Table::map)?;
        let totals = mapped(&self.totals, Totals::map)?;
        if options.peak_step > 0 {
            mapped(&self.at_peak, Table::map)?;
        }
        if samplers.is_empty() {
            CallStack::prepare();
            #[cfg(target_os = "linux")]
            heapledger_linux::on_fork(nothing, nothing, forget_peak);
        }
        let Options { interval, sizes, peak_step } = options.clone();
        let known = samplers.iter().find(|(known, _)| *known == options).map(|known| known.1);
        let sampler = known.unwrap_or_else(|| {
            let new = Sampler { interval, sizes, peak_step: 0, observer: self };
            let new = &*Box::leak(Box::new(new));
            samplers.push((options, new));
            new
        });
        LEDGER.set_sampler(None);
        live.reset(interval as usize);
        totals.reset();
        self.peak_step.store(peak_step, Relaxed);
        self.used_at_peak.store(0, Relaxed);
        LEDGER.set_sampler(Some(sampler));
        // Release: partner of the Acquire in `is_recording`, which must not see an earlier recording.
        self.is_recording.store(true, Release);
        Ok(())
    }

    pub fn stop(&self) {
        let _samplers = self.samplers.lock().unwrap_or_else(PoisonError::into_inner);
        if self.is_recording.swap(false, Relaxed) {
            LEDGER.set_sampler(None);
        }
    }

    pub fn is_recording(&self) -> bool {
        self.is_recording.load(Acquire)
    }

    pub fn mark(&self) -> u64 {
        self.samples.load(Relaxed)
    }

    pub fn note_refusal(&self) {
        if self.is_recording()
            && let Ok(mut refused) = self.refused.try_lock()
        {
            *refused = Some(CallStack::capture());
        }
    }

    pub fn live(&self, since: u64) -> Option<Profile> {
        self.read(&self.live, SystemTime::now(), || {
            let (mark, root) = (self.mark(), crate::report::snapshot());
            LEDGER.unobserved(|| Selection::new(since, mark, &root))
        })
    }

    pub fn at_peak(&self) -> Option<Profile> {
        // Acquire: partner of the Release in `keep_if_peak`, after which there is a whole copy.
        (self.used_at_peak.load(Acquire) > 0).then(|| {
            let time =
                SystemTime::UNIX_EPOCH + Duration::from_nanos(self.time_at_peak.load(Relaxed));
            self.read(&self.at_peak, time, Selection::default)
        })?
    }

    fn read(
        &self,
        table: &OnceLock<&'static Table>,
        time: SystemTime,
        select: impl FnOnce() -> Selection,
    ) -> Option<Profile> {
        let (table, totals) = table.get().zip(self.totals.get()).filter(|_| self.is_recording())?;
        // Relaxed: the count only decides which moment is kept as the peak, and a reader's budget.
        let rivals: usize = self.readers.fetch_add(1, Relaxed);
        let (selection, mut budget) = (select(), Budget::beside(rivals));
        let profile = LEDGER.unobserved(move || {
            let mut sums = Sums::of(table, &selection, &mut budget);
            sums.add_totals(totals, &mut budget);
            if let Some(stack) = self.refused.try_lock().ok().and_then(|refused| *refused) {
                sums.add_refusal(&stack);
            }
            profile_of(sums, time, budget)
        });
        self.readers.fetch_sub(1, Relaxed);
        Some(profile)
    }

    /// Copies the live samples if usage is a step above that of the last copy. The root's own peak
    /// will not do: it may date from before the recording, or from reading symbols.
    fn keep_if_peak(&self, live: &Table) {
        let step = self.peak_step.load(Relaxed);
        let Some(at_peak) = self.at_peak.get().filter(|_| step > 0) else { return };
        let (used, copied) = (LEDGER.root().used(), self.used_at_peak.load(Relaxed));
        // Waiting for a share of the peak keeps the number of copies logarithmic.
        let is_due = used.saturating_sub(copied) >= step.max(copied / 32);
        // Acquire: partner of the Release that clears the flag, so that two copies do not mix.
        if is_due && self.readers.load(Relaxed) == 0 && !self.is_copying.swap(true, Acquire) {
            at_peak.copy_from(live);
            let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
            self.time_at_peak.store(now.as_nanos() as u64, Relaxed);
            self.used_at_peak.store(used, Release);
            self.is_copying.store(false, Release);
        }
    }
}

#[cfg(target_os = "linux")]
extern "C" fn nothing() {}

/// A child of `fork` has a peak of its own, and none of the threads that were reading or copying.
#[cfg(target_os = "linux")]
extern "C" fn forget_peak() {
    RECORDER.used_at_peak.store(0, Relaxed);
    RECORDER.readers.store(0, Relaxed);
    RECORDER.is_copying.store(false, Relaxed);
}

fn mapped<T>(
    table: &OnceLock<&'static T>,
    map: fn() -> Option<&'static T>,
) -> io::Result<&'static T> {
    let failure = || io::Error::new(io::ErrorKind::OutOfMemory, "cannot map a table of samples");
    let mapped = table.get().copied().or_else(map).ok_or_else(failure)?;
    Ok(table.get_or_init(|| mapped))
}

impl Observer for Recorder {
    fn allocated(&self, sample: &Sample) {
        let Some(live) = self.live.get() else { return };
        let Some(weight) = sample.weight_at(live.interval()) else { return };
        let number: u64 = self.samples.fetch_add(1, Relaxed);
        let record = Record { sample: *sample, stack: CallStack::capture(), number };
        live.insert(&record);
        if let Some(totals) = self.totals.get() {
            totals.add(&record.stack, weight, (weight + sample.size / 2) / sample.size.max(1));
        }
        self.keep_if_peak(live);
    }

    fn freed(&self, address: usize) {
        if let Some(live) = self.live.get() {
            live.remove(address);
        }
    }
}
