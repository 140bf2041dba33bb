//! The stored cases of a chat, as an app holds one.

use serde::{Deserialize, Serialize};

use super::Reading;

/// A conversation that ends with a user's turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Conversation {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub system: Option<String>,
    /// The user's and the assistant's, by turns.
    pub turns: Vec<String>,
    /// Whether an image opens the first.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_image: bool,
    /// The prompt that the checkpoint's template and tokenizer make of it, with one placeholder for an image.
    pub tokens: Vec<u32>,
}

/// A chat with the model, one turn after another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dialogue {
    pub name: String,
    /// Whether the image of the first view opens it.
    pub has_image: bool,
    pub turns: Vec<Turn>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    pub question: String,
    /// The whole prompt, and a few tokens after it.
    pub reading: Reading,
    /// A word that a reply must hold before it stops, if the reference's does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answer: Option<String>,
    /// What later turns take to have been replied, so that they can be compared with the reference's.
    pub reply: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChatCases {
    /// These only go through the template and the tokenizer, and so need not fit the context.
    pub conversations: Vec<Conversation>,
    /// Those that fit it.
    pub dialogues: Vec<Dialogue>,
}
