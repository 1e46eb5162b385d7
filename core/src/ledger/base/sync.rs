//! Every atomic, lock and shared cell of the core, so that `--cfg loom` checks the shipped code.
//!
//! `Relaxed` is the rule in this crate. A relaxed value is either written under a lock that its
//! deciding readers take too, or publishes nothing else. Any stronger ordering names its partner.

pub use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
#[cfg(not(loom))]
pub use core::sync::atomic::{
    AtomicBool, AtomicIsize, AtomicU8, AtomicU16, AtomicU32, AtomicUsize as AtomicWord, fence,
};

#[cfg(loom)]
pub use loom::sync::atomic::{
    AtomicBool, AtomicIsize, AtomicIsize as AtomicSum, AtomicPtr, AtomicU8, AtomicU16, AtomicU32,
    AtomicU32 as AtomicIndex, AtomicU64, AtomicUsize, AtomicUsize as AtomicWord, fence,
};
// Only these types have read-modify-write operations. On a target without compare-and-swap, each
// access to one is a critical section, so a value that is only loaded and stored uses a type above.
#[cfg(not(loom))]
pub use portable_atomic::{
    AtomicIsize as AtomicSum, AtomicPtr, AtomicU32 as AtomicIndex, AtomicU64, AtomicUsize,
};

/// Keeps the compiler from moving a memory access across this point. It orders no two threads.
#[inline(always)]
pub fn compiler_fence() {
    core::sync::atomic::compiler_fence(SeqCst);
}

/// Reads an atomic as plain memory, which x86 can do within the instruction that uses the value.
///
/// # Safety
/// No other thread writes it meanwhile.
#[inline(always)]
pub unsafe fn load_own(atomic: &AtomicIsize) -> isize {
    #[cfg(loom)]
    return atomic.load(Relaxed);
    // SAFETY: reads do not race with reads, and the caller rules out writes.
    #[cfg(not(loom))]
    return unsafe { atomic.as_ptr().read() };
}

/// The state in which a value starts: all zero bits, so that a ledger in a `static` takes no room
/// in the image. It is a constant, except under loom, whose atomics cannot be.
pub trait Empty: Sized {
    #[cfg(not(loom))]
    const EMPTY: Self;
    #[cfg(loom)]
    fn empty() -> Self;
}

/// The [`Empty`] value of the type that the context expects.
#[cfg(not(loom))]
macro_rules! empty {
    () => {
        $crate::ledger::base::sync::Empty::EMPTY
    };
}
#[cfg(loom)]
macro_rules! empty {
    () => {
        $crate::ledger::base::sync::Empty::empty()
    };
}

/// Implements [`Empty`] by an expression, or field by field.
macro_rules! impl_empty {
    ([$($generics:tt)*] $type:ty = $value:expr) => {
        impl<$($generics)*> $crate::ledger::base::sync::Empty for $type {
            #[cfg(not(loom))]
            const EMPTY: Self = $value;
            #[cfg(loom)]
            fn empty() -> Self {
                $value
            }
        }
    };
    ([$($generics:tt)*] $type:ty { $($field:ident),* $(,)? }) => {
        $crate::ledger::base::sync::impl_empty!(
            [$($generics)*] $type = Self { $($field: $crate::ledger::base::sync::empty!()),* }
        );
    };
}
pub(crate) use {empty, impl_empty};

impl_empty!([]() = ());
impl_empty!([] bool = false);
impl_empty!([] u8 = 0);
impl_empty!([] u16 = 0);
impl_empty!([] u32 = 0);
impl_empty!([] u64 = 0);
impl_empty!([] isize = 0);
impl_empty!([] usize = 0);
impl_empty!([T] Option<T> = None);
impl_empty!([T] core::marker::PhantomData<T> = Self);
impl_empty!([] AtomicBool = Self::new(false));
impl_empty!([] AtomicU8 = Self::new(0));
impl_empty!([] AtomicU64 = Self::new(0));
impl_empty!([] AtomicU16 = Self::new(0));
impl_empty!([] AtomicU32 = Self::new(0));
impl_empty!([] AtomicIsize = Self::new(0));
impl_empty!([] AtomicUsize = Self::new(0));
#[cfg(not(loom))]
impl_empty!([] AtomicIndex = Self::new(0));
#[cfg(not(loom))]
impl_empty!([] AtomicSum = Self::new(0));
#[cfg(not(loom))]
impl_empty!([] AtomicWord = Self::new(0));
impl_empty!([T] AtomicPtr<T> = Self::new(core::ptr::null_mut()));
#[cfg(not(loom))]
impl_empty!([T: Empty, const N: usize] [T; N] = [const { T::EMPTY }; N]);
#[cfg(loom)]
impl_empty!([T: Empty, const N: usize] [T; N] = core::array::from_fn(|_| T::empty()));

