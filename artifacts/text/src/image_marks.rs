//! How each family of models writes an image in a prompt.

/// One whole image is a run of placeholders, between an opening and a closing.
#[derive(Clone, Copy, Debug, Default)]
pub struct ImageMarks {
    pub opening: &'static str,
    pub placeholder: &'static str,
    pub closing: &'static str,
}

/// Those of Idefics3 and SmolVLM, of Gemma 4, of LFM2-VL, and of Qwen3.5, whose template writes the marks.
const KNOWN: [ImageMarks; 4] = [
    ImageMarks {
        opening: "<fake_token_around_image><global-img>",
        placeholder: "<image>",
        closing: "<fake_token_around_image>",
    },
    ImageMarks { opening: "<|image>", placeholder: "<|image|>", closing: "<image|>" },
    ImageMarks { opening: "<|image_start|>", placeholder: "<image>", closing: "<|image_end|>" },
    ImageMarks { opening: "", placeholder: "<|image_pad|>", closing: "" },
];

impl ImageMarks {
    /// The marks that a tokenizer has tokens for, and the placeholder's.
    pub(crate) fn of(tokenizer: &tokenizers::Tokenizer) -> Option<(Self, u32)> {
        let mut closed =
            KNOWN.into_iter().filter(|it| it.closing.is_empty() || tokenizer.token_to_id(it.closing).is_some());
        closed.find_map(|marks| Some((marks, tokenizer.token_to_id(marks.placeholder)?)))
    }
}
