//! The tables by which the loader binds a shared library's symbols.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::{ptr, slice};

use libc::{Elf64_Ehdr, Elf64_Phdr, Elf64_Sym, PF_W, PF_X, PROT_EXEC, PROT_READ, PROT_WRITE};

const RTLD_DL_LINKMAP: c_int = 2;

const DT_PLTRELSZ: u64 = 2;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_RELA: u64 = 7;
const DT_RELASZ: u64 = 8;
const DT_JMPREL: u64 = 23;

/// The start of `struct link_map`.
#[repr(C)]
struct LinkMap {
    bias: usize,
    name: *const c_char,
    /// Pairs of a tag and a value, up to the tag 0.
    dynamic: *const [u64; 2],
}

/// `Elf64_Rela`.
#[repr(C)]
struct Relocation {
    offset: usize,
    info: u64,
    addend: i64,
}

/// The executable, or a library that stays loaded.
#[derive(Clone, Copy)]
pub struct Library {
    map: *const LinkMap,
    header: *const Elf64_Ehdr,
}

impl Library {
    /// The library or executable that has this address.
    ///
    /// # Safety
    /// That library is never unloaded.
    pub unsafe fn containing(address: *const c_void) -> Option<Self> {
        let (mut found, mut map) = (MaybeUninit::uninit(), ptr::null_mut());
        // SAFETY: unless it returns 0, the call fills both.
        unsafe {
            (libc::dladdr1(address, found.as_mut_ptr(), &mut map, RTLD_DL_LINKMAP) != 0)
                .then(|| Self { map: map.cast(), header: found.assume_init().dli_fbase.cast() })
        }
    }

    /// Whether it is a shared library, and not the executable.
    pub fn is_shared(&self) -> bool {
        // SAFETY: the library is loaded. The executable's name is an empty C string.
        unsafe { *(*self.map).name != 0 }
    }

    /// Overwrites the first place in the library's data that holds the words `old`, if there is one.
    ///
    /// # Safety
    /// Any such place may have the words `new`, and no other thread is running.
    #[cfg(preload)]
    pub unsafe fn replace_words<const N: usize>(self, old: [usize; N], new: [usize; N]) {
        const WORD: usize = size_of::<usize>();
        let is_readable = |segment: &&Elf64_Phdr| {
            segment.p_type == libc::PT_LOAD && segment.p_flags & libc::PF_R != 0
        };
        // Data comes after code, so going backwards reads the least.
        let mut places = self.segments().iter().rev().filter(is_readable).flat_map(|segment| {
            let start: usize = self.bias() + segment.p_vaddr as usize;
            let end: usize = start + segment.p_filesz as usize;
            (start.next_multiple_of(WORD)..=end - N * WORD).step_by(WORD)
        });
        // SAFETY: each place is aligned, and lies in a segment that can be read.
        unsafe {
            let holds_old =
                |place: &usize| *ptr::with_exposed_provenance::<[usize; N]>(*place) == old;
            let Some(place) = places.find(holds_old) else { return };
            for (index, word) in new.into_iter().enumerate() {
                self.write(place + index * WORD, word);
            }
        }
    }

    /// Makes the library's calls of the function `name` go to `target`.
    ///
    /// # Safety
    /// `target` is a function that can stand in for it.
    pub unsafe fn set_import(self, name: &CStr, target: *const c_void) {
        for (table, bytes) in [(DT_JMPREL, DT_PLTRELSZ), (DT_RELA, DT_RELASZ)] {
            let Some((table, bytes)) = self.table(table).zip(self.entry(bytes)) else { continue };
            // SAFETY: the loader has applied these relocations, so each names a symbol and a place.
            unsafe {
                let count = bytes / size_of::<Relocation>();
                for relocation in slice::from_raw_parts::<Relocation>(table, count) {
                    if self.symbol_if_named((relocation.info >> 32) as usize, name).is_some() {
                        self.write(self.bias() + relocation.offset, target.expose_provenance());
                    }
                }
            }
        }
    }

