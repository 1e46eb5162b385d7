//! heapledger for C firmware on one core. `include/heapledger_firmware.h` documents each function,
//! and states what its caller must keep to.
//!
//! The port's lock is the ledger's only lock, and no task is deleted while it holds that lock. A call
//! that visits many blocks or trackers lets go of the lock between them, so its task may be deleted
//! there. [`walk`], [`rows`] and [`stops`] each say why nothing is lost then.
//!
//! [`heap`], [`trackers`], [`tasks`] and [`leftovers`] are what budgets need. The linker drops each
//! other module that a program does not call.

#![no_std]

mod blocks;
mod charges;
mod heap;
mod leftovers;
mod minimums;
mod origins;
mod port;
mod print;
mod resize;
mod rows;
mod stops;
mod tasks;
mod trackers;
mod walk;

use heapledger_core::{Fixed, Ledger};

use crate::port::Port;

include!(concat!(env!("OUT_DIR"), "/sizes.rs"));

type Storage = Fixed<SLOTS, (), Port>;
type Tracker = heapledger_core::Tracker<'static, Port, Storage>;
/// The ledger under the port's lock. Whoever has one holds that lock.
type Locked<'l> = heapledger_core::Exclusive<'l, Port, SLOTS, Port>;

static LEDGER: Ledger<Port, Storage> = Ledger::new();

/// `heapledger_status`. Both a short and a full-width C enum can take it from a register.
#[derive(Clone, Copy)]
#[repr(u32)]
enum Status {
    Ok = 0,
    NullArgument = 1,
    BadName = 2,
    TooDeep = 3,
    TableFull = 4,
    OverLimit = 5,
    Cancelled = 6,
    HeapFull = 7,
    InUse = 8,
    NoLimit = 9,
    NoWalk = 10,
}

impl From<Option<Result<(), Status>>> for Status {
    /// The outcome of a call, which is `None` if an argument was null.
    fn from(outcome: Option<Result<(), Status>>) -> Self {
        outcome.map_or(Self::NullArgument, |result| result.err().unwrap_or(Self::Ok))
    }
}
