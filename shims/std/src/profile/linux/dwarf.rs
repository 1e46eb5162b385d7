//! Files, lines and inlined calls, from one pass over the debug information.
//!
//! A symbolizer for single addresses builds an index, which takes tens of megabytes that a full
//! process does not have. Here all the addresses are known first, so nothing is kept but the answers.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use addr2line::demangle_auto;
use addr2line::gimli::{self, AttributeValue, EndianSlice, NativeEndian, SectionId};
use object::{CompressionFormat, Object, ObjectSection};

use super::files::{Files, Mapped};
use crate::profile::budget::Budget;

type Bytes<'d> = EndianSlice<'d, NativeEndian>;
type Dwarf<'d> = gimli::Dwarf<Bytes<'d>>;
type Unit<'u, 'd> = gimli::UnitRef<'u, Bytes<'d>>;
type Entry<'d> = gimli::DebuggingInformationEntry<Bytes<'d>>;

/// How many references are followed to a function's name. Corrupt data may have a cycle.
const MAX_REFERENCES: u32 = 8;

/// A function, and where in it an address lies.
#[derive(Clone, Default)]
pub struct Place {
    pub function: Option<Arc<str>>,
    pub is_async: bool,
    pub file: Option<Arc<str>>,
    pub line: u32,
}

/// The indices of the sorted `addresses` that are in `range`.
pub fn within(addresses: &[usize], range: Range<u64>) -> Range<usize> {
    let index = |bound: u64| addresses.partition_point(|address| (*address as u64) < bound);
    // The linker moves the code that it discards to address 0.
    if range.start == 0 { 0..0 } else { index(range.start)..index(range.end) }
}

/// Gives each of the sorted addresses its places, outermost first, as far as they can be read.
pub fn find(
    files: &Files,
    addresses: &[usize],
    places: &mut [Vec<Place>],
    budget: &mut Budget,
) -> Option<()> {
    // Unpacked sections are freed before the next module's are read, so they are not spent.
    let mut room: usize = budget.left() / 2;
    let file = files.objects().next_back()?;
    let sections = gimli::DwarfSections::load(|id| section(&file, id, &mut room)).ok()?;
    let shared = files
        .shared
        .as_ref()
        .and_then(Mapped::object)
        .and_then(|file| gimli::DwarfSections::load(|id| section(&file, id, &mut room)).ok());
    let dwarf: Dwarf<'_> = sections.borrow_with_sup(shared.as_ref(), |data| bytes(data));
    let package =
        files.package.as_ref().and_then(Mapped::object).and_then(|file| {
            gimli::DwarfPackage::load(|id| split_section(&file, id), bytes(&[])).ok()
        });

    let mut search = Search { addresses, places, budget };
    let mut headers = dwarf.units();
    while let Some(header) = headers.next().ok()? {
        // A unit that cannot be read leaves the others worth reading.
        _ = dwarf.unit(header).map(|unit| search.unit(unit.unit_ref(&dwarf), package.as_ref()));
    }
    Some(())
}

fn bytes(data: &[u8]) -> Bytes<'_> {
    Bytes::new(data, NativeEndian)
}

/// A section that the search needs, or an empty one. It fails if there is no room to unpack it.
fn section<'d>(
    file: &object::File<'d>,
    id: SectionId,
    room: &mut usize,
) -> Result<Cow<'d, [u8]>, ()> {
    use SectionId::{
        DebugAranges, DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugNames, DebugTypes,
    };
    let is_needed = !matches!(
        id,
        DebugAranges
            | DebugLoc
            | DebugLocLists
            | DebugMacinfo
            | DebugMacro
            | DebugNames
            | DebugTypes
    );
    let Some(section) = file.section_by_name(id.name()).filter(|_| is_needed) else {
        return Ok(Cow::Borrowed(&[]));
    };
    let data = section.compressed_data().map_err(drop)?;
    if data.format != CompressionFormat::None {
        *room = room.checked_sub(data.uncompressed_size.try_into().map_err(drop)?).ok_or(())?;
    }
    data.decompress().map_err(drop)
}

