//! Names that x86-64 code builds from immediate operands, and that are therefore in no string.
//!
//! Up to 16 bytes take a `movabs` of the first eight, then a second store that overlaps it.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use memchr::memmem;
use modelcut_manifests::audit::Verdict;
use regex::bytes::Regex;

/// The bytes of one immediate.
pub const BYTES: usize = 8;
/// How far apart the two stores of one name are, at most.
const WINDOW_BYTES: usize = 24;

/// A REX.W prefix and the opcode `B8+r`.
static MOVABS: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?-u)[\x48\x49][\xb8-\xbf]").expect("a valid pattern"));

/// Each operand that could be part of a name, with the code around each use of it.
#[derive(Default)]
pub struct Immediates(BTreeMap<[u8; BYTES], Vec<Vec<u8>>>);

impl Immediates {
    pub fn gather(sections: &[&[u8]]) -> Self {
        let mut all = Self::default();
        for code in sections {
            for at in MOVABS.find_iter(code).map(|opcode| opcode.end()) {
                let operand = code[at..].first_chunk().filter(|operand| operand.iter().copied().all(is_name_byte));
                let window = at.saturating_sub(WINDOW_BYTES)..code.len().min(at.saturating_add(BYTES + WINDOW_BYTES));
                if let Some(operand) = operand {
                    all.0.entry(*operand).or_default().push(code[window].to_vec());
                }
            }
        }
        all
    }

    pub fn spell(&self, name: &[u8]) -> Verdict {
        let Some((head, rest)) = name.split_first_chunk::<BYTES>().filter(|(_, rest)| rest.len() <= BYTES) else {
            return Verdict::Missing;
        };
        let Some(windows) = self.0.get(head) else { return Verdict::Missing };
        let goes_on = |byte: &u8| byte.is_ascii_lowercase() || b"._".contains(byte);
        let has_rest = |window: &Vec<u8>| {
            memmem::find_iter(window, rest).any(|at| !window[at..].get(rest.len()).is_some_and(goes_on))
        };
        if rest.len() >= 4 && windows.iter().any(has_rest) {
            Verdict::Present
        } else if rest.len() <= 4 || name.last_chunk().is_some_and(|tail| self.0.contains_key(tail)) {
            // So short a rest is anywhere by chance, and a register may still hold an earlier name's tail.
            Verdict::Unknown
        } else {
            Verdict::Missing
        }
    }
}

pub fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_.:".contains(&byte)
}
