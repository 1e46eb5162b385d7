//! Where a global allocator keeps a block's owner, and so which size class a request gets.
//!
//! | The block | Its owner is in |
//! |---|---|
//! | Comes from a backend with an [`OwnerStore`] | That store |
//! | Is large, in a ledger with [`LargeOwners`] | The ledger's store, since a tag would push a power of two into the next class |
//! | Is any other | A *tag*: the last bytes of its size class, where a `free` that has only the pointer can find them too |

use core::alloc::Layout;
use core::ptr;

use super::{Tracked, bytes, size_class, small_class};
use crate::ledger::base::hint::opaque;
use crate::ledger::form::{NOBODY, ROOT, SMALL_BELOW};
use crate::ledger::port::{Backend, OwnerStore, Platform};
use crate::ledger::seam::{LargeOwners, Seam};
use crate::ledger::tracker::Ledger;

/// The owner of a block that is charged to no tracker. It matches no lease, so the fast path need not
/// test for it.
pub const UNCOUNTED: u32 = NOBODY - 1;

/// A tracker's id, and in the top bit a *mark* that the seam has asked for. A marked owner matches no
/// lease, so that block's free takes the slow path and no other free has to look.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Owner(pub u32);

impl Owner {
    const MARK: u32 = 1 << 31;

    #[inline(always)]
    pub fn new(id: u32, is_marked: bool) -> Self {
        Self(id | if is_marked { Self::MARK } else { 0 })
    }

    #[inline(always)]
    pub fn id(self) -> u32 {
        self.0 & !Self::MARK
    }

    #[inline(always)]
    pub fn is_marked(self) -> bool {
        self.0 & Self::MARK != 0
    }
}

/// A ledger that tags every block.
impl LargeOwners for () {
    const LEAST_BLOCK: usize = usize::MAX;

    fn mapped_bytes(&self) -> usize {
        0
    }
}

impl OwnerStore for () {
    unsafe fn set_owner(&self, _: *mut u8, _: Layout, _: u32) -> bool {
        false
    }

    unsafe fn owner(&self, _: *mut u8, _: Layout) -> u32 {
        ROOT
    }
}

