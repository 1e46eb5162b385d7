//! What a process has been asked for, and when it writes that.

use std::ffi::c_int;
use std::io;
use std::path::PathBuf;
use std::process;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use heapledger::{KIB, MIB, Snapshot, profile, root};

use super::output::{Output, is_stream};
use super::report::{Occasion, Report};
use super::{complain, resident, undisturbed};
use crate::reentry;

/// The stack that each kind of work may need.
const STACK_FOR_REPORT: usize = 24 * KIB;
const STACK_FOR_PROFILE: usize = MIB;

pub struct Run {
    pub command: Vec<String>,
    pub limit: Option<usize>,
    pub report: Option<Output>,
    pub profile: Option<Output>,
    /// A snapshot from the start, for when no other can be taken.
    pub blank: Snapshot,
}

static RUN: OnceLock<Run> = OnceLock::new();

// These are Relaxed: they decide only whether to write, and publish nothing.

/// The process that has yet to end. A child of `vfork` runs in its memory, and has another id.
static RUNNING: AtomicU32 = AtomicU32::new(0);
static FAILURES: AtomicUsize = AtomicUsize::new(0);
/// The root's usage at the last failure that was reported.
static USED_AT_FAILURE: AtomicUsize = AtomicUsize::new(0);

unsafe extern "C" {
    fn at_quick_exit(handler: extern "C" fn()) -> c_int;
}

impl Run {
    /// Empties the files of an earlier run.
    pub fn clear_files(&self) {
        self.report.iter().chain(&self.profile).for_each(|output| output.clear(&output.path()));
        if let Some(profile) = self.profile.as_ref().filter(|profile| profile.is_shared()) {
            profile.clear(&companion(profile));
        }
    }

    /// Arranges for the files to be written.
    pub fn begin(self) {
        RUN.get_or_init(|| self);
        RUNNING.store(process::id(), Relaxed);
        // SAFETY: the handlers are safe functions.
        unsafe {
            libc::atexit(on_exit);
            at_quick_exit(on_exit);
            libc::pthread_atfork(None, None, Some(in_child));
        }
    }

    fn snapshot(&self) -> Snapshot {
        if !reentry::is_nested() {
            return heapledger::report::snapshot();
        }
        // A handler has interrupted the heap, so only figures that need no lock can be read.
        let mut snapshot = self.blank.clone();
        (snapshot.used, snapshot.peak) = (root().used(), root().flushed_peak());
        (snapshot.limit, snapshot.deferred) = (root().limit(), None);
        (snapshot.refusals, snapshot.totals.refusals) = (root().refusals(), root().refusals());
        snapshot
    }

    fn write(&self, occasion: Occasion, may_profile: bool) {
        let report = Report::new(&self.command, occasion, self.snapshot());
        // A failure is reported, and leaves the program's exit status alone.
        let attempt = |output: &Output, outcome: io::Result<()>| {
            _ = outcome.map_err(|error| complain(format_args!("{}: {error}", output.variable)));
        };
        if let Some(output) = &self.report {
            attempt(output, report.save(&output.path(), output.is_shared()).map(drop));
        }
        if let Some(output) = self.profile.as_ref().filter(|_| occasion == Occasion::Exit) {
            let save = || profile_of_peak().map_or(Ok(()), |profile| profile.save(output.path()));
            let outcome = if !may_profile {
                Err(io::Error::other("not written, since the program ended in a signal handler"))
            } else if output.is_shared() {
                let locked = report.save(&companion(output), true);
                locked.and_then(|locked| locked.map_or(Ok(()), |_locked| save()))
            } else {
                save()
            };
            attempt(output, outcome);
        }
    }
}

/// Where the report of a shared profile's process is kept. It decides whose profile stays.
fn companion(profile: &Output) -> PathBuf {
    let mut name = profile.path().into_os_string();
    name.push(".json");
    name.into()
}

/// By now most programs have freed what they held, so the peak says more than the present.
fn profile_of_peak() -> Option<profile::Profile> {
    // The recorder's copy may be 1/32 short of the peak, so a heap that is closer than that wins.
    let is_at_peak = root().used_exact() >= root().peak() - root().peak() / 32;
    if is_at_peak { profile::live() } else { profile::at_peak().or_else(profile::live) }
}

extern "C" fn in_child() {
    RUNNING.store(process::id(), Relaxed);
    FAILURES.store(0, Relaxed);
    // The parent's peak is the parent's to report.
    if !reentry::is_nested() {
        root().reset_peak();
    }
    resident::note_fork();
}

extern "C" fn on_exit() {
    let Some(run) = RUN.get() else { return };
    let stack = undisturbed::signal_stack_left().unwrap_or(usize::MAX);
    if RUNNING.load(Relaxed) != process::id() || stack < STACK_FOR_REPORT {
        return;
    }
    undisturbed::run(|| {
        if RUNNING.swap(0, Relaxed) == 0 {
            return;
        }
        if let Some(limit) = run.limit {
            resident::check(limit, run.command.first().map_or("the program", String::as_str));
        }
        if run.report.is_some() || run.profile.is_some() {
            run.write(Occasion::Exit, stack >= STACK_FOR_PROFILE && !reentry::is_nested());
        }
    });
}

/// Shells and children of `fork` end this way, with no call of the handlers of `exit`.
#[unsafe(no_mangle)]
extern "C" fn _exit(status: c_int) -> ! {
    on_exit();
    loop {
        // SAFETY: the call has no preconditions.
        unsafe { libc::syscall(libc::SYS_exit_group, status) };
    }
}

#[unsafe(export_name = "_Exit")]
extern "C" fn exit_as_in_c99(status: c_int) -> ! {
    _exit(status)
}

/// Writes the report before a program hears that a request has failed, since it may then crash.
#[cold]
pub fn on_failure() {
    let Some(run) = RUN.get() else { return };
    let Some(output) = &run.report else { return };
    // A program that lives with refusals must not write a file for each.
    let (count, used) = (FAILURES.fetch_add(1, Relaxed) + 1, root().used());
    let has_grown = used - used / 32 > USED_AT_FAILURE.load(Relaxed);
    if (count.is_power_of_two() || has_grown) && root().refusals() > 0 {
        USED_AT_FAILURE.fetch_max(used, Relaxed);
        undisturbed::run(|| {
            if RUNNING.load(Relaxed) == process::id() && !is_stream(&output.path()) {
                run.write(Occasion::Refusal, false);
            }
        });
    }
}
