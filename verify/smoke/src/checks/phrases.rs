//! Compares what a model wrote with what was expected, whatever its letter case and punctuation.

/// How much of a reply a report quotes.
pub const SHOWN_CHARACTERS: usize = 160;

/// Whether `text` holds `phrase` as whole words: "coloured" does not hold "red".
/// Scripts that put no space between words have no such bounds.
pub fn holds(text: &str, phrase: &str) -> bool {
    let (text, phrase) = (plain(text), plain(phrase));
    let has_spaces = |letter: char| letter != ' ' && letter < '\u{e00}';
    let joined = |a: Option<char>, b: Option<char>| a.is_some_and(has_spaces) && b.is_some_and(has_spaces);
    let starts = text.char_indices().map(|(start, _)| text.split_at(start));
    let mut matches = starts.filter_map(|(before, rest)| Some((before, rest.strip_prefix(&phrase)?)));
    !phrase.is_empty()
        && matches.any(|(before, after)| {
            !joined(before.chars().last(), phrase.chars().next())
                && !joined(phrase.chars().last(), after.chars().next())
        })
}

/// The phrases that `text` lacks, each in quotes; `None` if it holds them all.
pub fn lacking(text: &str, phrases: &[String]) -> Option<String> {
    let missing: Vec<String> = phrases.iter().filter(|it| !holds(text, it)).map(|it| format!("{it:?}")).collect();
    (!missing.is_empty()).then(|| missing.join(" and "))
}

/// The words to change, add or drop in `found` to make it `expected`, for each word of `expected`.
pub fn error_rate(found: &str, expected: &str) -> f64 {
    let (found, expected) = (plain(found), plain(expected));
    let [found, expected] = [&found, &expected].map(|text| text.split_whitespace().collect::<Vec<_>>());
    strsim::generic_levenshtein(&found, &expected) as f64 / expected.len().max(1) as f64
}

/// The start of a text, in quotes.
pub fn excerpt(text: &str, characters: usize) -> String {
    format!("{:?}", text.trim().chars().take(characters).collect::<String>())
}

/// Each in quotes.
pub fn listed(labels: &[String]) -> String {
    let quoted = Vec::from_iter(labels.iter().map(|label| format!("{label:?}")));
    if labels.is_empty() { "nothing".to_owned() } else { quoted.join(", ") }
}

/// Whether `name` is all of `label`, or one of the names that it lists: "defective" is not "non-defective".
pub fn is_name_of(name: &str, label: &str) -> bool {
    label.split(',').chain([label]).any(|listed| plain(listed) == plain(name))
}

/// The words in lower case. Marks that change a meaning stay: those of 0.5, -5 and C++.
fn plain(text: &str) -> String {
    let letters: Vec<char> = format!(" {} ", text.to_lowercase()).chars().collect();
    let kept = |&[before, letter, after]: &[char; 3]| match letter {
        '.' | ',' if before.is_ascii_digit() && after.is_ascii_digit() => letter,
        '-' if !before.is_alphanumeric() && after.is_ascii_digit() => letter,
        '+' | '#' if (before.is_alphabetic() || before == '+') && !after.is_alphanumeric() => letter,
        _ if letter.is_alphanumeric() => letter,
        _ => ' ',
    };
    letters.array_windows().map(kept).collect::<String>().split_whitespace().collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_phrase_is_found_as_whole_words_in_any_case_and_punctuation() {
        assert!(holds("A coloured, RED circle.", "red circle") && holds("Ask not - what", "not, what"));
        assert!(!holds("A centred circle", "red") && !holds("14 cats", "4") && !holds("anything", "?"));
        assert!(holds("首都是东京。", "东京") && !holds("красный", "крас"));
    }

    #[test]
    fn a_number_or_a_label_is_not_found_in_another() {
        assert!(
            ["0.5", "-5", "5,000"].iter().all(|text| !holds(text, "5")) && !holds("5 in c", "-5") && !holds("c", "C++")
        );
        assert!(holds("It is 5.", "5") && holds("4-5, in C++.", "5 in c++"));
        assert!(is_name_of("Tabby cat", "tabby, tabby cat") && !is_name_of("defective", "non-defective"));
    }

    #[test]
    fn changed_added_and_dropped_words_are_errors() {
        assert_eq!(error_rate("Ask not, what!", "ask not what"), 0.0);
        assert_eq!(error_rate("so ask knot what", "ask not what your"), 0.75);
        assert_eq!(error_rate("", "ask not"), 1.0);
    }
}