impl<B: Backend, P: Platform, S: Seam, const TAGGED: bool> Tracked<'_, B, Ledger<P, S>, TAGGED> {
    /// The width of a tag, or 0 if no block has one. It is a constant once it is inlined.
    #[inline(always)]
    pub(crate) fn tag_bytes(&self) -> usize {
        if TAGGED && self.backend.owners().is_none() { S::TAG_BYTES } else { 0 }
    }

    /// The least size of a block whose owner is in the ledger's store.
    #[inline(always)]
    fn least_large(&self) -> usize {
        const { assert!(SMALL_BELOW <= S::LargeOwners::LEAST_BLOCK, "the fast path writes a tag") };
        if self.tag_bytes() > 0 { S::LargeOwners::LEAST_BLOCK } else { usize::MAX }
    }

    #[inline(always)]
    pub(crate) fn is_large(&self, class: Layout) -> bool {
        self.least_large() != usize::MAX && class.size() >= self.least_large()
    }

    /// Whether every owner that this allocator keeps has all its bits.
    #[inline(always)]
    pub(super) fn keeps_all_bits(&self) -> bool {
        fn of<O: OwnerStore>(_: &O) -> bool {
            O::KEEPS_ALL_BITS
        }
        TAGGED && self.backend.owners().map_or(S::TAG_BYTES == size_of::<Owner>(), of)
    }

    /// The size class of a request, tag included.
    #[inline(always)]
    pub(crate) fn class(&self, size: usize, align: usize) -> Option<Layout> {
        if size < self.least_large() {
            let class: Layout =
                size_class(&self.backend, size.checked_add(self.tag_bytes())?, align)?;
            if !self.is_large(class) {
                return Some(class);
            }
        }
        size_class(&self.backend, size.max(self.least_large()), align)
    }

    /// The class of a request with the alignment of `layout`.
    #[inline(always)]
    pub(super) fn class_like(&self, layout: Layout, size: usize) -> Option<Layout> {
        // SAFETY: every layout's alignment is a power of two.
        unsafe { core::hint::assert_unchecked(layout.align().is_power_of_two()) };
        self.class(size, layout.align())
    }

    /// [`Self::class`] without its checks, which the compiler would keep.
    ///
    /// # Safety
    /// A block of this allocator was allocated with `layout`.
    #[inline(always)]
    pub(super) unsafe fn class_of_live(&self, layout: Layout) -> Layout {
        // SAFETY: the layout had a class then, and a backend's answers never change.
        unsafe {
            let sized = |size: usize| Layout::from_size_align_unchecked(size, layout.align());
            let class =
                |size: usize| sized(self.backend.usable_size(sized(size)).unwrap_unchecked());
            if self.least_large() == usize::MAX || layout.size() < self.least_large() {
                let tagged: Layout = class(layout.size() + self.tag_bytes());
                if !self.is_large(tagged) {
                    return tagged;
                }
            }
            let large: Layout = class(layout.size().max(self.least_large()));
            core::hint::assert_unchecked(self.is_large(large));
            large
        }
    }

    /// The class of a request with the alignment of `layout`, if the fast path may serve the request.
    /// `size` is at most `isize::MAX`.
    #[inline(always)]
    pub(crate) fn fast_class(&self, layout: Layout, size: usize) -> Option<Layout> {
        Ledger::<P, S>::HAS_LEASES
            .then(|| small_class(&self.backend, size + self.tag_bytes(), layout))?
    }

    /// # Safety
    /// `block` came from [`whole_block`], for a live block of this allocator and class.
    #[inline(always)]
    pub(crate) unsafe fn read_owner(&self, block: *mut u8, class: Layout) -> Owner {
        let mut tag: [u8; 4] = [0; 4];
        // SAFETY: `write_owner` has stored the owner. A tag lies beyond what the user may touch.
        unsafe {
            if let Some(store) = self.backend.owners().filter(|_| TAGGED) {
                return Owner(store.owner(block, class));
            }
            if self.is_large(class) {
                return Owner(self.ledger.large_owners.owner(block, class));
            }
            let place: *mut u8 = block.add(class.size() - self.tag_bytes());
            place.copy_to_nonoverlapping(tag.as_mut_ptr(), self.tag_bytes());
        }
        Owner(u32::from_le_bytes(tag))
    }

    /// # Safety
    /// `block` is the backend's pointer to a live block of this class.
    #[inline(always)]
    pub(crate) unsafe fn write_owner(&self, block: *mut u8, class: Layout, owner: Owner) {
        block.expose_provenance(); // See `whole_block`.
        // SAFETY: the contracts are the same, and a class has room for a tag after the request's bytes.
        let is_stored: bool = unsafe {
            if let Some(store) = self.backend.owners().filter(|_| TAGGED) {
                store.set_owner(block, class, owner.0)
            } else if self.is_large(class) {
                self.ledger.large_owners.set_owner(block, class, owner.0)
            } else {
                // Through the backend's own pointer, the optimiser may take a write that comes just
                // before a free for a dead store.
                let place: *mut u8 = whole_block(block).add(class.size() - self.tag_bytes());
                place.copy_from_nonoverlapping(owner.0.to_le_bytes().as_ptr(), self.tag_bytes());
                true
            }
        };
        if !is_stored {
            // SAFETY: the block is live, and the store has been asked to keep its owner.
            self.disown(owner.id(), bytes::<B>(class), unsafe { self.read_owner(block, class) });
        }
    }

    /// A block whose owner could not be stored `reads_as` the root's, or as uncounted. This credits the
    /// trackers that the block's free will not.
    #[cold]
    fn disown(&self, owner: u32, bytes: isize, reads_as: Owner) {
        match reads_as.0 {
            UNCOUNTED => self.ledger.uncharge(owner, bytes),
            _ => self.ledger.uncharge_beneath(ROOT, owner, bytes),
        }
    }
}

/// The backend's pointer to a block, given the user's.
///
/// To the compiler, the user's pointer reaches only the bytes that were asked for, and a tag beyond
/// them is memory that nobody wrote. So the backend's provenance is exposed when a block is made,
/// and taken up again here through an address whose origin the optimiser cannot see.
#[inline(always)]
pub fn whole_block(block: *mut u8) -> *mut u8 {
    ptr::with_exposed_provenance_mut(opaque(block.addr()))
}
