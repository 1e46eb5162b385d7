//! The observer that keeps each sampled block's stack. It runs inside the allocator.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, OnceLock, PoisonError};

use heapledger_core::{Observer, Path, Sample, Sampler};

use super::Options;
use super::table::{MAX_FRAMES, Record, Table};
use crate::process::LEDGER;

pub static RECORDER: Recorder = Recorder {
    live: OnceLock::new(),
    at_peak: OnceLock::new(),
    is_recording: AtomicBool::new(false),
    copied_peak: AtomicUsize::new(0),
    is_copying: AtomicBool::new(false),
    samplers: Mutex::new(Vec::new()),
};

pub struct Recorder {
    live: OnceLock<&'static Table>,
    at_peak: OnceLock<&'static Table>,
    is_recording: AtomicBool,
    /// The root's peak when `at_peak` was last copied, or 0.
    copied_peak: AtomicUsize,
    is_copying: AtomicBool,
    /// Every sampler so far, since a thread may use one at any later time. Only `start` and `stop`
    /// take the lock.
    samplers: Mutex<Vec<(Options, &'static Sampler)>>,
}

impl Recorder {
    pub fn start(&'static self, options: Options) -> io::Result<()> {
        let mut samplers = self.samplers.lock().unwrap_or_else(PoisonError::into_inner);
        let live = mapped(&self.live)?;
        if options.peak_step > 0 {
            mapped(&self.at_peak)?;
        }
        let Options { interval, sizes, peak_step } = options.clone();
        let known = samplers.iter().find(|(known, _)| *known == options).map(|known| known.1);
        let sampler = known.unwrap_or_else(|| {
            let new = &*Box::leak(Box::new(Sampler { interval, sizes, peak_step, observer: self }));
            samplers.push((options, new));
            new
        });
        LEDGER.set_sampler(None);
        live.reset(interval as usize);
        self.copied_peak.store(0, Relaxed);
        LEDGER.set_sampler(Some(sampler));
        // Release: partner of the Acquire in `live`, which must not see an earlier recording.
        self.is_recording.store(true, Release);
        Ok(())
    }

    pub fn stop(&self) {
        let _samplers = self.samplers.lock().unwrap_or_else(PoisonError::into_inner);
        if self.is_recording.swap(false, Relaxed) {
            LEDGER.set_sampler(None);
        }
    }

    pub fn live(&self) -> Option<&'static Table> {
        self.is_recording.load(Acquire).then(|| self.live.get().copied())?
    }

    pub fn at_peak(&self) -> Option<&'static Table> {
        // Acquire: partner of the Release in `peak_stepped`, after which there is a whole copy.
        self.live().and(self.at_peak.get().copied()).filter(|_| self.copied_peak.load(Acquire) > 0)
    }
}

fn mapped(table: &OnceLock<&'static Table>) -> io::Result<&'static Table> {
    let failure = || io::Error::new(io::ErrorKind::OutOfMemory, "cannot map a table of samples");
    let mapped = table.get().copied().or_else(Table::map).ok_or_else(failure)?;
    Ok(table.get_or_init(|| mapped))
}

impl Observer for Recorder {
    fn allocated(&self, sample: &Sample) {
        let Some(live) = self.live.get() else { return };
        if sample.weight_at(live.interval()).is_none() {
            return;
        }
        let mut record = Record { sample: *sample, frames: [0; MAX_FRAMES] };
        let mut places = record.frames.iter_mut();
        // The `trace` that locks would deadlock against a thread that allocates under that lock.
        // SAFETY: the system's unwinder may be used by several threads at once. On 32-bit Windows
        // it may not, and there this call takes a lock of its own.
        unsafe {
            backtrace::trace_unsynchronized(|frame| {
                places.next().map(|place| *place = frame.ip().addr()).is_some()
            });
        }
        live.insert(&record);
    }

    fn freed(&self, address: usize) {
        if let Some(live) = self.live.get() {
            live.remove(address);
        }
    }

    fn peak_stepped(&self, tracker: &Path, peak: usize) {
        let Some((live, at_peak)) = self.live.get().zip(self.at_peak.get()) else { return };
        // Waiting for a share of the peak keeps the number of copies logarithmic.
        let copied = self.copied_peak.load(Relaxed);
        let is_due = tracker.as_str() == "root" && peak > copied + copied / 32;
        // Acquire: partner of the Release below, so that two copies do not mix.
        if is_due && !self.is_copying.swap(true, Acquire) {
            at_peak.copy_from(live);
            self.copied_peak.store(peak, Release);
            self.is_copying.store(false, Release);
        }
    }
}
