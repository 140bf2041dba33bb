//! Applies the LoRA adapter that lies beside a model's weights, as PEFT does when it merges one.

use std::collections::HashMap;
use std::path::Path;

use candle_core::{DType, Tensor};
use modelcut_io::Error;
use modelcut_text::read_json;
use regex::Regex;
use serde_json::Value;

use super::files::{self, Pending, Stored};
use crate::config::unsupported;

type Tensors = HashMap<String, Pending>;

pub fn merge(folder: &Path, tensors: &mut Tensors) -> Result<(), Error> {
    let file = folder.join("adapter_config.json");
    if !file.exists() {
        return Ok(());
    }
    let config: Value = read_json(&file)?;
    if config["peft_type"] != "LORA" {
        return Err(unsupported(&file, format!("an adapter of the type {}", config["peft_type"])));
    }
    let saved = files::list(&folder.join("adapter_model.safetensors"))?;
    let saved: HashMap<&str, &Stored> =
        saved.iter().map(|(name, tensor)| (name.trim_start_matches("base_model.model."), tensor)).collect();
    let overwrite = |tensors: &mut Tensors, is_wrapped: bool| {
        for (name, &tensor) in saved.iter().filter(|(name, _)| !name.contains("lora_")) {
            if name.contains("base_layer") == is_wrapped {
                tensors.insert(locate(tensors, &name.replace("base_layer.", "")), Pending::stored(tensor.clone()));
            }
        }
    };
    overwrite(tensors, true);
    // Up to here two tied tables are one. From here on, what changes one leaves the other.
    let tables = [locate(tensors, "model.embed_tokens.weight"), "lm_head.weight".to_owned()];
    if saved.keys().any(|name| name.contains("embed_tokens") || name.contains("lm_head"))
        && let Some(table) = tables.iter().find_map(|name| tensors.get(name)).cloned()
    {
        tables.into_iter().for_each(|name| _ = tensors.entry(name).or_insert_with(|| table.clone()));
    }
    overwrite(tensors, false);

    for (name, &down) in &saved {
        let of_words = name.strip_suffix(".lora_embedding_A");
        let Some(module) = of_words.or(name.strip_suffix(".lora_A.weight")) else { continue };
        let own = |part: &str| saved.get(&*format!("{module}.lora_{part}")).map(|&tensor| tensor.clone());
        let name = locate(tensors, &format!("{module}.weight"));
        let (Some(base), Some(up)) = (tensors.remove(&name), own("B.weight").or(own("embedding_B"))) else {
            return Err(unsupported(&file, format!("an adapter of `{module}`")));
        };
        let (down, alpha, is_words) = (down.clone(), alpha(&config, module), of_words.is_some());
        let magnitude = own("magnitude_vector").or(own("magnitude_vector.weight"));
        let power = if config["use_rslora"] == true { 0.5 } else { 1.0 };
        let merged = Pending::computed(base.count, move || {
            // A word table has a column for each output.
            let by_output = |weight: Tensor| if is_words { weight.t()?.contiguous() } else { Ok(weight) };
            let float = |stored: &Stored| stored.tensor()?.to_dtype(DType::F32);
            let change = (float(&up)?.matmul(&float(&down)?)? * (alpha / (down.info.shape[0] as f64).powf(power)))?;
            let mut weight = (by_output((base.load)()?.to_dtype(DType::F32)?)? + change)?;
            if let Some(magnitude) = &magnitude {
                let factors = (float(magnitude)?.reshape(((), 1))? / weight.sqr()?.sum_keepdim(1)?.sqrt()?)?;
                weight = weight.broadcast_mul(&factors)?;
            }
            by_output(weight)
        });
        tensors.insert(name, merged);
    }
    Ok(())
}

/// A model with a head keeps the rest under one more name than the bare model does.
fn locate(tensors: &Tensors, name: &str) -> String {
    let bare = name.split_once('.').map(|(_, rest)| rest.to_owned());
    let prefixed = ["", "model.", "bert.", "roberta.", "distilbert.", "mpnet."].map(|prefix| [prefix, name].concat());
    prefixed.into_iter().chain(bare).find(|name| tensors.contains_key(name)).unwrap_or_else(|| name.to_owned())
}

fn alpha(config: &Value, module: &str) -> f64 {
    let matches = |pattern: &str| Regex::new(&format!(r"(^|\.)({pattern})$")).is_ok_and(|it| it.is_match(module));
    let own = config["alpha_pattern"].as_object().into_iter().flatten().find(|(pattern, _)| matches(pattern));
    own.map_or(&config["lora_alpha"], |(_, alpha)| alpha).as_f64().unwrap_or(8.0)
}
