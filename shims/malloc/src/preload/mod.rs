//! What the shared library does when it is loaded.

mod environment;
mod opened;
mod output;
mod profile;
mod purge;
mod python;
mod report;
mod resident;
mod run;
mod signal;
mod size;
mod stacks;
mod stream;
mod undisturbed;

use std::ffi::{CStr, c_char, c_int};
use std::fmt;

use heapledger::{KIB, root};
pub use purge::on_growth;
pub use run::on_failure;

use self::environment::Variable;
use self::output::Output;
use self::run::Run;
use crate::stderr::complain;

const LIMIT: &str = "HEAPLEDGER_LIMIT";
const REPORT: &str = "HEAPLEDGER_REPORT";
const PROFILE: &str = "HEAPLEDGER_PROFILE";
const SIGNAL: &str = "HEAPLEDGER_SIGNAL";

/// The status with which a bad value stops the program, as `env` and `timeout` use it for their own.
const BAD_VALUE: i32 = 125;

/// What a thread may defer when the peak is wanted. The default lets each hide 4 MiB of it.
const PEAK_PRECISION: usize = 64 * KIB;

/// The loader calls this before `main`, with the same arguments. See `build.rs`.
#[unsafe(no_mangle)]
unsafe extern "C" fn heapledger_preload_start(count: c_int, arguments: *const *const c_char) {
    // SAFETY: each argument is a C string.
    let argument = |index| unsafe { CStr::from_ptr(*arguments.add(index)) }.to_string_lossy();
    let is_in_use = crate::malloc::is_in_use();
    // What the library keeps for itself is not the program's, so it gets emergency blocks. Uncounted
    // blocks in the heap would give the program's busiest pages two owners, and so slow them down.
    crate::reentry::as_if_nested(true, || {
        start((0..count as usize).map(|index| argument(index).into()), is_in_use);
    });
    // C promises a program that it starts at 0.
    crate::heap::set_errno(0);
}

fn start(command: impl Iterator<Item = String>, is_in_use: bool) {
    crate::new::prepare_nothrow();
    stacks::next_create();
    if is_in_use {
        crate::glibc::rebind_libc();
    }
    let limit = setting(LIMIT, |limit| size::parse_limit(&limit.value.to_string_lossy())).flatten();
    let (report, profile) = (setting(REPORT, Output::new), setting(PROFILE, Output::new));
    let has_output = report.is_some() || profile.is_some();
    let signal = setting(SIGNAL, |name| match has_output {
        true => signal::parse(&name.value.to_string_lossy()),
        false => Err(format!("there is nothing to write, so set {REPORT} or {PROFILE} too")),
    });
    if limit.is_none() && !has_output {
        return;
    }
    let has_profile = profile.is_some() || report.as_ref().is_some_and(Output::is_page);
    let run = Run::new(command.collect(), limit, report, profile);
    if !is_in_use {
        return complain(format_args!(
            "this program has its own malloc, so the HEAPLEDGER_ variables have no effect"
        ));
    }
    python::serve_arenas();
    if has_output {
        root().set_cap(Some(PEAK_PRECISION));
    }
    if has_profile {
        profile::start().unwrap_or_else(|error| stop(format_args!("{PROFILE}: {error}")));
    }
    run.begin();
    if let Some(Err(error)) = signal.map(signal::begin) {
        stop(format_args!("{SIGNAL}: cannot start a thread: {error}"));
    }
    if let Some(limit) = limit {
        purge::begin(limit);
        root().set_limit(Some(limit));
        root().set_refuse_from(Some(0));
    }
}

/// A variable's value, or `None` if it is unset or empty. One that is wrong ends the process.
fn setting<T>(name: &'static str, read: impl FnOnce(&Variable) -> Result<T, String>) -> Option<T> {
    // SAFETY: before `main`, no other thread is changing the environment.
    let variable = unsafe { Variable::get(name) }?;
    let value = variable.value;
    Some(
        read(&variable).unwrap_or_else(|problem| stop(format_args!("{name}={value:?}: {problem}"))),
    )
}

fn stop(message: fmt::Arguments<'_>) -> ! {
    complain(message);
    // SAFETY: the call has no preconditions. `exit` would run the program's destructors.
    unsafe { libc::_exit(BAD_VALUE) }
}
