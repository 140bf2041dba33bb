//! What sentence-transformers puts after an encoder: pooling, dense layers and normalisation.

use std::path::{Path, PathBuf};

use modelcut_manifests::export::{self, WeightRole};
use modelcut_text::read_json;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use crate::error::{Result, refusal};
use crate::import::hf::checkpoint::{inside, read_tensors};
use crate::import::hf::{Builder, Checkpoint, Config};
use crate::ir::{Activation, Op, Pooling, Value, Weight};

/// Each pooling mode's name, and its flag in older files, in the order that flags are concatenated.
const POOLING_MODES: [(&str, &str, Option<Pooling>); 6] = [
    ("cls", "pooling_mode_cls_token", Some(Pooling::First)),
    ("max", "pooling_mode_max_tokens", Some(Pooling::Max)),
    ("mean", "pooling_mode_mean_tokens", Some(Pooling::Mean)),
    ("mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens", Some(Pooling::RootMean)),
    ("weightedmean", "pooling_mode_weightedmean_tokens", None),
    ("lasttoken", "pooling_mode_lasttoken", None),
];

pub struct SentenceHead {
    pooling: Vec<Pooling>,
    steps: Vec<Step>,
    encoder: Config,
}

enum Step {
    Dense { name: String, folder: PathBuf },
    Normalize,
}

#[derive(Deserialize)]
struct Module {
    path: PathBuf,
    #[serde(rename = "type")]
    class: String,
}

impl Module {
    /// The class's own name; its package path changes between versions of the library.
    fn kind(&self) -> Option<&str> {
        self.class.strip_prefix("sentence_transformers.")?.rsplit('.').next()
    }
}

impl SentenceHead {
    /// What it does, in order: each pooling mode by its name, and each dense layer as `dense` describes its folder.
    pub fn outline(&self, dense: impl Fn(&Path) -> Result<Json>) -> Result<Vec<Json>> {
        let name = |&mode| Ok(json!(POOLING_MODES.iter().find(|known| known.2 == Some(mode)).map(|known| known.0)));
        let step = |step: &Step| match step {
            Step::Dense { folder, .. } => dense(folder),
            Step::Normalize => Ok(json!("normalize")),
        };
        let casing = self.encoder.or("do_lower_case", false)?.then(|| Ok(json!("lower case")));
        casing.into_iter().chain(self.pooling.iter().map(name)).chain(self.steps.iter().map(step)).collect()
    }

    /// `chosen` is the user's pooling, for a checkpoint that names none.
    pub fn read(checkpoint: &Checkpoint, chosen: Option<export::Pooling>) -> Result<Self> {
        // Early versions of the library named this file after the model's family.
        let names = ["bert", "roberta", "distilbert", "camembert", "xlm-roberta"]
            .map(|family| format!("sentence_{family}_config.json"));
        let name = names.iter().find(|name| checkpoint.folder.join(name).exists()).unwrap_or(&names[0]);
        let encoder = checkpoint.optional_config(name)?;
        check_settings(checkpoint, &encoder)?;
        let list = checkpoint.folder.join("modules.json");
        if !list.exists() {
            let plain = ["Model", "MaskedLM", "PreTraining"];
            checkpoint.config.expect_class(&plain, "a plain encoder, with no task head")?;
            let pooling = match chosen {
                Some(export::Pooling::Mean) => Pooling::Mean,
                Some(export::Pooling::Cls) => Pooling::First,
                Some(export::Pooling::Max) => Pooling::Max,
                // The reference would make the same guess, so no test could find it wrong.
                None => {
                    let cause = "it is missing, so nothing says how the model's tokens become one vector";
                    let hint = "set `pooling` (--pooling) to what the model was trained with: mean, cls or max";
                    return Err(refusal(&list, cause, hint));
                }
            };
            return Ok(Self { pooling: vec![pooling], steps: Vec::new(), encoder });
        }
        if chosen.is_some() {
            return Err(refusal(&list, "it already says how the model pools", "leave `pooling` (--pooling) out"));
        }

        let unsupported = |what: String| {
            let hint = "modelcut implements a Transformer at the top of the folder, Pooling, then Dense and Normalize";
            refusal(&list, what, hint)
        };
        let folder = |module: &Module| inside(&checkpoint.folder, &module.path, &list);
        let modules: Vec<Module> = read_json(&list)?;
        let [first, pooling, rest @ ..] = &modules[..] else {
            return Err(unsupported("nothing pools the tokens".into()));
        };
        if [first.kind(), pooling.kind()] != ["Transformer", "Pooling"].map(Some) || folder(first)? != checkpoint.folder
        {
            return Err(unsupported(format!("it starts with `{}` and `{}`", first.class, pooling.class)));
        }
        let step = |module: &Module| {
            let config = Config::read_if_present(&folder(module)?.join("config.json"))?;
            config.expect("module_input_name", "sentence_embedding")?;
            config.expect("module_output_name", "sentence_embedding")?;
            match module.kind() {
                Some("Dense") => Ok(Step::Dense { name: module.path.display().to_string(), folder: folder(module)? }),
                Some("Normalize") => Ok(Step::Normalize),
                _ => Err(unsupported(format!("module `{}` is not implemented", module.class))),
            }
        };
        Ok(Self {
            pooling: pooling_modes(&Config::read(&folder(pooling)?.join("config.json"))?)?,
            steps: rest.iter().map(step).collect::<Result<_>>()?,
            encoder,
        })
    }

