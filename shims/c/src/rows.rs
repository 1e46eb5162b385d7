//! The trackers' figures.

use heapledger_core::{MAX_NAME, Row};

use crate::LEDGER;
use crate::port::locked;
use crate::trackers::NONE;

/// `heapledger_row`.
#[repr(C)]
struct CRow {
    depth: usize,
    used: usize,
    peak: usize,
    limit: usize,
    refusals: usize,
    dropped: bool,
    name: [u8; MAX_NAME + 1],
}

const _: () = assert!(MAX_NAME == 64, "the header gives a row's name 65 bytes");

impl From<Row> for CRow {
    fn from(row: Row) -> Self {
        let mut name: [u8; MAX_NAME + 1] = [0; MAX_NAME + 1];
        name.iter_mut().zip(row.name().bytes()).for_each(|(place, byte)| *place = byte);
        let Row { depth, used, peak, limit, refusals, dropped, .. } = row;
        Self { depth, used, peak, limit: limit.unwrap_or(NONE), refusals, dropped, name }
    }
}

/// It keeps no iterator between calls, since a task that was deleted could not drop one.
#[unsafe(no_mangle)]
unsafe extern "C" fn heapledger_read_row(index: usize, place: *mut CRow) -> bool {
    let row: Option<Row> = locked(|| LEDGER.root().rows().nth(index)).filter(|_| !place.is_null());
    // SAFETY: the caller gives room for a row.
    row.map(|row| unsafe { place.write(row.into()) }).is_some()
}
