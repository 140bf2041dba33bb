//! Writes down what is said in a person's recordings.

use modelcut_io::one_line;

use super::protocol::Protocol;
use super::transcriber::{Transcriber, split_at_pauses};
use crate::prelude::*;

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
pub struct Transcripts {
    transcripts: Vec<Transcribed>,
}

#[derive(Serialize, JsonSchema)]
struct Transcribed {
    audio: String,
    seconds: f64,
    /// That of the part with the most words. Absent for a model that knows only one.
    language: Option<String>,
    text: String,
    /// Whether a part of it was cut off by the end of the context.
    truncated: bool,
    total_ms: f64,
}

pub fn run(request: &Request, context: usize, max_samples: usize) -> Result<(), RunError> {
    let (Request { folder, options, console, .. }, (session, files)) = (request, request.open()?);
    let (mut transcriber, tokenizer, protocol) =
        (Transcriber::new(session, context), Tokenizer::open(folder)?, Protocol::read(folder)?);
    let asked = options.language.as_ref().map_or(Ok(None), |code| protocol.language_token(code));
    let asked = asked.map_err(|cause| Error::new("--language", cause, "leave it out to let the model decide"))?;

    let mut transcripts = Vec::new();
    for (name, audio) in &files.recordings {
        let (started, parts) = (Instant::now(), split_at_pauses(&audio.samples, max_samples));
        let (mut languages, mut tokens, mut truncated) = (Vec::new(), Vec::new(), false);
        let bar = request.progress.start("Transcribing", Some(parts.len() as u64), Unit::Steps);
        for part in parts {
            let transcript = protocol.transcribe(&mut transcriber, part, asked, usize::MAX)?;
            languages.push((transcript.generation.tokens.len(), transcript.language));
            truncated |= !matches!(transcript.generation.ending, Ending::Stop(_));
            tokens.extend(transcript.generation.tokens);
            bar.advance(1);
        }
        drop(bar);
        let (seconds, total_ms) = (audio.seconds(), started.elapsed().as_secs_f64() * 1e3);
        let language = languages.into_iter().max().and_then(|(_, token)| protocol.language_code(token?));
        let spoken = language.map(|code| format!(", language {code}")).unwrap_or_default();
        if truncated {
            console.note(&format!("warning: {}: some text is cut off by the end of the context", one_line(name)));
        }
        console.note(&format!("{}: {seconds:.1} s of audio in {total_ms:.0} ms{spoken}", one_line(name)));
        let (text, language) = (tokenizer.decode(&tokens)?.trim().to_owned(), language.map(str::to_owned));
        transcripts.push(Transcribed { audio: name.clone(), seconds, language, text, truncated, total_ms });
    }
    let lines = transcripts.iter().map(|transcript| one_line(&transcript.text)).collect::<Vec<_>>().join("\n");
    request.report(&Transcripts { transcripts }, Shown::Text(lines))
}
