//! How the app prepares a text for Supertonic: cleaned, cut into chunks where that costs least, and tagged.

use icu_normalizer::DecomposingNormalizerBorrowed;
use modelcut_io::Error;

/// In UTF-16 units, as all lengths here. Korean and Japanese get half.
pub const LONGEST: usize = 240;
/// With a full stop and a language's tags.
pub const LONGEST_TAGGED: usize = LONGEST + ".<en></en>".len();

const LANGUAGES: &str =
    "ar bg cs da de el en es fi fr hi hr hu id it ja ko ms nl no pl pt ro ru sk sv sw ta th tl tr na";
const ENDINGS: &str = ".!?;:,'\")]}…。」』】〉》›»";

/// `language` is `None` where the app's caller names none.
pub fn of(text: &str, language: Option<&str>) -> Result<Vec<String>, Error> {
    if let Some(code) = language.filter(|code| !LANGUAGES.split(' ').any(|known| known == *code)) {
        return Err(Error::of(
            format!("the app has no language {code:?} for this model"),
            format!("use one of {LANGUAGES}"),
        ));
    }
    let limit = if matches!(language, Some("ko" | "ja")) { LONGEST / 2 } else { LONGEST };
    let tagged = |chunk: &str| {
        let stop = if chunk.ends_with(|last| ENDINGS.contains(last)) { "" } else { "." };
        match language.filter(|code| *code != "na") {
            Some(code) => format!("<{code}>{chunk}{stop}</{code}>"),
            None => format!("{chunk}{stop}"),
        }
    };
    let unbroken = || Error::of(format!("the text has over {limit} characters without a break"), "add spaces to it");
    Ok(cut(&clean(text), limit).ok_or_else(unbroken)?.into_iter().map(tagged).collect())
}

fn clean(text: &str) -> String {
    let mut text = DecomposingNormalizerBorrowed::new_nfkd().normalize(text).into_owned();
    for (any, with) in [("–‑—", "-"), ("¯_[]|/#→←", " "), ("“”", "\""), ("‘’´`", "'"), ("♥☆♡©\\", ""), ("@", " at ")]
    {
        text = text.replace(|it| any.contains(it), with);
    }
    text = text.replace("e.g.,", "for example, ").replace("i.e.,", "that is, ");
    for mark in [",", ".", "!", "?", ";", ":", "'"] {
        text = text.replace(&format!(" {mark}"), mark);
    }
    let is_emoji = |it| matches!(it, 0x2600..=0x27ff | 0x1f1e6..=0x1f1ff | 0x1f300..=0x1f64f | 0x1f680..=0x1faff);
    let mut kept = Vec::from_iter(text.chars().filter(|&it| !is_emoji(u32::from(it))));
    kept.dedup_by(|a, b| a == b && matches!(a, '\'' | '"'));
    Vec::from_iter(String::from_iter(kept).split(is_space).filter(|word| !word.is_empty())).join(" ")
}

/// JavaScript's.
fn is_space(it: char) -> bool {
    it == '\u{feff}' || (it.is_whitespace() && it != '\u{85}')
}

/// A cut costs by its mark, and a chunk by how far it is from half the `limit`.
fn cut(text: &str, limit: usize) -> Option<Vec<&str>> {
    struct Cut {
        byte: usize,
        unit: usize,
        /// Of the cheapest way here, and the cut before on that way.
        cost: f32,
        before: usize,
    }
    let (mut cuts, mut unit) = (vec![Cut { byte: 0, unit: 0, cost: 0.0, before: 0 }], 0);
    for (start, mark) in text.char_indices() {
        let byte = start + mark.len_utf8();
        unit += mark.len_utf16();
        let penalty = match mark {
            ',' | ':' | '—' | '«' | '»' => 80.0,
            ' ' => 1000.0,
            _ if ".?!;…|।॥¿¡".contains(mark) || byte == text.len() => 5.0,
            _ => continue,
        };
        let mut best = Cut { byte, unit, cost: f32::INFINITY, before: 0 };
        for (before, it) in cuts.iter().enumerate().skip(cuts.partition_point(|it| it.unit + limit < unit)) {
            let cost = penalty + 0.01 * ((unit - it.unit) as f64 - limit as f64 / 2.0).powi(2) + f64::from(it.cost);
            if cost < best.cost.into() {
                (best.cost, best.before) = (cost as f32, before);
            }
        }
        cuts.push(best);
    }
    let last = cuts.last().filter(|it| it.cost.is_finite())?;
    let way = std::iter::successors(Some(last), |it| (it.byte > 0).then(|| &cuts[it.before]));
    let mut chunks =
        Vec::from_iter(way.map(|it| text[cuts[it.before].byte..it.byte].trim()).filter(|it| !it.is_empty()));
    chunks.reverse();
    Some(chunks)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What react-native-executorch 0.10.2 made of these texts.
    #[test]
    fn texts_are_cleaned_and_cut_as_in_the_app() {
        let cleaned = of("“Meet me @ the café,” she wrote — e.g., at 7:30 ☀ [ok] ''x'' ﬁn", Some("en")).unwrap();
        assert_eq!(cleaned, ["<en>\"Meet me at the cafe\u{301},\" she wrote - for example, at 7:30 ok 'x' fin.</en>"]);

        let [a, b, c] = [
            "One two three four five six seven eight nine ten, eleven twelve thirteen fourteen fifteen sixteen seventeen.",
            "Eighteen nineteen twenty;",
            "and then some more words follow here to make it long enough: for another cut to be needed! Is it so? Yes",
        ];
        let text = [a, b, c].join(" ");
        assert_eq!(of(&text, Some("en")).unwrap(), [format!("<en>{a}</en>"), format!("<en>{b} {c}.</en>")]);
        assert_eq!(of(&text, Some("ko")).unwrap(), [a, b, &format!("{c}.")].map(|it| format!("<ko>{it}</ko>")));
        assert!(of(&"a".repeat(LONGEST + 1), None).is_err() && of("a", Some("xx")).is_err());
    }
}
