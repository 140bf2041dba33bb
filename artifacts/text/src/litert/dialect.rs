//! Translates a template into LiteRT-LM's Jinja, which has none of Python's methods, and whose `is none` holds of the undefined.
//!
//! The runtime replaces some methods by patterns on the text, which go wrong on nested calls. None is left for it.

use std::ops::Range;

use minijinja::machinery::{Token, tokenize};

use crate::chat;

/// Words after which a bracket starts a new operand.
const KEYWORDS: [&str; 9] = ["and", "elif", "else", "for", "if", "in", "is", "not", "or"];

/// What goes before a method's receiver, between that and its arguments, and after those.
fn method(name: &str) -> Option<[String; 3]> {
    let filter = |filter: &str, rest: &str| ["(".to_owned(), format!(" | {filter}("), format!("){rest})")];
    Some(match name {
        "capitalize" | "lower" | "lstrip" | "replace" | "rstrip" | "title" | "upper" => filter(name, ""),
        "strip" => filter("trim", ""),
        "items" | "split" => filter(name, " | list"),
        "keys" => filter("list", ""),
        "values" => filter("items", " | map('last') | list"),
        "startswith" => ["(", " is startingwith(", "))"].map(str::to_owned),
        "endswith" => ["(", " is endingwith(", "))"].map(str::to_owned),
        // The filter `default` would make an empty text of `none`.
        "get" => ["([", "[", "], none] | select('defined') | first)"].map(str::to_owned),
        "join" => ["modelcut_join(", ", ", ")"].map(str::to_owned),
        _ => return None,
    })
}

/// The inside of a pair of brackets.
#[derive(Default)]
struct Level<'a> {
    /// Where its latest operand starts, with all the attributes, items and calls that follow.
    operand: usize,
    /// The method whose arguments it holds, and what is to close them.
    call: Option<(&'a str, String)>,
}

pub fn translated(template: &str) -> Result<String, minijinja::Error> {
    let mut text = chat::without_extensions(template);
    // Jinja drops it, and the runtime would keep it.
    text.truncate(text.strip_suffix('\n').map_or(text.len(), str::len));
    let located = |found: Result<(_, minijinja::machinery::Span), _>| {
        found.map(|(token, span)| (token, span.start_offset as usize..span.end_offset as usize))
    };
    let tokens = tokenize(&text, false, chat::syntax()?).map(located).collect::<Result<Vec<_>, _>>()?;

    let (mut level, mut outer) = (Level::default(), Vec::new());
    let mut edits: Vec<(Range<usize>, String)> = Vec::new();
    for (place, (token, span)) in tokens.iter().enumerate() {
        let (before, span) = (&tokens[..place], span.clone());
        match (before, token) {
            ([.., (Token::Ident("is"), is)], Token::Ident("none")) => edits.push((is.clone(), "==".into())),
            ([.., (Token::Ident("is"), is), (Token::Ident("not"), not)], Token::Ident("none")) => {
                edits.push((is.start..not.end, "!=".into()));
            }
            ([.., (Token::Dot, _)], _) => {}
            (_, Token::Ident(_) | Token::Str(_) | Token::String(_)) => level.operand = span.start,
            ([.., (Token::Dot, dot), (Token::Ident(name), _)], Token::ParenOpen) if let Some(parts) = method(name) => {
                let [opening, middle, closing] = parts;
                // Of two calls on one receiver, the later is the outer.
                edits.insert(0, (level.operand..level.operand, opening));
                edits.push((dot.start..span.end, middle));
                outer.push(std::mem::replace(&mut level, Level { operand: span.end, call: Some((name, closing)) }));
            }
            ([.., (last, _)], Token::ParenOpen | Token::BracketOpen | Token::BraceOpen) => {
                level.operand = if ends_operand(last) { level.operand } else { span.start };
                outer.push(std::mem::take(&mut level));
            }
            (_, Token::Comma) if let Some(("get", closing)) = &mut level.call => {
                edits.push((span, "], ".into()));
                *closing = "] | select('defined') | first)".into();
            }
            (_, Token::ParenClose | Token::BracketClose | Token::BraceClose) => {
                let inner = std::mem::replace(&mut level, outer.pop().unwrap_or_default());
                edits.extend(inner.call.map(|(_, closing)| (span, closing)));
            }
            _ => {}
        }
    }
    edits.sort_by_key(|(span, _)| span.start);
    let mut result = text.clone();
    edits.into_iter().rev().for_each(|(span, new)| result.replace_range(span, &new));
    Ok(result)
}

fn ends_operand(token: &Token) -> bool {
    match token {
        Token::Ident(word) => !KEYWORDS.contains(word),
        Token::Str(_) | Token::String(_) | Token::ParenClose | Token::BracketClose | Token::BraceClose => true,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use minijinja::Environment;

    use super::*;

    #[test]
    fn an_engine_without_pythons_methods_computes_the_same() {
        let expressions = [
            "m.text.split('</t>')[-1].strip().upper() ~ 'x.strip()'",
            "m.get('text', 'a').replace(m.get('no', ' b'.strip()), 'é') if not (m.text + 'z').endswith('q') else 1",
            "[m.get('no') is none, m.no is none, m.nothing is not none, m.text is not none]",
            "'b' in m['text'].split(' ') and m.text.startswith('a')",
            "[m.keys() | list, m.values() | list, m.items() | length]",
        ];
        for expression in expressions {
            let template =
                format!("é {{% set m = {{'text': 'a b</t> c ', 'nothing': none}} %}}{{{{ {expression} }}}}\n");
            let mut plain = Environment::new();
            plain.add_test("none", |value: minijinja::Value| value.is_undefined());
            let expected = chat::environment(chat::FIXED_DATE).unwrap().render_str(&template, ()).unwrap();
            assert_eq!(plain.render_str(&translated(&template).unwrap(), ()).unwrap(), expected);
        }
    }
}
