//! What a `.litertlm` needs of LiteRT-LM, each need with the way in which a library shows that it meets it.
//!
//! A release is its minor version: 15 is 0.15. What each one loads was learned by giving its wheel small files.

use std::collections::BTreeMap;

use modelcut_formats::archive::Input as Bytes;
use modelcut_formats::litert::container::{data_type, item};
use modelcut_formats::litert::read::{
    Decoder, Effect, Input, Operator, OperatorKind, Scales, Section, Settings, Summary, Usage, Weight, ZeroPoints,
};
use modelcut_io::{Error, one_line};
use modelcut_manifests::RuntimeKind;
use modelcut_manifests::audit::{Need, NeedKind};
use modelcut_text::litert::reading::Reading;

use super::tokenizer;

/// The first and the last release that were tried.
pub const OLDEST: u32 = 10;
pub const NEWEST: u32 = 20;
const OPERATORS: &str = include_str!("litert_operators.txt");

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sign {
    /// Every library has it.
    Always,
    /// None does.
    Never,
    /// Nothing in a library shows it.
    Hidden,
    /// It came with that release.
    Since(u32),
    /// No release before this one has it, and of the later ones that is not known.
    NotBefore(u32),
    /// No release from this one on has it, and of the earlier ones that is not known.
    NotSince(u32),
    /// As `Since`, for a library with all of TFLite's kernels.
    Kernel(u32),
    /// The code for it has this text.
    Text(Mark),
    /// A kernel is registered by this name.
    Custom(String),
    Accelerator,
    /// What the file's maker asks for. The runtime itself takes no notice.
    Version(String),
}

/// Code that not every build has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mark {
    Container,
    HuggingFace,
    SentencePiece,
    FixedLength,
    Jinja,
    /// It tries the template, and gives it a string if that takes no parts.
    TemplateProbe,
    ExecutorMetadata,
    BlockFilters,
    BlockTables,
    TwoBitBlockTables,
    AllKernels,
}

#[derive(Default)]
struct Needs(BTreeMap<Need, Sign>);

pub fn needs(name: &str, mut bytes: &mut dyn Bytes) -> Result<BTreeMap<Need, Sign>, Error> {
    let (file, mut needs) = (Summary::from_reader(name, &mut bytes)?, Needs::default());
    let Some([major, ..]) = file.version else {
        let hint = "name the .litertlm file that holds it; `modelcut inspect` lists its operators";
        return Err(Error::new(name, "is a bare TFLite model, which none of the audited runtimes loads", hint));
    };
    needs.add(NeedKind::Runtime, RuntimeKind::LitertLm.component(), Sign::Always);
    needs.feature(
        &format!("version {major} of the container"),
        if major == 1 { Sign::Text(Mark::Container) } else { later() },
    );
    for defect in file.defects().iter().filter(|defect| defect.effect != Effect::Unportable) {
        needs.add(NeedKind::Flaw, &format!("a file with {}", defect.what), Sign::Never);
    }
    file.sections.iter().for_each(|section| needs.section(section));
    file.settings.iter().for_each(|settings| needs.settings(settings));
    if let Some(section) = file.section(data_type::SENTENCEPIECE).or(file.section(data_type::TOKENIZER)) {
        needs.tokenizer(section, bytes);
    }
    if file.is_for_another_engine() {
        needs.feature("a file for an NPU, or for another engine than the decoder's", Sign::Hidden);
    } else if file.allows("cpu") {
        file.graphs().flat_map(|graph| graph.operators.keys()).for_each(|operator| needs.operator(operator));
        file.text_weights().filter(|it| it.usage != Usage::Other).for_each(|weight| needs.weight(weight));
    } else {
        needs.add(NeedKind::Backend, "gpu", if file.allows("gpu") { Sign::Accelerator } else { Sign::Hidden });
        needs.feature("its operators on the GPU, which is all that it allows", Sign::Hidden);
    }
    file.decoder().iter().for_each(|decoder| needs.decoder(decoder));
    Ok(needs.0)
}

/// For what no release that was tried has.
fn later() -> Sign {
    Sign::NotBefore(NEWEST + 1)
}

