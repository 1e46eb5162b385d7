//! Page frames, counted with the ledger's raw charges.

use core::mem::MaybeUninit;
use core::ptr::NonNull;

use heapledger_core::{Error, Tag};

use crate::machine::Lock;
use crate::port::LEDGER;

pub const FRAME: usize = 4096;
const FRAMES: usize = 4096;

#[repr(align(4096))]
struct Page {
    _bytes: [u8; FRAME],
}

#[unsafe(link_section = ".frames")]
static mut MEMORY: MaybeUninit<[Page; FRAMES]> = MaybeUninit::uninit();
static TAKEN: Lock<[bool; FRAMES]> = Lock::new([false; FRAMES]);

fn take(count: usize) -> Option<usize> {
    TAKEN.with(|taken| {
        let first = taken.windows(count).position(|run| !run.contains(&true))?;
        taken[first..][..count].fill(true);
        Some(first)
    })
}

/// Adjacent frames for an allocator whose blocks are charged one by one.
pub fn take_uncharged(count: usize) -> Option<NonNull<u8>> {
    NonNull::new((&raw mut MEMORY).cast::<Page>().wrapping_add(take(count)?).cast())
}

/// How many frames are in use, charged or not.
pub fn taken() -> usize {
    TAKEN.with(|taken| taken.iter().filter(|taken| **taken).count())
}

/// The descriptor of a frame that a process holds.
pub struct Frame {
    index: usize,
    owner: Tag,
}

impl Frame {
    /// A frame for the current scope, if its limits allow one. `None` if the machine has none left.
    pub fn new() -> Result<Option<Self>, Error> {
        let owner = LEDGER.try_charge(FRAME)?;
        let frame = take(1).map(|index| Self { index, owner });
        if frame.is_none() {
            LEDGER.credit(owner, FRAME);
        }
        Ok(frame)
    }
}

impl Drop for Frame {
    fn drop(&mut self) {
        TAKEN.with(|taken| taken[self.index] = false);
        LEDGER.credit(self.owner, FRAME);
    }
}
