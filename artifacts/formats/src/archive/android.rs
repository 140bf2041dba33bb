//! How an Android app's libraries reach memory, which its package decides.

use std::io::{Read, Seek};

use zip::ZipArchive;

const MAX_SETTINGS_BYTES: u64 = 16 << 20;
/// The resource id of `android:extractNativeLibs`.
const EXTRACT_NATIVE_LIBS: u32 = 0x0101_04ea;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Placement {
    /// It is loaded from a file of its own, or is yet to be put into an app.
    #[default]
    Loose,
    /// It is mapped straight from its APK.
    Mapped { offset: u64 },
    /// It is compressed in an APK that forbids extracting it.
    Compressed,
    /// It is in an app bundle, and will be mapped from APKs that align it to this many bytes.
    Bundled { alignment: u64 },
}

/// Whether an APK `extracts` its libraries is believed, either way, only if its manifest says so.
pub enum App {
    Apk { extracts: Option<bool> },
    Bundle { alignment: u64 },
}

impl App {
    pub fn of(path: &str, archive: &mut ZipArchive<impl Read + Seek>) -> Option<Self> {
        let mut read = |name| {
            let mut bytes = Vec::new();
            archive.by_name(name).ok()?.take(MAX_SETTINGS_BYTES).read_to_end(&mut bytes).ok()?;
            Some(bytes)
        };
        if let Some(config) = read("BundleConfig.pb") {
            return bundle_alignment(&config).map(|alignment| Self::Bundle { alignment });
        }
        let (manifest, path) = (read("AndroidManifest.xml"), path.to_lowercase());
        let is_apk = path.ends_with(".apk") || (manifest.is_some() && !path.ends_with(".aar"));
        is_apk.then(|| Self::Apk { extracts: manifest.as_deref().and_then(extracts) })
    }

    /// Of the member called `name`, which is at `stored_at` unless it is compressed.
    pub fn placement(&self, name: &str, stored_at: Option<u64>) -> Placement {
        let parts: Vec<&str> = name.split('/').collect();
        match (self, parts.as_slice(), stored_at) {
            _ if !name.ends_with(".so") => Placement::Loose,
            (&Self::Bundle { alignment }, [_, "lib", _, _], _) => Placement::Bundled { alignment },
            (Self::Apk { extracts: None | Some(false) }, ["lib", _, _], Some(offset)) => Placement::Mapped { offset },
            (Self::Apk { extracts: Some(false) }, ["lib", _, _], None) => Placement::Compressed,
            _ => Placement::Loose,
        }
    }
}

/// From compiled XML: a list of chunks, in which one maps the attributes' names to resource ids.
fn extracts(manifest: &[u8]) -> Option<bool> {
    const RESOURCE_MAP: usize = 0x180;
    const START_ELEMENT: usize = 0x102;
    const BOOLEAN: u8 = 0x12;
    let short = |bytes: &[u8], at| Some(usize::from(u16::from_le_bytes(*bytes.get(at..)?.first_chunk()?)));
    let word = |bytes: &[u8], at| Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
    let (mut rest, mut name) = (manifest.strip_prefix(b"\x03\0\x08\0")?.get(4..)?, None);
    loop {
        let chunk = rest.split_off(..word(rest, 4)?.max(8) as usize)?;
        let body = chunk.get(short(chunk, 2)?..)?;
        match short(chunk, 0)? {
            RESOURCE_MAP => {
                let place = body.as_chunks().0.iter().position(|id| *id == EXTRACT_NATIVE_LIBS.to_le_bytes())?;
                name = u32::try_from(place).ok();
            }
            START_ELEMENT => {
                let attributes = body.get(short(body, 8)?..)?.chunks_exact(short(body, 10)?.max(20));
                if let Some(found) = attributes.take(short(body, 12)?).find(|found| word(found, 4) == name) {
                    return (found[15] == BOOLEAN).then(|| word(found, 16) != Some(0));
                }
            }
            _ => {}
        }
    }
}

/// From bundletool's `optimizations.uncompress_native_libraries`, if that is enabled. Its default is 4 KB.
fn bundle_alignment(config: &[u8]) -> Option<u64> {
    let libraries = field(field(config, 2)?, 2)?;
    (field(libraries, 1)? == [1]).then(|| match field(libraries, 2) {
        Some([2]) => 16 << 10,
        Some([3]) => 64 << 10,
        _ => 4 << 10,
    })
}

/// The bytes of one field of a protocol buffer that holds only messages, texts and varints.
fn field(mut message: &[u8], number: u64) -> Option<&[u8]> {
    fn varint<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
        bytes.split_off(..=bytes.iter().position(|byte| *byte < 0x80)?)
    }
    let value = |varint: &[u8]| varint.iter().rev().fold(0u64, |value, byte| value << 7 | u64::from(byte & 0x7f));
    loop {
        let (tag, first) = (value(varint(&mut message)?), varint(&mut message)?);
        let bytes = if tag & 7 == 2 { message.split_off(..usize::try_from(value(first)).ok()?)? } else { first };
        if tag >> 3 == number {
            return Some(bytes);
        }
    }
}
