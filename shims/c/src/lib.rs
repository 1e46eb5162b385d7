//! heapledger for C firmware on one core. `include/heapledger_firmware.h` documents each function,
//! and states what its caller must keep to.
//!
//! Every function uses the ledger only under the port's lock. So the core needs no lock of its own,
//! and no task is deleted in the middle of a call.

#![no_std]

mod heap;
mod port;
mod rows;
mod tasks;
mod trackers;

use heapledger_core::{Fixed, Ledger, Owners};

use crate::port::Port;

include!(concat!(env!("OUT_DIR"), "/sizes.rs"));

type Storage = Fixed<TRACKERS, Owners<{ TRACKERS + DROPPED }>, Port>;
type Tracker = heapledger_core::Tracker<'static, Port, Storage>;
type Scope = heapledger_core::Scope<'static, Port, Storage>;

static LEDGER: Ledger<Port, Storage> = Ledger::new();

/// `heapledger_status`. Both a short and a full-width C enum can take it from a register.
#[repr(u32)]
enum Status {
    Ok = 0,
    NullArgument = 1,
    BadName = 2,
    TooDeep = 3,
    TableFull = 4,
    OverLimit = 5,
    Cancelled = 6,
}
