//! A tracker for each process, and the raw charges for its frames.

use core::cell::UnsafeCell;
use core::mem::ManuallyDrop;

use heapledger_core::Tag;

use crate::port::{LEDGER, Scope, Tracker};

const PIDS: usize = 32_768;
/// In place of an id or a tag.
const NONE: u32 = u32::MAX;

/// The scope of a task that is not running. A kernel would keep it in `task_struct`.
struct Parked(UnsafeCell<Option<Scope>>);

// SAFETY: only the fork and the switches of its own task use one, and the scheduler orders those.
unsafe impl Sync for Parked {}

static SCOPES: [Parked; PIDS] = [const { Parked(UnsafeCell::new(None)) }; PIDS];

/// # Safety
/// The task is being forked or switched by the caller.
unsafe fn replace_scope(pid: usize, scope: Option<Scope>) -> Option<Scope> {
    // Every CPU's idle task has the pid 0.
    let parked: &Parked = SCOPES.get(pid).filter(|_| pid != 0)?;
    // SAFETY: nothing else uses this task's scope meanwhile.
    unsafe { parked.0.get().replace(scope) }
}

/// # Safety
/// `id` came from [`hl_group`], or is the root's.
pub unsafe fn group(id: u32) -> ManuallyDrop<Tracker> {
    // SAFETY: groups are never released, and this handle is not dropped.
    ManuallyDrop::new(unsafe { Tracker::from_raw(&LEDGER, id) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hl_group(parent: u32, limit: usize) -> u32 {
    // SAFETY: the caller names a group.
    unsafe { group(parent) }.child("group").limit(limit).build().map_or(NONE, Tracker::into_raw)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hl_fork(pid: usize, group_id: u32, limit: usize) -> u32 {
    // SAFETY: the caller names a group.
    let group: &Tracker = &*unsafe { group(group_id) };
    let own = group.child("process").limit(limit).query().build();
    let id: u32 = own.as_ref().map_or(NONE, Tracker::id);
    let tracker: Tracker = own.unwrap_or_else(|_| group.clone());
    // SAFETY: the caller is forking this task.
    unsafe { replace_scope(pid, Some(tracker.into())) };
    id
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hl_switch(from: usize, has_exited: bool, to: usize) {
    // SAFETY: the caller is switching between these tasks.
    unsafe {
        let next: Scope = replace_scope(to, None).unwrap_or_else(|| LEDGER.root().into());
        replace_scope(from, Some(LEDGER.swap_scope(next)).filter(|_| !has_exited));
    }
}

#[unsafe(no_mangle)]
extern "C" fn hl_charge(bytes: usize) -> u32 {
    LEDGER.charge(bytes).map_or(NONE, u32::from)
}

#[unsafe(no_mangle)]
extern "C" fn hl_credit(owner: u32, bytes: usize) {
    LEDGER.credit(Tag::from(owner), bytes);
}

#[unsafe(no_mangle)]
extern "C" fn hl_hand_to_parent(owner: u32, bytes: usize) -> u32 {
    LEDGER.hand_to_parent(Tag::from(owner), bytes).into()
}

#[unsafe(no_mangle)]
extern "C" fn hl_checkpoint() -> bool {
    LEDGER.checkpoint().is_ok()
}
