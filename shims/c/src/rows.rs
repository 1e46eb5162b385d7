//! The trackers' figures.
//!
//! A reader holds the lock for one tracker at a time. It keeps no handle in between, since a task that
//! was deleted could not release one. It keeps a tag, which stays good until a tracker is built.

use core::cell::Cell;
use core::mem::MaybeUninit;
use core::ops::ControlFlow::{self, Break, Continue};

use heapledger_core::{MAX_NAME, Row};

use crate::Locked;
use crate::port::{Guarded, locked};
use crate::trackers::{NONE, NOTES};

/// `heapledger_row`.
#[repr(C)]
pub struct CRow {
    pub depth: usize,
    pub used: usize,
    pub peak: usize,
    pub limit: usize,
    pub refusals: usize,
    pub dropped: bool,
    pub name: [u8; MAX_NAME + 1],
    pub failures: usize,
}

const _: () = assert!(MAX_NAME == 64, "the header gives a row's name 65 bytes");

impl CRow {
    #[inline(always)]
    pub fn new(ledger: &Locked<'_>, row: &Row) -> Self {
        let mut name: [u8; MAX_NAME + 1] = [0; MAX_NAME + 1];
        name.iter_mut().zip(row.name().bytes()).for_each(|(place, byte)| *place = byte);
        let Row { id, depth, used, peak, limit, refusals, dropped, .. } = *row;
        let failures: usize = NOTES.of(ledger, id.into()).failures.get().into();
        Self { depth, used, peak, limit: limit.unwrap_or(NONE), refusals, dropped, name, failures }
    }
}

/// A tracker, and how many rows come before it.
#[derive(Clone, Copy)]
struct Place {
    id: u32,
    index: usize,
    /// What [`BUILDS`] was when the place was found.
    builds: usize,
}

static BUILDS: Guarded<Cell<usize>> = Guarded::new(Cell::new(0));

/// The place of the row that was read last, so that a whole report takes linear time.
static LAST_READ: Guarded<Cell<Place>> =
    Guarded::new(Cell::new(Place { id: 0, index: 0, builds: 0 }));

/// Comes before each attempt to build a tracker, which may take a released one's place in the table.
pub fn forget_places(ledger: &Locked<'_>) {
    BUILDS.get(ledger).update(|builds| builds.wrapping_add(1));
}

/// Looks at the tracker in `place`. If it has the row `index`, that is written to `found`. Otherwise
/// `place` moves on, unless it is the last. It breaks with whether there is such a row.
fn step(
    ledger: &Locked<'_>,
    place: &mut Place,
    index: usize,
    found: &mut MaybeUninit<CRow>,
) -> ControlFlow<bool> {
    let builds: usize = BUILDS.get(ledger).get();
    if place.builds != builds || place.index > index {
        *place = Place { id: 0, index: 0, builds };
    }
    if let Some(row) = &ledger.row(place.id.into()) {
        if place.index == index {
            LAST_READ.get(ledger).set(*place);
            found.write(CRow::new(ledger, row));
            return Break(true);
        }
        place.index += 1;
    }
    let Some(next) = ledger.next_in_tree(place.id.into()) else { return Break(false) };
    place.id = next.into();
    Continue(())
}

#[unsafe(no_mangle)]
pub extern "C" fn heapledger_read_row(index: usize, row: Option<&mut MaybeUninit<CRow>>) -> bool {
    let Some(row) = row else { return false };
    let mut place: Place = locked(|ledger| LAST_READ.get(ledger).get());
    loop {
        if let Break(is_found) = locked(|ledger| step(ledger, &mut place, index, row)) {
            return is_found;
        }
    }
}