impl Needs {
    fn add(&mut self, kind: NeedKind, name: &str, sign: Sign) {
        self.0.insert(Need { kind, name: one_line(name) }, sign);
    }

    fn feature(&mut self, name: &str, sign: Sign) {
        self.add(NeedKind::Feature, name, sign);
    }

    /// A section of an unknown type is passed over, but a model of an unknown type stops the load.
    fn section(&mut self, section: &Section) {
        let Some(graph) = &section.graph else { return };
        let name = section.model_type();
        let sign = match name.strip_prefix("tf_lite_").unwrap_or_default() {
            "prefill_decode" | "embedder" | "per_layer_embedder" | "aux" | "mtp_drafter" => Sign::Since(OLDEST),
            "vision_encoder" | "vision_adapter" | "end_of_vision" => Sign::Since(OLDEST),
            "audio_frontend" | "audio_encoder_hw" | "audio_adapter" | "end_of_audio" => Sign::Since(OLDEST),
            "mtp_aux" => Sign::Since(11),
            "text_encoder" => Sign::Since(15),
            "artisan_text_decoder" => Sign::Hidden,
            _ => later(),
        };
        self.feature(&format!("a section {name}"), sign);
        if graph.schema_version != 3 {
            self.feature(&format!("version {} of TFLite's schema", graph.schema_version), later());
        }
        let is_known = |name: &&String| ["fp32", "fp16", "fp32_fp16"].contains(&&*name.to_lowercase());
        if let Some(name) = section.items.get(item::ACTIVATIONS).filter(|name| !is_known(name)) {
            self.feature(&format!("activations in {name}"), Sign::Hidden);
        }
    }

    fn settings(&mut self, settings: &Settings) {
        if let Some(name) = &settings.model_type {
            let sign = match name.as_str() {
                "generic_model" | "gemma3" | "gemma3n" | "gemma4" | "function_gemma" | "qwen2p5" | "qwen3" => {
                    Sign::Since(OLDEST)
                }
                "fast_vlm" => Sign::Since(11),
                "lfm2" => Sign::Since(15),
                "minicpm5" => Sign::Since(16),
                "minicpmv4" => Sign::Since(18),
                _ => later(),
            };
            self.add(NeedKind::Architecture, name, sign);
        }
        if let Some(version) = &settings.min_runtime_version {
            self.add(
                NeedKind::Runtime,
                &format!("{version} or later, as the file asks"),
                Sign::Version(version.clone()),
            );
        }
        let Some(template) = &settings.template else { return };
        let Some(Reading { takes_only_strings, calls_get, is_malformed }) = Reading::of(template) else {
            return self.feature("a chat template that is too long to read", Sign::Hidden);
        };
        let forms = [
            (true, "a chat template in Jinja", Sign::Text(Mark::Jinja)),
            (
                takes_only_strings,
                "a chat template that takes each message for a string",
                Sign::Text(Mark::TemplateProbe),
            ),
            (calls_get, "a chat template that may call `.get()`", Sign::Hidden),
            (is_malformed, "a chat template that MiniJinja refuses", later()),
        ];
        forms.into_iter().filter(|form| form.0).for_each(|(_, name, sign)| self.feature(name, sign));
    }

    fn tokenizer(&mut self, section: &Section, bytes: &mut dyn Bytes) {
        if section.data_type == data_type::SENTENCEPIECE {
            return self.add(NeedKind::Tokenizer, "SentencePiece", Sign::Text(Mark::SentencePiece));
        }
        self.add(NeedKind::Tokenizer, "Hugging Face", Sign::Text(Mark::HuggingFace));
        let steps = match section.tokenizer_json(bytes).and_then(|json| Ok(tokenizer::needs(&json)?)) {
            Ok(steps) => steps,
            Err(error) => {
                return self.add(NeedKind::Flaw, &format!("a tokenizer that cannot be read ({error})"), Sign::Never);
            }
        };
        for Need { kind, name } in steps {
            match (kind, name.as_str()) {
                (NeedKind::Flaw, _) | (_, tokenizer::BYTE_ORDER_MARK) => {
                    self.add(kind, &format!("a tokenizer in {name}"), Sign::Never)
                }
                (_, tokenizer::FIXED_LENGTH) => self.add(kind, &name, Sign::Text(Mark::FixedLength)),
                _ => {}
            }
        }
    }

