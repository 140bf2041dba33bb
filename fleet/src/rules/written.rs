//! A file of rules as it is written. A misspelt word would make a rule that never matches, so each is checked.

use std::collections::{BTreeMap, BTreeSet};

use jiff::civil::Date;
use modelcut_io::Error;
use modelcut_manifests::Precision;
use modelcut_manifests::document::{CORRECT_IT, Document, suggest};
use modelcut_manifests::fleet::table::Effect;
use modelcut_manifests::fleet::task::{INPUTS, Task};
use modelcut_manifests::fleet::{Engine, Test, When, fact, fold, numeral, tidy};
use modelcut_manifests::ledger::{self, Ledger};
use serde::Deserialize;
use toml::{Spanned, Value};

use super::rule::{Allowance, GpuFamily, KnownDevice, Rule, Rules};

const VERSION: u32 = 1;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    #[serde(rename = "version")]
    _version: u32,
    #[serde(default)]
    pub rules: Vec<Entry>,
    #[serde(default)]
    pub devices: Vec<Spanned<KnownDevice>>,
    #[serde(default)]
    pub gpu_families: Vec<Spanned<GpuFamily>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[rules]] table")]
pub struct Entry {
    id: Spanned<String>,
    why: Spanned<String>,
    source: Spanned<String>,
    #[serde(rename = "reviewed", deserialize_with = "ledger::date")]
    _reviewed: Date,
    #[serde(default)]
    when: BTreeMap<Spanned<String>, Value>,
    lifted_by: Option<Spanned<String>>,
    replaces: Option<Spanned<String>>,
    instead: Option<Spanned<String>>,
    #[serde(default)]
    deny: bool,
    #[serde(default)]
    on_cpu: Vec<String>,
    #[serde(default)]
    caps: BTreeMap<String, u32>,
    memory: Option<Spanned<Allowance>>,
}

impl File {
    pub fn parse(document: &Document) -> Result<Self, Error> {
        let mut file: Self = document.parse_versioned_toml(VERSION, CORRECT_IT)?;
        let devices = file.devices.iter().map(|device| (device.span(), &device.get_ref().names));
        let families = file.gpu_families.iter().map(|family| (family.span(), &family.get_ref().marks));
        let is_blank = |names: &[String]| names.is_empty() || names.iter().any(|name| fold(name).is_empty());
        if let Some((span, _)) = devices.chain(families).find(|(_, names)| is_blank(names)) {
            return Err(document.problem(span, "a name is empty, or none is given", "write it in"));
        }
        for device in file.devices.iter_mut().map(Spanned::get_mut) {
            device.names.iter_mut().chain(&mut device.gpu).for_each(|name| *name = tidy(name));
        }
        Ok(file)
    }
}

pub struct Reader<'a> {
    pub document: &'a Document,
    pub ledger: &'a Ledger,
    pub so_far: &'a Rules,
    pub is_built_in: bool,
}

