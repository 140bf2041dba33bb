//! A LoRA adapter that lies beside its base model, as PEFT saves one. Each layer is merged as it is read.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::OnceLock;

use regex::Regex;
use serde_json::{Value, json};

use super::config::Config;
use super::shards::{Listing, read_shard};
use super::table::Table;
use crate::error::Result;
use crate::ir::{BLOCK_ELEMENTS, Derived, Stored};
use crate::math::{self, Matrix, vectorized};

const OTHER_BASE: &str = "name the model that the adapter was trained on as its `base` (--base)";

/// Each makes an adapter more than a product that is added to a layer. So do the keys that end in `_config`.
const VARIANTS: [&str; 7] = [
    "alora_invocation_tokens",
    "layer_replication",
    "lora_bias",
    "target_parameters",
    "trainable_token_indices",
    "use_bdlora",
    "use_qalora",
];

/// A decoder's two tables, which may be one.
const TABLES: [&str; 2] = ["embed_tokens", "lm_head"];

/// Does nothing without an adapter. One may bring a head of its own, or more tokens, which `config` then gains.
pub fn merge(folder: &Path, config: &mut Config, listing: &mut Listing) -> Result<()> {
    let file = folder.join("adapter_config.json");
    if !file.exists() {
        return Ok(());
    }
    let settings = Config::read(&file)?;
    check(&settings)?;
    let mut own = Listing::from_iter(
        read_shard(&folder.join("adapter_model.safetensors"))?
            .into_iter()
            .map(|tensor| (tensor.name.strip_prefix("base_model.model.").unwrap_or(&tensor.name).to_owned(), tensor)),
    );
    if own.is_empty() {
        return Err(settings.invalid("target_modules", "names layers, and the adapter holds no tensor"));
    }

    // What was saved from under an adapted layer is the base's own, and so is shared by tables that are tied.
    for (name, tensor) in own.extract_if(.., |name, _| name.contains(".base_layer.")) {
        replace(listing, &name.replace(".base_layer.", "."), tensor);
    }
    untie(&settings, &own, listing)?;
    for (name, tensor) in own.extract_if(.., |name, _| !name.contains(".lora_")) {
        replace(listing, &name, tensor);
    }
    let mut layers: BTreeMap<&str, BTreeMap<&str, &Stored>> = BTreeMap::new();
    for ((layer, part), tensor) in own.iter().filter_map(|(name, it)| Some((name.split_once(".lora_")?, it))) {
        layers.entry(layer).or_default().insert(part.trim_end_matches(".weight"), tensor);
    }
    for (layer, parts) in layers {
        let merged = Merged::matrix(&settings, layer, parts, listing)?;
        listing.insert(merged.name.clone(), merged);
    }
    fit(config, &settings, listing)
}

fn check(settings: &Config) -> Result<()> {
    settings.required::<String>("peft_type")?;
    settings.expect("peft_type", "LORA")?;
    // The others take the adapter's start out of the base's weights, which only PEFT can do again.
    if !matches!(settings.raw("init_lora_weights"), Some(Value::Bool(_))) {
        settings.expect_among("init_lora_weights", &["gaussian", "eva", "orthogonal"])?;
    }
    let is_variant = |key: &&str| VARIANTS.contains(key) || key.ends_with("_config") && *key != "eva_config";
    let is_on = |key: &&str| settings.raw(key).is_some_and(|it| ![json!(false), json!({}), json!([])].contains(it));
    settings.keys().filter(is_variant).find(is_on).map_or(Ok(()), |key| Err(settings.unsupported(key, "not set")))
}

/// The base's name for a tensor. An adapter is trained on the model with its head or without, which adds a prefix.
fn name_in(listing: &Listing, name: &str) -> Option<String> {
    let modern = |name: &str| name.replace(".gamma", ".weight").replace(".beta", ".bias");
    let is_under = |long: &str, short: &str| long.split_once('.').is_some_and(|(_, rest)| rest == short);
    let near = |other: &&String| {
        Some(modern(other)).is_some_and(|it| it == name || is_under(&it, name) || is_under(name, &it))
    };
    if listing.contains_key(name) { Some(name.to_owned()) } else { listing.keys().find(near).cloned() }
}

