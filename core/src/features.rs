//! The features' side of the [seam](crate::ledger::seam): each call goes on to the features that are built.
//!
//! To add a feature, give it a folder, its fields in the three structures here, and a line in each
//! call that it needs.

#![allow(unused_variables, reason = "which arguments are used depends on the features")]

use core::marker::PhantomData;
use core::task::Poll;

#[cfg(feature = "testing")]
use crate::conformance::faults;
#[cfg(feature = "intercept")]
use crate::intercept;
use crate::ledger::base::sync::{Empty, empty, impl_empty};
use crate::ledger::form::{Change, Refusal, State};
use crate::ledger::seam::{Block, Caller, Heard, Remedy, Review, Seam};
use crate::policy;
#[cfg(feature = "alloc")]
use crate::report::serial;
#[cfg(feature = "sample")]
use crate::sample;
use crate::{Error, Hooks, Ledger, Platform, Storage, Tracker};

/// Each feature's bit among a tracker's alerts.
#[allow(dead_code, reason = "which are used depends on the features")]
pub mod alerts {
    pub const OVERFLOW: u8 = 2;
    pub const FAULTS: u8 = 4;
}

/// What a builder collects for the features.
#[derive(Default)]
pub struct Settings {
    pub marks: policy::Marks,
    #[cfg(feature = "intercept")]
    pub may_overflow: bool,
}

/// What each tracker stores for the features.
pub struct TrackerState<S: Storage> {
    pub policy: policy::TrackerState<S>,
    #[cfg(feature = "intercept")]
    pub disk: S::Spare<intercept::Disk>,
    #[cfg(feature = "sample")]
    pub counts: S::Spare<sample::Counts>,
    #[cfg(feature = "alloc")]
    pub serial: S::Spare<serial::Serial>,
    #[cfg(feature = "testing")]
    pub faults: faults::Injector,
    storage: PhantomData<fn() -> S>,
}
impl_empty!([S: Storage] TrackerState<S> = Self {
    policy: empty!(),
    #[cfg(feature = "intercept")]
    disk: empty!(),
    #[cfg(feature = "sample")]
    counts: empty!(),
    #[cfg(feature = "alloc")]
    serial: empty!(),
    #[cfg(feature = "testing")]
    faults: empty!(),
    storage: PhantomData,
});

/// What a ledger stores for the features.
#[repr(C)]
pub struct LedgerState<S: Storage> {
    #[cfg(feature = "arbiter")]
    pub arbiter: S::Spare<policy::arbiter::LedgerState>,
    #[cfg(feature = "sample")]
    pub sampling: S::Spare<sample::Sampling>,
    #[cfg(feature = "alloc")]
    pub serials: S::Spare<serial::Serials>,
    storage: PhantomData<fn() -> S>,
}
impl_empty!([S: Storage] LedgerState<S> = Self {
    #[cfg(feature = "arbiter")]
    arbiter: empty!(),
    #[cfg(feature = "sample")]
    sampling: empty!(),
    #[cfg(feature = "alloc")]
    serials: empty!(),
    storage: PhantomData,
});

/// The first expression if the feature is built, and otherwise the second.
macro_rules! if_built {
    ($feature:literal, $with:expr, $without:expr) => {{
        #[cfg(feature = $feature)]
        let result = $with;
        #[cfg(not(feature = $feature))]
        let result = $without;
        result
    }};
}

impl<S: Storage> Seam for S {
    type Settings = Settings;
    type TrackerState = TrackerState<S>;
    type LedgerState = LedgerState<S>;
    type Patience = policy::Patience;

    const HEARS_OF_BLOCKS: bool = cfg!(feature = "sample") && <S::Spare<()>>::IS_PRESENT;
    const INTERCEPTS: bool = cfg!(feature = "intercept");

    fn overhead() -> usize {
        S::Hooks::overhead()
    }

