//! Finding the files that have a module's symbols.
//!
//! Since a module was loaded, the process may have changed its folder, and the file may have been
//! moved, deleted or rebuilt. So a path is only a hint: each file is mapped first, and used only if
//! the mapped bytes are the module's.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use heapledger_linux::Loaded;
use memmap2::Mmap;
use object::Object;

use crate::profile::symbols::Module;

/// Unlike `/proc/self`, it still works when the main thread has exited.
const PROCESS: &str = "/proc/thread-self";
const DEBUG: &str = "/usr/lib/debug";

/// A mapped object file. Its pages are the kernel's to drop, so they count against no limit.
pub struct Mapped {
    pub path: PathBuf,
    bytes: Mmap,
}

impl Mapped {
    pub fn open(path: PathBuf) -> Option<Self> {
        // Opening a pipe that has taken the file's place must not wait for a writer.
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&path).ok()?;
        // SAFETY: nobody rewrites an object file in place while it is in use, as the loader assumes too.
        Some(Self { path, bytes: unsafe { Mmap::map(&file) }.ok()? })
    }

    pub fn object(&self) -> Option<object::File<'_>> {
        object::File::parse(&*self.bytes).ok()
    }

    fn build_id(&self) -> Option<String> {
        self.object()?.build_id().ok()?.map(hex)
    }

    fn is(&self, module: &Module) -> bool {
        if !module.build_id.is_empty() {
            return self.build_id().is_some_and(|id| id == module.build_id);
        }
        if module.is_executable {
            return self.path.starts_with(PROCESS)
                && self.path.read_link().ok() == mapped_path(module);
        }
        let name: &[u8] = module.path.as_os_str().as_bytes();
        let fingerprint = self.bytes.first_chunk().map(|head| Loaded::fingerprint_of(name, head));
        fingerprint == Some(module.fingerprint)
    }
}

/// Those of a module's files that can be found.
pub struct Files {
    own: Option<Mapped>,
    /// The debug information, if it was moved to a file of its own.
    debug: Option<Mapped>,
    /// The part of the debug information that `dwz` moved to a file for several modules.
    pub shared: Option<Mapped>,
    /// The package of split debug information.
    pub package: Option<Mapped>,
}

impl Files {
    pub fn of(module: &Module) -> Self {
        let path: PathBuf = mapped_path(module).unwrap_or_else(|| module.path.clone());
        let executable = module.is_executable.then(|| Path::new(PROCESS).join("exe"));
        let hints = executable.into_iter().chain([path.clone(), module.path.clone()]);
        let own = hints.filter_map(Mapped::open).find(|file| file.is(module));
        let debug = with_build_id(&module.build_id, None)
            .or_else(|| linked_debug_file(own.as_ref()?, &path));
        let shared = debug.as_ref().or(own.as_ref()).and_then(|file| {
            let (name, id) = file.object()?.gnu_debugaltlink().ok()??;
            let folder: PathBuf = fs::canonicalize(&file.path).ok()?.parent()?.into();
            with_build_id(&hex(id), Some(folder.join(OsStr::from_bytes(name))))
        });
        // A package's units are found by their hashes, so another build's has none that match.
        let mut package = path.into_os_string();
        package.push(".dwp");
        Self { own, debug, shared, package: Mapped::open(package.into()) }
    }

    /// The module's own file and its debug file, as far as there are any.
    pub fn objects(&self) -> impl DoubleEndedIterator<Item = object::File<'_>> {
        self.own.iter().chain(&self.debug).filter_map(Mapped::object)
    }
}

/// Where the kernel says that the module's file is now.
fn mapped_path(module: &Module) -> Option<PathBuf> {
    let address: usize = module.code.first()?.start;
    let maps = BufReader::new(File::open(Path::new(PROCESS).join("maps")).ok()?);
    maps.split(b'\n').map_while(Result::ok).find_map(|line| {
        let mut fields = line.splitn(6, |byte| *byte == b' ');
        let (start, end) = str::from_utf8(fields.next()?).ok()?.split_once('-')?;
        let [start, end] = [start, end].map(|text| usize::from_str_radix(text, 16).ok());
        let path: &[u8] = fields.nth(4)?.trim_ascii_start();
        (start?..end?).contains(&address).then(|| OsStr::from_bytes(path).into())
    })
}

fn with_build_id(id: &str, hint: Option<PathBuf>) -> Option<Mapped> {
    let (folder, name) = id.split_at_checked(2)?;
    let hints = hint.into_iter().chain([format!("{DEBUG}/.build-id/{folder}/{name}.debug").into()]);
    hints.filter_map(Mapped::open).find(|file| file.build_id().as_deref() == Some(id))
}

/// The file that `objcopy --add-gnu-debuglink` named, in the places where gdb looks.
fn linked_debug_file(own: &Mapped, path: &Path) -> Option<Mapped> {
    let ((name, checksum), folder) = (own.object()?.gnu_debuglink().ok()??, path.parent()?);
    let system: PathBuf = Path::new(DEBUG).join(folder.strip_prefix("/").unwrap_or(folder));
    let folders = [folder.into(), folder.join(".debug"), system].into_iter();
    folders.filter_map(|folder| Mapped::open(folder.join(OsStr::from_bytes(name)))).find(|file| {
        let mut crc = flate2::Crc::new();
        crc.update(&file.bytes);
        crc.sum() == checksum
    })
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
