//! The profile of the heap's peak, or of the present.

use std::io;

use heapledger::profile::{self, Options, Profile};
use heapledger::root;

use super::PEAK_PRECISION;
use super::output::Output;
use super::report::Occasion;

pub fn start() -> io::Result<()> {
    // A profiled run is for finding a fault, so it samples more closely than a server would.
    profile::start(Options { interval: 32 << 10, peak_step: PEAK_PRECISION, ..Options::default() })
}

pub fn save(profile: &Profile, output: &Output) -> io::Result<()> {
    write(profile, output).map_err(|error| {
        io::Error::other(format!("cannot write the profile {:?}: {error}", output.path()))
    })
}

fn write(profile: &Profile, output: &Output) -> io::Result<()> {
    let mut bytes: Vec<u8> = Vec::new();
    if output.path().extension().is_some_and(|extension| extension == "folded") {
        profile.write_folded(&mut bytes)?;
    } else {
        profile.write_pprof(&mut bytes)?;
    }
    let Some(file) = output.open()? else { return Ok(()) };
    file.read(is_profile)?;
    file.write(&bytes)
}

/// pprof is compressed with gzip, and each line of folded stacks starts with a tracker's path.
fn is_profile(start: &[u8]) -> bool {
    start.starts_with(&[0x1f, 0x8b]) || start.starts_with(b"[root")
}

/// By their exit most programs have freed what they held, so the peak says more than the present.
pub fn take(occasion: Occasion) -> Option<Profile> {
    if occasion == Occasion::Signal {
        return profile::live();
    }
    // The recorder's copy may be 1/32 short of the peak, so a heap that is closer than that wins.
    let is_at_peak = root().used_exact() >= root().peak() - root().peak() / 32;
    if is_at_peak { profile::live() } else { profile::at_peak().or_else(profile::live) }
}
