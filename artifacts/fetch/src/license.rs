//! The licence that a checkpoint declares, in the front matter of its card.

pub(crate) fn declared(card: &str) -> Option<String> {
    let mut lines = card.trim_start().lines().map(str::trim_end);
    let front: Vec<&str> = (lines.next()? == "---").then(|| lines.take_while(|line| *line != "---").collect())?;
    match values(&front, "license").as_slice() {
        [] | ["unknown"] => None,
        ["other"] => Some(values(&front, "license_name").first().unwrap_or(&"other").to_string()),
        licenses => Some(licenses.join(", ")),
    }
}

/// A top-level key of YAML whose value is a word, or a list of words in either style.
fn values<'a>(lines: &[&'a str], key: &str) -> Vec<&'a str> {
    let value = |line: &'a str| line.strip_prefix(key)?.trim_start().strip_prefix(':');
    let mut rest = lines.iter().copied().skip_while(|line| value(line).is_none());
    let Some(inline) = rest.next().and_then(value) else { return Vec::new() };
    let items = rest.map_while(|line| line.trim_start().strip_prefix("- "));
    let uncommented = [inline].into_iter().chain(items).filter_map(|text| text.split(" #").next());
    let words = uncommented.flat_map(|text| text.split(',')).map(|word| word.trim_matches([' ', '[', ']', '"', '\'']));
    words.filter(|word| !matches!(*word, "" | "null" | "~")).collect()
}

#[cfg(test)]
mod tests {
    use super::declared;

    #[test]
    fn a_licence_is_read_from_the_front_matter_alone() {
        let cases = [
            ("---\r\nlanguage: en\r\nlicense: apache-2.0\r\n---\r\n", Some("apache-2.0")),
            ("---\nlicense: 'mit' # see LICENSE\ntags:\n- a\n---", Some("mit")),
            ("---\nlicense:\n  - mit\n  - cc-by-4.0\ntags: []\n---", Some("mit, cc-by-4.0")),
            ("---\nlicense: [mit]\n---", Some("mit")),
            ("---\nlicense_name: lfm1.0\nlicense: other\n---", Some("lfm1.0")),
            ("---\nlicense: unknown\n---", None),
            ("---\ndataset:\n  license: mit\n---\nlicense: mit", None),
            ("# A model\nlicense: mit", None),
        ];
        for (card, license) in cases {
            assert_eq!(declared(card).as_deref(), license, "{card}");
        }
    }
}
