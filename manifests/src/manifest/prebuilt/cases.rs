//! Reads the JSON file of a prebuilt model's cases, as a few lines of Python write it.

use std::num::NonZeroUsize;
use std::path::Path;

use modelcut_io::Error;
use serde::Deserialize;
use serde_json::Value;

use crate::Advice;
use crate::document::Document;
use crate::reading::texts::Texts;
use crate::smoke::{Array, Exchange, Operand, PrebuiltCase, PrebuiltCases};

const VERSION: u32 = 1;
const REPLY_TOKENS: usize = 64;

const FORMS: &str = "give it `inputs` and `outputs`, or `text` and `embedding`, or `prompt` and `expect`";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "version")]
    _version: u32,
    reference: String,
    #[serde(default)]
    stateful: bool,
    cases: Vec<Written>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    name: Option<String>,
    method: Option<String>,
    inputs: Option<Vec<Value>>,
    outputs: Option<Vec<Value>>,
    text: Option<String>,
    embedding: Option<Value>,
    prompt: Option<String>,
    chat: Option<bool>,
    expect: Option<Value>,
    stops: Option<bool>,
    max_tokens: Option<NonZeroUsize>,
}

/// Returns what computed the expected outputs, and the cases.
pub fn read(path: &Path) -> Result<(String, PrebuiltCases), Error> {
    let document = Document::read(path)?;
    let hint = r#"write { "version": 1, "reference": "...", "cases": [...] }, with finite numbers"#;
    let File { reference, stateful, cases, .. } = document.parse_versioned_json(VERSION, hint)?;
    if cases.is_empty() || reference.trim().is_empty() {
        let hint = "say what computed the expected outputs";
        return Err(document.refusal("needs a `reference` and at least one case", hint));
    }
    let case = |(mut case, number): (Written, usize)| {
        let name = case.name.take().map_or_else(|| format!("case {number}"), |name| format!("{name:?}"));
        let exchange = exchange(case).map_err(|(cause, hint)| document.refusal(&format!("{name} {cause}"), hint))?;
        Ok(PrebuiltCase { name, exchange })
    };
    let cases = cases.into_iter().zip(1..).map(case).collect::<Result<_, Error>>()?;
    Ok((reference.trim().to_owned(), PrebuiltCases { stateful, cases }))
}

/// Takes the keys of one form out of `case`, and refuses any that are left.
fn exchange(mut case: Written) -> Result<Exchange, Advice> {
    let incomplete = ("is incomplete", FORMS);
    let exchange = if let Some(inputs) = case.inputs.take() {
        let outputs = case.outputs.take().filter(|outputs| !outputs.is_empty()).ok_or(incomplete)?;
        let operands = |values: &[Value]| values.iter().map(operand).collect::<Result<_, _>>();
        let method = case.method.take().unwrap_or_else(|| "forward".to_owned());
        Exchange::Call { method, inputs: operands(&inputs)?, outputs: operands(&outputs)? }
    } else if let Some(text) = case.text.take() {
        let Array { values, .. } = array(&case.embedding.take().ok_or(incomplete)?)?;
        Exchange::Embedding { text, embedding: Array { shape: vec![1, values.len()], values } }
    } else {
        Exchange::Reply {
            prompt: case.prompt.take().ok_or(incomplete)?,
            chat: case.chat.take().unwrap_or(true),
            expect: phrases(case.expect.take().ok_or(incomplete)?)?,
            stops: case.stops.take().unwrap_or(false),
            max_tokens: case.max_tokens.take().map_or(REPLY_TOKENS, usize::from),
        }
    };
    if case == Written::default() { Ok(exchange) } else { Err(("mixes the keys of two forms", FORMS)) }
}

fn phrases(expect: Value) -> Result<Vec<String>, Advice> {
    let phrases = Texts::deserialize(expect).ok().and_then(|texts| texts.phrases());
    phrases.ok_or(("expects no word", "`expect` is a text that the reply holds, or a list of them"))
}

fn operand(value: &Value) -> Result<Operand, Advice> {
    match value {
        Value::String(name) => Ok(Operand::Stored(name.clone())),
        _ => array(value).map(Operand::Given),
    }
}

/// From nested lists. The parser has bounded their depth.
fn array(value: &Value) -> Result<Array, Advice> {
    fn gather(value: &Value, shape: &[usize], values: &mut Vec<f64>) -> Option<()> {
        match (value, shape) {
            (Value::Array(rows), [length, rest @ ..]) if rows.len() == *length => {
                rows.iter().try_for_each(|row| gather(row, rest, values))
            }
            (_, []) => value.as_f64().or(value.as_bool().map(f64::from)).map(|number| values.push(number)),
            _ => None,
        }
    }

    let firsts = std::iter::successors(value.as_array(), |rows| rows.first()?.as_array());
    let (shape, mut values): (Vec<usize>, _) = (firsts.map(Vec::len).collect(), Vec::new());
    match gather(value, &shape, &mut values) {
        Some(()) if !values.is_empty() => Ok(Array { shape, values }),
        _ => Err(("has a tensor that is empty, ragged or not of numbers", "write each as `tensor.tolist()` gives it")),
    }
}
