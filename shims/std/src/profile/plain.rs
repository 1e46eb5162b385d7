//! Shared libraries on other systems, where they are taken to stay loaded.

use super::symbols::{Call, Module, calls_by_backtrace};

pub fn prepare() {}

#[derive(Default)]
pub struct Fingerprints {}

impl Fingerprints {
    /// # Safety
    /// It is safe here, and is declared as on Linux.
    pub unsafe fn at(&mut self, _address: usize) -> u32 {
        0
    }
}

#[derive(Default)]
pub struct Symbols {}

impl Symbols {
    /// The calls at an address in the module's file, innermost first.
    pub fn calls(&mut self, module: &Module, address: usize) -> Vec<Call> {
        calls_by_backtrace(module, address)
    }
}
