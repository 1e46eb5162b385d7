//! What the shared library does when it is loaded, and when the program exits.

mod output;
mod size;

use std::ffi::OsString;
use std::io::{self, Write};
use std::sync::OnceLock;
use std::{env, fmt, fs};

use heapledger::{KIB, profile};

use self::output::Output;

const LIMIT: &str = "HEAPLEDGER_LIMIT";
const REPORT: &str = "HEAPLEDGER_REPORT";
const PROFILE: &str = "HEAPLEDGER_PROFILE";

/// The status with which a bad value stops the program, as `env` and `timeout` use it for their own.
const BAD_VALUE: i32 = 125;

/// What a thread may defer when the peak is wanted. The default lets each hide 4 MiB of it.
const PEAK_PRECISION: usize = 64 * KIB;

struct Outputs {
    report: Option<Output>,
    profile: Option<Output>,
}

static OUTPUTS: OnceLock<Outputs> = OnceLock::new();

/// The loader calls this before `main`. See `build.rs`.
#[unsafe(no_mangle)]
extern "C" fn heapledger_preload_start() {
    start();
    // C promises a program that it starts at 0.
    crate::heap::set_errno(0);
}

fn start() {
    crate::new::prepare_nothrow();
    let limit = setting(LIMIT, |value| size::parse(&value.to_string_lossy()));
    // SAFETY: before `main`, no other thread is using the environment.
    let output = |name| setting(name, |value| unsafe { Output::new(name, value) });
    let outputs = Outputs { report: output(REPORT), profile: output(PROFILE) };
    let has_output = outputs.report.is_some() || outputs.profile.is_some();
    if limit.is_none() && !has_output {
        return;
    }
    if !serves_malloc() {
        return complain(format_args!(
            "this program has its own malloc, so the HEAPLEDGER_ variables have no effect"
        ));
    }
    if has_output {
        heapledger::root().set_cap(Some(PEAK_PRECISION));
    }
    if outputs.profile.is_some() {
        let options = profile::Options { peak_step: PEAK_PRECISION, ..profile::Options::default() };
        profile::start(options).unwrap_or_else(|error| stop(format_args!("{PROFILE}: {error}")));
    }
    OUTPUTS.get_or_init(|| outputs);
    // SAFETY: the handler is a safe function.
    unsafe { libc::atexit(write_outputs) };
    if limit.is_some() {
        heapledger::root().set_limit(limit);
        heapledger::root().set_refuse_from(Some(0));
    }
}

/// A variable's value, or `None` if it is unset or empty. One that is wrong ends the process.
fn setting<T>(name: &str, read: impl FnOnce(&OsString) -> Result<T, String>) -> Option<T> {
    // A set-user-ID program must not write files for whoever starts it.
    // SAFETY: the call has no preconditions.
    let is_privileged = unsafe { libc::getauxval(libc::AT_SECURE) } != 0;
    let value = env::var_os(name).filter(|value| !value.is_empty() && !is_privileged)?;
    Some(read(&value).unwrap_or_else(|problem| stop(format_args!("{name}={value:?}: {problem}"))))
}

/// Whether the program's `malloc` calls come here. An executable's own definition would win.
fn serves_malloc() -> bool {
    // The C library takes a stream from that `malloc`, and gives it back to the matching `free`.
    // SAFETY: the stream has a buffer of its own, and is closed once.
    heapledger::ledger().sees(|| unsafe {
        let stream = libc::fmemopen(std::ptr::null_mut(), 1, c"w".as_ptr());
        if !stream.is_null() {
            libc::fclose(stream);
        }
    })
}

extern "C" fn write_outputs() {
    let Some(outputs) = OUTPUTS.get() else { return };
    heapledger::ledger().unobserved(|| {
        // The report is first, since reading the profile's symbols raises the peak.
        if let Some(output) = &outputs.report {
            let snapshot = heapledger::root().snapshot();
            output.write(|path| {
                fs::write(path, serde_json::to_string(&snapshot)? + "\n").map_err(|error| {
                    io::Error::other(format!("cannot write the report {path:?}: {error}"))
                })
            });
        }
        if let Some(output) = &outputs.profile
            && let Some(profile) = profile_of_peak()
        {
            output.write(|path| profile.save(path));
        }
    });
}

/// By now most programs have freed what they held, so the peak says more than the present.
fn profile_of_peak() -> Option<profile::Profile> {
    // The recorder's copy may be 1/32 short of the peak, so a heap that is closer than that wins.
    let root = heapledger::root();
    let is_at_peak = root.used_exact() >= root.peak() - root.peak() / 32;
    if is_at_peak { profile::live() } else { profile::at_peak().or_else(profile::live) }
}

fn stop(message: fmt::Arguments<'_>) -> ! {
    complain(message);
    // SAFETY: the call has no preconditions. `exit` would run the program's destructors.
    unsafe { libc::_exit(BAD_VALUE) }
}

/// Unlike `eprintln!`, this does not panic if the program has closed its standard error.
fn complain(message: fmt::Arguments<'_>) {
    _ = io::stderr().write_all(format!("heapledger: {message}\n").as_bytes());
}
