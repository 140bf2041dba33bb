//! The symbols and the data of one architecture in a file.

use std::collections::HashSet;

use memchr::memmem;
use object::{Object, ObjectComdat, ObjectSection, ObjectSegment, ObjectSymbol, SectionIndex, SectionKind};

use super::platform::Platform;
use super::{Abi, Layout, Unreadable, text};

pub const STATIC_ARCHIVE: &str = "static-archive";

/// The code for one architecture: a linked binary, or all the objects of a static archive.
pub struct Image<'a> {
    pub format: &'static str,
    /// Only what is defined here: an import says nothing about this binary's code.
    pub symbols: Vec<Symbol<'a>>,
    /// The sections where constants live. Debug information, symbol tables and bitcode are left out.
    pub data: Vec<&'a [u8]>,
    pub code: Vec<&'a [u8]>,
    pub(super) objects: Vec<object::File<'a>>,
    platform: Platform,
}

pub struct Symbol<'a> {
    /// Mangled, but without the underscore or the version that a format adds.
    pub name: &'a [u8],
    pub(super) object: usize,
    pub(super) section: Option<SectionIndex>,
    pub(super) address: u64,
}

impl<'a> Image<'a> {
    pub(super) fn new(format: &'static str) -> Self {
        let platform = Platform::default();
        Self { format, symbols: Vec::new(), data: Vec::new(), code: Vec::new(), objects: Vec::new(), platform }
    }

    /// `path` settles what the binary does not say itself.
    pub fn abi(&self, path: &str) -> Abi {
        let cpu = self.objects.first().map_or(object::Architecture::Unknown, Object::architecture);
        Abi::new(&self.platform, cpu, path)
    }

    /// How a linked ELF file lies in memory.
    pub fn layout(&self) -> Option<Layout> {
        self.platform.layout.clone()
    }

    pub fn has_text(&self, text: &str) -> bool {
        self.data.iter().any(|data| memmem::find(data, text.as_bytes()).is_some())
    }

    pub fn strings(&self) -> impl Iterator<Item = &'a [u8]> {
        self.data.iter().flat_map(|data| text::strings(data))
    }

    pub fn is_static_archive(&self) -> bool {
        self.format == STATIC_ARCHIVE
    }

    /// The symbols of a static archive that a linker refuses to meet twice: not weak, common or in a COMDAT group.
    pub fn strong_symbols(&self) -> Option<impl Iterator<Item = &'a [u8]>> {
        let of_object = |file: &object::File<'a>| {
            let merged: HashSet<SectionIndex> = file.comdats().flat_map(|group| group.sections()).collect();
            let strong = file.symbols().filter(|symbol| {
                let is_own = symbol.section_index().is_some_and(|section| !merged.contains(&section));
                is_own && symbol.is_global() && !symbol.is_weak()
            });
            strong.filter_map(|symbol| Some(undecorated(file, symbol.name_bytes().ok()?))).collect::<Vec<_>>()
        };
        self.is_static_archive().then(|| self.objects.iter().flat_map(of_object))
    }

    pub(super) fn add(&mut self, bytes: &'a [u8]) -> Result<(), Unreadable> {
        let file = object::File::parse(bytes)?;
        let platform = Platform::of(&file)?;
        if platform.is_debug_companion {
            return Ok(());
        }
        self.platform.merge(platform);
        self.add_sections(&file, bytes.len())?;
        self.add_symbols(&file, bytes.len())?;
        self.objects.push(file);
        Ok(())
    }

    fn add_sections(&mut self, file: &object::File<'a>, file_bytes: usize) -> Result<(), Unreadable> {
        // Asking for the bytes is what finds a truncated file.
        let segments = file.segments().map(|segment| segment.data()).collect::<Result<Vec<_>, _>>()?;
        let (mut data, mut code) = (Vec::new(), Vec::new());
        for section in file.sections() {
            let bytes = section.data()?;
            let is_bitcode = section.name_bytes() == Ok(b".llvmbc");
            let is_apple_data =
                matches!(section.segment_name(), Ok(Some(name)) if name.starts_with("__DATA") || name == "__TEXT");
            match section.kind() {
                SectionKind::Text => code.push(bytes),
                SectionKind::Data
                | SectionKind::ReadOnlyData
                | SectionKind::ReadOnlyDataWithRel
                | SectionKind::ReadOnlyString
                    if !is_bitcode =>
                {
                    data.push(bytes);
                }
                SectionKind::Unknown if is_apple_data => data.push(bytes),
                _ => {}
            }
        }
        if file.sections().next().is_none() {
            data = segments;
        }
        if data.iter().chain(&code).map(|bytes| bytes.len()).sum::<usize>() > file_bytes {
            return Err(Unreadable::damaged("its sections overlap"));
        }
        // Compilers for 32-bit Arm put strings beside the code that uses them.
        if file.architecture() == object::Architecture::Arm {
            data.append(&mut code);
        }
        self.data.append(&mut data);
        self.code.append(&mut code);
        Ok(())
    }

    fn add_symbols(&mut self, file: &object::File<'a>, file_bytes: usize) -> Result<(), Unreadable> {
        let object = self.objects.len();
        // Names can share bytes, but far less than would make reading them slow.
        let mut allowance = file_bytes.saturating_mul(16);
        let mut add = |name: &'a [u8], section, address| {
            allowance = allowance.checked_sub(name.len()).ok_or_else(|| Unreadable::damaged("its symbols overlap"))?;
            self.symbols.push(Symbol { name: undecorated(file, name), object, section, address });
            Ok::<(), Unreadable>(())
        };
        // Both tables: a hidden symbol is only in the first, and a stripped file has only the second.
        for symbol in file.symbols().chain(file.dynamic_symbols()) {
            let section = symbol.section_index().and_then(|index| file.section_by_index(index).ok());
            // A file of debug information keeps the names of code that it does not have.
            let has_body = section.is_some_and(|section| {
                section.kind() != SectionKind::UninitializedData || symbol.kind() == object::SymbolKind::Data
            });
            if symbol.is_definition() && has_body {
                add(symbol.name_bytes()?, symbol.section_index(), symbol.address())?;
            }
        }
        if file.format() == object::BinaryFormat::Pe {
            for export in file.exports()? {
                let export = export?;
                let object::ExportTarget::Address { address } = export.target() else { continue };
                if let Some(std::borrow::Cow::Borrowed(name)) = export.into_name().into_name() {
                    add(name, None, address)?;
                }
            }
        }
        Ok(())
    }
}

fn undecorated<'a>(file: &object::File, name: &'a [u8]) -> &'a [u8] {
    match file.format() {
        object::BinaryFormat::MachO => name.strip_prefix(b"_").unwrap_or(name),
        object::BinaryFormat::Elf => memchr::memchr(b'@', name).and_then(|at| name.get(..at)).unwrap_or(name),
        _ => name,
    }
}

/// Where `part`, which is a slice of `file`, starts in it.
pub fn offset_in(file: &[u8], part: &[u8]) -> Option<u64> {
    part.as_ptr().addr().checked_sub(file.as_ptr().addr()).map(|offset| offset as u64)
}
