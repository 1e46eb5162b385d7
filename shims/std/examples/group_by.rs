//! A parallel group-by whose large buffers are all under one limit.
//!
//! ```text
//! cargo run --release --example group_by -- [--limit MIB] [FILE]
//! ```
//!
//! It counts how often each line of a UTF-8 file occurs, or each of 5 million generated ones. Lines
//! are trimmed, and blank ones are skipped.
//!
//! 1. One thread reads into the blocks of a `BlockPool`, and waits when all are out.
//! 2. Each worker counts in a `PartitionedTable`, whose keys are in its `Arena`.
//! 3. The tables are merged, a partition to a thread.
//! 4. The result is sorted in two `PodArray`s, which then move to a cache's tracker.

use std::cmp::Reverse;
use std::fs::File;
use std::io::{Read, Write};
use std::process::ExitCode;
use std::sync::{Mutex, mpsc};
use std::{env, io, str, thread};

use heapledger::collections::{Arena, Block, BlockPool, PartitionedTable, PodArray};
use heapledger::{Allocator, Bytes, Error, KIB, MIB, Tracked, Tracker};

static HEAP: Tracked = Tracked::system();

const USAGE: &str = "usage: group_by [--limit MIB] [FILE]";
const BLOCK_SIZE: usize = 256 * KIB;

type Failure = Box<dyn std::error::Error + Send + Sync>;
type Counts<'keys> = PartitionedTable<&'keys str, usize, Allocator>;

/// The distinct lines, most frequent first.
struct Groups {
    text: PodArray<u8, Allocator>,
    /// A count, and where its line starts and ends in `text`.
    rows: PodArray<[usize; 3], Allocator>,
}

impl Groups {
    fn sorted(counts: &Counts<'_>, source: &Allocator) -> Result<Self, Error> {
        let mut groups =
            Self { text: PodArray::new_in(source.clone()), rows: PodArray::new_in(source.clone()) };
        let Self { text, rows } = &mut groups;
        rows.try_reserve_exact(counts.len())?;
        for (line, &count) in counts.iter() {
            rows.try_push([count, text.len(), text.len() + line.len()])?;
            text.try_extend_from_slice(line.as_bytes())?;
        }
        text.try_shrink_to_fit()?;
        rows.sort_unstable_by_key(|&[count, start, end]| (Reverse(count), &text[start..end]));
        Ok(groups)
    }

    fn iter(&self) -> impl Iterator<Item = (usize, &str)> {
        let line = |start, end| str::from_utf8(&self.text[start..end]).expect("it was a `str`");
        self.rows.iter().map(move |&[count, start, end]| (count, line(start, end)))
    }
}

/// Whole lines, and their offset in the input.
type Batch<'pool> = (Block<'pool, Allocator>, usize);

/// Deals the input out to the workers, until it ends or one of them has stopped.
async fn scan<'pool>(
    mut input: impl Read,
    pool: &'pool BlockPool<Allocator>,
    workers: Vec<mpsc::Sender<Batch<'pool>>>,
) -> Result<(), Failure> {
    let (mut unfinished, mut offset) = (Vec::new(), 0);
    for worker in workers.iter().cycle() {
        let mut block = pool.take().await;
        let mut next = unfinished.chain(&mut input).take(BLOCK_SIZE as u64);
        let filled = io::copy(&mut next, &mut &mut block[..])? as usize;
        let is_last = filled < BLOCK_SIZE;
        let too_long = || format!("the line at byte {offset} has {} or more", Bytes(BLOCK_SIZE));
        let end = match is_last {
            true => filled,
            false => {
                block.iter().rposition(|byte| b"\n\r".contains(byte)).ok_or_else(too_long)? + 1
            }
        };
        unfinished = block[end..filled].to_vec();
        block.truncate(end);
        if worker.send((block, offset)).is_err() || is_last {
            break;
        }
        offset += end;
    }
    Ok(())
}

fn count<'keys>(
    batches: mpsc::Receiver<Batch<'_>>,
    keys: &'keys Arena<Allocator>,
    mut counts: Counts<'keys>,
) -> Result<Counts<'keys>, Failure> {
    for (block, offset) in batches {
        let text = str::from_utf8(&block)
            .map_err(|error| format!("byte {} is not UTF-8", offset + error.valid_up_to()))?;
        let text = text.strip_prefix('\u{feff}').filter(|_| offset == 0).unwrap_or(text);
        for line in text.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty()) {
            *counts.try_get_or_insert_with(line, || Ok((keys.try_alloc_str(line)?, 0)))? += 1;
        }
    }
    Ok(counts)
}

fn merge<'keys>(
    mut into: Counts<'keys>,
    mut from: Counts<'keys>,
    threads: usize,
) -> Result<Counts<'keys>, Error> {
    let parts = Mutex::new(into.merges(&mut from));
    let next_part = || parts.lock().unwrap().next();
    let work = || std::iter::from_fn(next_part).try_for_each(|part| part.run(|sum, n| *sum += n));
    thread::scope(|scope| {
        let threads: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })?;
    drop(parts);
    Ok(into)
}

