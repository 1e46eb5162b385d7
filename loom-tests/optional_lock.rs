/// What `weaken` appends to the core's `sync`: a lock that does nothing if it guards the type that
/// `WITHOUT_LOCK` names.
#[cfg(loom)]
#[allow(dead_code)]
mod optional {
    extern crate std;

    use loom::cell::UnsafeCell;

    pub struct Mutex<T>(loom::sync::Mutex<()>, UnsafeCell<T>);
    pub struct MutexGuard<'a, T>(Option<loom::sync::MutexGuard<'a, ()>>, &'a UnsafeCell<T>);

    unsafe impl<T: Send> Sync for Mutex<T> {}

    impl<T> Mutex<T> {
        pub fn new(value: T) -> Self {
            Self(Default::default(), UnsafeCell::new(value))
        }

        fn is_removed() -> bool {
            let removed = std::env::var("WITHOUT_LOCK");
            removed.is_ok_and(|name| core::any::type_name::<T>().contains(&name))
        }

        pub fn lock(&self) -> Result<MutexGuard<'_, T>, ()> {
            Ok(MutexGuard((!Self::is_removed()).then(|| self.0.lock().unwrap()), &self.1))
        }

        pub fn try_lock(&self) -> Result<MutexGuard<'_, T>, ()> {
            let guard = (!Self::is_removed()).then(|| self.0.try_lock().map_err(drop));
            Ok(MutexGuard(guard.transpose()?, &self.1))
        }
    }

    impl<T> core::ops::Deref for MutexGuard<'_, T> {
        type Target = T;

        fn deref(&self) -> &T {
            self.1.with(|value| unsafe { &*value })
        }
    }

    impl<T> core::ops::DerefMut for MutexGuard<'_, T> {
        fn deref_mut(&mut self) -> &mut T {
            self.1.with_mut(|value| unsafe { &mut *value })
        }
    }
}
