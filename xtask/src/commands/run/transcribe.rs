//! Writes down what is said in a person's recordings.

use std::time::Instant;

use anyhow::{Result, anyhow};
use modelcut_io::one_line;
use modelcut_io::progress::{Progress, Unit};
use modelcut_runtime::{Ending, Protocol, Transcriber, split_at_pauses};
use modelcut_text::Tokenizer;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Results, Trial};

#[derive(Serialize, JsonSchema)]
pub struct Transcribed<'a> {
    audio: &'a str,
    seconds: f64,
    /// That of the part with the most words. Absent for a model that knows only one.
    language: Option<&'a str>,
    text: String,
    /// Whether a part of it was cut off by the end of the context.
    truncated: bool,
    total_ms: f64,
}

pub fn run(mut transcriber: Transcriber, max_samples: usize, trial: &Trial) -> Result<()> {
    let Trial { folder, args, terminal, .. } = *trial;
    let (tokenizer, protocol) = (Tokenizer::open(folder)?, Protocol::read(folder)?);
    let asked = args.language.as_ref().map_or(Ok(None), |code| protocol.language_token(code));
    let asked = asked.map_err(|cause| anyhow!("--language: {cause}\nhint: leave it out to let the model decide"))?;

    let mut transcripts = Vec::new();
    for (name, audio) in &trial.inputs.recordings {
        let (started, parts) = (Instant::now(), split_at_pauses(&audio.samples, max_samples));
        let (mut languages, mut tokens, mut truncated) = (Vec::new(), Vec::new(), false);
        let task = terminal.start("Transcribing", Some(parts.len() as u64), Unit::Steps);
        for part in parts {
            let transcript = protocol.transcribe(&mut transcriber, part, asked, usize::MAX)?;
            languages.push((transcript.generation.tokens.len(), transcript.language));
            truncated |= !matches!(transcript.generation.ending, Ending::Stop(_));
            tokens.extend(transcript.generation.tokens);
            task.advance(1);
        }
        drop(task);
        let (seconds, total_ms) = (audio.seconds(), started.elapsed().as_secs_f64() * 1e3);
        let language = languages.into_iter().max().and_then(|(_, token)| protocol.language_code(token?));
        let spoken = language.map(|code| format!(", language {code}")).unwrap_or_default();
        if truncated {
            terminal.note(format!("warning: {}: some text is cut off by the end of the context", one_line(name)));
        }
        terminal.note(format!("{}: {seconds:.1} s of audio in {total_ms:.0} ms{spoken}", one_line(name)));
        let text = tokenizer.decode(&tokens)?.trim().to_owned();
        transcripts.push(Transcribed { audio: name, seconds, language, text, truncated, total_ms });
    }
    let lines = || transcripts.iter().map(|transcript| one_line(&transcript.text)).collect::<Vec<_>>().join("\n");
    trial.report(Results::Transcripts { transcripts: &transcripts }, lines)
}
