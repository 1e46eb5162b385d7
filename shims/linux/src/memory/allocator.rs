//! Memory that the allocator keeps after the program has freed it.

/// The bytes that [`purge`] is known to give back: jemalloc's unused dirty pages, with the feature
/// `jemalloc`. The C library has no such figure, so its share is known only after a purge.
pub fn purgeable() -> usize {
    #[cfg(feature = "jemalloc")]
    return jemalloc::purgeable().unwrap_or(0);
    #[cfg(not(feature = "jemalloc"))]
    0
}

/// Returns the free pages of jemalloc and of glibc's allocator to the kernel.
pub fn purge() {
    #[cfg(feature = "jemalloc")]
    jemalloc::purge();
    // SAFETY: the call has no precondition.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0)
    };
}

/// jemalloc's statistics and controls. In their names, arena 4096 stands for all arenas.
#[cfg(feature = "jemalloc")]
pub mod jemalloc {
    use std::ffi::CStr;
    use std::ptr::null_mut;

    use tikv_jemalloc_sys::mallctl;

    /// Brings the statistics up to date. They are a copy.
    pub fn refresh() {
        let mut epoch = 1u64;
        let (name, new) = (c"epoch".as_ptr(), (&raw mut epoch).cast());
        // SAFETY: the epoch is a `u64`.
        unsafe { mallctl(name, null_mut(), null_mut(), new, size_of::<u64>()) };
    }

    /// The bytes of the unused dirty pages.
    pub fn purgeable() -> Option<usize> {
        refresh();
        // Muzzy pages are left out, since the reader counts those as lazily freed.
        // SAFETY: both are sizes.
        unsafe { size(c"stats.arenas.4096.pdirty")?.checked_mul(size(c"arenas.page")?) }
    }

    /// Returns the unused pages to the kernel.
    pub fn purge() {
        // SAFETY: this control takes and gives no value.
        unsafe { mallctl(c"arena.4096.purge".as_ptr(), null_mut(), null_mut(), null_mut(), 0) };
    }

    /// Reads a statistic.
    ///
    /// # Safety
    /// The name is that of a `size_t` which can be read at any time.
    pub unsafe fn size(name: &CStr) -> Option<usize> {
        let (mut value, mut len) = (0usize, size_of::<usize>());
        // SAFETY: jemalloc writes at most `len` bytes.
        let code =
            unsafe { mallctl(name.as_ptr(), (&raw mut value).cast(), &mut len, null_mut(), 0) };
        (code == 0).then_some(value)
    }
}
