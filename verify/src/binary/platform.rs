//! What each format's headers say about the system that a binary is for.

use object::read::elf::{ElfFile, FileHeader, ProgramHeader};
use object::read::macho::{LoadCommandVariant, MachHeader, MachOFile};
use object::{File, Object, ObjectSection, SectionKind, elf, macho};

use super::Unreadable;

/// Several times what a linker writes. Segments may overlap, so reading all could take long.
const MAX_SEGMENTS: usize = 64;

#[derive(Default)]
pub struct Platform {
    /// `None` where the headers do not say.
    pub os: Option<&'static str>,
    /// What to assume if the path does not say either.
    pub likely_os: &'static str,
    pub load_alignment: Option<u64>,
    /// It describes another file's code, and has none.
    pub is_debug_companion: bool,
}

impl Platform {
    pub fn of(file: &File) -> Result<Self, Unreadable> {
        match file {
            File::Elf32(file) => of_elf(file),
            File::Elf64(file) => of_elf(file),
            File::MachO32(file) => of_mach_o(file),
            File::MachO64(file) => of_mach_o(file),
            _ => Ok(Self { os: Some("windows"), ..Self::default() }),
        }
    }

    /// Takes in another object of the same archive.
    pub fn merge(&mut self, other: Self) {
        *self = Self { os: self.os.or(other.os), ..other };
    }
}

fn of_elf<Elf: FileHeader>(file: &ElfFile<Elf>) -> Result<Platform, Unreadable> {
    let endian = file.endian();
    let loads = file.elf_program_headers().iter().filter(|header| header.p_type(endian) == elf::PT_LOAD);
    let alignment = |header: &Elf::ProgramHeader| {
        // A segment maps only where its address and its offset agree, whatever it declares.
        let difference = header.p_vaddr(endian).into() ^ header.p_offset(endian).into();
        1u64.checked_shl((header.p_align(endian).into().max(1) | difference).trailing_zeros()).unwrap_or(1)
    };
    let is_relocatable = file.kind() == object::ObjectKind::Relocatable;
    if is_relocatable && file.symbol_by_name("__gnu_lto_slim").is_some() {
        return Err(Unreadable::intermediate_code());
    }
    let load_alignment = loads.map(alignment).min();
    if load_alignment.is_none() && !is_relocatable {
        return Err(Unreadable::damaged("it has nothing to load"));
    }
    // A download that was allocated first and never finished ends in zeros, where the table of sections should be.
    if file.sections().next().is_some() && file.sections().all(|section| section.size() == 0) {
        return Err(Unreadable::damaged("its table of sections is blank"));
    }

    let needs = |name: &[u8]| {
        file.import_libraries().into_iter().flatten().map_while(Result::ok).any(|library| library.name() == name)
    };
    let notes = file
        .elf_program_headers()
        .iter()
        .take(MAX_SEGMENTS)
        .filter_map(|header| header.notes(endian, file.data()).ok()?);
    let has_android_note = notes.flat_map(|notes| notes.map_while(Result::ok)).any(|note| note.name() == b"Android");
    let is_android = has_android_note || needs(b"liblog.so") || needs(b"libandroid.so");
    Ok(Platform {
        os: is_android.then_some("android"),
        likely_os: if needs(b"libc.so.6") { "linux" } else { "elf" },
        load_alignment,
        is_debug_companion: file
            .section_by_name(".text")
            .is_some_and(|text| text.kind() == SectionKind::UninitializedData),
    })
}

fn of_mach_o<Mach: MachHeader>(file: &MachOFile<Mach>) -> Result<Platform, Unreadable> {
    let endian = file.endian();
    let is_debug_companion = file.macho_header().filetype(endian) == macho::MH_DSYM;
    let is_intel = matches!(file.architecture(), object::Architecture::X86_64 | object::Architecture::I386);
    let mut os = None;
    let mut commands = file.macho_load_commands()?;
    while let Some(command) = commands.next()? {
        match command.variant()? {
            LoadCommandVariant::BuildVersion(build, _) => os = os.or(apple_os(build.platform.get(endian))),
            // Before build versions, only the processor told a simulator from a device.
            LoadCommandVariant::VersionMin(_) => {
                os = match (command.cmd(), is_intel) {
                    (macho::LC_VERSION_MIN_MACOSX, _) => Some("macos"),
                    (macho::LC_VERSION_MIN_IPHONEOS, true) => Some("ios-simulator"),
                    (macho::LC_VERSION_MIN_IPHONEOS, false) => Some("ios"),
                    _ => None,
                }
            }
            LoadCommandVariant::EncryptionInfo32(info) if info.cryptid.get(endian) != 0 => return Err(encrypted()),
            LoadCommandVariant::EncryptionInfo64(info) if info.cryptid.get(endian) != 0 => return Err(encrypted()),
            _ => {}
        }
    }
    Ok(Platform { os, likely_os: "apple", load_alignment: None, is_debug_companion })
}

fn apple_os(platform: macho::Platform) -> Option<&'static str> {
    Some(match platform {
        macho::PLATFORM_MACOS => "macos",
        macho::PLATFORM_MACCATALYST => "maccatalyst",
        macho::PLATFORM_IOS => "ios",
        macho::PLATFORM_IOSSIMULATOR => "ios-simulator",
        macho::PLATFORM_TVOS => "tvos",
        macho::PLATFORM_TVOSSIMULATOR => "tvos-simulator",
        macho::PLATFORM_WATCHOS => "watchos",
        macho::PLATFORM_WATCHOSSIMULATOR => "watchos-simulator",
        macho::PLATFORM_VISIONOS => "visionos",
        macho::PLATFORM_VISIONOSSIMULATOR => "visionos-simulator",
        _ => return None,
    })
}

fn encrypted() -> Unreadable {
    Unreadable("the App Store has encrypted it; audit the build that was uploaded".to_owned())
}
