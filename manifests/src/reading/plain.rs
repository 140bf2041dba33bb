//! A parser's complaint, in the words of someone who writes files and not Rust.

/// How serde names what it wanted, and how we do.
const WANTED: [(&[&str], &str); 8] = [
    (&["a nonzero "], "a whole number above 0"),
    (&["u8", "u16", "u32", "u64", "usize"], "a whole number of 0 or more"),
    (&["i32", "i64"], "a whole number"),
    (&["f32", "f64"], "a number"),
    (&["a boolean"], "true or false"),
    (&["a string", "path string"], "text in quotes"),
    (&["a sequence"], "a list in [ ]"),
    (&["a map", "struct "], "a table of keys"),
];

pub fn reworded(message: &str) -> String {
    if let Some(key) = message.strip_prefix("missing field ") {
        return format!("missing key {key}");
    }
    let Some((found, wanted)) = message.rsplit_once(", expected ") else { return message.to_owned() };
    // The JSON parser ends with the place.
    let place = wanted.find(" at line ").map_or("", |start| &wanted[start..]);
    match WANTED.iter().find(|(names, _)| names.iter().any(|name| wanted.starts_with(name))) {
        Some((_, plain)) => format!("{found}, expected {plain}{place}"),
        None => message.to_owned(),
    }
}

/// Splits "unknown field `a`, expected one of `b`, `c`" into `a` and the known keys.
pub fn unknown_key(message: &str) -> Option<(&str, impl Iterator<Item = &str>)> {
    let mut quoted = message.strip_prefix("unknown field ")?.split('`').skip(1).step_by(2);
    Some((quoted.next()?, quoted))
}
