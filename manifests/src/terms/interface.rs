//! How an artifact is called: one contract for each task, as apps and upstream's runners expect it.

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::check::{self, CheckName};
use super::shape::TensorSpec;
use super::speech::{Detector, Synthesizer};
use super::target::Format;
use super::variant::Pooling;
use super::vision::{DetectionHead, OcrSizes, Resize};

/// The part that holds a GGUF model's image projector. llama.cpp's tools know one by this start of its name.
pub const PROJECTOR: &str = "mmproj";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "task", rename_all = "kebab-case")]
pub enum Interface {
    /// `forward(i64[1,L] ids, i64[1,L] mask) -> f32[1,width]`, with `L` up to `max_tokens`.
    TextEmbedding {
        max_tokens: usize,
        width: usize,
        /// What the user chose, where the checkpoint names none.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pooling: Option<Pooling>,
    },
    /// `forward(i64[1,L] ids, i64[1,L] mask) -> f32[1,classes]`, the logits, with `L` up to `max_tokens`.
    TextClassification { max_tokens: usize, classes: usize },
    /// `forward(i64[1,L] ids, i64[1,L] mask[, i64[1,L] token types]) -> f32[1,1]`: how well a passage answers a query.
    TextRanking { max_tokens: usize, token_types: bool },
    /// `forward(i64[1,L] ids, i64[1,L] mask) -> f32[1,L,classes]`, the logits of each token.
    TokenClassification { max_tokens: usize, classes: usize },
    /// `forward(i64[1,n] tokens, i64[1] position) -> f32[1,vocabulary]`, which reads `prefill_chunk` tokens at once.
    TextGeneration { context: usize, prefill_chunk: usize, vocabulary: usize, stop_tokens: Vec<u32> },
    /// `forward(f32[1,3,H,W] from 0 to 1) -> f32[1,classes]`, the logits.
    ImageClassification { image: ImageSize, classes: usize },
    /// `forward(f32[1,3,H,W] from 0 to 1) -> f32[1,width]`, of unit length.
    ImageEmbedding { image: ImageSize, width: usize },
    /// `forward(f32[1,3,H,W] from 0 to 1) -> f32[boxes,4] corners in pixels, f32[boxes] scores, f32[boxes] classes`.
    ObjectDetection { image: ImageSize, resize: Resize, head: DetectionHead, boxes: usize, classes: usize },
    /// `forward(f32[1,3,H,W] from 0 to 1) -> f32[1,classes,H,W]`, the logits.
    SemanticSegmentation { image: ImageSize, classes: usize },
    /// `detect(f32[1,3,H,W]) -> f32[1,1,H,W]` and `recognize(f32[1,3,h,W]) -> f32[1,W/8,1+characters]`, probabilities.
    Ocr { sizes: OcrSizes, characters: usize },
    /// `encode(f32[T] samples at 16 kHz) -> f32[1,frames,width]`, with `T` from 201 to `max_samples`, and
    /// `decode(i64[1,1] token, i64[1] position, f32[1,frames,width]) -> f32[1,1,vocabulary]`, from position 0 on.
    SpeechToText { max_samples: usize, frames: usize, width: usize, context: usize, vocabulary: usize },
    /// `vision_encoder(f32[1,3,H,W] from 0 to 255) -> f32[1,image_tokens,width]`,
    /// `token_embedding(i64[1,n]) -> f32[1,n,width]`, with `n` up to `context`, and
    /// `text_decoder(f32[1,n,width], i64[1 or n] positions) -> f32[1,vocabulary]`, in such chunks.
    VisionLanguage {
        image: ImageSize,
        image_tokens: usize,
        width: usize,
        context: usize,
        prefill_chunk: usize,
        vocabulary: usize,
        stop_tokens: Vec<u32>,
    },
    /// The probability of speech in each frame of a recording at 16 kHz.
    VoiceActivityDetection { detector: Detector },
    /// Sound from a text's phonemes or characters.
    TextToSpeech { synthesizer: Synthesizer },
    /// `forward`, with the inputs and outputs of an ONNX graph in their order.
    Tensors { inputs: Vec<TensorSpec>, outputs: Vec<TensorSpec> },
    /// A file that was exported elsewhere, of which only the signatures are known.
    #[serde(rename = "brought")]
    Prebuilt { methods: Vec<String> },
}

