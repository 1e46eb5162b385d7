//! Compares real programs' CPU time and peak resident memory with and without heapledger.
//! The script `run` prepares the current folder, and describes the arguments.

mod inputs;
mod measure;
mod programs;

use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, process};

use measure::Cost;
use programs::{NATIVE, PATTERNS, Program, RUST};

/// By default a comparison has this many rounds, and then more until it has taken this long.
const LEAST_ROUNDS: usize = 3;
const LEAST_TIME: Duration = Duration::from_millis(800);

struct Table {
    name: &'static str,
    title: &'static str,
    programs: &'static [Program],
    /// What goes before a program's command to run it over glibc, bare, and tracked.
    prefixes: [&'static str; 3],
    is_default: bool,
}

const LIMITED: [&str; 3] = [
    "",
    "LD_PRELOAD=./libjemalloc.so ",
    "LD_PRELOAD=./libheapledger_malloc.so HEAPLEDGER_LIMIT=2GiB ",
];
const UNLIMITED: [&str; 3] = [LIMITED[0], LIMITED[1], "LD_PRELOAD=./libheapledger_malloc.so "];

const TABLES: &[Table] = &[
    Table {
        name: "jemalloc",
        title: "`Tracked<Jemalloc>` over jemalloc",
        programs: RUST,
        prefixes: ["./glibc ", "./jemalloc ", "./tracked_jemalloc "],
        is_default: true,
    },
    Table {
        name: "system",
        title: "`Tracked::system()` over glibc",
        programs: RUST,
        prefixes: ["./glibc ", "./glibc ", "./tracked_system "],
        is_default: true,
    },
    Table {
        name: "preload",
        title: "The preload with a limit, over jemalloc",
        programs: NATIVE,
        prefixes: LIMITED,
        is_default: true,
    },
    Table {
        name: "unlimited",
        title: "The preload with no limit, over jemalloc",
        programs: NATIVE,
        prefixes: UNLIMITED,
        is_default: false,
    },
    Table {
        name: "patterns",
        title: "Loops under the preload with a limit",
        programs: PATTERNS,
        prefixes: LIMITED,
        is_default: false,
    },
    Table {
        name: "patterns",
        title: "Loops under the preload with no limit",
        programs: PATTERNS,
        prefixes: UNLIMITED,
        is_default: false,
    },
];

#[derive(Default)]
struct Options {
    rounds: Option<usize>,
    tables: Vec<String>,
    programs: Vec<String>,
}

impl Options {
    fn parse(mut arguments: impl Iterator<Item = String>) -> Result<Self, String> {
        let mut options: Self = Self::default();
        while let Some(word) = arguments.next() {
            let mut programs = TABLES.iter().flat_map(|table| table.programs);
            if word == "--rounds" {
                let rounds: Option<usize> = arguments.next().and_then(|count| count.parse().ok());
                options.rounds = Some(rounds.ok_or("--rounds needs a number")?);
            } else if TABLES.iter().any(|table| table.name == word) {
                options.tables.push(word);
            } else if programs.any(|program| program.name.contains(&word)) {
                options.programs.push(word);
            } else {
                return Err(format!("no table or program is named {word:?}"));
            }
        }
        Ok(options)
    }

    fn programs_of(&self, table: &Table) -> Vec<&'static Program> {
        let has_table: bool = self.tables.iter().any(|name| name == table.name)
            || (self.tables.is_empty() && table.is_default);
        let has_program = |program: &&Program| {
            self.programs.is_empty() || self.programs.iter().any(|part| program.name.contains(part))
        };
        table.programs.iter().filter(|_| has_table).filter(has_program).collect()
    }
}

/// Prints the program's row, and returns its ratios on a fresh heap and on an aged one.
fn row(table: &Table, program: &Program, options: &Options) -> [Cost; 2] {
    let [on_glibc, bare, tracked] =
        table.prefixes.map(|prefix| format!("{prefix}{}", program.command));
    let census: String = program.name.replace(' ', "_") + ".census";
    if !Path::new(&census).exists() {
        measure::run(&format!("LD_PRELOAD=./libcensus.so CENSUS={census} {on_glibc}"));
    }
    // A Rust workload ages its own heap. The loader starts the first preloaded library last.
    let aged = |line: &String| {
        let line: String = line.replace("LD_PRELOAD=", "LD_PRELOAD=./libheapledger_aging.so:");
        format!("AGE_BY_CENSUS={census} {line}")
    };
    let compare = |lines: [String; 2]| {
        let start: Instant = Instant::now();
        measure::compare(lines, |rounds| match options.rounds {
            Some(wanted) => rounds >= wanted,
            None => rounds >= LEAST_ROUNDS && start.elapsed() >= LEAST_TIME,
        })
    };
    let [_, aged] = compare([aged(&bare), aged(&tracked)]);
    let [bare, fresh] = compare([bare, tracked]);
    print_row(
        program.name,
        &format!("{:.0} ms, {:.0} MiB", bare.time * 1e3, bare.memory),
        [fresh, aged],
    );
    [fresh, aged]
}

fn print_row(name: &str, bare: &str, [fresh, aged]: [Cost; 2]) {
    let ratios: [f64; 4] = [fresh.time, fresh.memory, aged.time, aged.memory];
    println!("| {name:24} | {bare:>15} |{}", ratios.map(|ratio| format!(" {ratio:.2} |")).concat());
}

fn print_summary(ratios: &[[Cost; 2]]) {
    let over_heaps = |statistic: fn(Vec<f64>) -> f64| {
        [0, 1].map(|heap| Cost::summary(ratios.iter().map(|row| row[heap]), statistic))
    };
    let mean = |values: Vec<f64>| values.iter().product::<f64>().powf(1.0 / values.len() as f64);
    print_row("**Geometric mean**", "", over_heaps(mean));
    print_row("**Worst**", "", over_heaps(|values| values.into_iter().fold(0.0, f64::max)));
}

fn main() {
    let options: Options = Options::parse(env::args().skip(1)).unwrap_or_else(|problem| {
        eprintln!("{problem}");
        process::exit(2)
    });
    inputs::write_all().unwrap();
    for table in TABLES {
        let programs: Vec<&Program> = options.programs_of(table);
        if programs.is_empty() {
            continue;
        }
        println!("\n| {} | Bare | Time | Memory | Aged time | Aged memory |", table.title);
        println!("|---|---|---|---|---|---|");
        let rows = |is_real: bool| -> Vec<[Cost; 2]> {
            let chosen = programs.iter().filter(|program| program.is_real == is_real);
            chosen.map(|program| row(table, program, &options)).collect()
        };
        let real: Vec<[Cost; 2]> = rows(true);
        if real.len() > 1 {
            print_summary(&real);
        }
        rows(false);
    }
}
