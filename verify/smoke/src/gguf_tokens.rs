//! llama.cpp's tokens, from the file's own tokenizer and chat template, against those of the Hugging Face tokenizer.

use modelcut_formats::gguf::{Entry, Header};
use modelcut_runtime::llama::FileTokenizer;
use modelcut_text::Role;

use crate::checks::token_ids::{self, CHAT_TEMPLATE, TOKEN_IDS};
use crate::prelude::*;
use crate::texts::{FACTS, SENTENCES};

pub fn check(test: &mut SmokeTest, load: impl FnOnce() -> Result<Session, Failure>) {
    let (subject, mut comparison) = (test.subject, None);
    test.check(TOKEN_IDS, || {
        let (ours, theirs) = (Tokenizer::open(&subject.folder)?, FileTokenizer::open(&subject.file)?);
        let strips_accents = Header::read(&subject.file)?.entry(STRIPS_ACCENTS) == Some(&Entry::Bool(true));
        comparison.insert(Comparison { session: load()?, ours, theirs, strips_accents }).texts()
    });
    let Some(mut comparison) = comparison else { return };
    if comparison.strips_accents {
        test.check(CheckName::new("token-scripts"), || comparison.syllables());
    }
    if let Some(stop_tokens) = subject.export.interface.stop_tokens() {
        test.check(CHAT_TEMPLATE, || comparison.conversations());
        test.check(CheckName::new("end-tokens"), || {
            let ends: Vec<u32> = comparison.session.integers("get_eos_ids")?;
            let detail = format!("llama.cpp ends a reply at {ends:?} of the record's {stop_tokens:?}");
            Ok(Finding::judge(stop_tokens.iter().all(|token| ends.contains(token)), detail))
        });
    }
}

const RUNTIME: &str = "llama.cpp";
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
        let mut texts = token_ids::texts(&self.ours);
        texts.retain(|text| !(self.strips_accents && syllabic_letters(text) > 0));
        Ok(token_ids::judge(RUNTIME, &self.differences(&texts)?, texts.len()))
    }

    /// No file can mend these. A model that has only single letters of those scripts is none the worse.
    fn syllables(&mut self) -> Result<Finding, Halt> {
        let texts: Vec<String> =
            SENTENCES.lines().filter(|text| syllabic_letters(text) > 0).map(str::to_owned).collect();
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

    fn differences(&mut self, texts: &[String]) -> Result<Vec<String>, Halt> {
        let encode = |text: &str| Ok([self.theirs.encode(&mut self.session, text)?, self.ours.encode(text)?]);
        token_ids::differences((RUNTIME, &self.ours), texts, encode)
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
            if let Some(difference) = self.ours.difference(&found, &self.ours.encode_chat(messages)?) {
                return Ok(Finding::fail(format!("on {name}, {RUNTIME} gives {difference}")));
            }
        }
        Ok(Finding::pass("the file's own template and tokenizer give the same ids for 2 conversations"))
    }
}