/// What a model takes and gives. Code outside a task's folder asks this, and never which task it is.
#[derive(Default)]
pub struct Contract<'a> {
    /// An encoder's longest input or a decoder's context. A model without one has no tokenizer either.
    pub max_tokens: Option<usize>,
    pub max_samples: Option<usize>,
    pub image: Option<ImageSize>,
    /// Whether its task resizes an image by itself, since it says where in that things are.
    pub takes_originals: bool,
    /// Whether it then keeps the proportions, and fills the rest.
    pub letterboxes: bool,
    pub output: OutputKind<'a>,
    /// The methods of a model that the app loads from several files, each as its file's `forward`. The first is in the
    /// variant's own file, and the others are its parts.
    pub roles: &'static [&'static str],
    /// Whether `run` can write its result to a file.
    pub saves: bool,
    /// No file is spared these. Released bundles are held to them too, so one can be added only if all of those have it.
    pub required_checks: Vec<CheckName>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OutputKind<'a> {
    Embedding {
        width: usize,
    },
    Logits {
        classes: usize,
    },
    /// Of a query and a passage.
    Score,
    TokenLogits {
        classes: usize,
    },
    Reply {
        prefill_chunk: usize,
        vocabulary: usize,
        stop_tokens: &'a [u32],
    },
    Transcript {
        vocabulary: usize,
    },
    /// Parts of an image: boxes, lines or a mask.
    Regions,
    Speech,
    Sound,
    #[default]
    Unknown,
}

impl Interface {
    /// The shortest recording that `encode` takes: its first window is mirrored about the first sample.
    pub const MIN_SAMPLES: usize = 201;

    /// The name of each task but the prebuilt one, and the kind of input that it takes, if it takes only one.
    pub const TASKS: &[(&str, Option<&str>)] = &[
        ("text-embedding", Some("text")),
        ("text-classification", Some("text")),
        ("text-ranking", Some("text")),
        ("token-classification", Some("text")),
        ("text-generation", Some("text")),
        ("image-classification", Some("image")),
        ("image-embedding", Some("image")),
        ("object-detection", Some("image")),
        ("semantic-segmentation", Some("image")),
        ("ocr", Some("image")),
        ("speech-to-text", Some("audio")),
        ("vision-language", None),
        ("voice-activity-detection", Some("audio")),
        ("text-to-speech", Some("text")),
        ("tensors", None),
    ];

    pub fn contract(&self) -> Contract<'_> {
        use OutputKind::{Embedding, Logits, Reply, Transcript};
        use check::*;

