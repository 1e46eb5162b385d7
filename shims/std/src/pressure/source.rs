//! Where readings come from.

use std::io;

use super::Reading;

/// Takes the monitor's readings. A closure that returns one is a source.
///
/// It is read on this crate's thread and also at checkpoints, by one thread at a time. So it should be
/// quick, and must take no lock that the program holds across a checkpoint.
pub trait Source: Send + 'static {
    /// Reads real memory.
    ///
    /// # Errors
    /// If a figure is not known. It must not be made up.
    fn read(&mut self) -> io::Result<Reading>;

    /// Gives free pages back to the system, after the monitor has had the global allocator's
    /// [backend](crate::Backend::purge) do so.
    fn purge(&mut self) {}
}

impl<F: FnMut() -> io::Result<Reading> + Send + 'static> Source for F {
    fn read(&mut self) -> io::Result<Reading> {
        self()
    }
}

#[cfg(target_os = "linux")]
impl Source for super::Reader {
    fn read(&mut self) -> io::Result<Reading> {
        let memory = Self::read(self)?;
        Ok(Reading {
            resident: memory.resident,
            // jemalloc also counts pages that were never touched.
            purgeable: heapledger_linux::memory::purgeable().min(memory.resident),
            physical: memory.physical,
            available: memory.available,
        })
    }

    fn purge(&mut self) {
        self.count_lazy_free();
    }
}
