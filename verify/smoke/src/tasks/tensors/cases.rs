//! Chooses a graph's inputs, and has ONNX Runtime compute its outputs.

use modelcut_formats::tensors;
use modelcut_formats::word_list::has_tokenizer;
use modelcut_manifests::export::{SourceFiles, TensorSpec};

use super::guess::{Guesser, Size, TABLE_SIZES};
use super::recipe::{Fill, Packed, Recipe};
use super::signature::Tensors;
use super::sketch::{FEWEST_VALUES, Sketch, peak};
use crate::prelude::*;
use crate::texts;

/// The largest is not the last, so that a file which keeps something of it fails.
const PLAN: [(Size, &str); 5] = [
    (Size::Usual, "a usual shape"),
    (Size::Smallest, "the smallest shape"),
    (Size::Largest, "the largest shape"),
    (Size::Usual, "a second input of the usual shape"),
    (Size::Usual, "a third input of the usual shape"),
];

/// How many values of a case's outputs are kept, and the fewest and the most of one output.
const KEPT_VALUES: (usize, usize, usize) = (8192, 256, 2048);

/// The range of a smaller input would give its values away.
const FEWEST_FOR_A_RANGE: usize = 64;

#[derive(Default, Serialize, Deserialize)]
pub struct Suite {
    pub cases: Vec<Case>,
    /// Of the user's samples. `publish` withholds them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub own: Vec<Case>,
    /// The built-in cases on which the reference gave no answer to compare with.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unanswered: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Case {
    pub name: String,
    pub inputs: Vec<Recipe>,
    pub outputs: Vec<Sketch>,
}

impl Case {
    pub fn arguments(&self, signature: &Tensors) -> Result<Vec<Tensor>, Halt> {
        signature.arguments(&arrays(&self.inputs, &signature.inputs)?)
    }

    /// How many values it gives the graph.
    pub fn size(&self) -> usize {
        self.inputs.iter().map(|input| input.shape.iter().product::<usize>()).sum()
    }
}

/// A case with the reference's whole outputs.
struct Answered {
    name: String,
    inputs: Vec<Recipe>,
    outputs: Vec<Array>,
}

pub fn prepare(signature: &Tensors, source: &Onnx, progress: &dyn Progress) -> Result<Suite, Error> {
    let (path, samples) = (source.files.only_graph()?, &source.options.settings.samples);
    let refuse = |Halt(cause), hint: &str| Error::new(path.display(), cause, hint);
    let bar = progress.start("Running ONNX Runtime", Some((samples.len() + PLAN.len()) as u64), Unit::Steps);
    let (mut reference, mut answered) = (Reference { graph: source.open(path)?, signature, path }, Vec::new());
    let mut ranges = vec![None; signature.inputs.len()];
    for (file, number) in samples.iter().zip(1..) {
        let arrays = read_sample(signature, &file.path)?;
        let pack = |(array, input): (&Array, &TensorSpec)| {
            Ok(Recipe { shape: array.shape.clone(), fill: Fill::Given(Packed::of(&array.values, input.dtype)?) })
        };
        let inputs = arrays.iter().zip(&signature.inputs).map(pack).collect::<Result<Vec<_>, Halt>>();
        let answer = inputs.and_then(|inputs| reference.answer(&format!("sample {number}"), inputs, true));
        answered.push(
            answer.map_err(|Halt(cause)| Error::new(file.path.display(), cause, "give inputs that the graph takes"))?,
        );
        for (range, array) in ranges.iter_mut().zip(&arrays).filter(|(_, it)| it.values.len() >= FEWEST_FOR_A_RANGE) {
            for &value in array.values.iter().filter(|value| value.is_finite()) {
                *range =
                    Some(range.map_or((value, value), |(low, high): (f64, f64)| (low.min(value), high.max(value))));
            }
        }
        bar.advance(1);
    }

    let (guesser, mut suite) =
        (Guesser { inputs: &signature.inputs, tokens: tokens(source.files), ranges }, Suite::default());
    let is_new =
        |&&(size, _): &&(Size, &str)| size == Size::Usual || guesser.shapes(size) != guesser.shapes(Size::Usual);
    for (variation, &(size, name)) in PLAN.iter().enumerate().filter(|(_, case)| is_new(case)) {
        let is_first = answered.len() == samples.len();
        let mut attempt = |caution| reference.answer(name, guesser.recipes(size, variation, caution), is_first);
        match (1..TABLE_SIZES.len()).fold(attempt(0), |so_far, caution| so_far.or_else(|_| attempt(caution))) {
            Ok(answer) => answered.push(answer),
            Err(_) if !samples.is_empty() => suite.unanswered.push(name.to_owned()),
            Err(cause) => {
                let hint = match is_first {
                    true => "fix a scalar input with `values`, or list inputs of your own as `samples` in `settings`",
                    false => "narrow its `dims` or `shapes` to the sizes that the graph takes",
                };
                return Err(refuse(Halt::on(format!("{name}, {:?}", guesser.shapes(size)), cause.0), hint));
            }
        }
        bar.advance(1);
    }
    suite.own = sketch(answered, &signature.outputs).map_err(|cause| refuse(cause, "check the graph's types"))?;
    suite.cases = suite.own.split_off(samples.len());
    Ok(suite)
}

