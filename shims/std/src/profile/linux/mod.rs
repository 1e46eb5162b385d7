//! Symbols on Linux, where libraries may be unloaded and replaced while a profile is recorded.

mod dwarf;
mod files;

use std::borrow::Cow;

use addr2line::demangle_auto;
use heapledger_linux::Loaded;
use object::{Object, ObjectSymbol, SymbolKind};

use self::dwarf::Place;
use self::files::Files;
use super::budget::Budget;
use super::symbols::{Call, Module};

pub fn prepare() {
    Loaded::prepare();
}

/// Finds fingerprints. It remembers the last, since a frame is mostly in its neighbour's library.
#[derive(Default)]
pub struct Fingerprints {
    last: Option<(Loaded, u32)>,
}

impl Fingerprints {
    /// The fingerprint of the library that has the code at `address`, or 0.
    ///
    /// # Safety
    /// That library cannot be unloaded meanwhile.
    pub unsafe fn at(&mut self, address: usize) -> u32 {
        let Some(library) = Loaded::at(address) else { return 0 };
        let known = self.last.filter(|(last, _)| *last == library);
        // SAFETY: it is still loaded.
        self.last.insert(known.unwrap_or_else(|| (library, unsafe { library.fingerprint() }))).1
    }
}

/// The calls at each of the sorted addresses in the module's file, innermost first.
pub fn calls(module: &Module, addresses: &[usize], budget: &mut Budget) -> Vec<Vec<Call>> {
    let files = Files::of(module);
    let mut symbols: Vec<Option<&str>> = vec![None; addresses.len()];
    for file in files.objects() {
        for symbol in file.dynamic_symbols().chain(file.symbols()) {
            let range = symbol.address()..symbol.address().saturating_add(symbol.size());
            for index in dwarf::within(addresses, range) {
                let name = symbol.name().ok().filter(|_| symbol.kind() == SymbolKind::Text);
                symbols[index] = symbols[index].or(name);
            }
        }
    }
    let mut places: Vec<Vec<Place>> = vec![Vec::new(); addresses.len()];
    dwarf::find(&files, addresses, &mut places, budget);
    let name_all = |(places, symbol)| named(places, symbol, budget).unwrap_or_default();
    places.into_iter().zip(symbols).map(name_all).collect()
}

/// Joins what the debug information and the symbol table say of one address.
fn named(mut places: Vec<Place>, symbol: Option<&str>, budget: &mut Budget) -> Option<Vec<Call>> {
    if places.is_empty() {
        places.push(Place::default());
    }
    if let Some(symbol) = symbol {
        // With line tables only, the debug information has bare names and the symbol a whole one.
        let (outermost, name) = (&mut places[0], demangle_auto(Cow::Borrowed(symbol), None));
        if outermost.function.is_none() || name != symbol {
            outermost.function = budget.name(&name);
        }
    }
    let call = |Place { function, is_async, file, line }| {
        let mut function = function?;
        // The body of an `async fn` is a closure in that function.
        if is_async && let Some((outer, _)) = function.rsplit_once("::{") {
            function = budget.name(outer)?;
        }
        Some(Call { function, file, line })
    };
    Some(places.into_iter().rev().filter_map(call).collect())
}
