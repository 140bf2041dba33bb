//! Conversations and texts on which an app's tokens are compared with the checkpoint's.

use std::cmp::Reverse;

use modelcut_io::Error;
use modelcut_manifests::smoke::Conversation;
use tokenizers::AddedToken;

use crate::chat::{Message, Role};
use crate::tokenizer::Tokenizer;

const SYSTEM: &str = "Be brief.";
const SHORT: &[&str] = &["Hello!"];
const TWO_TURNS: &[&str] = &["What is 12 + 30?", "It's 42.", "And twice that?"];
/// Many templates write a reply otherwise once it is not the last, above all its reasoning.
const THREE_TURNS: &[&str] = &[
    "Wie heißt das Café in São Paulo?",
    "<think>\nI can't know.\n</think>\n\nIch weiß es nicht.",
    " Two  spaces,\ta tab\n\nand lines: 3.14159, 1234567 ",
    "fn main() {\n    println\u{21}(\"ok\");\n}",
    "東京は？ Привет 🙂 I'LL",
];

/// Where tokenizers differ: long numbers, contractions, changes of case, runs of spaces, and rare letters.
const AWKWARD: [&str; 9] = [
    "",
    " at sea ",
    "It's 12301230 or 3.210, and THEY'LL say that we'd've paid $1,000.20 (30%)!",
    "at  sea,   east\tand\n\nwest.\n/net\r\nsat \n ten",
    "fn test() {\n    let x_1 = getSetTask(\"a/t\");\n}",
    "Tête-à-tête in a café, été 2012",
    "It’s a 'dog'! “So”, he said… 🎂🎉",
    "Tiếng Việt, İstanbul",
    "ﬁve m², ＡＢ１",
];

/// Gemma has thousands, which differ only in a number.
const ADDED_TOKENS: usize = 256;

/// Those, and texts around each added token that `is_wanted`. The last tokens are the ones that a user has added.
pub fn awkward_texts(tokenizer: &tokenizers::Tokenizer, is_wanted: fn(&AddedToken) -> bool) -> Vec<String> {
    let mut added = Vec::from_iter(tokenizer.get_added_tokens_decoder());
    // A run of `▁` stands for spaces, and is in no text.
    added.retain(|(_, token)| is_wanted(token) && token.content.contains(|letter| letter != '▁'));
    added.sort_by_key(|(id, it)| Reverse((it.single_word || it.lstrip || it.rstrip || it.normalized, *id)));
    let respelled =
        |(_, it): &(u32, AddedToken)| around(it).chain([it.content.to_uppercase(), it.content.to_lowercase()]);
    AWKWARD.map(str::to_owned).into_iter().chain(added.iter().take(ADDED_TOKENS).flat_map(respelled)).collect()
}

/// Whether an added token may stand among a user's words. Special ones come only from the chat template.
pub fn is_word(token: &AddedToken) -> bool {
    !token.special && !token.content.trim().is_empty()
}

/// Texts in which the token's flags would show.
pub fn around(token: &AddedToken) -> impl Iterator<Item = String> + use<> {
    ["", " ", "  ", "\n"].map(|gap| format!("the{gap}{}{gap}tea", token.content)).into_iter()
}

/// Each sample, with the prompt that `checkpoint` makes of it. A model that `sees` gets some with an image.
pub fn conversations(checkpoint: &Tokenizer, sees: bool) -> Result<Vec<Conversation>, Error> {
    let of_text = [(None, SHORT, false), (Some(SYSTEM), TWO_TURNS, false), (None, THREE_TURNS, false)];
    let of_images = [(None, SHORT, true), (Some(SYSTEM), TWO_TURNS, true)];
    let complete = |(system, turns, has_image): (Option<&str>, &[&str], bool)| {
        let (system, turns) = (system.map(str::to_owned), turns.iter().map(|&turn| turn.to_owned()).collect());
        let sample = Conversation { system, turns, has_image, tokens: Vec::new() };
        let encode = |sample: &Conversation| checkpoint.encode_as_published(&messages(sample), has_image.then_some(1));
        Ok(Conversation { tokens: encode(&sample).or_else(|_| encode(&without_system(&sample)))?, ..sample })
    };
    of_text.into_iter().chain(of_images.into_iter().filter(|_| sees)).map(complete).collect()
}

pub fn messages(conversation: &Conversation) -> Vec<Message> {
    let turns = [Role::User, Role::Assistant].into_iter().cycle().zip(&conversation.turns);
    let all = conversation.system.iter().map(|text| (Role::System, text)).chain(turns);
    all.map(|(role, text)| role.says(text)).collect()
}

/// For a template that refuses a system message, its words open the user's first.
fn without_system(conversation: &Conversation) -> Conversation {
    let mut folded = conversation.clone();
    if let Some((system, first)) = folded.system.take().zip(folded.turns.first_mut()) {
        *first = format!("{system}\n\n{first}");
    }
    folded
}