    /// Where sentence-transformers would cut a text.
    pub fn usual_length(&self, checkpoint: &Checkpoint) -> Result<usize> {
        self.encoder.size_or("max_seq_length", checkpoint.usual_length()?)
    }

    pub fn build(&self, b: &mut Builder, x: Value, tokens: Value) -> Result<Value> {
        let pooled: Vec<Value> = self.pooling.iter().map(|&mode| b.apply(Op::Pool(mode), &[x, tokens])).collect();
        self.steps.iter().try_fold(b.concatenate(&pooled), |x, step| match step {
            Step::Normalize => Ok(b.apply(Op::Normalize, &[x])),
            Step::Dense { name, folder } => dense(b, x, name, folder),
        })
    }
}

/// Refuses the settings with which sentence-transformers would embed a text differently.
fn check_settings(checkpoint: &Checkpoint, encoder: &Config) -> Result<()> {
    let model = checkpoint.optional_config("config_sentence_transformers.json")?;
    model.expect("model_type", "SentenceTransformer")?;
    model.expect("truncate_dim", Json::Null)?;
    if let Some(prompt) = model.optional::<String>("default_prompt_name")? {
        model.section("prompts")?.expect(&prompt, "")?;
    }
    encoder.expect("transformer_task", "feature-extraction")?;
    encoder.expect("module_output_name", "token_embeddings")?;
    // Each of these overrides what the checkpoint's own files say.
    let older = ["config_args", "model_args", "tokenizer_args"];
    for overrides in older.into_iter().chain(["config_kwargs", "model_kwargs", "processor_kwargs", "processing_kwargs"])
    {
        encoder.expect(overrides, json!({}))?;
    }
    encoder.section("modality_config")?.section("text")?.expect("method_output_name", "last_hidden_state")
}

fn pooling_modes(config: &Config) -> Result<Vec<Pooling>> {
    const KEY: &str = "pooling_mode";
    const IMPLEMENTED: &str = "cls, max, mean or mean_sqrt_len_tokens";
    // The artifact is never told where a prompt ends.
    config.expect("include_prompt", true)?;
    let mut modes = Vec::new();
    if let Some(named) = config.raw(KEY) {
        let names: Vec<String> = if named.is_array() { config.required(KEY)? } else { vec![config.required(KEY)?] };
        for name in names {
            let mode = POOLING_MODES.iter().find(|(known, ..)| *known == name).and_then(|(.., mode)| *mode);
            modes.push(mode.ok_or_else(|| config.unsupported(KEY, IMPLEMENTED))?);
        }
    } else {
        for (_, flag, mode) in POOLING_MODES {
            if config.or(flag, false)? {
                modes.push(mode.ok_or_else(|| config.unsupported(flag, "false"))?);
            }
        }
    }
    if modes.is_empty() { Err(config.invalid(KEY, &format!("must name one of {IMPLEMENTED}"))) } else { Ok(modes) }
}

fn dense(b: &mut Builder, x: Value, name: &str, folder: &Path) -> Result<Value> {
    let (config, tensors) = (Config::read(&folder.join("config.json"))?, read_tensors(folder)?);
    config.expect("use_residual", false)?;
    let shape = [config.size("out_features")?, b.width(x)];
    let tensor = tensors.take("linear.weight", &shape)?;
    let weight = b.weights.add(Weight::stored(&format!("{name}.linear"), WeightRole::Layer, tensor, shape));
    let bias = config.or("bias", true)?.then(|| tensors.vector("linear.bias", shape[0])).transpose()?;
    let y = b.project(x, weight, bias);
    match config.or("activation_function", "torch.nn.Tanh".to_owned())?.rsplit('.').next() {
        Some("Identity") => Ok(y),
        Some("Tanh") => Ok(b.activate(y, Activation::Tanh)),
        _ => Err(config.unsupported("activation_function", "Identity or Tanh")),
    }
}
