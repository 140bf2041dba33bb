//! From a symbol to its qualified name, without parameters.

use std::fmt;

use cpp_demangle::{DemangleOptions, Symbol};

/// Back references let a short symbol spell an enormous name.
pub const MAX_NAME_BYTES: usize = 4096;
/// In a conversion operator, each template parameter with arguments can double the time of parsing.
const MAX_AMBIGUITIES: usize = 6;

/// A C name is its own. `None` for a name that is refused or does not demangle, which then matches nothing.
pub fn demangle(symbol: &str) -> Option<String> {
    if symbol.len() > MAX_NAME_BYTES {
        None
    } else if symbol.starts_with("_Z") {
        itanium(symbol)
    } else if let Some(symbol) = symbol.strip_prefix('?') {
        microsoft(symbol)
    } else {
        Some(symbol.to_owned())
    }
}

fn itanium(symbol: &str) -> Option<String> {
    let (_, conversion) = symbol.split_once("cv").unwrap_or_default();
    let has_arguments = |rest: &&str| rest.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with("_I");
    if conversion.split('T').filter(has_arguments).count() > MAX_AMBIGUITIES {
        return None;
    }
    // What follows a dot marks a compiler's copy of the function, such as `.cold`.
    let symbol = Symbol::new(symbol.split('.').next()?).ok()?;
    let mut name = Bounded(String::new());
    symbol.structured_demangle(&mut name, &DemangleOptions::new().no_params().no_return_type()).ok()?;
    Some(name.0)
}

/// Plain names only, as in `load@Program@runtime@@...`: no templates or operators.
fn microsoft(symbol: &str) -> Option<String> {
    let parts: Vec<&str> = symbol.split_once("@@")?.0.rsplit('@').collect();
    let is_plain = |part: &&str| part.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
    parts.iter().all(is_plain).then(|| parts.join("::"))
}

struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len().saturating_add(text.len()) > MAX_NAME_BYTES {
            return Err(fmt::Error);
        }
        self.0.write_str(text)
    }
}
