//! A sentence embedder: an encoder, then the sentence-transformers modules that its checkpoint lists.
//!
//! A text classifier or a reranker is the same chain with other layers after the pooling, and its vector is the logits.
//! A token classifier does not pool, and its vector is each token's logits in turn.

use std::path::{Path, PathBuf};

use candle_core::Tensor;
use modelcut_io::Error;
use modelcut_manifests::export;
use modelcut_text::{Tokenizer, read_json};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::bert;
use super::clip;
use super::config::{Result, model_type, unsupported, within};
use super::decoder::{LLAMAS, Trunk};
use super::layers::{Linear, normalize};
use super::weights::Weights;

pub struct Embedder {
    folder: PathBuf,
    encoder: Encoder,
    modules: Vec<Module>,
    /// Whether sentence-transformers lower-cases a text before the tokenizer sees it.
    pub lower_case: bool,
    /// What it writes before every text, which is left to the caller of [`Self::embed`].
    pub prompt: String,
    pub vocabulary: usize,
    pub pad_token: u32,
}

enum Encoder {
    Bert(bert::Encoder),
    /// It pools by itself.
    Clip(clip::TextEncoder),
    Decoder(Trunk),
}

impl Embedder {
    /// `pooling` serves a checkpoint that names none.
    pub fn load(folder: &Path, pooling: Option<export::Pooling>) -> Result<Self, Error> {
        if model_type(folder)?.starts_with("clip") {
            let encoder = Encoder::Clip(within(folder, || clip::TextEncoder::load(folder))?);
            return Self::new(folder, encoder, vec![Module::Normalize]);
        }
        let (list, settings) = (folder.join("modules.json"), folder.join("sentence_bert_config.json"));
        let mut modules = Vec::new();
        if list.exists() {
            for entry in read_json::<Vec<Entry>>(&list)? {
                let path = folder.join(&entry.path);
                match entry.class.rsplit('.').next() {
                    Some("Transformer") => {}
                    Some("Pooling") => modules.push(Module::pooling(&path)?),
                    Some("Dense") => modules.push(Module::dense(&path)?),
                    Some("Normalize") => modules.push(Module::Normalize),
                    _ => return Err(unsupported(&list, format!("the module {:?}", entry.class))),
                }
            }
        } else {
            let named =
                POOLING_MODES.iter().find(|mode| pooling.is_some_and(|pooling| mode.0.starts_with(pooling.name())));
            modules.extend(named.map(|mode| Module::Pooling(Vec::from_iter(mode.2))));
        }
        if !matches!(modules.first(), Some(Module::Pooling(_))) {
            return Err(unsupported(&list, "an embedder that does not pool first"));
        }
        let lower_case = settings.exists() && read_json::<Value>(&settings)?["do_lower_case"] == true;
        let settings = folder.join("config_sentence_transformers.json");
        let settings: Value = if settings.exists() { read_json(&settings)? } else { Value::Null };
        let prompt = settings["default_prompt_name"].as_str().and_then(|name| settings["prompts"][name].as_str());
        modules.extend(settings["truncate_dim"].as_u64().map(|width| Module::Truncate(width as usize)));
        let encoder = within(folder, || match LLAMAS.contains(&&*model_type(folder)?) {
            true => Trunk::load(folder).map(Encoder::Decoder),
            false => bert::Encoder::load(folder).map(Encoder::Bert),
        })?;
        Ok(Self { lower_case, prompt: prompt.unwrap_or_default().to_owned(), ..Self::new(folder, encoder, modules)? })
    }

    /// An encoder with its head for sequence classification.
    pub fn load_classifier(folder: &Path) -> Result<Self, Error> {
        let (first, activation, second): (_, fn(&Tensor) -> Result<Tensor>, _) = match &*model_type(folder)? {
            "bert" => ("pooler.dense", Tensor::tanh, "classifier"),
            "distilbert" => ("pre_classifier", Tensor::relu, "classifier"),
            _ => ("classifier.dense", Tensor::tanh, "classifier.out_proj"),
        };
        Self::with_head(folder, |weights| {
            Ok(vec![
                Module::Pooling(vec![Pooling::First]),
                Module::Dense { linear: Linear::load(weights, first, true)?, activation: Some(activation) },
                Module::Dense { linear: Linear::load(weights, second, true)?, activation: None },
            ])
        })
    }

    /// An encoder with its head for token classification.
    pub fn load_tagger(folder: &Path) -> Result<Self, Error> {
        Self::with_head(folder, |weights| {
            Ok(vec![Module::Dense { linear: Linear::load(weights, "classifier", true)?, activation: None }])
        })
    }

    fn with_head(folder: &Path, head: impl FnOnce(&mut Weights) -> Result<Vec<Module>>) -> Result<Self, Error> {
        within(folder, || {
            let encoder = Encoder::Bert(bert::Encoder::load(folder)?);
            Ok(Self::new(folder, encoder, head(&mut Weights::read(folder, "bert.")?)?)?)
        })
    }

