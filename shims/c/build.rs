//! Writes the sizes that the library is built with: the table's from the environment, and a
//! scope's from the header, so that the compiler can check it.

use std::path::Path;
use std::{env, fs, process};

const HEADER: &str = "include/heapledger_firmware.h";
/// An owner tag has 16 bits.
const MOST_OWNERS: usize = 1 << 16;

fn fail(message: &str) -> ! {
    println!("cargo::error={message}");
    process::exit(0)
}

/// The number in the environment variable `name`, or `default` if it is unset or empty.
fn count(name: &str, least: usize, default: usize) -> usize {
    println!("cargo::rerun-if-env-changed={name}");
    let value: String = env::var_os(name).unwrap_or_default().to_string_lossy().into_owned();
    match value.trim().parse::<usize>() {
        _ if value.trim().is_empty() => default,
        Ok(count) if (least..=MOST_OWNERS).contains(&count) => count,
        _ => fail(&format!("{name} is {value:?}, and must be from {least} to {MOST_OWNERS}")),
    }
}

fn main() {
    let trackers: usize = count("HEAPLEDGER_TRACKERS", 1, 16);
    let dropped: usize = count("HEAPLEDGER_DROPPED", 0, 16);
    if trackers + dropped > MOST_OWNERS {
        fail(&format!("HEAPLEDGER_TRACKERS and HEAPLEDGER_DROPPED add up to over {MOST_OWNERS}"));
    }

    println!("cargo::rerun-if-changed={HEADER}");
    let header: String = fs::read_to_string(HEADER).expect("the header is part of the crate");
    let words: &str = header
        .lines()
        .find_map(|line| line.strip_prefix("#define HEAPLEDGER_SCOPE_WORDS "))
        .expect("the header defines HEAPLEDGER_SCOPE_WORDS");

    let sizes: String = format!(
        "const SLOTS: usize = {trackers} + {dropped};
         const SCOPE_WORDS: usize = {words};"
    );
    let folder = env::var_os("OUT_DIR").expect("cargo sets it for build scripts");
    fs::write(Path::new(&folder).join("sizes.rs"), sizes).expect("OUT_DIR can be written");
}
