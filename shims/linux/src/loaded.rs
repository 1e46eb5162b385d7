//! Telling a library from another that is loaded at the same address later.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;
use core::{mem, ptr, slice};

/// glibc's `_dl_find_object`, which takes no lock. Relaxed: the C library is loaded already.
static FIND_OBJECT: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());

/// The start of `struct link_map`.
#[repr(C)]
struct LinkMap {
    bias: usize,
    name: *const c_char,
}

/// `struct dl_find_object`.
#[repr(C)]
struct Found {
    flags: u64,
    start: *const u8,
    end: *const u8,
    map: *const LinkMap,
    rest: [u64; 12],
}

/// The executable or a shared library, as it is mapped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Loaded {
    /// Empty for the executable.
    name: *const c_char,
    header: *const u8,
}

impl Loaded {
    /// How much of the start of a file goes into its fingerprint. The build id is there.
    pub const HEAD: usize = 1024;

    /// Lets [`at`](Self::at) do without the loader's lock, from glibc 2.35 on. It may allocate.
    pub fn prepare() {
        // SAFETY: the name is a C string. A failure must not be left for the program to read.
        unsafe {
            FIND_OBJECT
                .store(libc::dlsym(libc::RTLD_DEFAULT, c"_dl_find_object".as_ptr()), Relaxed);
            libc::dlerror();
        }
    }

    /// What has the code at `address`. It does not allocate.
    pub fn at(address: usize) -> Option<Self> {
        type Find = unsafe extern "C" fn(usize, *mut Found) -> c_int;
        // SAFETY: the function has this signature, and fills the struct if it returns 0.
        unsafe {
            let Some(find) = mem::transmute::<*mut c_void, Option<Find>>(FIND_OBJECT.load(Relaxed))
            else {
                return Self::search(address);
            };
            let mut found: Found = mem::zeroed();
            (find(address, &mut found) == 0)
                .then(|| Self { name: (*found.map).name, header: found.start })
        }
    }

    /// Takes the loader's lock, as the unwinder does on such a system.
    fn search(address: usize) -> Option<Self> {
        type Search = (usize, Option<Loaded>);
        unsafe extern "C" fn visit(
            info: *mut libc::dl_phdr_info,
            _: usize,
            data: *mut c_void,
        ) -> c_int {
            // SAFETY: the loader describes one object, and `data` is the search below.
            let (info, (address, found)) = unsafe { (&*info, &mut *data.cast::<Search>()) };
            // SAFETY: that is the number of its program headers.
            let headers = unsafe { slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
            let segments = headers.iter().filter(|header| header.p_type == libc::PT_LOAD);
            let mut segments = segments.map(|segment| {
                let start = info.dlpi_addr.wrapping_add(segment.p_vaddr) as usize;
                start..start + segment.p_memsz as usize
            });
            let header =
                segments.clone().next().map(|first| ptr::with_exposed_provenance(first.start));
            if segments.any(|segment| segment.contains(address)) {
                *found = header.map(|header| Loaded { name: info.dlpi_name, header });
            }
            found.is_some().into()
        }
        let mut search: Search = (address, None);
        // SAFETY: the callback takes the data for a `Search`.
        unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
        search.1
    }

    /// A hash of its name and of the head of its file.
    ///
    /// # Safety
    /// It is still loaded.
    pub unsafe fn fingerprint(self) -> u32 {
        // SAFETY: the name is the loader's, and a library's first page is its file's first.
        unsafe {
            match CStr::from_ptr(self.name).to_bytes() {
                // The executable is never replaced, and the loader may give any of its segments.
                [] => 1,
                name => Self::fingerprint_of(name, &*self.header.cast()),
            }
        }
    }

    /// The [`fingerprint`](Self::fingerprint) that a library with this name and head would have.
    pub fn fingerprint_of(name: &[u8], head: &[u8; Self::HEAD]) -> u32 {
        let words = head.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word));
        let all = words.chain(name.iter().map(|byte| u64::from(*byte)));
        let mix = |hash: u64, word: u64| {
            (hash.rotate_left(29) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        };
        (all.fold(0, mix) >> 32) as u32
    }
}
