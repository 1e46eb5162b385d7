/// What `weaken` appends to the core's `sync`. This is false for the line or the lock that `WEAKEN` names.
pub fn is_kept(place: &str) -> bool {
    extern crate std;
    static WEAKENED: std::sync::OnceLock<std::string::String> = std::sync::OnceLock::new();
    WEAKENED.get_or_init(|| std::env::var("WEAKEN").unwrap_or_default()) != place
}

/// A lock that does nothing unless it is kept. It goes by the name of the type that it guards.
#[cfg(loom)]
#[allow(dead_code)]
mod optional {
    use loom::cell::UnsafeCell;

    pub struct Mutex<T>(loom::sync::Mutex<()>, UnsafeCell<T>);
    pub struct MutexGuard<'a, T>(Option<loom::sync::MutexGuard<'a, ()>>, &'a UnsafeCell<T>);

    unsafe impl<T: Send> Sync for Mutex<T> {}

    impl<T> Mutex<T> {
        pub fn new(value: T) -> Self {
            Self(Default::default(), UnsafeCell::new(value))
        }

        fn is_removed() -> bool {
            let path: &str = core::any::type_name::<T>().split('<').next().unwrap();
            !super::is_kept(path.rsplit("::").next().unwrap())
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
