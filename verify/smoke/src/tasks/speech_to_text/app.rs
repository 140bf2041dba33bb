//! How each version of the app asks Whisper for a transcript. Neither reads `generation_config.json`: they know
//! Whisper's tokens by name, and suppress none.

use modelcut_media::SAMPLE_RATE;

use super::transcriber::Transcriber;
use crate::prelude::*;

/// The most samples that the app gives `encode`.
pub const SAMPLES: usize = 29 * SAMPLE_RATE;
/// The positions that it decodes.
pub const CONTEXT: usize = 128;

/// Of at most [`SAMPLES`]. `language` is a code such as `en`, or `None` for a model that knows only English.
pub fn transcribe(
    app: App,
    model: &mut Transcriber,
    tokenizer: &AppTokenizer,
    samples: &[f32],
    language: Option<&str>,
) -> Result<String, Failure> {
    let token = |name: &str| match tokenizer.encode(&format!("<|{name}|>"), false)?[..] {
        [token] => Ok(token),
        _ => Err(Failure::Contract(format!("tokenizer.json has no token <|{name}|>, which the app asks for"))),
    };
    let (end, last) = (token("endoftext")?, token(if app == App::V0_9 { "0.00" } else { "notimestamps" })?);
    let task = language.into_iter().flat_map(|code| [code, "transcribe"]);
    let opening = ["startoftranscript"].into_iter().chain(task).map(token).chain([Ok(last)]);
    let prompt: Vec<u32> = opening.collect::<Result<_, _>>()?;

    model.listen(samples)?;
    let (mut next, mut written) = (best_token(&model.logits(&prompt, 0)?), Vec::new());
    while next != end && prompt.len() + written.len() < CONTEXT {
        written.push(next);
        next = best_token(&model.logits(&[next], prompt.len() + written.len() - 1)?);
    }
    if app == App::V0_9 {
        // It shows nothing of a transcript that does not end with a timestamp.
        let is_whole = next == end && written.last().is_some_and(|&token| token >= last);
        written.retain(|&token| is_whole && token < last);
    }
    Ok(tokenizer.decode(&written, true)?.trim().to_owned())
}
