//! The `tracking-allocator` crate, with a counter for each thread's group and no tree.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use heapledger_contenders::{Run, workloads};
use tikv_jemallocator::Jemalloc;
use tracking_allocator::{
    AllocationGroupId, AllocationGroupToken, AllocationRegistry, AllocationTracker, Allocator,
};

#[global_allocator]
static HEAP: Allocator<Jemalloc> = Allocator::from_allocator(Jemalloc);

#[repr(align(128))]
struct Used(AtomicUsize);

struct Groups([Used; 64]);

impl Groups {
    fn used(&self, group: AllocationGroupId) -> &AtomicUsize {
        &self.0[group.as_usize().get() % self.0.len()].0
    }
}

impl AllocationTracker for Groups {
    fn allocated(&self, _: usize, _: usize, size: usize, group: AllocationGroupId) {
        self.used(group).fetch_add(size, Relaxed);
    }

    fn deallocated(
        &self,
        _: usize,
        _: usize,
        size: usize,
        owner: AllocationGroupId,
        _: AllocationGroupId,
    ) {
        self.used(owner).fetch_sub(size, Relaxed);
    }
}

fn main() {
    AllocationRegistry::set_global_tracker(Groups([const { Used(AtomicUsize::new(0)) }; 64]))
        .unwrap();
    AllocationRegistry::enable_tracking();
    let in_group = |work: &mut dyn FnMut()| {
        let mut group = AllocationGroupToken::register().unwrap();
        let _entered = group.enter();
        work();
    };
    println!("{}", workloads::measure(&Run::from_arguments(), &in_group));
}
