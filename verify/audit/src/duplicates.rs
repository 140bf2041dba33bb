//! Symbols that two static archives of one ABI both define, so that an app which links both may fail to.
//!
//! A package may hold builds of which an app takes only one, so this is judged only where it is asked for.

use std::collections::{HashMap, HashSet};

use modelcut_manifests::audit::{Finding, Verdict};

use super::Facts;
use crate::binary;

pub const UNIQUE_SYMBOLS: &str = "unique-symbols";

/// One for each of `binaries` that is a static archive. A clash is put down to the later of its two.
pub fn findings<'a>(binaries: &'a [Facts]) -> Vec<Option<Finding>> {
    let mut owners = HashMap::new();
    let judge = |binary: &'a Facts| {
        let Facts { strong_symbols, abi, sha256, .. } = binary;
        let (mut first, mut shared) = (None, HashSet::new());
        for name in strong_symbols.as_ref()?.split(|&byte| byte == 0).filter(|name| !name.is_empty()) {
            let owner: &Facts = owners.entry((*abi, name)).or_insert(binary);
            // A second copy of an archive adds no member to a link.
            if owner.sha256 != *sha256 {
                first.get_or_insert((name, owner));
                shared.insert(name);
            }
        }
        let (verdict, reason) = match first {
            None => (Verdict::Present, "no archive before it defines any of its symbols".to_owned()),
            Some((name, owner)) => {
                let name = String::from_utf8_lossy(name);
                let (name, count) = (binary::demangle(&name).unwrap_or_else(|| name.to_string()), shared.len());
                (Verdict::Missing, format!("symbols defined twice: {count}; {name} is also in {}", owner.path))
            }
        };
        Some(Finding::new(UNIQUE_SYMBOLS, verdict, reason))
    };
    binaries.iter().map(judge).collect()
}
