//! Numbers as spreadsheets save them. `1,234` is read only if the rest of the file shows which mark is the decimal one.

use std::collections::BTreeSet;

/// What a cell may hold in place of a number that was not taken.
const BLANKS: [&str; 6] = ["", "-", "–", "—", "n/a", "na"];

/// How one file writes its numbers.
pub struct Notation {
    decimal: Option<char>,
}

impl Notation {
    /// Takes every cell that should hold a number. `usual` is the decimal mark where none of them shows it.
    pub fn of<'a>(cells: impl Iterator<Item = (&'a str, &'a str)>, usual: Option<char>) -> Self {
        let marks = BTreeSet::from_iter(cells.filter_map(|(cell, unit)| decimal_mark(&bare(cell, unit))));
        Self { decimal: if marks.len() > 1 { None } else { marks.first().copied().or(usual) } }
    }

    /// `None` for a blank. The cell may end in its column's `unit`. The error continues "`CELL` ...".
    pub fn read(&self, cell: &str, unit: &str) -> Result<Option<f64>, &'static str> {
        let text = bare(cell, unit);
        if BLANKS.contains(&text.as_str()) {
            return Ok(None);
        }
        let decimal = match (decimal_mark(&text).or(self.decimal), text.contains(['.', ','])) {
            (Some(mark), _) => mark,
            (None, false) => '.',
            (None, true) => return Err("may have a decimal mark or a thousands mark"),
        };
        let (whole, fraction) = text.split_once(decimal).unwrap_or((&text, ""));
        let is_grouped_by_threes = whole.split(['.', ',']).skip(1).all(|group| group.len() == 3);
        let (digits, point) = (whole.replace(['.', ','], ""), if fraction.is_empty() { "" } else { "." });
        let number = format!("{digits}{point}{fraction}").parse::<f64>().ok().filter(|_| is_grouped_by_threes);
        number.filter(|number| (0.0..1e15).contains(number)).map(Some).ok_or("is not a number of 0 or more")
    }
}

/// Without its unit, and without the spaces and apostrophes that group digits.
fn bare(cell: &str, unit: &str) -> String {
    let text = cell.replace(|c: char| c.is_whitespace() || matches!(c, '\'' | '’'), "").to_lowercase();
    text.strip_suffix(unit).filter(|rest| !rest.is_empty()).unwrap_or(&text).to_owned()
}

/// The decimal mark of the notation that a number must be in, if only one fits it.
fn decimal_mark(text: &str) -> Option<char> {
    let (head, tail) = text.split_at(text.rfind(['.', ','])?);
    let (last, other) = if tail.starts_with('.') { ('.', ',') } else { (',', '.') };
    let may_group = tail.len() == 4 && (1..=3).contains(&head.len()) && !head.starts_with('0');
    match head.contains(last) {
        true => Some(other),
        false => (head.contains(other) || !may_group).then_some(last),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(cells: &[&str]) -> Result<Option<f64>, &'static str> {
        Notation::of(cells.iter().map(|&cell| (cell, "ms")), None).read(cells[0], "ms")
    }

    #[test]
    fn every_notation_gives_the_same_number() {
        for cell in ["1234.5", "1,234.5", "1.234,5", "1234,5", "1\u{a0}234,5", "1'234.50", "1.2345E+03", "1234.5 MS"] {
            assert_eq!(read(&[cell]), Ok(Some(1234.5)), "{cell}");
        }
        assert_eq!(read(&["1.234.567"]), Ok(Some(1_234_567.0)));
        assert_eq!(read(&["0,125"]), Ok(Some(0.125)));
        assert_eq!(read(&["N/A"]), Ok(None));
    }

    #[test]
    fn three_digits_after_a_mark_are_read_by_the_rest_of_the_file_or_not_at_all() {
        assert_eq!(read(&["1,234", "7.5"]), Ok(Some(1234.0)));
        assert_eq!(read(&["1,234", "7,5"]), Ok(Some(1.234)));
        assert_eq!(read(&["1.234", "7,5"]), Ok(Some(1234.0)));
        assert!(read(&["1,234", "75"]).is_err());
        assert!(read(&["1,234", "7,5", "7.5"]).is_err());
    }

    #[test]
    fn what_is_no_measurement_is_refused() {
        for cell in ["NaN", "inf", "-3", "#DIV/0!", "about 12", "12 s", "1,23,4", "1.2.3", "1e300"] {
            assert!(read(&[cell]).is_err(), "{cell}");
        }
    }
}