    fn operator(&mut self, operator: &Operator) {
        let sign = match operator.kind {
            OperatorKind::Builtin => first_with(operator).map_or_else(later, Sign::Kernel),
            OperatorKind::Custom => Sign::Custom(operator.name.clone()),
            OperatorKind::Unknown => later(),
            // The CPU runs the subgraph that comes with it.
            OperatorKind::Composite => return,
        };
        self.add(NeedKind::Kernel, &operator.to_string(), sign);
    }

    fn weight(&mut self, weight: &Weight) {
        let is_table = matches!(weight.usage, Usage::Table | Usage::Words);
        let (sign, how) = match (weight.dtype, weight.scales) {
            // Older releases load it, and what they make of it has not been measured.
            (_, Scales::Columns(_)) if weight.is_widened => (Sign::NotSince(NEWEST), " through DEQUANTIZE"),
            ("fp16" | "int8" | "int4", _) if weight.is_widened => (Sign::Since(OLDEST), " through DEQUANTIZE"),
            (_, Scales::Row) if weight.zero_points == ZeroPoints::Other => (later(), " with zero points"),
            _ if weight.zero_points == ZeroPoints::Other => (Sign::Hidden, " with zero points"),
            ("fp32", _) | ("int8" | "int4", Scales::Row | Scales::Tensor) | ("int2", Scales::Row) => {
                (Sign::Since(OLDEST), "")
            }
            ("fp16", _) if is_table => (Sign::Since(OLDEST), ""),
            ("int4", Scales::Columns(_)) => {
                (Sign::Text(if is_table { Mark::BlockTables } else { Mark::BlockFilters }), "")
            }
            ("int2", Scales::Columns(_)) if is_table => (Sign::Text(Mark::TwoBitBlockTables), ""),
            ("int2" | "int8", Scales::Columns(_)) => (Sign::NotBefore(NEWEST), ""),
            ("fp16", _) => (later(), " without DEQUANTIZE"),
            _ => (Sign::Hidden, ""),
        };
        let what = if is_table { "a table" } else { "a linear layer" };
        self.feature(&format!("{what} in {}{how}", weight.form()), sign);
        if weight.extent.is_none() {
            self.feature("weights outside their model's section", Sign::Hidden);
        }
    }

    fn decoder(&mut self, decoder: &Decoder) {
        let (decode, executor) = (decoder.decode, decoder.file.executor.as_ref());
        let has_input = |names: &[&str]| decode.inputs.iter().any(|input| names.contains(&&*input.name));
        let has_first_cache = has_input(&["kv_cache_k_0", "k_cache_0", "kv_cache_c_0"]);
        let lacks_mask = decoder.prefills.iter().any(|prefill| Input::Mask.of(prefill).is_none());
        let forms = [
            (
                !has_first_cache && executor.is_some(),
                "states that only its metadata names",
                Sign::Text(Mark::ExecutorMetadata),
            ),
            (!has_first_cache && executor.is_none(), "caches that are not numbered from 0", Sign::Since(18)),
            (Input::LocalMask.of(decode).is_some(), "a local mask with a window", Sign::Hidden),
            (Input::Mask.of(decode).is_some() && lacks_mask, "a prefill signature without a mask", Sign::Since(20)),
            (
                Input::Tokens.of(decode).and(Input::Embeddings.of(decode)).is_some(),
                "both tokens and embeddings",
                Sign::Since(20),
            ),
        ];
        forms.into_iter().filter(|form| form.0).for_each(|(_, name, sign)| self.feature(name, sign));
    }
}

/// The first release that runs this version of a builtin operator.
fn first_with(Operator { name, version, .. }: &Operator) -> Option<u32> {
    let is_enough = |entry: &str| {
        entry
            .split_once(':')
            .is_some_and(|(it, most)| it == name && most.parse().is_ok_and(|most| (1..=most).contains(version)))
    };
    let mut releases = OPERATORS.split('[').filter_map(|section| section.split_once(']'));
    releases.find(|(_, entries)| entries.split_whitespace().any(is_enough))?.0.parse().ok()
}