/// A module that was trained whole. The base may have none such, if it is a new head.
fn replace(listing: &mut Listing, name: &str, tensor: Stored) {
    let name = name_in(listing, name).unwrap_or_else(|| name.to_owned());
    listing.insert(name.clone(), Stored { name, ..tensor });
}

/// PEFT changes one of two tied tables and leaves the other as it was, so both must be there.
fn untie(settings: &Config, own: &Listing, listing: &mut Listing) -> Result<()> {
    let is_changed = TABLES.map(|table| own.keys().any(|name| name.split('.').any(|part| part == table)));
    if is_changed[0] != is_changed[1] {
        settings.expect("ensure_weight_tying", false)?;
    }
    let words = listing.keys().find(|name| name.ends_with("embed_tokens.weight")).cloned();
    let (source, name) = match (words, "lm_head.weight".to_owned()) {
        _ if is_changed == [false; 2] => return Ok(()),
        (Some(words), head) => (words, head),
        (None, head) => (head, "model.embed_tokens.weight".to_owned()),
    };
    if let Some(table) = listing.get(&source).cloned() {
        listing.entry(name.clone()).or_insert(Stored { name, ..table });
    }
    Ok(())
}

/// Makes the base's configuration that of the model which was trained.
fn fit(config: &mut Config, settings: &Config, listing: &Listing) -> Result<()> {
    let rows = |endings: &[&str]| {
        let is_named = |tensor: &&Stored| endings.iter().any(|ending| tensor.name.ends_with(ending));
        listing.values().filter(is_named).find_map(|tensor| tensor.shape.first().copied())
    };
    if let Some(tokens) = rows(&["embed_tokens.weight", "word_embeddings.weight"]) {
        config.set("vocab_size", tokens);
    }
    let class = match settings.raw("task_type").and_then(Value::as_str) {
        Some("SEQ_CLS") => "ForSequenceClassification",
        Some("TOKEN_CLS") => "ForTokenClassification",
        _ => return Ok(()),
    };
    config.set("architectures", json!([format!("PeftModel{class}")]));
    let classes = ["classifier.weight", "classifier.out_proj.weight"].iter().find_map(|name| listing.get(*name));
    if let Some(&classes) = classes.and_then(|head| head.shape.first())
        && classes != config.classes()?
    {
        config.set("id2label", Value::Null);
        config.set("num_labels", classes);
    }
    Ok(())
}

/// `base + scale * left * right`
struct Merged {
    base: Stored,
    left: Table,
    right: Table,
    scale: f32,
    /// DoRA's: the length that each row is then given, or each column of a word table.
    lengths: Option<Vec<f32>>,
    /// Only a word table has these: the lengths of its columns before that.
    column_lengths: Option<OnceLock<Result<Vec<f32>>>>,
}

