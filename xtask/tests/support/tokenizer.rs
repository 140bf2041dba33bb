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

/// More rows than there are tokens, as many real tables have.
pub const VOCABULARY: u32 = 272;

const CHAT_TEMPLATE: &str = "{{ bos_token }}{% for message in messages %}<|{{ message.role }}|>{{ message.content }}</s>\
                             {% endfor %}{% if add_generation_prompt %}<|assistant|>{% endif %}";

pub const fn byte(byte: u8) -> u32 {
    WORDS.len() as u32 + byte as u32
}

/// Every text starts with `<s>`, and an encoder's ends with `</s>`.
pub fn write(folder: &Path, is_decoder: bool, chat: bool) {
    let names = WORDS.map(str::to_owned).into_iter().chain((0..=255).map(|byte| format!("<0x{byte:02X}>")));
    let vocabulary: Map<String, Value> = names.zip(0..).map(|(name, id): (_, u32)| (name, id.into())).collect();
    let added = (0..).zip(WORDS).map(|(id, word)| {
        json!({
            "id": id, "content": word, "special": id != PARIS,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        })
    });
    let special = |name| json!({ "SpecialToken": { "id": name, "type_id": 0 } });
    let mut template = vec![special("<s>"), json!({ "Sequence": { "id": "A", "type_id": 0 } })];
    template.extend((!is_decoder).then(|| special("</s>")));
    let tokenizer = json!({
        "version": "1.0",
        "added_tokens": added.collect::<Vec<_>>(),
        "post_processor": {
            "type": "TemplateProcessing", "single": template, "pair": template,
            "special_tokens": {
                "<s>": { "id": "<s>", "ids": [BEGIN], "tokens": ["<s>"] },
                "</s>": { "id": "</s>", "ids": [END], "tokens": ["</s>"] },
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
    if chat {
        config["chat_template"] = CHAT_TEMPLATE.into();
    }
    write_json(&folder.join("tokenizer_config.json"), &config);
}
