//! A tokenizer with a token for each byte, so that any text has a spelling, and for one whole word.

use std::path::Path;

use serde_json::{Map, Value, json};

use super::write_json;

const WORDS: [&str; 7] = ["<s>", "<pad>", "</s>", "<unk>", "<|user|>", "<|assistant|>", "Paris"];
pub const BEGIN: u32 = 0;
pub const PAD: u32 = 1;
pub const END: u32 = 2;
pub const ASSISTANT: u32 = 5;
pub const PARIS: u32 = 6;
/// The first of a tokenizer's own words, which follow the bytes.
pub const IMAGE: u32 = byte(255) + 1;
pub const END_OF_TEXT: u32 = IMAGE;

/// More rows than there are tokens, as many real tables have.
pub const VOCABULARY: u32 = 272;

pub const CHAT_TEMPLATE: &str = "{{ bos_token }}{% for message in messages %}<|{{ message.role }}|>{{ message.content }}</s>\
                             {% endfor %}{% if add_generation_prompt %}<|assistant|>{% endif %}";

pub const fn byte(byte: u8) -> u32 {
    WORDS.len() as u32 + byte as u32
}

/// Every text starts with `<s>`, and ends with `closing` if there is one.
pub fn write(folder: &Path, closing: Option<u32>, own_words: &[&str], chat_template: Option<&str>) {
    let bytes = (0..=255).map(|byte| format!("<0x{byte:02X}>"));
    let names: Vec<String> =
        WORDS.map(str::to_owned).into_iter().chain(bytes).chain(own_words.iter().map(|&word| word.into())).collect();
    let vocabulary: Map<String, Value> = names.iter().cloned().zip((0..).map(|id: u32| id.into())).collect();
    let (end, end_name) = (closing.unwrap_or(END), &names[closing.unwrap_or(END) as usize]);
    let added = (0..).zip(WORDS).chain((IMAGE..).zip(own_words.iter().copied())).map(|(id, word)| {
        json!({
            "id": id, "content": word, "special": id != PARIS,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        })
    });
    let special = |name: &str| json!({ "SpecialToken": { "id": name, "type_id": 0 } });
    let mut template = vec![special("<s>"), json!({ "Sequence": { "id": "A", "type_id": 0 } })];
    template.extend(closing.map(|_| special(end_name)));
    let tokenizer = json!({
        "version": "1.0",
        "added_tokens": added.collect::<Vec<_>>(),
        "post_processor": {
            "type": "TemplateProcessing", "single": template, "pair": template,
            "special_tokens": {
                "<s>": { "id": "<s>", "ids": [BEGIN], "tokens": ["<s>"] },
                end_name: { "id": end_name, "ids": [end], "tokens": [end_name] },
            },
        },
        "decoder": { "type": "Sequence", "decoders": [{ "type": "ByteFallback" }, { "type": "Fuse" }] },
        "model": { "type": "BPE", "unk_token": "<unk>", "byte_fallback": true, "vocab": vocabulary, "merges": [] },
    });
    write_json(&folder.join("tokenizer.json"), &tokenizer);

    let mut config = json!({
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>", "unk_token": "<unk>",
    });
    if let Some(template) = chat_template {
        config["chat_template"] = template.into();
    }
    write_json(&folder.join("tokenizer_config.json"), &config);
}
