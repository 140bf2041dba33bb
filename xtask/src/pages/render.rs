//! Fills in `templates/`. No value is ever markup, and a page holds no script and loads nothing.

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};
use modelcut_io::{Error, OUR_FAULT, one_line};
use modelcut_report::{code, prose};
use serde_json::Value;

use crate::terminal::inert;

const TEMPLATES: [(&str, &str); 7] = [
    ("style.css", include_str!("templates/style.css")),
    ("page.html", include_str!("templates/page.html")),
    ("parts.html", include_str!("templates/parts.html")),
    ("defaults.html", include_str!("templates/defaults.html")),
    ("report.html", include_str!("templates/report.html")),
    ("tuning.html", include_str!("templates/tuning.html")),
    ("card.md.jinja", include_str!("templates/card.md.jinja")),
];

/// Each value is escaped as it is written.
pub fn html(template: &str, mut page: Value) -> Result<String, Error> {
    spell_out(&mut page);
    fill(template, page).map_err(|error| Error::new(template, error, OUR_FAULT))
}

/// The template must pass each of the user's values through `prose` or `code`.
pub fn markdown(template: &str, page: Value) -> Result<String, Error> {
    fill(template, page).map(|text| inert(&text)).map_err(|error| Error::new(template, error, OUR_FAULT))
}

fn fill(template: &str, page: Value) -> Result<String, minijinja::Error> {
    // A name that ends in `.html` switches escaping on.
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.add_test("web_address", |text: &str| text.starts_with("https://") || text.starts_with("http://"));
    environment.add_filter("prose", prose);
    environment.add_filter("code", code);
    for (name, source) in TEMPLATES {
        environment.add_template(name, source)?;
    }
    environment.get_template(template)?.render(Serde(page))
}

/// Escaping leaves alone the characters that hide or reorder text.
fn spell_out(value: &mut Value) {
    match value {
        Value::String(text) => *text = inert(&one_line(text)),
        Value::Array(values) => values.iter_mut().for_each(spell_out),
        Value::Object(fields) => fields.values_mut().for_each(spell_out),
        _ => {}
    }
}