fn split_section<'d>(file: &object::File<'d>, id: SectionId) -> gimli::Result<Bytes<'d>> {
    let section = id.dwo_name().and_then(|name| file.section_by_name(name));
    Ok(bytes(section.and_then(|section| section.data().ok()).unwrap_or_default()))
}

struct Search<'s> {
    addresses: &'s [usize],
    places: &'s mut [Vec<Place>],
    budget: &'s mut Budget,
}

impl Search<'_> {
    fn unit<'d>(
        &mut self,
        unit: Unit<'_, 'd>,
        package: Option<&gimli::DwarfPackage<Bytes<'d>>>,
    ) -> Option<()> {
        if self.covered(unit.unit_ranges().ok()?).is_empty() {
            return None;
        }
        if unit.dwo_id.is_some() {
            self.split_functions(unit, package);
        } else {
            self.functions(unit, unit);
        }
        self.lines(unit)
    }

    /// The indices of the addresses that are in any of `ranges`.
    fn covered(&self, mut ranges: gimli::RangeIter<Bytes<'_>>) -> Vec<usize> {
        let ranges = std::iter::from_fn(|| ranges.next().ok()?);
        ranges.flat_map(|range| within(self.addresses, range.begin..range.end)).collect()
    }

    /// [`Self::functions`] for a unit whose entries are in a package or in a `.dwo` file.
    fn split_functions<'d>(
        &mut self,
        skeleton: Unit<'_, 'd>,
        package: Option<&gimli::DwarfPackage<Bytes<'d>>>,
    ) -> Option<()> {
        let mut search = |dwarf: &Dwarf<'_>| {
            let mut unit = dwarf.unit(dwarf.units().next().ok()??).ok()?;
            unit.copy_relocated_attributes(&skeleton);
            (unit.dwo_id == skeleton.dwo_id)
                .then(|| self.functions(unit.unit_ref(dwarf), skeleton))?
        };
        if let Some(dwarf) =
            package.and_then(|it| it.find_cu(skeleton.dwo_id?, skeleton.dwarf).ok()?)
        {
            return search(&dwarf);
        }
        let name: Bytes<'_> = skeleton.attr_string(skeleton.dwo_name().ok()??).ok()?;
        let mapped = Mapped::open(skeleton.comp_dir.iter().chain([&name]).map(path).collect())?;
        let file = mapped.object()?;
        let mut dwarf = Dwarf::load(|id| split_section(&file, id)).ok()?;
        dwarf.make_dwo(skeleton.dwarf);
        search(&dwarf)
    }

    /// Adds a place for each function that has an address. `files` is the unit with the line table.
    fn functions(&mut self, unit: Unit<'_, '_>, files: Unit<'_, '_>) -> Option<()> {
        let mut entries = unit.entries();
        while let Some(entry) = entries.next_dfs().ok()? {
            let is_inlined: bool = entry.tag() == gimli::DW_TAG_inlined_subroutine;
            if !is_inlined && entry.tag() != gimli::DW_TAG_subprogram {
                continue;
            }
            let covered: Vec<usize> =
                unit.die_ranges(entry).map_or(Vec::new(), |it| self.covered(it));
            if covered.is_empty() || !self.budget.spend(covered.len() * 2 * size_of::<Place>()) {
                continue;
            }
            let mut callee = Place::default();
            self.name(unit, entry, &mut callee, MAX_REFERENCES);
            let file: Option<Arc<str>> = match entry.attr_value(gimli::DW_AT_call_file) {
                Some(AttributeValue::FileIndex(index)) => self.file(files, index),
                _ => None,
            };
            let line = entry.attr(gimli::DW_AT_call_line).and_then(|line| line.udata_value());
            for index in covered {
                let places: &mut Vec<Place> = &mut self.places[index];
                match places.last_mut() {
                    Some(caller) if is_inlined => {
                        (caller.file, caller.line) = (file.clone(), line.unwrap_or(0) as u32);
                    }
                    _ => places.clear(),
                }
                places.push(callee.clone());
            }
        }
        Some(())
    }

    /// Gives the innermost place of each address its file and line.
    fn lines(&mut self, unit: Unit<'_, '_>) -> Option<()> {
        let mut rows = unit.line_program.clone()?.rows();
        let (mut previous, mut is_discarded) = (None::<gimli::LineRow>, false);
        while let Some((_, &row)) = rows.next_row().ok()? {
            let Some(from) = std::mem::replace(&mut previous, (!row.end_sequence()).then_some(row))
            else {
                is_discarded = row.address() == 0;
                continue;
            };
            for index in
                within(self.addresses, from.address()..row.address()).filter(|_| !is_discarded)
            {
                let file: Option<Arc<str>> = self.file(unit, from.file_index());
                let mut place: Place = self.places[index].pop().unwrap_or_default();
                (place.file, place.line) = (file, from.line().map_or(0, |line| line.get() as u32));
                self.places[index].push(place);
            }
        }
        Some(())
    }

    fn file(&mut self, unit: Unit<'_, '_>, index: u64) -> Option<Arc<str>> {
        let header = unit.line_program.as_ref()?.header();
        let file = header.file(index)?;
        // Folder 0 is the one that the compiler ran in.
        let folder = file.directory(header).filter(|_| file.directory_index() != 0);
        let parts = folder.into_iter().chain([file.path_name()]);
        let parts = unit.comp_dir.into_iter().chain(parts.flat_map(|part| unit.attr_string(part)));
        let whole = parts.fold(PathBuf::new(), |whole, part| whole.join(path(&part)));
        self.budget.name(&whole.to_string_lossy())
    }

    /// Names `place` after the function that `entry` is, or refers to.
    fn name<'d>(
        &mut self,
        unit: Unit<'_, 'd>,
        entry: &Entry<'d>,
        place: &mut Place,
        references: u32,
    ) -> Option<()> {
        let text = |name| Some(unit.attr_string(entry.attr_value(name)?).ok()?.to_string_lossy());
        let bare: Option<Cow<'_, str>> = text(gimli::DW_AT_name);
        place.is_async |= bare.as_ref().is_some_and(|name| name.starts_with("{async_fn#"));
        let whole = text(gimli::DW_AT_linkage_name).map(|name| demangle_auto(name, None));
        // C's linkage names are aliases, such as `__GI___libc_malloc`.
        if let Some(name) = whole.filter(|name| matches!(name, Cow::Owned(_))).or(bare) {
            place.function = self.budget.name(&name);
            return Some(());
        }
        let origin = entry.attr_value(gimli::DW_AT_abstract_origin);
        let references: u32 = references.checked_sub(1)?;
        let (dwarf, offset) = match origin.or(entry.attr_value(gimli::DW_AT_specification))? {
            AttributeValue::UnitRef(offset) => {
                return self.name(unit, &unit.entry(offset).ok()?, place, references);
            }
            AttributeValue::DebugInfoRef(offset) => (unit.dwarf, offset),
            AttributeValue::DebugInfoRefSup(offset) => (unit.dwarf.sup()?, offset),
            _ => return None,
        };
        let mut headers = dwarf.units();
        let (offset, header) = std::iter::from_fn(|| headers.next().ok()?)
            .find_map(|header| Some((offset.to_unit_offset(&header)?, header)))?;
        let other = dwarf.unit(header).ok()?;
        self.name(other.unit_ref(dwarf), &other.entry(offset).ok()?, place, references)
    }
}

fn path<'d>(text: &Bytes<'d>) -> &'d Path {
    Path::new(OsStr::from_bytes(text.slice()))
}
