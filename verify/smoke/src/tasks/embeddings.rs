//! What embedders share: their floors, and how `run` shows how close each input is to the first.

use super::text_embedding::calls::GivenText;
use crate::prelude::*;

pub const METRICS: Metrics = Metrics(
    &[Metric::Cosine],
    ("this model is an embedder, and these floors are a decoder's", "use `min_cosine` and `mean_cosine`"),
);

const SHOWN_VALUES: usize = 3;

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
pub struct Embeddings {
    embeddings: Vec<Embedding>,
}

#[derive(Serialize, JsonSchema)]
struct Embedding {
    #[serde(flatten)]
    input: Embedded,
    milliseconds: f64,
    cosine_to_first: f64,
    values: Vec<f32>,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Embedded {
    Text(GivenText),
    Image { image: String },
}

pub fn report(request: &Request, outputs: Vec<(Embedded, Output<Vec<f32>>)>) -> Result<(), RunError> {
    let first = outputs.first().map(|(_, output)| output.values.clone()).unwrap_or_default();
    let (mut embeddings, mut of_texts, mut of_images) = (Vec::new(), Vec::new(), Vec::new());
    for (input, Output { values, elapsed }) in outputs {
        let (milliseconds, cosine_to_first) = (elapsed.as_secs_f64() * 1e3, cosine(&first, &values));
        let start: String = values.iter().take(SHOWN_VALUES).map(|value| format!("{value:+.4} ")).collect();
        let (time, start, cosine) =
            (format!("{milliseconds:.1}"), format!("{start}... ({})", values.len()), format!("{cosine_to_first:.4}"));
        match &input {
            Embedded::Text(text) => of_texts.push([text.tokens.to_string(), time, start, cosine, text.excerpt()]),
            Embedded::Image { image } => of_images.push([time, start, cosine, image.clone()]),
        }
        embeddings.push(Embedding { input, milliseconds, cosine_to_first, values });
    }
    let table = match of_images.is_empty() {
        true => {
            Shown::table(["tokens", "ms", "embedding", "cosine to first", "text"], &[0, 1, 3], of_texts.into_iter())
        }
        false => Shown::table(["ms", "embedding", "cosine to first", "image"], &[0, 2], of_images.into_iter()),
    };
    request.report(&Embeddings { embeddings }, table)
}
