//! Names as people paste them, from web pages, chats and word processors.

use icu_normalizer::{ComposingNormalizerBorrowed, DecomposingNormalizerBorrowed};

/// A name as it is compared: `Pixel 10`, `pixel-10` and `PIXEL10` are one, whichever spaces and dashes they have.
///
/// `selector.ts` in the fleet crate does the same.
pub fn fold(name: &str) -> String {
    if name.is_ascii() {
        let mut letters = name.to_ascii_lowercase();
        letters.retain(|c| !matches!(c, '\0'..=' ' | '-' | '_' | '\x7f'));
        return letters;
    }
    let counts = |c: &char| !(is_space(*c) || is_dash(*c) || is_unseen(*c) || matches!(c, '_' | '\u{300}'..='\u{36f}'));
    let letters = DecomposingNormalizerBorrowed::new_nfkd().normalize(name);
    // By way of the capitals, `ß` meets `ss`, and `ı` meets `i`.
    String::from_iter(letters.chars().filter(counts)).to_uppercase().to_lowercase()
}

/// A name as it is written down: with plain spaces and dashes, so that an app which folds only those matches it too.
pub fn tidy(name: &str) -> String {
    let plain = |c| match c {
        _ if is_space(c) => Some(' '),
        _ if is_dash(c) => Some('-'),
        _ => Some(c).filter(|&c| !is_unseen(c)),
    };
    let letters = ComposingNormalizerBorrowed::new_nfkc().normalize(name);
    String::from_iter(letters.chars().filter_map(plain)).trim().to_owned()
}

fn is_space(c: char) -> bool {
    c.is_whitespace() || c == '\u{2800}'
}

fn is_dash(c: char) -> bool {
    matches!(c, '-' | '\u{58a}' | '\u{2010}'..='\u{2015}' | '\u{2043}' | '\u{2212}' | '\u{2e3a}' | '\u{2e3b}')
}

/// Controls, what Unicode calls ignorable by default, and the mark that a wrong encoding leaves.
fn is_unseen(c: char) -> bool {
    matches!(
        u32::from(c),
        0..=0x1f | 0x7f..=0x9f | 0xad | 0x34f | 0x61c | 0x115f | 0x1160 | 0x17b4 | 0x17b5 | 0x180b..=0x180f
            | 0x200b..=0x200f | 0x202a..=0x202e | 0x2060..=0x206f | 0xfe00..=0xfe0f | 0xfeff | 0xfff0..=0xfffd
            | 0x1bca0..=0x1bca3 | 0x1d173..=0x1d17a | 0xe0000..=0xe0fff
    )
}
