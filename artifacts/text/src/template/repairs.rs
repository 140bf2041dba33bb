//! Jinja that goes around a checkpoint's chat template. It keeps to what every engine has.

use serde_json::Value;

use crate::ImageMarks;
use crate::app::MEDIA;

/// The words of a message that is only there to show how the template writes those before it.
pub const NEXT: &str = "\u{fffc}__NEXT__";

/// Only 0.10 names no end token.
const STATE: &str = "{%- set modelcut = namespace(stepwise=eos_token is not defined, withheld='', images=[]) -%}\n";

#[derive(Clone, Default)]
pub struct Repairs {
    /// Statements that give the template the variables that it has in `transformers`.
    pub variables: String,
    pub image: Option<ImageMarks>,
    pub refuses_system: bool,
    pub takes_only_parts: bool,
    pub forgets_reasoning: bool,
    /// The end of a prompt, from which on 0.10 is to read it only when it asks for the reply.
    pub before_reply: String,
    /// The text before a user's words, which 0.10 is to read only with those words.
    pub before_question: String,
}

impl Repairs {
    pub fn around(&self, template: &str) -> String {
        let settles = !(self.before_reply.is_empty() && self.before_question.is_empty());
        let steps = [
            (settles, include_str!("settle.jinja")),
            (self.forgets_reasoning, include_str!("forget.jinja")),
            (self.image.is_some(), include_str!("images.jinja")),
            (self.refuses_system, include_str!("system.jinja")),
            (self.takes_only_parts, include_str!("parts.jinja")),
        ];
        let steps: String = steps.into_iter().filter(|step| step.0).map(|step| self.filled(step.1)).collect();
        let before = [if steps.is_empty() { "" } else { STATE }, &self.variables, &steps].concat();
        if before.is_empty() {
            return template.to_owned();
        }
        // The empty expressions keep the tags beside them from trimming the template's own white space.
        let template = template.strip_suffix('\n').unwrap_or(template);
        let template =
            Some(template.trim_start_matches([' ', '\t'])).filter(|it| it.starts_with("{%")).unwrap_or(template);
        if !settles && self.image.is_none() {
            return [&before, "{{- '' }}", template, "{{ '' }}"].concat();
        }
        let cut = if settles { include_str!("settled.jinja") } else { "" };
        let output = if self.image.is_some() { include_str!("marked.jinja") } else { "{{- modelcut_text -}}" };
        let after = self.filled(&[cut, output].concat());
        [&before, "{%- set modelcut_text %}{{ '' }}", template, "{{ '' }}{% endset -%}\n", &after].concat()
    }

    fn filled(&self, step: &str) -> String {
        let ImageMarks { opening, placeholder, closing } = self.image.unwrap_or_default();
        let values = [
            ("$NEXT", NEXT),
            ("$MEDIA", MEDIA),
            ("$OPENING", opening),
            ("$PLACEHOLDER", placeholder),
            ("$CLOSING", closing),
            ("$BEFORE_REPLY", &self.before_reply),
            ("$BEFORE_QUESTION", &self.before_question),
        ];
        // A string of JSON is one of Jinja.
        let fill = |step: String, (name, value): (&str, &str)| step.replace(name, &Value::from(value).to_string());
        values.into_iter().fold(step.replace("\r\n", "\n"), fill)
    }
}