    /// Makes later look-ups of the function `name` in this library find `target`.
    ///
    /// # Safety
    /// `target` is a function that can stand in for it.
    #[cfg(preload)]
    pub unsafe fn set_export(self, name: &CStr, target: *const c_void) {
        const DT_GNU_HASH: u64 = 0x6fff_fef5;
        const STT_FUNC: u8 = 2;
        let Some(table) = self.table::<u32>(DT_GNU_HASH) else { return };
        let step = |hash: u32, byte: &u8| hash.wrapping_mul(33).wrapping_add(u32::from(*byte));
        let hash = name.to_bytes().iter().fold(5381, step) as usize;
        // SAFETY: the table has a header of four words, a filter, buckets, and a word for each
        // symbol from `first` on. A bucket's symbols are adjacent, and the last one's word is odd.
        unsafe {
            let [count, first, filter] = [0, 1, 2].map(|field| *table.add(field) as usize);
            let buckets = table.add(4 + 2 * filter);
            let mut index = *buckets.add(hash % count) as usize;
            while index >= first {
                // A name has a symbol for each of its versions.
                if let Some(symbol) = self.symbol_if_named(index, name)
                    && (*symbol).st_info & 0xf == STT_FUNC
                {
                    let value = target.expose_provenance().wrapping_sub(self.bias());
                    self.write((&raw const (*symbol).st_value).addr(), value);
                }
                if *buckets.add(count + index - first) & 1 == 1 {
                    return;
                }
                index += 1;
            }
        }
    }

    /// What loading added to the addresses in the file.
    fn bias(self) -> usize {
        // SAFETY: the library is loaded.
        unsafe { (*self.map).bias }
    }

    fn entry(self, wanted: u64) -> Option<usize> {
        // SAFETY: the library is loaded, and nothing past the tag 0 is read.
        let entries = (0..).map(|index| unsafe { *(*self.map).dynamic.add(index) });
        let mut entries = entries.take_while(|&[tag, _]| tag != 0);
        entries.find(|&[tag, _]| tag == wanted).map(|[_, value]| value as usize)
    }

    fn table<T>(self, tag: u64) -> Option<*const T> {
        // The loader has added the bias, unless the entries are in read-only memory.
        let biased = |address| if address < self.bias() { address + self.bias() } else { address };
        self.entry(tag).map(biased).map(ptr::with_exposed_provenance)
    }

    /// # Safety
    /// The library has a symbol with this index.
    unsafe fn symbol_if_named(self, index: usize, name: &CStr) -> Option<*const Elf64_Sym> {
        let (symbols, names) = (self.table::<Elf64_Sym>(DT_SYMTAB)?, self.table(DT_STRTAB)?);
        // SAFETY: a symbol gives the offset of a C string.
        unsafe {
            let symbol = symbols.add(index);
            let own: *const c_char = <*const c_char>::add(names, (*symbol).st_name as usize);
            (CStr::from_ptr(own) == name).then_some(symbol)
        }
    }

    /// Writes a word, even of a read-only page. Where the system forbids that, it does nothing.
    ///
    /// # Safety
    /// The address is that of an aligned word of this library, which may have this value.
    unsafe fn write(self, address: usize, value: usize) {
        let page_size = crate::malloc::page_size();
        let start = address - address % page_size;
        let (page, protection) =
            (ptr::with_exposed_provenance_mut(start), self.protection(address));
        // SAFETY: the page is the library's, and it can be read and run throughout.
        unsafe {
            if libc::mprotect(page, page_size, protection | PROT_WRITE) == 0 {
                ptr::with_exposed_provenance_mut::<usize>(address).write_volatile(value);
                libc::mprotect(page, page_size, protection);
            }
        }
    }

    fn segments(self) -> &'static [Elf64_Phdr] {
        // SAFETY: the first page of a library has its header and the list of its segments.
        unsafe {
            let Elf64_Ehdr { e_phoff, e_phnum, .. } = *self.header;
            slice::from_raw_parts(self.header.byte_add(e_phoff as usize).cast(), e_phnum.into())
        }
    }

    /// How the loader left the page that has `address`.
    fn protection(self, address: usize) -> c_int {
        let (offset, page_size) = ((address - self.bias()) as u64, crate::malloc::page_size());
        self.segments().iter().fold(PROT_READ, |protection, segment| {
            let (start, end) = (segment.p_vaddr, segment.p_vaddr + segment.p_memsz);
            let allows = |flag, access| if segment.p_flags & flag == 0 { 0 } else { access };
            match segment.p_type {
                libc::PT_LOAD if (start..end).contains(&offset) => {
                    PROT_READ | allows(PF_W, PROT_WRITE) | allows(PF_X, PROT_EXEC)
                }
                // It is listed after the segment that it covers, and only whole pages are sealed.
                libc::PT_GNU_RELRO if (start..end - end % page_size as u64).contains(&offset) => {
                    PROT_READ
                }
                _ => protection,
            }
        })
    }
}