impl Reader<'_> {
    /// The rule, and the id of the one that it replaces.
    pub fn rule(&self, entry: Entry, ids: &mut BTreeSet<String>) -> Result<(Rule, Option<String>), Error> {
        let refuse = |word: &Spanned<String>, cause: &str, hint: &str| self.document.problem(word.span(), cause, hint);
        let text = |word: &Spanned<String>| match word.get_ref().trim() {
            "" => Err(refuse(word, "this is empty", "a rule needs an id, a reason and a source")),
            text => Ok(text.to_owned()),
        };
        let id = text(&entry.id)?.to_lowercase();
        if !ids.insert(id.clone()) {
            let hint = "choose another id; `replaces` takes a rule's place";
            return Err(refuse(&entry.id, &format!("`{id}` is taken"), hint));
        }
        let effect = Effect { deny: entry.deny || entry.memory.is_some(), on_cpu: entry.on_cpu, caps: entry.caps };
        if effect == Effect::default() && entry.replaces.is_none() {
            return Err(refuse(&entry.id, "this rule does nothing", "add `deny = true`, `on_cpu`, `caps` or `memory`"));
        }

        let mut when = When::default();
        for (name, value) in &entry.when {
            let fact = name.get_ref().trim().to_lowercase();
            let test = self.test(&fact, value).map_err(|error| refuse(name, &error.cause, &error.hint))?;
            when.0.insert(fact, test);
        }
        if let Some(memory) = &entry.memory {
            let share = memory.get_ref().share;
            if !(0.01..=1.0).contains(&share) || when.0.contains_key(fact::MEMORY) {
                let hint = "give a `share` from 0.01 to 1, and do not test `memory_mb` in `when`";
                return Err(self.document.problem(memory.span(), "not an allowance of memory", hint));
            }
        }

        let fix = |word: &Spanned<String>| {
            let found = self.ledger.fix(word.get_ref());
            found.cloned().map_err(|cause| refuse(word, &cause.to_string(), "name a fix of the ledger"))
        };
        let replaced = |word: &Spanned<String>| {
            let (id, known) = (text(word)?.to_lowercase(), || self.so_far.rules.iter().map(|rule| rule.id.as_str()));
            match known().any(|known| known == id) {
                true => Ok(id),
                false => Err(refuse(word, &format!("there is no rule `{id}`"), &suggest(&id, known()))),
            }
        };
        let runtime = |word: &Spanned<String>| {
            let runtimes = BTreeSet::from_iter(Engine::ALL.iter().map(|engine| engine.runtime));
            match runtimes.iter().find(|runtime| fold(runtime) == fold(word.get_ref())) {
                Some(runtime) if entry.deny => Ok((*runtime).to_owned()),
                Some(_) => Err(refuse(word, "this rule denies nothing to replace", "add `deny = true`")),
                None => Err(refuse(
                    word,
                    &format!("unknown runtime `{}`", word.get_ref()),
                    &suggest(word.get_ref(), runtimes),
                )),
            }
        };
        let line = self.document.text()[..entry.id.span().start].split('\n').count();
        let rule = Rule {
            id,
            why: text(&entry.why)?,
            source: text(&entry.source)?,
            when,
            lifted_by: entry.lifted_by.as_ref().map(fix).transpose()?,
            effect,
            instead: entry.instead.as_ref().map(runtime).transpose()?,
            memory: entry.memory.map(Spanned::into_inner),
            origin: (!self.is_built_in).then(|| format!("{}:{line}", self.document.name())),
        };
        Ok((rule, entry.replaces.as_ref().map(replaced).transpose()?))
    }

    /// A value or a list of them stands for `{ is = ... }`.
    fn test(&self, fact: &str, value: &Value) -> Result<Test, Error> {
        let versions: Vec<String> = self.ledger.components().keys().map(|name| fact::version_of(name)).collect();
        let facts =
            || fact::OF_A_VARIANT.into_iter().chain(fact::OF_A_DEVICE).chain(versions.iter().map(String::as_str));
        if !facts().any(|known| known == fact) {
            return Err(Error::of(format!("unknown fact `{fact}`"), suggest(fact, facts())));
        }
        let mut test = Test::default();
        match value {
            Value::Table(parts) => {
                for (key, value) in parts {
                    match key.as_str() {
                        "is" => test.is = words(value)?,
                        "not" => test.not = words(value)?,
                        "contains" => test.contains = words(value)?,
                        "from" => test.from = Some(bound(value)?),
                        "below" => test.below = Some(bound(value)?),
                        _ => {
                            let hint = suggest(key, ["is", "not", "contains", "from", "below"]);
                            return Err(Error::of(format!("unknown test `{key}`"), hint));
                        }
                    }
                }
            }
            value => test.is = words(value)?,
        }
        if test == Test::default() {
            return Err(Error::of(format!("nothing is asked of `{fact}`"), "give a value, or remove it"));
        }
        for words in [&mut test.is, &mut test.not].into_iter().chain((fact == fact::GPU).then_some(&mut test.contains))
        {
            for synonym in Vec::from_iter(words.iter().flat_map(|word| self.synonyms(fact, word))) {
                if words.iter().all(|word| fold(word) != fold(&synonym)) {
                    words.push(synonym);
                }
            }
        }
        let choices = self.choices(fact);
        let is_stray = |word: &&String| !choices.is_empty() && choices.iter().all(|choice| fold(choice) != fold(word));
        match test.is.iter().chain(&test.not).find(is_stray) {
            Some(word) => Err(Error::of(format!("unknown {fact} `{word}`"), suggest(word, choices.iter().copied()))),
            None => Ok(Test { known: fact::OF_A_GRAPH.contains(&fact), ..test }),
        }
    }

    /// What a release or an app may call the same thing.
    fn synonyms(&self, fact: &str, word: &str) -> Vec<String> {
        match fact {
            fact::DEVICE => self.so_far.device(word).map(|known| known.names.clone()).unwrap_or_default(),
            // As the driver writes it, and as everyone else does.
            fact::GPU => match fold(word).replace("(tm)", "").strip_prefix("adreno") {
                Some("") | None => Vec::new(),
                Some(number) => vec![format!("Adreno (TM) {number}"), format!("Adreno {number}")],
            },
            fact::PRECISION => Precision::meant_by(word).iter().map(ToString::to_string).collect(),
            _ => Vec::new(),
        }
    }

    /// The values that a fact can have; empty if it can have any.
    fn choices(&self, fact: &str) -> Vec<&str> {
        match fact {
            fact::BACKEND => Engine::ALL.iter().map(|engine| engine.name).collect(),
            fact::RUNTIME => self.ledger.components().keys().map(String::as_str).collect(),
            fact::PROCESSOR => vec!["cpu", "gpu"],
            fact::TASK => Task::all().map(|task| task.name).collect(),
            fact::INPUT => INPUTS.to_vec(),
            fact::GPU_FAMILY => self.so_far.gpu_families.iter().map(|family| family.name.as_str()).collect(),
            _ => Vec::new(),
        }
    }
}

fn words(value: &Value) -> Result<Vec<String>, Error> {
    match value {
        Value::Array(values) if !values.is_empty() => values.iter().map(word).collect(),
        value => Ok(vec![word(value)?]),
    }
}

fn word(value: &Value) -> Result<String, Error> {
    match value {
        Value::String(text) if !fold(text).is_empty() => Ok(tidy(text)),
        Value::Integer(number) => Ok(number.to_string()),
        // As a number, version 0.10 would be 0.1.
        _ => Err(Error::of(format!("{value} is neither a word nor a whole number"), "put a version in quotes")),
    }
}

fn bound(value: &Value) -> Result<String, Error> {
    let text = word(value)?;
    match numeral(&text) {
        Some(_) => Ok(text),
        None => Err(Error::of(format!("`{text}` has no order"), r#"write a number or a version, as in "0.28.0""#)),
    }
}
