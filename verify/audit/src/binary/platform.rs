//! What each format's headers say about the system that a binary is for.

use memchr::memmem;
use object::read::elf::{ElfFile, FileHeader, ProgramHeader};
use object::read::macho::{LoadCommandVariant, MachHeader, MachOFile};
use object::{File, Object, ObjectSection, ObjectSymbol, SectionKind, macho};

use super::bionic::{Layout, MAX_SEGMENTS};

/// Why a binary proves nothing.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unreadable(pub(super) String);

impl Unreadable {
    pub(super) fn intermediate_code() -> Self {
        Self("it holds a compiler's intermediate code, which can be audited only once it is linked".to_owned())
    }

    pub(super) fn damaged(what: impl std::fmt::Display) -> Self {
        Self(format!("it is truncated or damaged ({what})"))
    }
}

impl From<object::Error> for Unreadable {
    fn from(error: object::Error) -> Self {
        Self::damaged(error)
    }
}

pub const APPLE_SYSTEMS: [(macho::Platform, &str); 10] = [
    (macho::PLATFORM_MACOS, "macos"),
    (macho::PLATFORM_MACCATALYST, "maccatalyst"),
    (macho::PLATFORM_IOS, "ios"),
    (macho::PLATFORM_IOSSIMULATOR, "ios-simulator"),
    (macho::PLATFORM_TVOS, "tvos"),
    (macho::PLATFORM_TVOSSIMULATOR, "tvos-simulator"),
    (macho::PLATFORM_WATCHOS, "watchos"),
    (macho::PLATFORM_WATCHOSSIMULATOR, "watchos-simulator"),
    (macho::PLATFORM_VISIONOS, "visionos"),
    (macho::PLATFORM_VISIONOSSIMULATOR, "visionos-simulator"),
];

#[derive(Default)]
pub struct Platform {
    /// `None` where the headers do not say.
    pub os: Option<&'static str>,
    /// What to assume if the path does not say either.
    pub likely_os: &'static str,
    pub layout: Option<Layout>,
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
    let is_relocatable = file.kind() == object::ObjectKind::Relocatable;
    if is_relocatable && file.symbol_by_name("__gnu_lto_slim").is_some() {
        return Err(Unreadable::intermediate_code());
    }
    let layout = Layout::of(file);
    if layout.is_none() && !is_relocatable {
        return Err(Unreadable::damaged("it has nothing to load"));
    }
    let start = file.data().get(..1024).unwrap_or_default();
    if file.sections().next().is_none() && memmem::find(start, b"UPX!").is_some() {
        return Err(Unreadable("it is packed with UPX, and must be unpacked first".to_owned()));
    }
    // A download that was allocated first and never finished ends in zeros, where the table of sections should be.
    if file.sections().next().is_some() && file.sections().all(|section| section.size() == 0) {
        return Err(Unreadable::damaged("its table of sections is blank"));
    }

    let needs = |name: &[u8]| {
        file.import_libraries().into_iter().flatten().map_while(Result::ok).any(|library| library.name() == name)
    };
    let segments = file.elf_program_headers().iter().take(MAX_SEGMENTS);
    let notes = segments.filter_map(|header| header.notes(endian, file.data()).ok()?);
    let has_android_note = notes.flat_map(|notes| notes.map_while(Result::ok)).any(|note| note.name() == b"Android");
    let needs_glibc = needs(b"libc.so.6");
    let is_android =
        has_android_note || needs(b"liblog.so") || needs(b"libandroid.so") || (!needs_glibc && is_from_the_ndk(file));
    let likely_os = if needs_glibc { "linux" } else { "elf" };
    let is_debug_companion =
        file.section_by_name(".text").is_some_and(|it| it.kind() == SectionKind::UninitializedData);
    Ok(Platform { os: is_android.then_some("android"), likely_os, layout, is_debug_companion })
}

/// An object file has no note and needs no library, so it goes by its compiler, or by names that only Android has.
fn is_from_the_ndk<Elf: FileHeader>(file: &ElfFile<Elf>) -> bool {
    let compilers = file.section_by_name(".comment").and_then(|section| section.data().ok()).unwrap_or_default();
    let is_androids =
        |name: &[u8]| name == b"__errno" || name.starts_with(b"__android_log_") || name.starts_with(b"_ZNSt6__ndk1");
    memmem::find(compilers, b"Android (").is_some()
        || file.symbols().any(|symbol| symbol.is_undefined() && symbol.name_bytes().is_ok_and(is_androids))
}

fn of_mach_o<Mach: MachHeader>(file: &MachOFile<Mach>) -> Result<Platform, Unreadable> {
    let endian = file.endian();
    let is_debug_companion = file.macho_header().filetype(endian) == macho::MH_DSYM;
    let is_intel = matches!(file.architecture(), object::Architecture::X86_64 | object::Architecture::I386);
    let apple_os = |platform| APPLE_SYSTEMS.iter().find(|(known, _)| *known == platform).map(|(_, os)| *os);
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
    Ok(Platform { os, likely_os: "apple", layout: None, is_debug_companion })
}

fn encrypted() -> Unreadable {
    Unreadable("the App Store has encrypted it; audit the build that was uploaded".to_owned())
}
