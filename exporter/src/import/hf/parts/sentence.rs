//! What sentence-transformers puts after an encoder: pooling, dense layers and normalisation.

use std::path::{Path, PathBuf};

use modelcut_manifests::export::{self, Interface, WeightRole};
use modelcut_text::read_json;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::text_input::TextInput;
use crate::error::{Result, refusal};
use crate::import::hf::checkpoint::{inside, read_tensors};
use crate::import::hf::{Builder, Checkpoint, Config, Request};
use crate::ir::{Activation, Model, Op, Pooling, Value, Weight};

/// Each pooling mode's name, and its flag in older files, in the order that flags are concatenated.
const POOLING_MODES: [(&str, &str, Option<Mode>); 6] = [
    ("cls", "pooling_mode_cls_token", Some(Mode::Of(Pooling::First))),
    ("max", "pooling_mode_max_tokens", Some(Mode::Of(Pooling::Max))),
    ("mean", "pooling_mode_mean_tokens", Some(Mode::Of(Pooling::Mean))),
    ("mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens", Some(Mode::Of(Pooling::RootMean))),
    ("weightedmean", "pooling_mode_weightedmean_tokens", None),
    ("lasttoken", "pooling_mode_lasttoken", Some(Mode::Last)),
];

const SETTINGS: &str = "config_sentence_transformers.json";

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Of(Pooling),
    Last,
}

pub struct SentenceHead {
    /// What goes before every text.
    pub prompt: String,
    pooling: Vec<Mode>,
    steps: Vec<Step>,
    encoder: Config,
}

enum Step {
    Dense {
        name: String,
        folder: PathBuf,
    },
    Normalize,
    /// The result is not normalized again.
    Truncate(usize),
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
            Step::Truncate(width) => Ok(json!({ "truncate": width })),
        };
        let casing = self.encoder.or("do_lower_case", false)?.then(|| Ok(json!("lower case")));
        let prompt = (!self.prompt.is_empty()).then(|| Ok(json!({ "prompt": self.prompt })));
        casing
            .into_iter()
            .chain(prompt)
            .chain(self.pooling.iter().map(name))
            .chain(self.steps.iter().map(step))
            .collect()
    }

    /// `chosen` is the user's pooling, for a checkpoint that names none.
    pub fn read(checkpoint: &Checkpoint, chosen: Option<export::Pooling>) -> Result<Self> {
        // Early versions of the library named this file after the model's family.
        let names = ["bert", "roberta", "distilbert", "camembert", "xlm-roberta"]
            .map(|family| format!("sentence_{family}_config.json"));
        let name = names.iter().find(|name| checkpoint.folder.join(name).exists()).unwrap_or(&names[0]);
        let encoder = checkpoint.optional_config(name)?;
        let model = checkpoint.optional_config(SETTINGS)?;
        check_settings(&model, &encoder)?;
        let (prompt, cut) = (default_prompt(&model)?, model.raw("truncate_dim").map(|_| model.size("truncate_dim")));
        let cut = cut.transpose()?.map(Step::Truncate);
        let list = checkpoint.folder.join("modules.json");
        if !list.exists() {
            let plain = ["Model", "MaskedLM", "PreTraining", "CausalLM"];
            checkpoint.config.expect_class(&plain, "a plain encoder, with no task head")?;
            let pooling = match chosen {
                Some(export::Pooling::Mean) => Mode::Of(Pooling::Mean),
                Some(export::Pooling::Cls) => Mode::Of(Pooling::First),
                Some(export::Pooling::Max) => Mode::Of(Pooling::Max),
                Some(export::Pooling::Last) => Mode::Last,
                // The reference would make the same guess, so no test could find it wrong.
                None => {
                    let cause = "it is missing, so nothing says how the model's tokens become one vector";
                    let hint = "set `pooling` (--pooling) to what the model was trained with: mean, cls, max or last";
                    return Err(refusal(&list, cause, hint));
                }
            };
            return Ok(Self { prompt, pooling: vec![pooling], steps: Vec::from_iter(cut), encoder });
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
            prompt,
            pooling: pooling_modes(&Config::read(&folder(pooling)?.join("config.json"))?)?,
            steps: rest.iter().map(step).chain(cut.map(Ok)).collect::<Result<_>>()?,
            encoder,
        })
    }

    /// Where sentence-transformers would cut a text.
    pub fn usual_length(&self, checkpoint: &Checkpoint) -> Result<usize> {
        self.encoder.size_or("max_seq_length", checkpoint.usual_length()?)
    }

    /// Ends the method. The states `x` are yet to go through `last_norm`, which comes after the choice of one token.
    pub fn finish(
        &self,
        mut b: Builder,
        request: Request,
        (x, TextInput { tokens, max_tokens, .. }): (Value, TextInput),
        last_norm: impl Fn(&mut Builder, Value) -> Result<Value>,
    ) -> Result<Model> {
        let pool = |&mode| match mode {
            Mode::Of(pooling) => last_norm(&mut b, x).map(|x| b.apply(Op::Pool(pooling), &[x, tokens])),
            Mode::Last => {
                let last = b.apply(Op::LastToken, &[x]);
                last_norm(&mut b, last)
            }
        };
        let pooled = self.pooling.iter().map(pool).collect::<Result<Vec<_>>>()?;
        let embedding = self.steps.iter().try_fold(b.concatenate(&pooled), |x, step| match step {
            Step::Normalize => Ok(b.apply(Op::Normalize, &[x])),
            Step::Dense { name, folder } => dense(&mut b, x, name, folder),
            &Step::Truncate(width) => Ok(b.columns(x, 0, width.min(b.width(x)))),
        })?;
        let interface = Interface::TextEmbedding { max_tokens, width: b.width(embedding), pooling: request.pooling };
        b.method("forward", embedding);
        Ok(b.finish(interface))
    }

    /// Whether sentence-transformers would take the checkpoint for an embedder, and ignore any head that it has.
    /// Refuses a cross-encoder that does more than its head does.
    pub fn is_listed(checkpoint: &Checkpoint) -> Result<bool> {
        let (model, list) = (checkpoint.optional_config(SETTINGS)?, checkpoint.folder.join("modules.json"));
        if !list.exists() || model.raw("model_type").is_none_or(|kind| kind != "CrossEncoder") {
            return Ok(list.exists());
        }
        if !default_prompt(&model)?.is_empty() {
            return Err(model.unsupported("default_prompt_name", "not set"));
        }
        match read_json::<Vec<Module>>(&list)?.get(1) {
            Some(module) => {
                let cause = format!("module `{}` is not implemented", module.class);
                Err(refusal(&list, cause, "use a cross-encoder that is a BERT with a head for classification"))
            }
            None => Ok(false),
        }
    }
}

