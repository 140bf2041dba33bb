//! Which of a package's libraries a runtime needs, and in what order they are loaded.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use object::elf::{DT_NEEDED, FileHeader64};
use object::read::elf::{Dyn, ElfFile64, FileHeader};
use object::{LittleEndian, Object, ObjectSymbol};

use super::entry_points;

/// It is called only from Java.
const JNI: &str = "libfbjni.so";

#[derive(Debug)]
pub struct Libraries {
    /// Each comes after those that it needs.
    pub files: Vec<PathBuf>,
    pub program_entries: Vec<String>,
    pub tokenizer_entries: Option<Vec<String>>,
}

impl Libraries {
    /// `roots` are the runtime's own, with the core first. Whatever they need is looked for beside them, in `folder`.
    pub fn read(folder: &Path, roots: &[String]) -> Result<Self, String> {
        let (mut seen, mut loaded) = (BTreeSet::from([JNI.to_owned()]), Vec::new());
        roots.iter().try_for_each(|name| visit(folder, name, &mut seen, &mut loaded))?;
        let symbols = Vec::from_iter(loaded.iter().flat_map(|(_, symbols)| symbols).map(String::as_str));
        let unknown = |name| format!("its layout is unknown: it does not export `{name}` in any form that is known");
        let program_entries = entry_points::of_programs(&symbols).map_err(unknown)?;
        let tokenizer_entries = entry_points::of_tokenizers(&symbols).map_err(unknown)?;
        Ok(Self {
            files: loaded.iter().map(|(name, _)| folder.join(name)).collect(),
            program_entries,
            tokenizer_entries,
        })
    }
}

fn visit(
    folder: &Path,
    name: &str,
    seen: &mut BTreeSet<String>,
    loaded: &mut Vec<(String, Vec<String>)>,
) -> Result<(), String> {
    // One that the package lacks is the system's.
    if !seen.insert(name.to_owned()) || name.contains('/') || !folder.join(name).is_file() {
        return Ok(());
    }
    let bytes = fs::read(folder.join(name)).map_err(|error| format!("{name}: {error}"))?;
    let (needed, symbols) = linkage(&bytes).map_err(|error| format!("{name}: {error}"))?;
    needed.iter().try_for_each(|name| visit(folder, name, seen, loaded))?;
    loaded.push((name.to_owned(), symbols));
    Ok(())
}

/// The libraries that one needs, and the symbols that it exports.
fn linkage(bytes: &[u8]) -> object::Result<(Vec<String>, Vec<String>)> {
    let file = ElfFile64::<LittleEndian>::parse(bytes)?;
    let sections = FileHeader64::<LittleEndian>::parse(bytes)?.sections(LittleEndian, bytes)?;
    let mut needed = Vec::new();
    if let Some((entries, names)) = sections.dynamic(LittleEndian, bytes)? {
        let names = sections.strings(LittleEndian, bytes, names)?;
        for entry in entries.iter().filter(|entry| entry.d_tag(LittleEndian) == DT_NEEDED) {
            needed.push(String::from_utf8_lossy(entry.string(LittleEndian, names)?).into_owned());
        }
    }
    let exported = file.dynamic_symbols().filter(|symbol| !symbol.is_undefined());
    Ok((needed, exported.filter_map(|symbol| symbol.name().ok().map(str::to_owned)).collect()))
}