        let (none, of_vectors) =
            (Contract::default(), |input| vec![input, OUTPUTS, COSINE, CONTRAST, MAGNITUDE, REPEATABLE]);
        let text =
            |length, output, required_checks| Contract { max_tokens: Some(length), output, required_checks, ..none };
        let image =
            |size, output| Contract { image: Some(size), output, required_checks: of_vectors(PREPROCESSOR), ..none };
        let regions = |size, measures: &[CheckName]| Contract {
            takes_originals: true,
            saves: true,
            required_checks: [&[LABELS, OUTPUTS, REPEATABLE], measures].concat(),
            ..image(size, OutputKind::Regions)
        };
        match *self {
            Self::TextEmbedding { max_tokens, width, .. } => {
                text(max_tokens, Embedding { width }, of_vectors(TOKENIZER))
            }
            Self::TextClassification { max_tokens, classes } => {
                text(max_tokens, Logits { classes }, of_vectors(TOKENIZER))
            }
            Self::TextRanking { max_tokens, .. } => {
                text(max_tokens, OutputKind::Score, [of_vectors(TOKENIZER), vec![RANKING]].concat())
            }
            Self::TokenClassification { max_tokens, classes } => {
                text(max_tokens, OutputKind::TokenLogits { classes }, of_vectors(TOKENIZER))
            }
            Self::TextGeneration { context, prefill_chunk, vocabulary, ref stop_tokens } => {
                text(context, Reply { prefill_chunk, vocabulary, stop_tokens }, vec![TOKENIZER, DIVERGENCE])
            }
            Self::ImageClassification { image: size, classes } => image(size, Logits { classes }),
            Self::ImageEmbedding { image: size, width } => image(size, Embedding { width }),
            Self::ObjectDetection { image, resize, .. } => {
                Contract { letterboxes: resize == Resize::Letterbox, ..regions(image, &[OVERLAP]) }
            }
            Self::SemanticSegmentation { image, .. } => regions(image, &[OVERLAP, DIVERGENCE]),
            Self::Ocr { sizes, .. } => {
                let largest = ImageSize { height: sizes.page_height.max, width: sizes.page_width.max };
                regions(largest, &[COSINE, DIVERGENCE, CHARACTERS])
            }
            Self::SpeechToText { max_samples, context, vocabulary, .. } => Contract {
                max_samples: Some(max_samples),
                ..text(context, Transcript { vocabulary }, vec![PROMPT, DIVERGENCE, REPEATABLE])
            },
            Self::VisionLanguage { image, context, prefill_chunk, vocabulary, ref stop_tokens, .. } => {
                let checks =
                    vec![TOKENIZER, DIVERGENCE, PREPROCESSOR, IMAGE_PROMPT, IMAGE_DIVERGENCE, IMAGE_REPEATABLE];
                Contract {
                    image: Some(image),
                    ..text(context, Reply { prefill_chunk, vocabulary, stop_tokens }, checks)
                }
            }
            Self::VoiceActivityDetection { .. } => {
                let required_checks = vec![OUTPUTS, SPEECH, FRAMES, BOUNDARIES, REPEATABLE];
                Contract { output: OutputKind::Speech, required_checks, ..none }
            }
            Self::TextToSpeech { ref synthesizer } => {
                let required_checks = vec![TOKENIZER, OUTPUTS, MEL, DURATION, REPEATABLE];
                Contract { output: OutputKind::Sound, roles: synthesizer.roles(), saves: true, required_checks, ..none }
            }
            Self::Tensors { .. } => {
                Contract { saves: true, required_checks: vec![OUTPUTS, PARITY, REPEATABLE], ..none }
            }
            Self::Prebuilt { .. } => Contract { required_checks: vec![OUTPUTS], ..none },
        }
    }

    /// The other files that an app loads with a variant's `file`, each with its name.
    pub fn parts(&self, format: Format, file: impl AsRef<Path>) -> Vec<(&'static str, PathBuf)> {
        let projector = (format.has_projector() && self.image().is_some()).then_some(PROJECTOR);
        let names = self.contract().roles.iter().skip(1).copied().chain(projector);
        names.map(|name| (name, part_path(file.as_ref(), name))).collect()
    }

    /// As `release.json` has it.
    pub fn task(&self) -> String {
        serde_json::json!(self)["task"].as_str().unwrap_or_default().to_owned()
    }

    pub fn max_tokens(&self) -> Option<usize> {
        self.contract().max_tokens
    }

    pub fn image(&self) -> Option<ImageSize> {
        self.contract().image
    }

    pub fn is_embedder(&self) -> bool {
        matches!(self.contract().output, OutputKind::Embedding { .. })
    }

    pub fn pooling(&self) -> Option<Pooling> {
        if let Self::TextEmbedding { pooling, .. } = self { *pooling } else { None }
    }

    pub fn prefill_chunk(&self) -> Option<usize> {
        if let OutputKind::Reply { prefill_chunk, .. } = self.contract().output { Some(prefill_chunk) } else { None }
    }

    pub fn prefill_chunk_mut(&mut self) -> Option<&mut usize> {
        match self {
            Self::TextGeneration { prefill_chunk: it, .. } | Self::VisionLanguage { prefill_chunk: it, .. } => Some(it),
            _ => None,
        }
    }

    /// `None` for a model that writes no replies.
    pub fn stop_tokens(&self) -> Option<&[u32]> {
        if let OutputKind::Reply { stop_tokens, .. } = self.contract().output { Some(stop_tokens) } else { None }
    }
}

impl Contract<'_> {
    /// Whether a person gives it text. A transcriber only writes some.
    pub fn reads_text(&self) -> bool {
        (self.max_tokens.is_some() && !self.hears()) || self.output == OutputKind::Sound
    }

    pub fn hears(&self) -> bool {
        self.max_samples.is_some() || self.output == OutputKind::Speech
    }

    /// The size to which an image is brought before its task is given it.
    pub fn framed_to(&self) -> Option<ImageSize> {
        self.image.filter(|_| !self.takes_originals)
    }

    /// The longest text of a model that reads all of it at once, and gives one vector.
    pub fn encoder_tokens(&self) -> Option<usize> {
        self.dimension().and(self.max_tokens)
    }

    /// The length of the one vector that it gives for an input, if that is what it gives.
    pub fn dimension(&self) -> Option<usize> {
        match self.output {
            OutputKind::Embedding { width: length } | OutputKind::Logits { classes: length } => Some(length),
            _ => None,
        }
    }
}

/// Where a part of the variant in `file` lies.
pub fn part_path(file: &Path, part: &str) -> PathBuf {
    let mut name = OsString::from(format!("{part}-"));
    name.push(file.file_name().unwrap_or_default());
    file.with_file_name(name)
}

/// In pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ImageSize {
    pub height: usize,
    pub width: usize,
}

impl fmt::Display for ImageSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.width, self.height)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_is_listed() {
        let schema = schemars::schema_for!(Interface);
        let variants = schema.as_value()["oneOf"].as_array().unwrap().iter();
        let names = Vec::from_iter(variants.map(|variant| variant["properties"]["task"]["const"].as_str().unwrap()));
        assert_eq!(names, Vec::from_iter(Interface::TASKS.iter().map(|task| task.0).chain(["brought"])));
    }
}
