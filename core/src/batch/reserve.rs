//! Deciding a refusable charge exactly (promise 3).
//!
//! Each tracker on the path answers in the first of these ways that it can:
//!
//! | The charge | Answer | Cost |
//! |---|---|---|
//! | Fits the lease, and `held` is within the limit | Yes | The batch's lock |
//! | Fits above `held` | Yes | The node's lock |
//! | Does not fit above `used - free_windows` | No | The node's lock |
//! | Lies in between | [Recall](super::recall), and ask again | Every batch's lock, in turn |
//!
//! A forced charge asks nobody, and may take `held` past the limit. The node is then overdrawn, and
//! the first row no longer applies.

use super::locked::LockedBatch;
use super::recall::Doubt;
use super::{BatchTables, Batching, OwnBatch};
use crate::platform::Platform;
use crate::tree::{Change, Fit, NodeRef, Refusal};

/// What is done with a request that fits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Grant {
    Reserve,
    Charge,
}

/// The answer to a request, unless only a recall can give one.
type Decision = Result<Result<(), Refusal>, Doubt>;

impl<P: Platform, S: BatchTables> Batching<P, S> {
    /// Grants `change` at every tracker on its path, or at none.
    #[inline(never)]
    pub(super) fn grant(
        &self,
        own: Option<OwnBatch<'_>>,
        change: Change,
        grant: Grant,
    ) -> Result<(), Refusal> {
        if let Some(own) = own {
            let mut batch = LockedBatch::lock(self, own);
            batch.note_use(self.tree.node(change.id), true);
            let decision = self.decide(self.tree.steps(change), Some(&mut batch), 0, grant);
            drop(batch.finish());
            if let Ok(outcome) = decision {
                return outcome;
            }
        }
        self.recall_until_stable(change.id, |recalled_depths| {
            self.decide(self.tree.steps(change), None, recalled_depths, Grant::Reserve)
        })?;
        // The charge goes through the batch, behind what that has deferred (promise 6).
        if grant == Grant::Charge {
            self.commit_slowly(own, &change, true);
        }
        Ok(())
    }

    /// Asks each tracker on the way up, and takes the room on the way back down. A node that no
    /// lease answers for stays locked in between, so a rival never sees room taken by a request
    /// that is then refused.
    ///
    /// `recalled_depths` has a bit for each depth at which `held` stands for the truth.
    fn decide<'b>(
        &'b self,
        mut steps: impl Iterator<Item = (NodeRef<'b, S>, isize)>,
        mut batch: Option<&mut LockedBatch<'b, P, S>>,
        recalled_depths: u32,
        grant: Grant,
    ) -> Decision {
        let Some((node, bytes)) = steps.next() else { return Ok(Ok(())) };
        let proof = batch.as_deref_mut().map(|batch| batch.prove_fit(node, bytes));
        let locked = proof.unwrap_or_else(|| Err(self.tree.lock(node))).err();
        let Some(mut locked) = locked else {
            let outcome = self.decide(steps, batch.as_deref_mut(), recalled_depths, grant)?;
            match (batch.filter(|_| outcome.is_ok()), grant) {
                (Some(batch), Grant::Reserve) => batch.reserve_from_window(node, bytes),
                (Some(batch), Grant::Charge) => batch.defer(node, bytes),
                (None, _) => {}
            }
            return Ok(outcome);
        };
        let outcome = match locked.fit(bytes, node.bound(), recalled_depths >> node.depth & 1 != 0)
        {
            Fit::Yes => self.decide(steps, batch, recalled_depths, grant)?,
            Fit::No(used) => Err(locked.refuse(bytes, used)),
            Fit::Unknown => return Err(Doubt::about(&locked)),
        };
        Ok(outcome.map(|()| match grant {
            Grant::Reserve => locked.add_held(bytes),
            Grant::Charge => locked.add_directly(bytes, bytes),
        }))
    }
}
