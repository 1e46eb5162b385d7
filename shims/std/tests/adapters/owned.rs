use std::collections::HashMap;
use std::hint::black_box;
use std::sync::Mutex;

use heapledger::Owned;

use crate::tracker;

#[test]
fn the_insert_that_grows_a_table_does_not_pay_for_it() {
    let (cache, busy, quiet) = (tracker(), tracker(), tracker());
    let table = Mutex::new(Owned::new(&cache, || HashMap::with_capacity(10_000)));
    let insert = |key: usize| table.lock().unwrap().with_mut(|table| table.insert(key, key));
    let capacity = table.lock().unwrap().unscoped().capacity();
    busy.scope(|| (0..capacity).for_each(|key| assert_eq!(insert(key), None)));
    let before = cache.used_exact();
    quiet.scope(|| insert(capacity));
    assert!(cache.used_exact() > before * 3 / 2);
    assert_eq!((busy.peak(), quiet.peak()), (0, 0));
    drop(table);
    assert_eq!(cache.used_exact(), 0);
}

#[test]
fn a_copy_that_is_read_out_is_the_readers() {
    let (cache, reader) = (tracker(), tracker());
    let shared = Owned::new(&cache, || Mutex::new(Vec::new()));
    reader.scope(|| shared.with(|bytes| bytes.lock().unwrap().resize(50_000, 1u8)));
    let held = cache.used_exact();
    let _copy = reader.scope(|| black_box(shared.unscoped().lock().unwrap().clone()));
    assert_eq!((cache.used_exact(), reader.used_exact()), (held, held));
    assert!(held >= 50_000);
}