/// Gives a value cache lines of its own. Current x86-64 and aarch64 parts fetch them in pairs.
#[repr(align(128))]
pub struct CacheLine;
impl_empty!([] CacheLine = Self);

#[cfg(not(loom))]
type Mutex<T> = spin::mutex::SpinMutex<T>;
#[cfg(not(loom))]
pub type Guard<'a, T> = spin::mutex::SpinMutexGuard<'a, T>;
#[cfg(loom)]
type Mutex<T> = loom::sync::Mutex<T>;
#[cfg(loom)]
pub type Guard<'a, T> = loom::sync::MutexGuard<'a, T>;

/// A test-and-set lock. It is unfair on purpose: a queue would wait behind preempted threads.
pub struct Lock<T>(Mutex<T>);
impl_empty!([T: Empty] Lock<T> = Self(Mutex::new(empty!())));

#[cfg(not(loom))]
impl<T> Lock<T> {
    /// Takes the lock, and calls `relax` with the number of failed attempts while it waits.
    #[inline]
    pub fn lock(&self, relax: impl Fn(u32)) -> Guard<'_, T> {
        self.0.try_lock().unwrap_or_else(|| self.wait(relax))
    }

    #[inline]
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        self.0.try_lock()
    }

    #[cold]
    fn wait(&self, relax: impl Fn(u32)) -> Guard<'_, T> {
        let mut attempts: u32 = 0;
        loop {
            relax(attempts);
            attempts = attempts.saturating_add(1);
            if !self.0.is_locked()
                && let Some(guard) = self.0.try_lock()
            {
                return guard;
            }
        }
    }

    /// # Safety
    /// Whoever holds the lock never runs again, and has left the value whole.
    pub unsafe fn unlock_if_locked(&self) {
        if self.0.is_locked() {
            // SAFETY: no guard is left to reach the value.
            unsafe { self.0.force_unlock() }
        }
    }

    /// The value, without writing the lock.
    ///
    /// # Safety
    /// Nobody holds or takes the lock while the reference lives.
    pub unsafe fn peek(&self) -> &T {
        // SAFETY: the caller rules out writers.
        unsafe { &*self.0.as_mut_ptr() }
    }
}

#[cfg(loom)]
impl<T> Lock<T> {
    pub fn lock(&self, _relax: impl Fn(u32)) -> Guard<'_, T> {
        self.0.lock().expect("the core never unwinds under a lock")
    }

    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        self.0.try_lock().ok()
    }
}

#[cfg(not(loom))]
use core::cell::UnsafeCell;
#[cfg(loom)]
use loom::cell::UnsafeCell;

/// A cell that a lock elsewhere protects. Each use says which.
pub struct Shared<T>(UnsafeCell<T>);
impl_empty!([T: Empty] Shared<T> = Self(UnsafeCell::new(empty!())));

// SAFETY: both accessors are unsafe, and make their callers rule out races.
unsafe impl<T: Send + Sync> Sync for Shared<T> {}

impl<T> Shared<T> {
    /// # Safety
    /// Nothing calls [`Self::replace`] while the reference lives.
    pub unsafe fn get(&self) -> &T {
        #[cfg(not(loom))]
        let value = self.0.get();
        #[cfg(loom)]
        let value = self.0.with(|value| value);
        // SAFETY: the caller rules out writers.
        unsafe { &*value }
    }

    /// # Safety
    /// Nothing else reads or writes the value meanwhile.
    pub unsafe fn replace(&self, new: T) -> T {
        #[cfg(not(loom))]
        let value = self.0.get();
        #[cfg(loom)]
        let value = self.0.with_mut(|value| value);
        // SAFETY: the caller has exclusive access.
        unsafe { value.replace(new) }
    }
}
