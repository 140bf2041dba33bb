//! Jinja that goes around a checkpoint's chat template. It keeps to what every engine has.

use super::portable::quoted;
use crate::app::MEDIA;
use crate::chat::NEXT;
use crate::image_marks::ImageMarks;

/// After a special token, it says that no space belongs there. Unicode sets it aside for a program's own use.
pub const JOINER: &str = "\u{fdd0}";

#[derive(Clone, Default)]
pub struct Repairs {
    /// Statements that give the template the variables that it has in `transformers`.
    pub variables: String,
    pub image: Option<ImageMarks>,
    pub refuses_system: bool,
    pub takes_only_parts: bool,
    pub forgets_reasoning: bool,
    /// Items of a list: a token, and whether it takes the white space on its left and on its right.
    pub added_tokens: String,
    /// Whether each of those gets a [`JOINER`].
    pub joins: bool,
    /// The end of a prompt, from which on 0.10 is to read it only when it asks for the reply.
    pub before_reply: String,
    /// The text before a user's words, which 0.10 is to read only with those words.
    pub before_question: String,
}

impl Repairs {
    /// `template` is portable, and so has no white space between its statements.
    pub fn around(&self, template: &str) -> String {
        let settles = !(self.before_reply.is_empty() && self.before_question.is_empty());
        let if_needed = |is_needed: bool, step: &str| if is_needed { self.filled(step) } else { String::new() };
        [
            if_needed(true, include_str!("opening.jinja")),
            self.variables.clone(),
            if_needed(settles, include_str!("settle.jinja")),
            if_needed(self.forgets_reasoning, include_str!("forget.jinja")),
            if_needed(self.image.is_some(), include_str!("images.jinja")),
            if_needed(self.refuses_system, include_str!("system.jinja")),
            if_needed(self.takes_only_parts, include_str!("parts.jinja")),
            format!(
                "{{%- set modelcut_text -%}}\n{template}{{%- endset -%}}\n{{%- set modelcut.text = modelcut_text -%}}\n"
            ),
            if_needed(settles, include_str!("settled.jinja")),
            if_needed(!self.added_tokens.is_empty(), include_str!("added_tokens.jinja")),
            self.filled(if self.image.is_some() { include_str!("marked.jinja") } else { "{{- modelcut.text -}}" }),
        ]
        .concat()
    }

    fn filled(&self, step: &str) -> String {
        let ImageMarks { opening, placeholder, closing } = self.image.unwrap_or_default();
        let values = [
            ("$NEXT", NEXT),
            ("$MEDIA", MEDIA),
            ("$JOINER", if self.joins { JOINER } else { "" }),
            ("$OPENING", opening),
            ("$PLACEHOLDER", placeholder),
            ("$CLOSING", closing),
            ("$BEFORE_REPLY", &self.before_reply),
            ("$BEFORE_QUESTION", &self.before_question),
        ];
        let step = step.replace("\r\n", "\n").replace("$ADDED_TOKENS", &self.added_tokens);
        values.into_iter().fold(step, |step, (name, value)| step.replace(name, &quoted(value)))
    }
}
