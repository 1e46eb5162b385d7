//! Trackers by number, for a kernel that keeps them in structures of its own.

use core::mem::ManuallyDrop;

use super::{Ledger, Storage, Tag, Tracker};
use crate::charging::Charging;
use crate::platform::Platform;
use crate::tree::{MAX_IDS, NodeRef, ROOT, countable};

impl<'l, P: Platform, S: Storage> Tracker<'l, P, S> {
    /// The number in this tracker's tags and its row, which [`Platform::notify_victim`] is told too.
    /// Once the tracker and its blocks are gone, a later one may get the same.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// The [`id`](Self::id), which then stands for this handle, as in a structure of C's.
    #[must_use = "the tracker is kept for ever unless `from_raw` is given the id"]
    pub fn into_raw(self) -> u32 {
        ManuallyDrop::new(self).id
    }

    /// The handle that [`into_raw`](Self::into_raw) gave up.
    ///
    /// # Safety
    /// A handle on the tracker `id` of `ledger` lasts for as long as the result is used. The result
    /// may be dropped only in place of one that `into_raw` gave up.
    pub unsafe fn from_raw(ledger: &'l Ledger<P, S>, id: u32) -> Self {
        Self { ledger, id }
    }
}

impl<P: Platform, S: Storage> Ledger<P, S> {
    /// If the tracker of a raw charge has been dropped, hands `bytes` of the charge to its nearest
    /// ancestor that has not. Returns the tag to keep for them in place of `tag`.
    ///
    /// No live tracker's usage changes. A dropped tracker's room in the table is free once it has no
    /// bytes, so a kernel calls this for the frames that exited processes have left behind.
    #[must_use = "the bytes must be credited under the new tag"]
    pub fn hand_to_parent(&self, tag: Tag, bytes: usize) -> Tag {
        let Some(bytes @ 1..) = countable(bytes) else { return tag };
        let (tree, owner) = (self.tree(), u32::from(tag).min(MAX_IDS as u32));
        let _deferred = self.defer_kills();
        // The handle keeps the ancestor from shrinking to a record while the bytes move.
        let ancestor: Tracker<'_, P, S> = self.locked(|_| {
            let mut path = tree.path(tree.known_owner(tree.heir_of(owner)));
            self.handle(path.find(|node| node.has_handles()).map_or(ROOT, NodeRef::id))
        });
        if ancestor.id != owner {
            let beneath: u32 = ancestor.node().depth + 1;
            self.with_context(|context| self.charging.uncharge(context, owner, bytes, beneath));
        }
        Tag::from(ancestor.id)
    }

    /// How many frees and credits were of more than their owner held, and so were left out.
    /// Anything but 0 means a damaged tag, a double free, or a credit of what was never charged.
    pub fn impossible_credits(&self) -> usize {
        self.tree().impossible_credits()
    }
}
