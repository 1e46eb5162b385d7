//! Shared libraries on Linux, which may be unloaded and replaced while a profile is recorded.
//!
//! `backtrace` lists a process's libraries once, and would give a later one the names of the one
//! that had its addresses then. So it names only the executable's code.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use addr2line::{Loader, demangle_auto};
use heapledger_linux::Loaded;

use super::symbols::{Call, Module, calls_by_backtrace};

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

/// Reads each library's symbols when they are first needed.
#[derive(Default)]
pub struct Symbols {
    files: BTreeMap<usize, Option<Loader>>,
}

impl Symbols {
    /// The calls at an address in the module's file, innermost first.
    pub fn calls(&mut self, module: &Module, address: usize) -> Vec<Call> {
        if module.is_executable {
            return calls_by_backtrace(module, address);
        }
        let file = self.files.entry(module.bias).or_insert_with(|| open(module));
        file.as_ref().map_or_else(Vec::new, |file| calls_in(file, address as u64))
    }
}

fn open(module: &Module) -> Option<Loader> {
    let by_build_id = module.build_id.split_at_checked(2).and_then(|(folder, name)| {
        Loader::new(PathBuf::from(format!("/usr/lib/debug/.build-id/{folder}/{name}.debug"))).ok()
    });
    by_build_id.or_else(|| {
        // The file may have been rebuilt since it was loaded.
        let mut head = [0; Loaded::HEAD];
        File::open(&module.path).ok()?.read_exact(&mut head).ok()?;
        let fingerprint = Loaded::fingerprint_of(module.path.as_os_str().as_bytes(), &head);
        (fingerprint == module.fingerprint).then(|| Loader::new(&module.path).ok())?
    })
}

fn calls_in(file: &Loader, address: u64) -> Vec<Call> {
    let mut calls: Vec<Call> = Vec::new();
    let mut frames = file.find_frames(address).ok();
    while let Some(frame) = frames.as_mut().and_then(|frames| frames.next().ok()?) {
        let Some(function) = frame.function.as_ref().and_then(|name| name.demangle().ok()) else {
            continue;
        };
        let (file, line) = frame.location.map_or((None, None), |place| (place.file, place.line));
        let file = file.unwrap_or_default().into();
        calls.push(Call { function: function.into(), file, line: line.unwrap_or(0) });
    }
    if calls.is_empty() {
        let name = file.find_symbol(address).map(|name| demangle_auto(Cow::Borrowed(name), None));
        calls.extend(name.map(|name| Call::named(name.into())));
    }
    calls
}
