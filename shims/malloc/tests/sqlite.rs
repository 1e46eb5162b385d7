//! A C library's memory counts in the scope that calls it.

use heapledger::{MIB, Tracked};
use heapledger_malloc as _;
use rusqlite::Connection;

#[global_allocator]
static HEAP: Tracked = Tracked::system();

/// A database in memory, and how much SQLite says that it took.
fn database(rows: usize) -> (Connection, usize) {
    // SAFETY: the call has no preconditions.
    let sqlite_holds = || unsafe { rusqlite::ffi::sqlite3_memory_used() } as usize;
    let before = sqlite_holds();
    let database = Connection::open_in_memory().unwrap();
    let fill = format!(
        "CREATE TABLE notes AS WITH RECURSIVE ids(id) AS
         (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < {rows})
         SELECT id, zeroblob(1000) FROM ids"
    );
    database.execute_batch(&fill).unwrap();
    (database, sqlite_holds() - before)
}

fn main() {
    if !cfg!(supported) {
        return;
    }
    drop(database(1)); // SQLite sets itself up once.
    let root = heapledger::root();
    let [small, large] = ["small", "large"].map(|name| root.child(name).build().unwrap());
    let baseline = root.used_exact();

    let (first, first_took) = small.scope(|| database(2_000));
    let first_holds = small.used_exact();
    let (second, second_took) = large.scope(|| database(10_000));
    assert_eq!(small.used_exact(), first_holds);
    assert!(first_took > 2_000_000 && second_took > 10_000_000);
    for (tracker, took) in [(&small, first_took), (&large, second_took)] {
        // A size class adds at most a quarter.
        assert!((took..took + took / 4).contains(&tracker.used_exact()), "{tracker:?}: {took}");
    }
    assert_eq!(root.used_exact(), baseline + small.used_exact() + large.used_exact());

    small.set_limit(Some(4 * MIB));
    small.set_refuse_from(Some(4096));
    let copy = "INSERT INTO notes SELECT * FROM notes";
    let refused = small.scope(|| first.execute(copy, [])).unwrap_err();
    assert_eq!(refused.sqlite_error_code(), Some(rusqlite::ErrorCode::OutOfMemory));
    assert_eq!(large.scope(|| second.execute(copy, [])), Ok(10_000));

    // Each is closed in the other's scope, and still credits its own tracker.
    large.scope(|| drop((first, refused)));
    assert_eq!(small.used_exact(), 0);
    small.scope(|| drop(second));
    assert_eq!((large.used_exact(), root.used_exact()), (0, baseline));
}