    fn new(folder: &Path, encoder: Encoder, modules: Vec<Module>) -> Result<Self, Error> {
        let (vocabulary, pad_token) = match &encoder {
            Encoder::Bert(encoder) => (encoder.vocabulary, encoder.pad_token),
            Encoder::Clip(encoder) => (encoder.vocabulary, encoder.end_token),
            Encoder::Decoder(trunk) => {
                let rows = trunk.words.dims()[0];
                (rows, Tokenizer::open(folder)?.named_token("pad_token").unwrap_or(rows as u32 - 1))
            }
        };
        let (folder, prompt) = (folder.to_owned(), String::new());
        Ok(Self { folder, encoder, modules, lower_case: false, prompt, vocabulary, pad_token })
    }

    pub fn embed(&self, tokens: &[u32]) -> Result<Vec<f32>, Error> {
        self.embed_pair(tokens, &[])
    }

    /// `types` says which text each token is of, unless it is empty.
    pub fn embed_pair(&self, tokens: &[u32], types: &[u32]) -> Result<Vec<f32>, Error> {
        let encoded = match &self.encoder {
            Encoder::Bert(encoder) => encoder.encode(tokens, types),
            Encoder::Clip(encoder) => encoder.encode(tokens),
            Encoder::Decoder(trunk) => trunk.encode(tokens),
        };
        within(&self.folder, || {
            Ok(self.modules.iter().try_fold(encoded?, |x, it| it.apply(&x))?.flatten_all()?.to_vec1()?)
        })
    }
}

#[derive(Deserialize)]
struct Entry {
    path: String,
    #[serde(rename = "type")]
    class: String,
}

enum Module {
    Pooling(Vec<Pooling>),
    Dense { linear: Linear, activation: Option<fn(&Tensor) -> Result<Tensor>> },
    Normalize,
    Truncate(usize),
}

#[derive(Clone, Copy)]
enum Pooling {
    First,
    Max,
    Mean,
    MeanSqrtLength,
    Last,
}

/// Each mode's name and its older flag, in the order in which flagged modes are concatenated.
const POOLING_MODES: [(&str, &str, Option<Pooling>); 6] = [
    ("cls", "pooling_mode_cls_token", Some(Pooling::First)),
    ("max", "pooling_mode_max_tokens", Some(Pooling::Max)),
    ("mean", "pooling_mode_mean_tokens", Some(Pooling::Mean)),
    ("mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens", Some(Pooling::MeanSqrtLength)),
    ("weightedmean", "pooling_mode_weightedmean_tokens", None),
    ("lasttoken", "pooling_mode_lasttoken", Some(Pooling::Last)),
];

#[derive(Deserialize)]
struct DenseConfig {
    bias: Option<bool>,
    activation_function: Option<String>,
    #[serde(default)]
    use_residual: bool,
}

impl Module {
    fn pooling(folder: &Path) -> Result<Self, Error> {
        let file = folder.join("config.json");
        let config: Map<String, Value> = read_json(&file)?;
        let flagged = |flag| config.get(flag) == Some(&Value::Bool(true));
        let names: Vec<Value> = match config.get("pooling_mode") {
            Some(Value::Array(names)) => names.clone(),
            Some(name) if !name.is_null() => vec![name.clone()],
            _ => POOLING_MODES.iter().filter(|mode| flagged(mode.1)).map(|mode| mode.0.into()).collect(),
        };
        if names.is_empty() {
            return Err(unsupported(&file, "pooling without a mode"));
        }
        let mode = |name: &Value| {
            let known = POOLING_MODES.iter().find(|mode| name == mode.0).and_then(|mode| mode.2);
            known.ok_or_else(|| unsupported(&file, format!("{name} pooling")))
        };
        names.iter().map(mode).collect::<Result<_, _>>().map(Self::Pooling)
    }

    fn dense(folder: &Path) -> Result<Self, Error> {
        let file = folder.join("config.json");
        let config: DenseConfig = read_json(&file)?;
        let activation = match config.activation_function.as_deref().and_then(|class| class.rsplit('.').next()) {
            _ if config.use_residual => return Err(unsupported(&file, "`use_residual`")),
            None | Some("Tanh") => Some(Tensor::tanh as _),
            Some("Identity") => None,
            Some(other) => return Err(unsupported(&file, format!("the activation {other:?}"))),
        };
        let (weights, bias) = (&mut Weights::read(folder, "")?, config.bias.unwrap_or(true));
        within(folder, || Ok(Self::Dense { linear: Linear::load(weights, "linear", bias)?, activation }))
    }

    fn apply(&self, x: &Tensor) -> Result<Tensor> {
        match self {
            Self::Pooling(modes) => {
                Tensor::cat(&modes.iter().map(|mode| mode.apply(x)).collect::<Result<Vec<_>>>()?, 1)
            }
            Self::Dense { linear, activation } => activation.iter().try_fold(linear.apply(x)?, |y, apply| apply(&y)),
            Self::Normalize => normalize(x),
            Self::Truncate(width) => x.narrow(1, 0, x.dim(1)?.min(*width)),
        }
    }
}

impl Pooling {
    fn apply(self, x: &Tensor) -> Result<Tensor> {
        match self {
            Self::First => x.narrow(0, 0, 1),
            Self::Last => x.narrow(0, x.dim(0)?.saturating_sub(1), 1),
            Self::Max => x.max_keepdim(0),
            Self::Mean => x.mean_keepdim(0),
            Self::MeanSqrtLength => x.sum_keepdim(0)? / (x.dim(0)? as f64).sqrt(),
        }
    }
}
