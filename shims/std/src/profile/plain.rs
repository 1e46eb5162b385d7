//! Symbols on other systems, where libraries are taken to stay loaded.

use std::ptr;

use super::budget::Budget;
use super::symbols::{Call, Module};

/// `backtrace` parses whole files of debug information, and cannot be held to a budget.
const ROOM_FOR_SYMBOLS: usize = 32 << 20;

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

/// The calls at each of the addresses in the module's file, innermost first.
pub fn calls(module: &Module, addresses: &[usize], budget: &mut Budget) -> Vec<Vec<Call>> {
    let mut all: Vec<Vec<Call>> = vec![Vec::new(); addresses.len()];
    if budget.left() < ROOM_FOR_SYMBOLS {
        return all;
    }
    for (address, calls) in addresses.iter().zip(&mut all) {
        // It takes a return address, and steps back into the call instruction itself.
        let address = ptr::without_provenance_mut(address.wrapping_add(module.bias) + 1);
        backtrace::resolve(address, |symbol| {
            let function = symbol.name().and_then(|name| budget.name(&format!("{name:#}")));
            let file = symbol.filename().and_then(|file| budget.name(&file.to_string_lossy()));
            let line: u32 = symbol.lineno().unwrap_or(0);
            calls.extend(function.map(|function| Call { function, file, line }));
        });
    }
    // The parsed debug information may be larger than the heap that it describes.
    backtrace::clear_symbol_cache();
    all
}