pub fn read_sample(signature: &Tensors, path: &Path) -> Result<Vec<Array>, Error> {
    let hint = "save one call's inputs under their names, as `numpy.savez` does";
    signature.admit(tensors::read(path)?).map_err(|cause| Error::new(path.display(), cause, hint))
}

struct Reference<'a> {
    graph: OnnxGraph,
    signature: &'a Tensors,
    path: &'a Path,
}

impl Reference<'_> {
    /// Refuses outputs that no file could be held to. Those of a random operator show when it is run `twice`.
    fn answer(&mut self, name: &str, inputs: Vec<Recipe>, twice: bool) -> Result<Answered, Halt> {
        let arrays = arrays(&inputs, &self.signature.inputs)?;
        let named = Vec::from_iter(self.signature.input_names().into_iter().zip(&arrays));
        let mut run = || self.graph.run(&named).map_err(|error| Halt(error.calling(self.path, "the graph").cause));
        let (outputs, again) = (run()?, twice.then(run).transpose()?);
        for (index, (output, spec)) in outputs.iter().zip(&self.signature.outputs).enumerate() {
            if output.values.iter().any(|value| value.is_nan()) {
                return Err(Halt(format!("ONNX Runtime gives NaN in {:?}", spec.name)));
            } else if again.as_ref().is_some_and(|again| again[index] != *output) {
                return Err(Halt(format!(
                    "{:?} is random: it differs from run to run, so no file can be compared with it",
                    spec.name
                )));
            }
        }
        Ok(Answered { name: name.to_owned(), inputs, outputs })
    }
}

fn arrays(recipes: &[Recipe], inputs: &[TensorSpec]) -> Result<Vec<Array>, Halt> {
    let array = |(recipe, input): (&Recipe, &TensorSpec)| {
        let fits = recipe.shape.len() == input.shape.len()
            && recipe.shape.iter().zip(input.largest()).all(|(size, most)| *size <= most);
        if fits { recipe.array(input.dtype) } else { Err(Halt::no_cases()) }
    };
    recipes.iter().zip(inputs).map(array).collect()
}

/// A tokenizer that cannot be read costs only plausibility: it may not even be this graph's.
fn tokens(files: &SourceFiles) -> Vec<u32> {
    let tokenizer = has_tokenizer(files.folder()).is_ok_and(|has| has).then(|| Tokenizer::open(files.folder()));
    tokenizer.and_then(|tokenizer| tokenizer.and_then(|it| it.encode(texts::PASSAGE)).ok()).unwrap_or_default()
}

fn sketch(answered: Vec<Answered>, specs: &[TensorSpec]) -> Result<Vec<Case>, Halt> {
    let (in_all, fewest, most) = KEPT_VALUES;
    let kept = (in_all / specs.len().max(1)).clamp(fewest, most);
    let overall =
        |index: usize| answered.iter().filter_map(|case| case.outputs.get(index)).map(peak).fold(0.0, f64::max);
    let peaks = Vec::from_iter((0..specs.len()).map(overall));
    let sketch = |((output, spec), &overall): ((&Array, &TensorSpec), &f64)| {
        // An output that is nearly silent on one input is measured by what it reaches on others.
        let scale = if output.values.len() < FEWEST_VALUES { overall } else { peak(output).max(overall / 10.0) };
        Sketch::of(output, spec.dtype, if scale > 0.0 { scale } else { 1.0 }, kept)
    };
    let case = |Answered { name, inputs, outputs }| {
        Ok(Case { name, inputs, outputs: outputs.iter().zip(specs).zip(&peaks).map(sketch).collect::<Result<_, _>>()? })
    };
    answered.into_iter().map(case).collect()
}
