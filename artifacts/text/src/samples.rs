//! Conversations on which an app's prompts are compared with the checkpoint's.

use modelcut_io::Error;
use modelcut_manifests::smoke::Conversation;

use super::{Message, Role, Tokenizer};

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
    all.map(|(role, text)| Message { role, content: text.clone() }).collect()
}

/// For a template that refuses a system message, its words open the user's first.
fn without_system(conversation: &Conversation) -> Conversation {
    let mut folded = conversation.clone();
    if let Some((system, first)) = folded.system.take().zip(folded.turns.first_mut()) {
        *first = format!("{system}\n\n{first}");
    }
    folded
}