impl Merged {
    fn matrix(settings: &Config, layer: &str, mut parts: BTreeMap<&str, &Stored>, listing: &Listing) -> Result<Stored> {
        let Some(&any) = parts.values().next() else { unreachable!("a layer is known by its parts") };
        let base = name_in(listing, &format!("{layer}.weight")).and_then(|name| listing.get(&name)).cloned();
        let base =
            base.filter(Stored::is_float).ok_or_else(|| any.error("has no layer in the base model", OTHER_BASE))?;
        let [a, b, words_a, words_b, lengths] =
            ["A", "B", "embedding_A", "embedding_B", "magnitude_vector"].map(|part| parts.remove(part).cloned());
        let (left, right, is_table) = match (a.zip(b), words_a.zip(words_b)) {
            (Some((a, b)), None) if parts.is_empty() => (Table::plain(b)?, Table::plain(a)?, false),
            (None, Some((a, b))) if parts.is_empty() => (Table::transposed(a)?, Table::transposed(b)?, true),
            _ => {
                return Err(any.error("and those beside it are not LoRA's two matrices", "merge the adapter with PEFT"));
            }
        };
        let (shape, rank) = ([left.shape[0], right.shape[1]], right.shape[0]);
        let lengths = lengths.map(|lengths| Table::plain(lengths)?.all()).transpose()?;
        if base.shape != shape
            || left.shape[1] != rank
            || lengths.iter().any(|it| it.len() != shape[usize::from(is_table)])
        {
            return Err(any.error(&format!("does not fit the base model's layer of {:?}", base.shape), OTHER_BASE));
        }
        if lengths.is_some() != settings.or("use_dora", false)? {
            return Err(settings.invalid("use_dora", "does not agree with the adapter's tensors"));
        }
        let divisor = if settings.or("use_rslora", false)? { (rank as f32).sqrt() } else { rank as f32 };
        let (scale, column_lengths) = (alpha(settings, layer)? / divisor, is_table.then(OnceLock::new));
        Ok(base.clone().derive(base.name.clone(), shape, Self { base, left, right, scale, lengths, column_lengths }))
    }

    /// Summed in a fixed order, so that every machine gives the same bytes.
    fn sums(&self, rows: Range<usize>) -> Result<Matrix> {
        let [rank, columns] = self.right.shape;
        let mut sums = Matrix::new(columns, self.base.read(rows.start * columns..rows.end * columns)?);
        let (left, right) = (self.left.rows(rows)?, self.right.all()?);
        vectorized!({
            for (sum, factors) in sums.iter_rows_mut().zip(left.chunks(rank)) {
                for (factor, row) in factors.iter().zip(right.chunks(columns)) {
                    math::add_scaled(sum, self.scale * factor, row);
                }
            }
        });
        Ok(sums)
    }

    fn measure_columns(&self) -> Result<Vec<f32>> {
        let (rows, columns) = (self.left.shape[0], self.right.shape[1]);
        let (step, mut squares) = (BLOCK_ELEMENTS.div_ceil(columns), vec![0.0; columns]);
        for start in (0..rows).step_by(step) {
            for row in self.sums(start..rows.min(start + step))?.iter_rows() {
                squares.iter_mut().zip(row).for_each(|(sum, &value)| *sum += f64::from(value * value));
            }
        }
        Ok(squares.into_iter().map(|sum| sum.sqrt() as f32).collect())
    }
}

impl Derived for Merged {
    fn rows(&self, rows: Range<usize>) -> Result<Vec<f32>> {
        let mut sums = self.sums(rows.clone())?;
        match (&self.lengths, &self.column_lengths) {
            (None, _) => {}
            (Some(wanted), None) => {
                for (row, wanted) in sums.iter_rows_mut().zip(&wanted[rows]) {
                    let factor = wanted / math::dot(row, row).sqrt();
                    row.iter_mut().for_each(|value| *value *= factor);
                }
            }
            (Some(wanted), Some(found)) => {
                let found = found.get_or_init(|| self.measure_columns()).clone()?;
                sums.scale_columns(&Vec::from_iter(wanted.iter().zip(found).map(|(wanted, found)| wanted / found)));
            }
        }
        Ok(sums.values().to_vec())
    }
}

/// By the first pattern that matches the end of the layer's name.
fn alpha(settings: &Config, layer: &str) -> Result<f32> {
    let patterns = settings.section("alpha_pattern")?;
    for pattern in patterns.keys() {
        let wrong = |_| patterns.unsupported(pattern, "under a plain regular expression");
        if Regex::new(&format!(r"^(.*\.)?({pattern})$")).map_err(wrong)?.is_match(layer) {
            return patterns.required(pattern);
        }
    }
    settings.or("lora_alpha", 8.0)
}
