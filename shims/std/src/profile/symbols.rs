//! Turning recorded addresses into names. It runs outside the allocator.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use findshlibs::{Segment, SharedLibrary, TargetSharedLibrary};

use super::budget::Budget;
use super::libraries::{self, Fingerprints};
use super::stack::Return;
use super::sums::Sums;
use super::{Allocated, Profile, Stack};

/// The executable, or a shared library.
#[derive(Debug)]
pub struct Module {
    pub path: PathBuf,
    pub build_id: String,
    pub is_executable: bool,
    /// What loading added to the addresses in the file.
    pub bias: usize,
    pub fingerprint: u32,
    pub code: Vec<Range<usize>>,
}

/// One return address.
#[derive(Debug)]
pub struct Frame {
    pub module: Option<Arc<Module>>,
    /// An address in the call instruction, as the module's file has it.
    pub address: usize,
    /// The functions that were inlined there, innermost first, and then the one that has the frame.
    pub calls: Vec<Call>,
    /// False if the only call is named after the address.
    pub has_symbol: bool,
}

/// A function on a stack, and the place in it that called the next or allocated.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Call {
    pub(super) function: Arc<str>,
    pub(super) file: Option<Arc<str>>,
    pub(super) line: u32,
}

pub fn profile_of(sums: Sums, time: SystemTime, mut budget: Budget) -> Profile {
    let modules = loaded_modules();
    // A preloaded library may have no symbols, and all of it is the allocator.
    let preload = module_of(&modules, profile_of as *const () as usize)
        .filter(|module| cfg!(feature = "interposer") && !module.is_executable);
    let mut known: BTreeMap<Return, Arc<Frame>> = BTreeMap::new();
    // The executable comes first, so its names are the last to be left out.
    for module in &modules {
        let is_inside = |(address, fingerprint): &&Return| {
            module.has(address - 1) && *fingerprint == module.fingerprint
        };
        let returns: Vec<Return> = sums.addresses.iter().filter(is_inside).copied().collect();
        if !returns.is_empty() {
            known.extend(returns.iter().copied().zip(frames_in(module, &returns, &mut budget)));
        }
    }

    let (mut stacks, mut allocated) = (Vec::<Stack>::new(), Vec::<Allocated>::new());
    let mut refused: Vec<Call> = Vec::new();
    for (returns, of_stack) in sums.stacks {
        let frame = |at: &Return| known.entry(*at).or_insert_with(|| frame_outside(*at)).clone();
        let mut frames: Vec<Arc<Frame>> = returns.iter().map(frame).collect();
        trim_allocator(&mut frames, preload);
        let frames: Arc<[Arc<Frame>]> = frames.into();
        if of_stack.was_refused {
            refused = frames.iter().flat_map(|frame| &frame.calls).cloned().collect();
        }
        let (bytes, blocks) = of_stack.allocated;
        allocated.extend((bytes > 0).then(|| Allocated { bytes, blocks, frames: frames.clone() }));
        stacks.extend(of_stack.live.into_iter().map(|(tracker, sum)| Stack {
            tracker,
            bytes: sum.bytes,
            retained: sum.retained,
            blocks: sum.blocks.round() as usize,
            frames: frames.clone(),
        }));
    }
    stacks.sort_by_key(|stack| Reverse(stack.bytes));
    Profile { interval: sums.interval, time, stacks, refused, allocated }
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

impl Module {
    fn has(&self, address: usize) -> bool {
        self.code.iter().any(|code| code.contains(&address))
    }
}

fn module_of(modules: &[Arc<Module>], address: usize) -> Option<&Arc<Module>> {
    modules.iter().find(|module| module.has(address))
}

/// The frames of sorted return addresses in one module.
fn frames_in(module: &Arc<Module>, returns: &[Return], budget: &mut Budget) -> Vec<Arc<Frame>> {
    let in_file = |(address, _): &Return| (address - 1).wrapping_sub(module.bias);
    let addresses: Vec<usize> = returns.iter().map(in_file).collect();
    let calls: Vec<Vec<Call>> = libraries::calls(module, &addresses, budget);
    let file = module.path.file_name().unwrap_or_default().display();
    let frame = |(address, mut calls): (usize, Vec<Call>)| {
        let has_symbol: bool = !calls.is_empty();
        if !has_symbol {
            calls = vec![Call::named(&format!("{file}+{address:#x}"))];
        }
        Arc::new(Frame { module: Some(module.clone()), address, calls, has_symbol })
    };
    addresses.into_iter().zip(calls).map(frame).collect()
}

/// The frame of code that is in no module now: a library that is gone, or generated code.
fn frame_outside((return_address, fingerprint): Return) -> Arc<Frame> {
    let (address, name) = match fingerprint {
        0 => (return_address - 1, format!("+{:#x}", return_address - 1)),
        _ => (0, "(unloaded)".into()),
    };
    Arc::new(Frame { module: None, address, calls: vec![Call::named(&name)], has_symbol: false })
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
    let frame: &Frame = &frames[index];
    let rest =
        Frame { module: frame.module.clone(), calls: frame.calls[call + 1..].into(), ..*frame };
    frames.splice(..=index, (!rest.calls.is_empty()).then(|| Arc::new(rest)));
}

impl Call {
    /// The function's name. Code without a symbol is named as `file+0xaddress`, and that of a
    /// library which is gone as `(unloaded)`.
    pub fn function(&self) -> &str {
        &self.function
    }

    /// The source file, if there is debug information.
    pub fn file(&self) -> Option<&str> {
        self.file.as_deref()
    }

    /// The line in that file, if the compiler gave the code one.
    pub fn line(&self) -> Option<u32> {
        (self.line > 0).then_some(self.line)
    }

    fn named(function: &str) -> Self {
        Self { function: function.into(), file: None, line: 0 }
    }

    /// A build has whole names, or bare names and their files, depending on its debug setting.
    fn is_allocator(&self) -> bool {
        const MODULES: [&str; 7] = [
            "heapledger_core::ledger::alloc::",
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
            "/alloc/sample.rs",
            "/alloc/global.rs",
            "/alloc/explicit.rs",
        ];
        let name = self.function.trim_start_matches('<');
        MODULES.iter().any(|module| name.starts_with(module))
            || FILES.iter().any(|file| self.file.as_ref().is_some_and(|own| own.contains(file)))
    }
}