/// Refuses the settings with which sentence-transformers would embed a text differently.
fn check_settings(model: &Config, encoder: &Config) -> Result<()> {
    model.expect("model_type", "SentenceTransformer")?;
    encoder.expect("transformer_task", "feature-extraction")?;
    encoder.expect("module_output_name", "token_embeddings")?;
    // Each of these overrides what the checkpoint's own files say.
    let older = ["config_args", "model_args", "tokenizer_args"];
    for overrides in older.into_iter().chain(["config_kwargs", "model_kwargs", "processor_kwargs", "processing_kwargs"])
    {
        encoder.expect(overrides, json!({}))?;
    }
    let modalities = encoder.section("modality_config")?;
    // With this, each text goes through the chat template.
    modalities.expect("message", Json::Null)?;
    modalities.section("text")?.expect("method_output_name", "last_hidden_state")
}

fn default_prompt(model: &Config) -> Result<String> {
    let Some(name) = model.optional::<String>("default_prompt_name")? else { return Ok(String::new()) };
    // The library has these two by itself, and they are empty.
    model.section("prompts")?.with_defaults(json!({ "query": "", "document": "" })).required(&name)
}

fn pooling_modes(config: &Config) -> Result<Vec<Mode>> {
    const KEY: &str = "pooling_mode";
    const IMPLEMENTED: &str = "cls, max, mean, mean_sqrt_len_tokens or lasttoken";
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
    // The artifact is never told where a prompt ends, which makes no difference to the last token.
    if modes != [Mode::Last] {
        config.expect("include_prompt", true)?;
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
