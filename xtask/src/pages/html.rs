//! Fills in `templates/`. No value is ever markup: each is escaped as it is written, and a page holds no script and
//! loads nothing.

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};
use modelcut_io::{Error, one_line};
use serde_json::Value;

use crate::terminal::inert;

const TEMPLATES: [(&str, &str); 5] = [
    ("style.css", include_str!("templates/style.css")),
    ("page.html", include_str!("templates/page.html")),
    ("parts.html", include_str!("templates/parts.html")),
    ("defaults.html", include_str!("templates/defaults.html")),
    ("report.html", include_str!("templates/report.html")),
];

pub fn render(template: &str, mut page: Value) -> Result<String, Error> {
    spell_out(&mut page);
    fill(template, page).map_err(|error| Error::new(template, error, "this is a fault in modelcut; please report it"))
}

fn fill(template: &str, page: Value) -> Result<String, minijinja::Error> {
    // A name that ends in `.html` switches escaping on.
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.add_test("web_address", |text: &str| text.starts_with("https://") || text.starts_with("http://"));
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
