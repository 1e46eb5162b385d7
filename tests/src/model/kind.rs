//! The kinds of storage that the model runs on.

use heapledger_core::{Batched, Builder, Fixed, Owners, Storage};

use crate::sim::{Sim, SimGrowing, SimTracker};

/// What the documentation says of a kind of storage.
pub trait Kind: Storage + Sized {
    const SLOTS: usize;
    /// How many trackers can own bytes, if dropped ones give up their slots.
    const OWNERS: Option<usize>;
    const TAG: usize;
    /// The least size of a block without a tag.
    const UNTAGGED_FROM: usize;
    const DEFERS: bool;

    fn child<'l>(
        parent: &SimTracker<'l, Self>,
        name: &'static str,
    ) -> Builder<'l, 'static, Sim, Self>;
}

macro_rules! kind {
    ($storage:ty, $slots:expr, $owners:expr, $tag:expr, $untagged_from:expr, $defers:expr) => {
        impl Kind for $storage {
            const SLOTS: usize = $slots;
            const OWNERS: Option<usize> = $owners;
            const TAG: usize = $tag;
            const UNTAGGED_FROM: usize = $untagged_from;
            const DEFERS: bool = $defers;

            fn child<'l>(
                parent: &SimTracker<'l, Self>,
                name: &'static str,
            ) -> Builder<'l, 'static, Sim, Self> {
                parent.child(name)
            }
        }
    };
}
kind!(SimGrowing, usize::MAX, Some(usize::MAX), 4, 4096, true);
kind!(Batched<8, 3, 2>, 8, None, 1, usize::MAX, true);
kind!(Batched<48, 3, 2>, 48, None, 1, usize::MAX, true);
kind!(Fixed<8>, 8, None, 1, usize::MAX, false);
kind!(Batched<5, 3, 2, Owners<12>>, 5, Some(12), 1, usize::MAX, true);
kind!(Fixed<4, Owners<8>>, 4, Some(8), 1, usize::MAX, false);
