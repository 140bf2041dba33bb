//! Published chat templates, as LiteRT-LM itself renders them from the file.

use super::families::{FAMILIES, Family, PUBLISHED};
use crate::project::Project;

/// Its gate compares the runtime's prompts with the checkpoint's, turn by turn.
fn release<'a>(project: &'a Project, family: &Family) -> &'a Project {
    let encoder = if family.words[0].contains("image") { "encoder = 'text'" } else { "" };
    let model = format!("name = 'tiny'\npath = 'tiny'\nmax_tokens = 160\n{encoder}");
    let variants = "variants = [{ backend = 'litert', precision = 'fp32' }]";
    project.write("modelcut.toml", format!("version = 1\ntag = 'v1'\n[[models]]\n{model}\n{variants}"))
}

#[test]
fn templates_that_rewrite_history_name_the_date_or_call_pythons_methods_are_made_right() {
    for family in FAMILIES.iter().filter(|it| ["gemma-4", "llama-3", "qwen-3"].contains(&it.name)) {
        release(&family.project(), family).run("release", 0);
    }
}

#[test]
#[ignore = "takes a minute: cargo test --release --test release app::litert -- --ignored"]
fn the_templates_of_every_family_and_of_its_relatives_are_made_right() {
    for family in &FAMILIES {
        release(&family.project(), family).run("release", 0);
    }
    let [_, llama, chat_ml, ..] = &FAMILIES;
    let gemma = Family { words: &["<start_of_turn>", "<end_of_turn>"], ..*llama };
    let mistral = Family { words: &["[INST]", "[/INST]"], ..*llama };
    let relatives = [
        (&gemma, "google-gemma-2-2b-it"),
        (llama, "meta-llama-Llama-3.1-8B-Instruct"),
        (&mistral, "mistralai-Mistral-Nemo-Instruct-2407"),
        (chat_ml, "Qwen-Qwen2.5-7B-Instruct"),
        (chat_ml, "Qwen-QwQ-32B"),
        (chat_ml, "HuggingFaceTB-SmolLM3-3B"),
    ];
    for (family, name) in relatives {
        release(&family.with_template(&PUBLISHED[name]), family).run("release", 0);
    }
}
