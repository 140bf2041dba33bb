//! llama.cpp's tokens, from the file's own tokenizer and chat template, against those of the Hugging Face tokenizer.

use modelcut_formats::gguf::{Entry, Header};
use modelcut_runtime::llama::FileTokenizer;
use modelcut_text::{Role, samples};

use crate::prelude::*;
use crate::texts::{FACTS, PASSAGE, SENTENCES};

pub fn check(test: &mut SmokeTest, load: impl FnOnce() -> Result<Session, Failure>) {
    let (subject, mut comparison) = (test.subject, None);
    test.check(CheckName::new("token-ids"), || {
        let (ours, theirs) = (Tokenizer::open(&subject.folder)?, FileTokenizer::open(&subject.file)?);
        let strips_accents = Header::read(&subject.file)?.entry(STRIPS_ACCENTS) == Some(&Entry::Bool(true));
        comparison.insert(Comparison { session: load()?, ours, theirs, strips_accents }).texts()
    });
    let Some(mut comparison) = comparison else { return };
    if comparison.strips_accents {
        test.check(CheckName::new("token-scripts"), || comparison.syllables());
    }
    if let Some(stop_tokens) = subject.export.interface.stop_tokens() {
        test.check(CheckName::new("chat-template"), || comparison.conversations());
        test.check(CheckName::new("end-tokens"), || {
            let ends: Vec<u32> = comparison.session.integers("get_eos_ids")?;
            let detail = format!("llama.cpp ends a reply at {ends:?} of the record's {stop_tokens:?}");
            Ok(Finding::judge(stop_tokens.iter().all(|token| ends.contains(token)), detail))
        });
    }
}

const STRIPS_ACCENTS: &str = "tokenizer.ggml.normalizer.strip_accents";

/// Hangul, and the scripts of India. llama.cpp takes parts of their syllables for accents, whatever a file says.
fn syllabic_letters(text: &str) -> usize {
    text.matches(|letter| matches!(letter, '\u{900}'..='\u{dff}' | '\u{1100}'..='\u{11ff}' | '\u{ac00}'..='\u{d7af}'))
        .count()
}

struct Comparison {
    session: Session,
    ours: Tokenizer,
    theirs: FileTokenizer,
    strips_accents: bool,
}

impl Comparison {
    fn texts(&mut self) -> Result<Finding, Halt> {
        let awkward = samples::awkward_texts(self.ours.library(), |_| true);
        let mut texts = Vec::from_iter(SENTENCES.lines().chain([PASSAGE]).chain(awkward.iter().map(String::as_str)));
        texts.retain(|text| !(self.strips_accents && syllabic_letters(text) > 0));
        let differences = self.differences(&texts)?;
        Ok(match differences.first() {
            None => {
                Finding::pass(format!("llama.cpp gives the Hugging Face tokenizer's ids for {} texts", texts.len()))
            }
            Some(first) => Finding::fail(format!("{} of {} texts differ; {first}", differences.len(), texts.len())),
        })
    }

    /// No file can mend these. A model that has only single letters of those scripts is none the worse.
    fn syllables(&mut self) -> Result<Finding, Halt> {
        let texts: Vec<&str> = SENTENCES.lines().filter(|text| syllabic_letters(text) > 0).collect();
        let count = self.differences(&texts)?.len();
        if count == 0 {
            return Ok(Finding::pass("the same ids for Korean and Hindi"));
        }
        let detail = format!(
            "llama.cpp strips accents in its own way, and gives other ids for {count} of {} texts in Korean and Hindi",
            texts.len()
        );
        for token in self.ours.encode(&texts.join(" "))? {
            if syllabic_letters(&self.ours.decode(&[token])?) > 1 {
                return Ok(Finding::fail(detail));
            }
        }
        Ok(Finding::not_run(format!("{detail}, of which the model knows no words")))
    }

    fn differences(&mut self, texts: &[&str]) -> Result<Vec<String>, Halt> {
        let mut differences = Vec::new();
        for text in texts {
            let name = excerpt(text, 32);
            let found = self.theirs.encode(&mut self.session, text).on(&name)?;
            differences.extend(self.difference(&name, &found, &self.ours.encode(text)?));
        }
        Ok(differences)
    }

    fn difference(&self, name: &str, found: &[u32], expected: &[u32]) -> Option<String> {
        Some(format!("on {name}, llama.cpp gives {}", self.ours.difference(found, expected)?))
    }

    fn conversations(&mut self) -> Result<Finding, Halt> {
        match (self.ours.has_chat_template(), self.theirs.has_chat_template()) {
            (true, true) => {}
            (false, false) => return Ok(Finding::not_run("the model has no chat template")),
            (true, false) => return Ok(Finding::fail("the file lacks the model's chat template")),
            (false, true) => return Ok(Finding::fail("the file has a chat template, and the model has none")),
        }
        let turns =
            [(Role::User, FACTS[0].question), (Role::Assistant, FACTS[0].answer), (Role::User, FACTS[1].question)];
        let messages = turns.map(|(role, content)| role.says(content));
        for (name, messages) in [("a question", &messages[..1]), ("a second question", &messages[..])] {
            let found = self.theirs.encode_chat(&mut self.session, messages)?;
            if let Some(difference) = self.difference(name, &found, &self.ours.encode_chat(messages)?) {
                return Ok(Finding::fail(difference));
            }
        }
        Ok(Finding::pass("the file's own template and tokenizer give the same ids for 2 conversations"))
    }
}
