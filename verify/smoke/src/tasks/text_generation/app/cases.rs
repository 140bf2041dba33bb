//! Chooses what to say in a chat, and keeps what the reference makes of it with the checkpoint's own template.

use modelcut_manifests::smoke::Conversation;
use modelcut_text::{Role, samples};

use crate::prelude::*;
use crate::texts::PASSAGE;

/// The tokens within which the reference must answer and stop.
const ANSWER_TOKENS: usize = 32;

/// A question, the word that answers it, and what later turns take to have been replied.
type Line<'a> = (&'a str, Option<&'a str>, &'a str);

/// The second answer is nowhere but in the first question.
const TWO_TURNS: [Line; 2] =
    [("My cat is called Paris.", None, "A fine name."), ("What is my cat called?", Some("Paris"), "Paris.")];

/// A chat with the model, one turn after another.
#[derive(Serialize, Deserialize)]
pub struct Dialogue {
    pub name: String,
    /// Whether the image of the first view opens it.
    pub has_image: bool,
    pub turns: Vec<Turn>,
}

#[derive(Serialize, Deserialize)]
pub struct Turn {
    pub question: String,
    /// The whole prompt, and a few tokens after it.
    #[serde(rename = "reading")]
    pub forced: ForcedTokens,
    /// A word that a reply must hold before it stops, if the reference's does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answer: Option<String>,
    /// What later turns take to have been replied, so that they can be compared with the reference's.
    pub reply: String,
}

#[derive(Serialize, Deserialize)]
pub struct ChatCases {
    /// These only go through the template and the tokenizer, and so need not fit the context.
    pub conversations: Vec<Conversation>,
    /// Those that fit it.
    pub dialogues: Vec<Dialogue>,
}

/// `None` if the checkpoint's own template holds no chat. A model with `image_tokens` has an image in view.
pub fn prepare(
    tokenizer: &Tokenizer,
    model: &mut reference::Decoder,
    chunks: &[usize],
    image_tokens: Option<usize>,
) -> Result<Option<ChatCases>, Error> {
    let Ok(conversations) = samples::conversations(tokenizer, image_tokens.is_some()) else { return Ok(None) };
    let text = long_text(tokenizer, chunks.iter().copied().max().unwrap_or(1), model.context(), image_tokens)?;
    let dialogues = [
        dialogue("two turns", &TWO_TURNS, tokenizer, model, None)?,
        dialogue(long_name(image_tokens), &[(&text, None, "Indeed.")], tokenizer, model, image_tokens)?,
    ];
    Ok(Some(ChatCases { conversations, dialogues: dialogues.into_iter().flatten().collect() }))
}

pub fn long_name(image_tokens: Option<usize>) -> &'static str {
    if image_tokens.is_some() { "a long text beside an image" } else { "a long text" }
}

/// A text of more than `chunk` tokens, or the longest that leaves room for a reply.
pub fn long_text(
    tokenizer: &Tokenizer,
    chunk: usize,
    context: usize,
    image_tokens: Option<usize>,
) -> Result<String, Error> {
    let frame = tokenizer.encode_as_published(&[Role::User.says("")], image_tokens)?;
    // A text that is cut between two tokens can come back as a few more.
    let length = (chunk + WINDOW).min(context.saturating_sub(frame.len() + 2 * WINDOW));
    let tokens: Vec<u32> = tokenizer.encode_plain(PASSAGE)?.into_iter().cycle().take(length.max(1)).collect();
    Ok(tokenizer.decode(&tokens)?.trim().to_owned())
}

/// `None` if it does not fit the context.
fn dialogue(
    name: &str,
    lines: &[Line],
    tokenizer: &Tokenizer,
    model: &mut reference::Decoder,
    image_tokens: Option<usize>,
) -> Result<Option<Dialogue>, Error> {
    let (mut history, mut turns) = (Vec::new(), Vec::new());
    for &(question, answer, reply) in lines {
        history.push(Role::User.says(question));
        let prompt = tokenizer.encode_as_published(&history, image_tokens)?;
        if prompt.len() + WINDOW > model.context() {
            return Ok(None);
        }
        let said = model.generate(&prompt, if answer.is_some() { ANSWER_TOKENS } else { WINDOW }, |_| {})?;
        let (text, stops) = (tokenizer.decode(&said.tokens)?, matches!(said.ending, Ending::Stop(_)));
        let answer = answer.filter(|word| stops && holds(&text, word)).map(str::to_owned);

        let after = said.tokens.into_iter().chain(tokenizer.encode_plain(PASSAGE)?).take(WINDOW - 1);
        let forced = ForcedTokens::record(model, prompt.iter().copied().chain(after).collect(), prompt.len(), name)?;
        turns.push(Turn { question: question.to_owned(), forced, answer, reply: reply.to_owned() });
        history.push(Role::Assistant.says(reply));
    }
    Ok(Some(Dialogue { name: name.to_owned(), has_image: image_tokens.is_some(), turns }))
}
