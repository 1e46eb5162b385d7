//! Tenants index text files on threads of their own, and pass results to a shared cache and a
//! writer. One query outgrows its limit and is stopped, and the others finish.
//!
//! ```text
//! cargo run --release -p heapledger --example tenants [-- FILE_OR_FOLDER...]
//! ```

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{Mutex, mpsc};
use std::{env, fs, io, thread};

use heapledger::{Bytes, Error, MIB, Tracked, Tracker};

#[global_allocator]
static HEAP: Tracked = Tracked::system();

type Query = fn(&[String]) -> Result<Vec<(String, usize)>, Error>;

/// How many of each query's results go to the cache.
const CACHED: usize = 100;

/// Counts the runs of `length` words, and returns the commonest first.
fn count_phrases(texts: &[String], length: usize) -> Result<Vec<(String, usize)>, Error> {
    let mut counts: HashMap<String, usize> = HashMap::new();
    for line in texts.iter().flat_map(|text| text.split(['\n', '\r'])) {
        let words: Vec<&str> =
            line.split(|c: char| !c.is_alphanumeric()).filter(|w| !w.is_empty()).collect();
        // The table's growth can be refused. The keys are ordinary allocations, which are counted
        // and never refused, so the checkpoint is what keeps them from going far past the limit.
        heapledger::try_reserve(&mut counts, words.len())?;
        words
            .windows(length)
            .for_each(|run| *counts.entry(run.join(" ").to_lowercase()).or_default() += 1);
        heapledger::checkpoint()?;
    }
    let mut counts: Vec<(String, usize)> = counts.into_iter().collect();
    counts.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
    counts.truncate(CACHED);
    counts.shrink_to_fit();
    Ok(counts)
}

/// A query with a mistake: it keeps the counts for every length of phrase, without end.
fn runaway(texts: &[String]) -> Result<Vec<(String, usize)>, Error> {
    let mut kept: Vec<(String, usize)> = Vec::new();
    loop {
        let mut found = count_phrases(texts, 1 + kept.len() % 4)?;
        found.extend(texts.iter().map(|text| (text.clone(), 1)));
        heapledger::try_reserve(&mut kept, found.len())?;
        kept.append(&mut found);
    }
}

/// Reads a file, or the source and text files in a folder.
fn read(path: &Path, texts: &mut Vec<String>) -> Result<(), String> {
    let failed = |error: io::Error| format!("cannot read {}: {error}", path.display());
    if !path.is_dir() {
        texts.push(String::from_utf8_lossy(&fs::read(path).map_err(failed)?).into_owned());
        return Ok(());
    }
    for entry in fs::read_dir(path).map_err(failed)? {
        let entry = entry.map_err(failed)?;
        let (name, path) = (entry.file_name(), entry.path());
        let wanted = if entry.file_type().map_err(failed)?.is_dir() {
            name != "target" && !name.as_encoded_bytes().starts_with(b".")
        } else {
            path.extension()
                .is_some_and(|ending| ["md", "rs", "txt"].iter().any(|it| ending == *it))
        };
        if wanted {
            read(&path, texts)?;
        }
    }
    Ok(())
}

fn run(paths: &[PathBuf]) -> Result<(), Box<dyn std::error::Error>> {
    let root = heapledger::root();
    let mut texts: Vec<String> = Vec::new();
    root.child("files")
        .build()?
        .scope(|| paths.iter().try_for_each(|path| read(path, &mut texts)))?;
    if texts.is_empty() {
        return Err("there is no .md, .rs or .txt file in those folders".into());
    }
    let size: usize = texts.iter().map(String::len).sum();
    println!("Indexing {} files, {}\n", texts.len(), Bytes(size));

    // An index takes up to some tens of times the size of its text.
    let limit = (8 * MIB + 64 * size).next_multiple_of(MIB);
    let tenant = |name: &str| root.child(name).limit(2 * limit).build();
    let tenants = [tenant("acme")?, tenant("globex")?, tenant("initech")?];
    let queries: [(&Tracker, &str, Query); 4] = [
        (&tenants[0], "words", |texts| count_phrases(texts, 1)),
        (&tenants[1], "pairs", |texts| count_phrases(texts, 2)),
        (&tenants[2], "triples", |texts| count_phrases(texts, 3)),
        (&tenants[2], "runaway", runaway),
    ];
    let (cache_tracker, writer) = (root.child("cache").build()?, root.child("writer").build()?);
    let (cache, texts) = (&Mutex::new(HashMap::<String, usize>::new()), &texts);
    // A bounded channel allocates here, so none of it is a tenant's.
    let (results, inbox) = mpsc::sync_channel(queries.len());

    let mut trackers: Vec<Tracker> = Vec::new();
    thread::scope(|threads| {
        for (tenant, name, work) in queries {
            let query = tenant.child(name).limit(limit).build()?;
            let (results, cache_tracker) = (results.clone(), &cache_tracker);
            trackers.push(query.clone());
            threads.spawn(move || {
                let outcome = query.scope(|| work(texts));
                // Copies that are made in the cache's scope are the cache's.
                cache_tracker
                    .scope(|| cache.lock().unwrap().extend(outcome.iter().flatten().cloned()));
                // The rows stay the query's until the writer frees them.
                results.send((query.path(), outcome)).unwrap();
            });
        }
        drop(results);
        threads.spawn(|| {
            for (query, outcome) in inbox {
                let line = writer.scope(|| match outcome.as_deref() {
                    Ok([(phrase, count), ..]) => {
                        format!("the commonest is {phrase:?}, {count} times")
                    }
                    Ok([]) => "found nothing".to_owned(),
                    Err(error) => format!("FAILED: {error}"),
                });
                println!("{query}: {line}");
            }
        });
        Ok::<(), Error>(())
    })?;

    println!("\n{}\n", root.snapshot());
    for tenant in &tenants {
        println!("{} ends at {}", tenant.name(), Bytes(tenant.used_exact()));
        assert_eq!(tenant.used_exact(), 0);
    }
    Ok(())
}

fn main() -> ExitCode {
    let mut paths: Vec<PathBuf> = env::args_os().skip(1).map(PathBuf::from).collect();
    if paths.is_empty() {
        paths.push(Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."));
    }
    match run(&paths) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
