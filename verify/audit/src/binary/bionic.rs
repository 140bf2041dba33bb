//! What Android's loader demands of a linked ELF file, as `linker_phdr.cpp` and `linker.cpp` in bionic have it.

use std::ops::Range;

use object::elf;
use object::read::elf::{Dyn, ElfFile, FileHeader, ProgramHeader, SectionHeader};

/// Several times what a linker writes. Segments may overlap, so reading all could take long.
pub const MAX_SEGMENTS: usize = 64;

#[derive(Clone)]
pub struct Layout {
    loads: Vec<Load>,
    /// What is made read-only once it is relocated.
    relro: Vec<Range<u64>>,
    /// Why it is refused on pages of any size.
    flaw: Option<&'static str>,
}

#[derive(Clone)]
struct Load {
    memory: Range<u64>,
    offset: u64,
    file_bytes: u64,
    alignment: u64,
    flags: elf::ProgramFlags,
}

impl Layout {
    /// `None` for a file that has nothing to load.
    pub(super) fn of<Elf: FileHeader>(file: &ElfFile<Elf>) -> Option<Self> {
        let endian = file.endian();
        let of_type = |kind| file.elf_program_headers().iter().filter(move |header| header.p_type(endian) == kind);
        let memory = |header: &Elf::ProgramHeader| {
            let start: u64 = header.p_vaddr(endian).into();
            start..start.saturating_add(header.p_memsz(endian).into())
        };
        let load = |header: &Elf::ProgramHeader| Load {
            memory: memory(header),
            offset: header.p_offset(endian).into(),
            file_bytes: header.p_filesz(endian).into(),
            alignment: header.p_align(endian).into(),
            flags: header.p_flags(endian),
        };
        let loads: Vec<Load> = of_type(elf::PT_LOAD).map(load).collect();
        let relro = of_type(elf::PT_GNU_RELRO).take(MAX_SEGMENTS).map(memory).collect();
        // The kernel maps a program, and asks less of it.
        let dynamic = of_type(elf::PT_DYNAMIC).next().filter(|_| of_type(elf::PT_INTERP).next().is_none());
        let flaw = dynamic.and_then(|dynamic| flaw(file, dynamic, &loads));
        (!loads.is_empty()).then_some(Self { loads, relro, flaw })
    }

    /// The largest page that every segment can be mapped on.
    pub fn alignment(&self) -> u64 {
        let alignment = |load: &Load| {
            // The loader passes over an alignment of 0 or 1, and one that is no power of two.
            let declared =
                if load.alignment > 1 && load.alignment.is_power_of_two() { load.alignment } else { 1 << 16 };
            // A segment maps only where its address and its offset agree, whatever it declares.
            1 << (declared | (load.memory.start ^ load.offset)).trailing_zeros()
        };
        self.loads.iter().map(alignment).min().unwrap_or(1)
    }

    /// Why it does not load, or crashes once it has, on pages of `page` bytes.
    pub fn fault(&self, page: u64) -> Option<String> {
        if self.alignment() < page {
            Some(format!("it cannot be mapped on pages of {page} bytes"))
        } else if self.loads.array_windows().any(|[earlier, later]| later.spoils(earlier, page)) {
            Some(format!("two of its segments share a page of {page} bytes, and one is mapped over the other"))
        } else if self.relro.iter().any(|relro| self.loads.iter().any(|load| load.is_frozen_by(relro, page))) {
            Some(format!(
                "its RELRO segment shares a page of {page} bytes with code or writable data, which becomes read-only; \
                 link it with -z common-page-size={page} too"
            ))
        } else {
            self.flaw.map(|flaw| format!("Android refuses it on pages of any size: {flaw}"))
        }
    }
}

impl Load {
    /// A shared page is harmless only if it is mapped again from the same place, with no right taken away.
    fn spoils(&self, earlier: &Self, page: u64) -> bool {
        let shift = |load: &Self| load.memory.start.wrapping_sub(load.offset);
        let is_all_in_file = earlier.memory.start.saturating_add(earlier.file_bytes) == earlier.memory.end;
        let is_harmless = shift(self) == shift(earlier) && self.flags.contains(earlier.flags) && is_all_in_file;
        !self.memory.is_empty() && overlap(&pages(&self.memory, page), &earlier.memory) && !is_harmless
    }

    /// The loader protects every page that RELRO touches. An end inside a page is fine if nothing follows it there.
    fn is_frozen_by(&self, relro: &Range<u64>, page: u64) -> bool {
        let protected = pages(relro, page);
        let excess = [protected.start..relro.start, relro.end..protected.end];
        self.flags.intersects(elf::PF_W | elf::PF_X) && excess.iter().any(|excess| overlap(excess, &self.memory))
    }
}

fn pages(range: &Range<u64>, page: u64) -> Range<u64> {
    let start = range.start.saturating_sub(range.start.checked_rem(page).unwrap_or(0));
    start..range.end.checked_next_multiple_of(page).unwrap_or(u64::MAX)
}

fn overlap(one: &Range<u64>, other: &Range<u64>) -> bool {
    one.start.max(other.start) < one.end.min(other.end)
}

/// For an app that targets Android 8 or later, as all on such phones do.
fn flaw<Elf: FileHeader>(file: &ElfFile<Elf>, dynamic: &Elf::ProgramHeader, loads: &[Load]) -> Option<&'static str> {
    let endian = file.endian();
    let entries = dynamic.dynamic(endian, file.data()).ok().flatten().unwrap_or_default();
    let value = |tag| {
        let mut used = entries.iter().take_while(|entry| entry.d_tag(endian) != elf::DT_NULL);
        used.find(|entry| entry.d_tag(endian) == tag).map(|entry| -> u64 { entry.d_val(endian).into() })
    };
    let has = |tag| value(tag).is_some();
    let section = file.elf_section_table().iter().find(|section| section.sh_type(endian) == elf::SHT_DYNAMIC);
    let flaws = [
        (file.elf_header().e_type(endian) != elf::ET_DYN, "it is not a shared object"),
        (!file.elf_header().is_little_endian(), "it is big-endian"),
        (section.is_none(), "it has no header for its dynamic section"),
        (
            section.is_some_and(|section| section.file_range(endian) != Some(dynamic.file_range(endian))),
            "its dynamic section and its dynamic segment differ",
        ),
        (loads.iter().any(|load| load.flags.contains(elf::PF_W | elf::PF_X)), "a segment is writable and executable"),
        (
            has(elf::DT_TEXTREL) || value(elf::DT_FLAGS).is_some_and(|flags| flags & elf::DF_TEXTREL.0 != 0),
            "it has text relocations",
        ),
        (has(elf::DT_REL), "its relocations have no addends"),
        (!has(elf::DT_HASH) && !has(elf::DT_GNU_HASH), "it has no hash table"),
        (!has(elf::DT_SYMTAB) || !has(elf::DT_STRTAB), "it has no table of symbols"),
    ];
    flaws.into_iter().find_map(|(is_there, flaw)| is_there.then_some(flaw))
}