    #[inline(always)]
    fn prepare(
        ledger: &LedgerState<S>,
        state: &TrackerState<S>,
        parent: &TrackerState<S>,
        settings: &Settings,
    ) {
        state.policy.reset(&settings.marks);
        #[cfg(feature = "intercept")]
        if let Some((own, above)) = state.disk.get().zip(parent.disk.get()) {
            own.reset(above, settings.may_overflow);
        }
        #[cfg(feature = "sample")]
        state.counts.get().map(sample::Counts::reset);
        #[cfg(feature = "alloc")]
        if let Some((own, serials)) = state.serial.get().zip(ledger.serials.get()) {
            own.take_next(serials);
        }
        #[cfg(feature = "testing")]
        state.faults.set(faults::Faults::Off);
    }

    #[inline(always)]
    fn built<P: Platform>(tracker: &Tracker<'_, P, S>) -> Result<(), Error> {
        if_built!("intercept", tracker.check_new_tracker(), Ok(()))
    }

    #[inline(always)]
    fn is_calm<P: Platform>(ledger: &Ledger<P, S>, id: u32) -> bool {
        policy::is_calm(ledger, id)
    }

    fn judge<P: Platform>(
        tracker: &Tracker<'_, P, S>,
        caller: Caller<'_>,
        patience: &mut Self::Patience,
    ) -> Poll<Result<(), Error>> {
        #[cfg(feature = "intercept")]
        tracker.check_overflow()?;
        policy::judge(tracker, caller, patience)
    }

    fn review_stop<P: Platform>(tracker: &Tracker<'_, P, S>) -> Review {
        policy::review_stop(tracker)
    }

    #[inline(always)]
    fn make_room<P: Platform>(tracker: &Tracker<'_, P, S>, bytes: usize) -> bool {
        if_built!("arbiter", tracker.make_room(bytes), false)
    }

    #[inline]
    fn last_wanted(_state: &Self::TrackerState) -> usize {
        #[cfg(feature = "intercept")]
        if let Some(disk) = _state.disk.get() {
            return disk.wanted();
        }
        0
    }

    #[inline(always)]
    fn veto<P: Platform>(ledger: &Ledger<P, S>, change: &Change) -> Option<Refusal> {
        if_built!("testing", faults::veto(ledger, change), None)
    }

    fn overrun<P: Platform>(
        ledger: &Ledger<P, S>,
        id: u32,
        refusal: Refusal,
        is_wrapped: bool,
    ) -> Remedy {
        if_built!("intercept", ledger.ask_port(id, refusal, is_wrapped), Remedy::Force)
    }

    #[inline(always)]
    fn allocated<P: Platform>(ledger: &Ledger<P, S>, block: &Block) -> Heard {
        if_built!("sample", ledger.note_allocated(block), Heard::default())
    }

    #[inline(always)]
    fn hears_frees<P: Platform>(ledger: &Ledger<P, S>) -> bool {
        if_built!("sample", ledger.sampler().is_some(), false)
    }

    #[inline(always)]
    fn freed<P: Platform>(ledger: &Ledger<P, S>, address: usize, size: usize, is_marked: bool) {
        #[cfg(feature = "sample")]
        ledger.note_freed(address, size, is_marked);
    }
}

/// A field that a kind of ledger either always has or never has, so that the test costs nothing.
pub trait Optional<T>: State {
    const IS_PRESENT: bool;

    fn get(&self) -> Option<&T>;
}

/// An [`Optional`] field that is there.
pub struct Present<T>(pub T);
impl_empty!([T: Empty] Present<T> = Self(empty!()));

impl<T: State> Optional<T> for Present<T> {
    const IS_PRESENT: bool = true;

    #[inline(always)]
    fn get(&self) -> Option<&T> {
        Some(&self.0)
    }
}

/// An [`Optional`] field that is not.
pub struct Absent;
impl_empty!([] Absent = Self);

impl<T> Optional<T> for Absent {
    const IS_PRESENT: bool = false;

    #[inline(always)]
    fn get(&self) -> Option<&T> {
        None
    }
}