fn group_by(input: impl Read, query: &Tracker, threads: usize) -> Result<Groups, Failure> {
    let source = HEAP.strict_allocator(query);
    let pool = BlockPool::try_new_in(2 * threads, BLOCK_SIZE, source.clone())?;
    let mut arenas: Vec<_> = (0..threads).map(|_| Arena::new_in(source.clone())).collect();
    let empty = Counts::new_in(source.clone());

    let tables = thread::scope(|scope| {
        let start_worker = |keys| {
            let ((sender, batches), counts) = (mpsc::channel(), empty.empty_like());
            let keys: &mut Arena<_> = keys;
            (sender, scope.spawn(move || count(batches, keys, counts)))
        };
        let (senders, workers): (_, Vec<_>) = arenas.iter_mut().map(start_worker).unzip();
        let runtime = tokio::runtime::Builder::new_current_thread().build()?;
        runtime.block_on(scan(input, &pool, senders))?;
        workers.into_iter().map(|worker| worker.join().unwrap()).collect::<Result<Vec<_>, _>>()
    })?;
    drop(pool);

    let mut tables = tables.into_iter();
    let first = tables.next().unwrap_or(empty);
    let counts = tables.try_fold(first, |into, from| merge(into, from, threads))?;
    Ok(Groups::sorted(&counts, &source)?)
}

/// Lines from a million keys, of which the low ones are the more frequent.
fn generated(lines: u64) -> impl Read {
    let mut text = Vec::new();
    for line in 1..=lines {
        let draw = line.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 44;
        writeln!(text, "user-{}", (draw * draw) >> 20).expect("a `Vec` takes any write");
    }
    io::Cursor::new(text)
}

/// With cap 0 no charge is deferred, so the peak is exact with any number of threads.
fn query_limited_to(limit: usize) -> Result<Tracker, Error> {
    heapledger::root().child("query").limit(limit).cap(0).build()
}

fn print_and_cache(mut groups: Groups) -> Result<(), Failure> {
    let cache = heapledger::root().child("cache").build()?;
    groups.text.move_to(&cache)?;
    groups.rows.move_to(&cache)?;
    let (mut out, lines) = (io::stdout(), groups.rows.iter().map(|row| row[0]).sum::<usize>());
    writeln!(out, "{lines} lines in {} groups", groups.rows.len())?;
    groups.iter().take(5).try_for_each(|(count, line)| writeln!(out, "{count:>9} {line:?}"))?;
    Ok(writeln!(out, "cache: holds {}", Bytes(cache.used_exact()))?)
}

fn run(arguments: &[String]) -> Result<(), Failure> {
    let (limit, rest) = match arguments {
        [flag, limit, rest @ ..] if flag == "--limit" => {
            let bytes = limit.parse().ok().and_then(|mib: usize| mib.checked_mul(MIB));
            (bytes.ok_or_else(|| format!("--limit takes a number of MiB, not {limit:?}"))?, rest)
        }
        rest => (256 * MIB, rest),
    };
    let input: Box<dyn Read> = match rest {
        [] => Box::new(generated(5_000_000)),
        [path] if !path.starts_with('-') => {
            Box::new(File::open(path).map_err(|error| format!("{path}: {error}"))?)
        }
        _ => return Err(USAGE.into()),
    };
    let query = query_limited_to(limit)?;
    let threads = thread::available_parallelism()?.get().clamp(2, 8);
    let outcome = group_by(input, &query, threads).and_then(print_and_cache);
    let [limit, peak, used] = [limit, query.peak(), query.used_exact()].map(Bytes);
    writeln!(io::stdout(), "query: limit {limit}, peak {peak}, holds {used}")?;
    outcome
}

fn main() -> ExitCode {
    let outcome = run(&env::args().skip(1).collect::<Vec<_>>());
    outcome.inspect_err(|error| eprintln!("error: {error}")).map_or(1, |()| 0).into()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn grouped(input: impl Read, limit: usize) -> Result<Vec<(usize, String)>, Failure> {
        let query = query_limited_to(limit)?;
        let groups = group_by(input, &query, 3);
        let rows = groups.map(|groups| groups.iter().map(|(n, line)| (n, line.into())).collect());
        assert!(query.peak() <= limit);
        assert_eq!(query.used_exact(), 0);
        rows
    }

    #[test]
    fn under_any_limit_it_is_right_or_is_refused_and_returns_to_zero() {
        let text = io::read_to_string(generated(200_000)).unwrap();
        let mut counts = BTreeMap::new();
        text.lines().for_each(|line| *counts.entry(line.to_owned()).or_insert(0) += 1);
        let mut expected: Vec<_> = counts.into_iter().map(|(line, count)| (count, line)).collect();
        expected.sort_by_key(|&(count, _)| Reverse(count));

        let succeeds = |limit: usize| match grouped(text.as_bytes(), limit * MIB) {
            Ok(rows) => Some(rows).inspect(|rows| assert!(*rows == expected)).is_some(),
            Err(error) => {
                assert!(matches!(error.downcast_ref(), Some(Error::Refused { .. })), "{error}");
                false
            }
        };
        let outcomes = [0, 1, 2, 4, 6, 8, 10, 12, 14, 16, 18, 32].map(succeeds);
        assert_eq!((outcomes[3], outcomes[11]), (false, true));
    }

    #[test]
    fn line_endings_spaces_and_a_byte_order_mark_are_no_part_of_a_key() {
        let rows = grouped("\u{feff}é\r\nb\r \n\né ".as_bytes(), 8 * MIB).unwrap();
        assert_eq!(rows, [(2, "é".into()), (1, "b".into())]);
        assert_eq!(grouped(io::empty(), 8 * MIB).unwrap(), []);
    }

    #[test]
    fn bad_input_is_named() {
        let error = |input: &mut dyn Read| grouped(input, 8 * MIB).unwrap_err().to_string();
        assert_eq!(error(&mut &b"a\n\xff"[..]), "byte 2 is not UTF-8");
        let endless = &mut b"a\n".chain(io::repeat(b'x'));
        assert_eq!(error(endless), "the line at byte 2 has 256 KiB or more");
    }
}
