//! What a server's finished requests came to, for the page and the metrics.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use crate::{Error, Path, Tracker};

/// How many requests each list keeps.
const KEPT: usize = 20;

static REQUESTS: Mutex<Requests> =
    Mutex::new(Requests { rejected: [0; 3], last_rejected: VecDeque::new(), highest: Vec::new() });
/// The least peak in the full list of the highest. Relaxed: it only spares most requests the lock.
static LEAST_PEAK: AtomicUsize = AtomicUsize::new(0);

// Only the page reads the lists.
#[cfg_attr(not(feature = "inspect"), allow(dead_code))]
pub struct Request {
    pub time: SystemTime,
    pub tenant: Option<Path>,
    pub label: String,
    pub peak: usize,
    pub error: Option<Error>,
}

pub struct Requests {
    /// How many were turned away for their own limit, for a shared one, and by the process.
    pub rejected: [u64; 3],
    /// The newest first.
    pub last_rejected: VecDeque<Request>,
    /// The highest peak first.
    pub highest: Vec<Request>,
}

pub fn requests() -> MutexGuard<'static, Requests> {
    REQUESTS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Notes that a request has ended, with its tenant if that is known, and the error that stopped it.
/// The page lists the last that failed and those with the highest peaks, and the metrics count
/// those that failed. The tower layer calls this itself.
///
/// `label` describes the request, as `GET /rows` does. It is called only if the request is listed.
pub fn note_request(
    tenant: Option<&Tracker>,
    peak: usize,
    error: Option<&Error>,
    label: impl Fn() -> String,
) {
    let is_high: bool = peak > LEAST_PEAK.load(Relaxed);
    if !is_high && error.is_none() {
        return;
    }
    super::reporting(|| {
        let (time, path, label) = (SystemTime::now(), tenant.map(Tracker::path), label());
        let request =
            || Request { time, tenant: path, label: label.clone(), peak, error: error.cloned() };
        let mut requests = requests();
        if let Some(error) = error {
            let whose: usize = match error.limit_depth() {
                _ if *error == Error::TooLarge => 0,
                Some(depth) if tenant.is_some_and(|tenant| depth > tenant.depth()) => 0,
                Some(1..) => 1,
                Some(0) | None => 2,
            };
            requests.rejected[whose] += 1;
            requests.last_rejected.truncate(KEPT - 1);
            requests.last_rejected.push_front(request());
        }
        if is_high {
            requests.highest.push(request());
            requests.highest.sort_by_key(|request| Reverse(request.peak));
            requests.highest.truncate(KEPT);
            LEAST_PEAK.store(requests.highest.get(KEPT - 1).map_or(0, |last| last.peak), Relaxed);
        }
    });
}
