//! Dumps.

use std::hint::black_box;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{fs, thread};

use heapledger::pressure::{self, Config, Level, Monitor, Reading};
use heapledger::report::dump_to;
use heapledger::{GIB, MIB, root};

use crate::{Turn, enter, within};

fn entries(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let mut all: Vec<_> = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()).collect();
    all.sort();
    all
}

#[inline(never)]
fn hoard(bytes: usize) -> Vec<u8> {
    black_box(vec![1; bytes])
}

#[test]
fn dumps_are_private_and_the_newest_eight_are_kept() {
    let _turn = Turn::take();
    let home = enter("kept");
    let dumps = dump_to("dumps").unwrap();
    // None of these is a dump, though each is older.
    fs::create_dir("dumps/heap-notes").unwrap();
    fs::write("dumps/heap-notes/heap.html", "mine").unwrap();
    symlink("heap-notes", "dumps/heap-1-1").unwrap();
    enter("kept-elsewhere");

    let written: Vec<PathBuf> = (0..10).map(|_| dumps.dump().unwrap()).collect();
    let found = entries(home.join("dumps"));
    assert_eq!((found.len(), &found[1..9]), (10, &written[2..]));
    assert_eq!(entries(&found[9]).len(), 1);
    let mode = |path: &PathBuf| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!([mode(&home.join("dumps")), mode(&written[9])], [0o700; 2]);
    assert_eq!(entries(&written[9]).iter().map(mode).collect::<Vec<_>>(), [0o600; 3]);
}

#[test]
fn a_full_heap_is_dumped_once_with_the_code_that_filled_it() {
    let _turn = Turn::take();
    enter("full");
    let dumps = dump_to(".").unwrap();
    let _left = root().child("</script>").build().unwrap().scope(|| hoard(8 * MIB));
    root().set_limit(Some(root().used_exact()));
    while entries(".").is_empty() {
        thread::yield_now();
    }
    // Its thread looks once more before it ends, and finds the same shortage.
    drop(dumps);

    let [dump] = &entries(".")[..] else { panic!("{:?}", entries(".")) };
    let page = fs::read_to_string(dump.join("heap.html")).unwrap();
    assert!(page.contains("memory ran short") && page.contains("looking::dumps::hoard"));
    assert!(page.contains("root/\\u003c/script>") && !page.contains("root/</script>"));
    let snapshot = fs::read(dump.join("snapshot.json")).unwrap();
    assert_eq!(serde_json::from_slice::<serde_json::Value>(&snapshot).unwrap()["version"], 1);
}

#[test]
fn the_monitors_pressure_is_dumped_and_calm_is_not() {
    let _turn = Turn::take();
    enter("pressure");
    let resident = Arc::new(AtomicUsize::new(10 * MIB));
    let shared = resident.clone();
    let read = move || {
        Ok(Reading {
            resident: shared.load(Relaxed),
            purgeable: 0,
            physical: 8 * GIB,
            available: 4 * GIB,
        })
    };
    let _monitor = Monitor::start_with(Config::with_limit(GIB), read).unwrap();
    drop(dump_to(".").unwrap());
    assert!(entries(".").is_empty());

    let dumps = dump_to(".").unwrap();
    resident.store(GIB / 100 * 95, Relaxed);
    while pressure::status().unwrap().level == Level::Normal {
        thread::yield_now();
    }
    drop(dumps);
    assert_eq!(entries(".").len(), 1);
}

#[test]
fn a_dump_keeps_within_the_room_that_is_left() {
    let _turn = Turn::take();
    enter("room");
    let _tenants: Vec<_> = (0..10_000).map(|_| root().child("tenant").build().unwrap()).collect();
    let _held = hoard(64 * MIB);
    let full = root().child("full").limit(0).refuse_from(0).build().unwrap();
    let dump = within(2 * MIB, || full.scope(|| dump_to(".").unwrap().dump().unwrap()));
    assert_eq!((entries(dump).len(), full.peak()), (3, 0));
}

#[test]
fn a_folder_that_cannot_be_written_is_an_error_at_once() {
    let _turn = Turn::take();
    enter("unwritable");
    fs::write("file", "").unwrap();
    let error = dump_to("file/dumps").unwrap_err().to_string();
    assert!(error.contains("unwritable/file/dumps"), "{error}");
}
