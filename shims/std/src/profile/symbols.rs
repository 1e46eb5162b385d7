//! Turning recorded addresses into names. It runs outside the allocator.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::ptr;
use std::sync::Arc;

use findshlibs::{Segment, SharedLibrary, TargetSharedLibrary};

use super::libraries::{Fingerprints, Symbols};
use super::stack::Return;
use super::table::Table;
use super::{Profile, Stack};

/// The executable, or a shared library.
#[derive(Debug)]
pub struct Module {
    pub path: PathBuf,
    pub build_id: String,
    pub is_executable: bool,
    /// What loading added to the addresses in the file.
    pub bias: usize,
    pub fingerprint: u32,
    code: Vec<Range<usize>>,
}

/// One return address.
#[derive(Debug)]
pub struct Frame {
    pub module: Option<Arc<Module>>,
    /// An address in the call instruction, as the module's file has it.
    pub address: usize,
    /// The functions that were inlined there, innermost first, and then the one that has the frame.
    pub calls: Vec<Call>,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub function: String,
    pub file: String,
    pub line: u32,
}

pub fn profile_of(table: &Table) -> Profile {
    let interval = table.interval();
    let mut sums: BTreeMap<(String, Vec<Return>), (usize, f64)> = BTreeMap::new();
    table.for_each(|record| {
        let Some(weight) = record.sample.weight_at(interval) else { return };
        let key = (record.sample.tracker.to_string(), record.stack.frames().collect());
        let (bytes, blocks) = sums.entry(key).or_default();
        *bytes += weight;
        *blocks += weight as f64 / record.sample.size as f64;
    });

    let modules = loaded_modules();
    // A preloaded library may have no symbols, and all of it is the allocator.
    let preload = module_of(&modules, profile_of as *const () as usize)
        .filter(|module| cfg!(feature = "interposer") && !module.is_executable);
    let mut known: BTreeMap<Return, Arc<Frame>> = BTreeMap::new();
    let mut symbols = Symbols::default();
    let mut stacks = Vec::new();
    for ((tracker, addresses), (bytes, blocks)) in sums {
        let frame =
            |at| known.entry(at).or_insert_with(|| resolve(at, &modules, &mut symbols)).clone();
        let mut frames: Vec<Arc<Frame>> = addresses.into_iter().map(frame).collect();
        trim_allocator(&mut frames, preload);
        stacks.push(Stack { tracker, bytes, blocks: blocks.round() as usize, frames });
    }
    // The parsed debug information may be larger than the heap that it describes.
    backtrace::clear_symbol_cache();
    stacks.sort_by_key(|stack| Reverse(stack.bytes));
    Profile { interval, stacks }
}

fn loaded_modules() -> Vec<Arc<Module>> {
    let mut modules = Vec::new();
    TargetSharedLibrary::each(|library| {
        let code = library.segments().filter(Segment::is_code).map(|segment| {
            let start = segment.actual_virtual_memory_address(library).0;
            start..start + segment.len()
        });
        let code: Vec<Range<usize>> = code.collect();
        // SAFETY: the loader unloads nothing while it is listing its libraries.
        let fingerprint = |code: &Range<usize>| unsafe { Fingerprints::default().at(code.start) };
        modules.push(Arc::new(Module {
            path: library.name().into(),
            build_id: library.id().map(|id| id.to_string()).unwrap_or_default(),
            is_executable: modules.is_empty(),
            bias: library.virtual_memory_bias().0,
            fingerprint: code.first().map_or(0, fingerprint),
            code,
        }));
    });
    modules
}

fn module_of(modules: &[Arc<Module>], address: usize) -> Option<&Arc<Module>> {
    modules.iter().find(|module| module.code.iter().any(|code| code.contains(&address)))
}

fn resolve(
    (return_address, fingerprint): Return,
    modules: &[Arc<Module>],
    symbols: &mut Symbols,
) -> Arc<Frame> {
    let module = module_of(modules, return_address - 1).cloned();
    if module.as_ref().map_or(0, |module| module.fingerprint) != fingerprint {
        let calls = vec![Call::named("(unloaded)".into())];
        return Arc::new(Frame { module: None, address: 0, calls });
    }
    let address = (return_address - 1).wrapping_sub(module.as_ref().map_or(0, |it| it.bias));
    let mut calls = module.as_ref().map_or_else(Vec::new, |module| symbols.calls(module, address));
    if calls.is_empty() {
        let file = module.as_ref().and_then(|module| module.path.file_name()).unwrap_or_default();
        calls.push(Call::named(format!("{}+{address:#x}", file.display())));
    }
    Arc::new(Frame { module, address, calls })
}

/// The calls at an address in the module's file, innermost first.
pub fn calls_by_backtrace(module: &Module, address: usize) -> Vec<Call> {
    let mut calls: Vec<Call> = Vec::new();
    // It takes a return address, and steps back into the call instruction itself.
    backtrace::resolve(
        ptr::without_provenance_mut(address.wrapping_add(module.bias) + 1),
        |symbol| {
            calls.extend(symbol.name().map(|name| Call {
                function: format!("{name:#}"),
                file: symbol.filename().map(|file| file.display().to_string()).unwrap_or_default(),
                line: symbol.lineno().unwrap_or(0),
            }));
        },
    );
    calls
}

/// Takes the recorder and the allocator off the inner end of a stack, so that it ends in the code
/// that asked for the block. An allocator calls no user's code, so all that is inside it goes.
fn trim_allocator(frames: &mut Vec<Arc<Frame>>, preload: Option<&Arc<Module>>) {
    let is_preload = |frame: &&Arc<Frame>| {
        frame.module.as_ref().zip(preload).is_some_and(|(one, other)| Arc::ptr_eq(one, other))
    };
    frames.drain(..frames.iter().take_while(is_preload).count());
    let outermost = frames.iter().enumerate().rev().find_map(|(index, frame)| {
        Some((index, frame.calls.iter().rposition(Call::is_allocator)?))
    });
    let Some((index, call)) = outermost else { return };
    let Frame { module, address, calls } = &*frames[index];
    let rest = Frame { module: module.clone(), address: *address, calls: calls[call + 1..].into() };
    frames.splice(..=index, (!rest.calls.is_empty()).then(|| Arc::new(rest)));
}

impl Call {
    pub fn named(function: String) -> Self {
        Self { function, file: String::new(), line: 0 }
    }

    /// A build has whole names, or bare names and their files, depending on its debug setting.
    fn is_allocator(&self) -> bool {
        const MODULES: [&str; 6] = [
            "heapledger_core::alloc::",
            "heapledger::tracked::",
            "alloc::alloc::",
            "alloc::raw_vec::",
            "__rustc::__rust_alloc",
            "__rustc::__rust_realloc",
        ];
        const FILES: [&str; 5] = [
            "/alloc/src/alloc.rs",
            "/alloc/src/raw_vec",
            "/src/alloc/sample.rs",
            "/src/alloc/global.rs",
            "/src/alloc/explicit.rs",
        ];
        let name = self.function.trim_start_matches('<');
        MODULES.iter().any(|module| name.starts_with(module))
            || FILES.iter().any(|file| self.file.contains(file))
    }
}
