//! Tells the patterns that RE2 compiles from those that take a backtracking engine.

use std::sync::LazyLock;

use regex::Regex;

const MAX_REPEATS: u32 = 1000;
/// The scripts that tokenizers name. Besides scripts, RE2 has only the general categories, of one or two letters.
const SCRIPTS: [&str; 14] = [
    "Arabic",
    "Cyrillic",
    "Devanagari",
    "Greek",
    "Han",
    "Hangul",
    "Hebrew",
    "Hiragana",
    "Katakana",
    "Khmer",
    "Lao",
    "Latin",
    "Myanmar",
    "Thai",
];

/// One piece of a pattern: a property, an escape, the start of a special group, a repetition or a character.
static PIECE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?s)\\[pP]\{\^?(?<property>[^}]*)\}|\\x\{[^}]*\}|\\.|\(\?<?.|(?<counts>\{[0-9]+,?[0-9]*\}|[*+?])\+?|.")
        .expect("a valid pattern")
});

pub fn accepts(pattern: &str) -> bool {
    let mut in_class = false;
    PIECE.captures_iter(pattern).all(|found| match (&found[0], found.name("property"), found.name("counts")) {
        (_, Some(name), _) => name.len() <= 2 || SCRIPTS.contains(&name.as_str()),
        (escape, ..) if escape.starts_with('\\') => {
            let letter = escape.as_bytes().get(1).filter(|letter| letter.is_ascii_alphanumeric());
            letter.is_none_or(|letter| b"0ABCDEPQSWabdfnprstvwxz".contains(letter))
        }
        (piece, ..) if in_class || piece == "[" => {
            in_class = !piece.ends_with(']');
            true
        }
        (piece, _, Some(counts)) => {
            let mut numbers = piece.split(['{', ',', '}']).filter_map(|number| number.parse::<u32>().ok());
            piece == counts.as_str() && numbers.all(|number| number <= MAX_REPEATS)
        }
        (piece, ..) => !["(?=", "(?!", "(?<=", "(?<!", "(?>", "(?#", "(?x", "(?(", "(?|"].contains(&piece),
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_what_backtracks_is_refused() {
        for plain in [r"(?i:'s|'t)| ?\p{L}+|\p{N}{1,3}|\s*[\r\n]+", r"[(?!*+]\(?!", r"\p{Han}+?\x{4e00}+", r"a\++"] {
            assert!(super::accepts(plain), "{plain}");
        }
        for beyond in [r"\s+(?!\S)", r"[a](?<=a)", r"(a)\1", r"\p{L}++", r"a{1,3}+", r"a{1001}", r"[\h]", r"\p{Alpha}"]
        {
            assert!(!super::accepts(beyond), "{beyond}");
        }
    }
}
