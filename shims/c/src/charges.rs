//! Admitting, charging and crediting bytes. Every change to a tracker's usage passes through here.

use heapledger_core::Tag;

use crate::heap::report_failure;
use crate::trackers::Handle;
use crate::{Locked, Status, minimums};

/// Whether `bytes` more fit at the tracker `tag` and above. A refusal is counted.
#[inline(always)]
pub fn admit(ledger: &Locked<'_>, tag: Tag, bytes: usize) -> Result<(), Status> {
    let refuser = ledger.refuser(tag, bytes).or_else(|| minimums::refuser(ledger, tag, bytes));
    refuser
        .inspect(|refuser| ledger.count_refusal(*refuser))
        .map_or(Ok(()), |_| Err(Status::OverLimit))
}

#[inline(always)]
pub fn charge(ledger: &Locked<'_>, tag: Tag, bytes: usize) {
    ledger.charge(tag, bytes);
    minimums::update(ledger, tag);
}

#[inline(always)]
pub fn credit(ledger: &Locked<'_>, tag: Tag, bytes: usize) {
    ledger.credit(tag, bytes);
    minimums::update(ledger, tag);
}

/// The status of a call that charged `tracker`. A failure, with its size, goes to the hook first.
pub fn reporting(tracker: Handle, outcome: Option<Result<(), (Status, usize)>>) -> Status {
    if let (Some(tag), Some(Err((why, bytes)))) = (tracker.tag(), outcome) {
        report_failure(why, tag, bytes);
    }
    outcome.map(|result| result.map_err(|(why, _)| why)).into()
}

#[unsafe(no_mangle)]
extern "C" fn heapledger_charge(tracker: Handle, bytes: usize) -> Status {
    let charged = tracker.with(|ledger, tag| {
        admit(ledger, tag, bytes).map_err(|why| (why, bytes))?;
        // No heap vouches for this size, so it could overflow a tracker that has no limit.
        if ledger.used(Tag::default()).saturating_add(bytes) > usize::MAX / 4 {
            return Err((Status::OverLimit, bytes));
        }
        charge(ledger, tag, bytes);
        Ok(())
    });
    reporting(tracker, charged)
}

#[unsafe(no_mangle)]
extern "C" fn heapledger_credit(tracker: Handle, bytes: usize) {
    tracker.with(|ledger, tag| credit(ledger, tag, bytes));
}
