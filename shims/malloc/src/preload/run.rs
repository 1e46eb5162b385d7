//! What a process has been asked for, and when it writes that.

use std::ffi::c_int;
use std::io;
use std::process;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use heapledger::{Snapshot, root};

use super::output::Output;
use super::report::{Occasion, Report};
use super::{profile, resident, signal, undisturbed};
use crate::reentry;
use crate::stderr::complain;

pub struct Run {
    command: Vec<String>,
    limit: Option<usize>,
    report: Option<Output>,
    profile: Option<Output>,
    /// Where the report of a shared profile's process is kept. It decides whose profile stays.
    companion: Option<Output>,
    /// A snapshot from the start, for when no other can be taken.
    blank: Snapshot,
}

static RUN: OnceLock<Run> = OnceLock::new();

// These are Relaxed: they decide only whether to write, and publish nothing.

/// The process that has yet to end. A child of `vfork` runs in its memory, and has another id.
static RUNNING: AtomicU32 = AtomicU32::new(0);
static FAILURES: AtomicUsize = AtomicUsize::new(0);
/// One more than the root's highest usage at a failure that was reported, or 0.
static USED_AT_FAILURE: AtomicUsize = AtomicUsize::new(0);

unsafe extern "C" {
    fn at_quick_exit(handler: extern "C" fn()) -> c_int;
}

impl Run {
    /// Empties the files of an earlier run.
    pub fn new(
        command: Vec<String>,
        limit: Option<usize>,
        report: Option<Output>,
        profile: Option<Output>,
    ) -> Self {
        let companion = profile.as_ref().filter(|it| it.is_shared()).map(|it| it.beside(".json"));
        let [report, profile, companion] =
            [report, profile, companion].map(|output| output.map(Output::prepared));
        Self { command, limit, report, profile, companion, blank: root().snapshot() }
    }

    fn outputs(&self) -> impl Iterator<Item = &Output> {
        self.report.iter().chain(&self.profile)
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

    fn write(&self, occasion: Occasion, with_profile: bool) {
        let mut report = Report::new(&self.command, occasion, self.snapshot());
        let needs_profile = |output: &Output, is_profile: bool| is_profile || output.is_page();
        // A stream gets one line from each process, and one for each signal.
        let is_due = |output: &Output, is_profile: bool| {
            (occasion != Occasion::Refusal || !output.is_stream())
                && (with_profile || !needs_profile(output, is_profile))
        };
        let outputs = [(&self.report, false), (&self.profile, true)];
        for (output, is_profile) in outputs {
            let Some(output) = output.as_ref().filter(|it| is_due(it, is_profile)) else {
                continue;
            };
            let outcome: io::Result<()> = if !needs_profile(output, is_profile) {
                report.save(output).map(drop)
            } else if reentry::is_nested() {
                Err(io::Error::other("not written, since a signal handler exited inside malloc"))
            } else {
                report.profile = report.profile.or_else(|| profile::take(occasion));
                if is_profile {
                    self.save_profile(&report, output)
                } else {
                    report.save(output).map(drop)
                }
            };
            // A failure is reported, and leaves the program's exit status alone.
            _ = outcome.map_err(|error| complain(format_args!("{}: {error}", output.variable)));
        }
    }

    fn save_profile(&self, report: &Report<'_>, output: &Output) -> io::Result<()> {
        let save = || report.profile.as_ref().map_or(Ok(()), |it| profile::save(it, output));
        match &self.companion {
            Some(companion) => report.save(companion)?.map_or(Ok(()), |_locked| save()),
            None => save(),
        }
    }
}

extern "C" fn in_child() {
    RUNNING.store(process::id(), Relaxed);
    FAILURES.store(0, Relaxed);
    USED_AT_FAILURE.store(0, Relaxed);
    RUN.get().into_iter().flat_map(Run::outputs).for_each(Output::note_fork);
    // The parent's peak is the parent's to report.
    if !reentry::is_nested() {
        root().reset_peak();
        // Without the thread the child ignores the signal, which is no reason to stop it.
        _ = crate::heap::keeping_errno(signal::start_thread);
    }
    resident::note_fork();
}

extern "C" fn on_exit() {
    let Some(run) = RUN.get() else { return };
    if RUNNING.load(Relaxed) != process::id() {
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
            run.write(Occasion::Exit, true);
        }
    });
}

pub fn on_signal() {
    undisturbed::run(|| {
        if let Some(run) = RUN.get().filter(|_| RUNNING.load(Relaxed) == process::id()) {
            resident::excusing(|| run.write(Occasion::Signal, true));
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

/// Writes the files before a program hears that a request has failed, since it may then crash.
#[cold]
pub fn on_failure() {
    let Some(run) = RUN.get().filter(|run| run.outputs().next().is_some()) else { return };
    // A program that lives with refusals must not write a file for each.
    let (count, used) = (FAILURES.fetch_add(1, Relaxed) + 1, root().used());
    let has_grown = || used - used / 32 >= USED_AT_FAILURE.load(Relaxed);
    if !(count.is_power_of_two() || has_grown()) || root().refusals() == 0 {
        // This thread must not end the process while another is writing.
        return undisturbed::wait();
    }
    if !reentry::is_nested() {
        // The writing is done on another stack, which does not lead to the program's code.
        reentry::marked(|| heapledger::as_backend(heapledger::profile::note_refusal));
    }
    undisturbed::run(|| {
        if RUNNING.load(Relaxed) == process::id() {
            // Reading symbols is slow, so the profile is renewed only when the heap has grown.
            let with_profile: bool = has_grown();
            USED_AT_FAILURE.fetch_max(used + 1, Relaxed);
            resident::excusing(|| run.write(Occasion::Refusal, with_profile));
        }
    });
}
