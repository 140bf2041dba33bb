//! Splits a file into its images: the slices of a fat Mach-O, and the objects of a static archive.

use modelcut_formats::archive;
use object::FileKind;
use object::read::archive::ArchiveFile;
use object::read::macho::{FatArch, MachOFatFile};

use super::Unreadable;
use super::image::{Image, STATIC_ARCHIVE};

/// One image for each architecture in the file. Import libraries and debug files have none.
pub fn images(file: &[u8]) -> Result<Vec<Image<'_>>, Unreadable> {
    let slices = match FileKind::parse(file) {
        Ok(FileKind::MachOFat32) => slices::<object::macho::FatArch32>(file)?,
        Ok(FileKind::MachOFat64) => slices::<object::macho::FatArch64>(file)?,
        _ => vec![file],
    };
    let mut images = slices.into_iter().map(image).collect::<Result<Vec<_>, _>>()?;
    images.retain(|image| !image.objects.is_empty());
    Ok(images)
}

fn slices<Fat: FatArch>(file: &[u8]) -> Result<Vec<&[u8]>, Unreadable> {
    let slices = MachOFatFile::<Fat>::parse(file)?.arches().iter().map(|arch| arch.data(file));
    let slices = slices.collect::<Result<Vec<_>, _>>()?;
    if slices.iter().map(|slice| slice.len()).sum::<usize>() > file.len() {
        return Err(Unreadable::damaged("its slices overlap"));
    }
    Ok(slices)
}

fn image(bytes: &[u8]) -> Result<Image<'_>, Unreadable> {
    if bytes.starts_with(b"!<arch>\n") {
        return static_archive(bytes);
    }
    let mut image = Image::new(match FileKind::parse(bytes)? {
        FileKind::Elf32 | FileKind::Elf64 => "elf",
        FileKind::MachO32 | FileKind::MachO64 => "mach-o",
        _ => "pe",
    });
    image.add(bytes)?;
    Ok(image)
}

fn static_archive(bytes: &[u8]) -> Result<Image<'_>, Unreadable> {
    let archive = ArchiveFile::parse(bytes)?;
    // An archive that is cut between two members parses, but its index points past the end.
    for symbol in archive.symbols()?.into_iter().flatten() {
        if symbol?.offset().0 >= bytes.len() as u64 {
            return Err(Unreadable::damaged("its index names members that are not there"));
        }
    }
    let mut image = Image::new(STATIC_ARCHIVE);
    // By position, never by name: names repeat.
    for member in archive.members() {
        let member = member?;
        let is_object = [&b".o"[..], b".obj"].iter().any(|ending| member.name().ends_with(ending));
        let member = member.data(bytes)?;
        match FileKind::parse(member) {
            Ok(FileKind::CoffImport) => {}
            Ok(_) => image.add(member)?,
            Err(_)
                if member.starts_with(b"BC\xc0\xde")
                    || member.starts_with(b"\xde\xc0\x17\x0b")
                    || member.starts_with(b"\0\0\xff\xff") =>
            {
                return Err(Unreadable::intermediate_code());
            }
            Err(_) if is_object && !member.is_empty() => return Err(Unreadable::damaged("a member is no object file")),
            Err(_) if archive::is_archive(member) => {
                return Err(Unreadable("it is an ar file of archives, which must be unpacked first".to_owned()));
            }
            // Metadata, such as a Rust library's.
            Err(_) => {}
        }
    }
    Ok(image)
}
