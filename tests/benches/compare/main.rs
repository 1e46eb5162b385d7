//! Compares heapledger with bare jemalloc and with its peers. docs/performance.md gives the method.
//!
//! ```text
//! cargo bench -p heapledger-tests --bench compare -- [PART...] [OPTION VALUE]...
//! ```

mod contenders;
mod instructions;
mod limits;
mod patterns;
mod peers;
mod plot;

use std::env;
use std::process::ExitCode;

use self::contenders::Contenders;

const USAGE: &str = "\
parts:   instructions, peers, allocators, owners, patterns, limits, scale (default: all)
options: --threads N, --operations N, --size BYTES   for `peers`
         --rounds N (default 5), --plot FILE.svg";

/// What the command line asks for.
#[derive(Default)]
pub struct Options {
    parts: Vec<String>,
    threads: Option<usize>,
    operations: Option<usize>,
    size: Option<usize>,
    rounds: Option<usize>,
    plot: Option<String>,
}

fn parse() -> Result<Options, String> {
    let mut options = Options::default();
    let mut arguments = env::args().skip(1).filter(|argument| argument != "--bench");
    while let Some(argument) = arguments.next() {
        let mut number = || {
            let number = arguments.next().and_then(|text| text.parse().ok()).filter(|n| *n > 0);
            number.map(Some).ok_or(format!("{argument} takes a number above 0"))
        };
        match argument.as_str() {
            "--threads" => options.threads = number()?,
            "--operations" => options.operations = number()?,
            "--size" => options.size = number()?,
            "--rounds" => options.rounds = number()?,
            "--plot" => options.plot = Some(arguments.next().ok_or("--plot takes a file")?),
            "instructions" | "peers" | "allocators" | "owners" | "patterns" | "limits"
            | "scale" => options.parts.push(argument),
            _ => return Err(format!("`{argument}` is no part or option")),
        }
    }
    Ok(options)
}

fn run() -> Result<(), String> {
    let options = parse().map_err(|error| format!("{error}\n{USAGE}"))?;
    let wants = |part: &str| options.parts.is_empty() || options.parts.iter().any(|it| it == part);
    let contenders = Contenders::build(options.rounds.unwrap_or(5));
    if wants("peers") {
        peers::report(&contenders, &options)?;
    }
    if wants("owners") {
        peers::report_owners(&contenders);
    }
    if wants("allocators") {
        patterns::report_allocators(&contenders);
    }
    if wants("patterns") {
        patterns::report(&contenders);
    }
    if wants("limits") {
        limits::report(&contenders);
    }
    if wants("scale") {
        patterns::report_scale(&contenders);
    }
    if wants("instructions") {
        instructions::report(&contenders, !options.parts.is_empty())?;
    }
    Ok(())
}

fn main() -> ExitCode {
    run().map_or_else(|error| (eprintln!("{error}"), ExitCode::FAILURE).1, |()| ExitCode::SUCCESS)
}
