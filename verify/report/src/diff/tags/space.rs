//! Changes in an embedder's space. Its shapes stay as they were, and every index on a user's phone turns to noise.

use modelcut_bundle::Bundle;
use modelcut_formats::canonical;
use modelcut_io::Error;
use modelcut_manifests::export::Interface;
use modelcut_manifests::release::{ModelRecord, Origin, SMOKE_CASES, TOKENIZER};
use modelcut_manifests::smoke::{Cases, PrebuiltCases, STORED_TENSORS};
use modelcut_smoke::{read_cases, tasks};

use super::{Aspect, Change, TagDiff};

/// As a share of their length. Two CPUs' references lie a hundred times closer.
const SAME_VECTOR: f64 = 1e-3;

type Side<'a> = (&'a Bundle, &'a ModelRecord);

impl TagDiff {
    /// Goes by the ids, by the reference's vectors, and for a tag without an id, by the files that it was made from.
    pub(super) fn space(&mut self, sides: &Change<Side>) -> Result<(), Error> {
        let Change { old, new } = sides.map(|side| side.1);
        let is_prebuilt = new.source.origin == Origin::Prebuilt || old.source.origin == Origin::Prebuilt;
        let is_embedder = old.variants.iter().any(|variant| variant.export.interface.is_embedder());
        if !is_prebuilt && !is_embedder {
            return Ok(());
        }
        let is_of_text = old.variants.iter().any(|variant| variant.export.interface.image().is_none());
        let (name, suites) = (&new.name, sides.try_map(suite)?);
        let vectors = suites.map(|suite| {
            suite.as_ref().and_then(|(cases, it)| tasks::of(it).embeddings(cases, it)).unwrap_or_default()
        });
        let pairs = vectors.old.iter().filter_map(|(input, old)| Some(Pair::of(old, vectors.new.get(input)?)));
        let pairs = Vec::from_iter(pairs);
        let is_same_file = |file| sides.map(|(bundle, model)| bundle.release().files.get(&model.file(file))).is_same();

        let evidence = match (&old.embedding_space, &new.embedding_space) {
            _ if pairs.iter().any(Pair::differs) => Some(describe(&pairs)),
            (Some(was), Some(is)) if was != is => {
                Some(format!("its weights, tokenizer or settings differ, and its id {was} is now {is}"))
            }
            (Some(_), Some(_)) if !is_prebuilt => return Ok(()),
            // Ids came in with the embedders that put the special tokens around a text, which the app does not.
            (Some(_), None) | (None, Some(_)) if !is_prebuilt && is_of_text => {
                Some("in an app, the files of modelcut 0.1.0 embed a text without its special tokens".to_owned())
            }
            _ if is_embedder || old.embedding_space.is_some() || !vectors.old.is_empty() => other_preparation(sides)?,
            _ => None,
        };
        if let Some(evidence) = evidence {
            let detail = format!("{name} embeds into another space, so every index must be rebuilt: {evidence}");
            self.regress(Aspect::Interface, detail);
            return Ok(());
        }

        if let (None, Some(id)) = (&old.embedding_space, &new.embedding_space) {
            self.changes.push(format!("{name} gains an id of its embedding space, {id}"));
        }
        let is_proved = match suites
            .map(|suite| suite.as_ref().and_then(|(cases, it)| cases.suite::<PrebuiltCases>(it).ok()))
        {
            _ if sides.map(|side| Vec::from_iter(side.1.variants.iter().map(|it| it.sha256))).is_same() => true,
            Change { old: Some(was), new: Some(is) } if vectors.old.is_empty() => {
                !was.has_numbers() || was.cases.iter().all(|it| is.cases.contains(it)) && is_same_file(STORED_TENSORS)
            }
            _ if is_prebuilt => !pairs.is_empty() || old.embedding_space.is_some() && new.embedding_space.is_some(),
            _ => old.source.files == new.source.files || !pairs.is_empty() && sides.map(weights).is_same(),
        };
        if !is_proved {
            let detail =
                format!("{name} has other weights, and its stored cases cannot show that its vectors mean the same");
            self.doubt(Aspect::Interface, detail);
        }
        Ok(())
    }
}

/// A published bundle may have been spared its cases.
fn suite((bundle, model): &Side) -> Result<Option<(Cases, Interface)>, Error> {
    let cases = bundle.file(&model.file(SMOKE_CASES)).ok().map(|file| read_cases(&file)).transpose()?;
    Ok(cases.zip(model.variants.first().map(|variant| variant.export.interface.clone())))
}

fn weights<'a>((_, model): &Side<'a>) -> impl PartialEq + use<'a> {
    Vec::from_iter(model.source.files.iter().filter(|(name, _)| name.ends_with(".safetensors")))
}

/// A change in how inputs are prepared may touch none of the stored ones.
fn other_preparation(sides: &Change<Side>) -> Result<Option<String>, Error> {
    if sides.map(|side| &side.1.source.files).is_same() {
        return Ok(None);
    }
    let folders = sides.map(|(bundle, model)| bundle.root().join(&model.name));
    // The same tokenizer may be bundled in another form by another version of modelcut.
    let is_same_source = sides.map(|side| side.1.source.files.get(TOKENIZER)).is_same();
    Ok(if !is_same_source && !folders.try_map(|it| canonical::tokenizer(it))?.is_same() {
        Some("its tokenizer differs".to_owned())
    } else if !folders.try_map(|it| canonical::preprocessor(it))?.is_same() {
        Some("its images are prepared otherwise".to_owned())
    } else {
        None
    })
}

/// One input's new vector against its old one.
struct Pair {
    cosine: f64,
    growth: f64,
}

impl Pair {
    fn of(old: &[f64], new: &[f64]) -> Self {
        let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
        let (was, is) = (dot(old, old).sqrt(), dot(new, new).sqrt());
        Self { cosine: dot(old, new) / (was * is), growth: is / was }
    }

    fn has_turned(&self) -> bool {
        2.0 * (1.0 - self.cosine) > SAME_VECTOR * SAME_VECTOR
    }

    fn differs(&self) -> bool {
        self.has_turned() || (self.growth - 1.0).abs() > SAME_VECTOR
    }
}

fn describe(pairs: &[Pair]) -> String {
    let mean = |of: fn(&Pair) -> f64| pairs.iter().map(of).sum::<f64>() / pairs.len() as f64;
    match pairs.iter().any(Pair::has_turned) {
        true => format!("the mean cosine between the tags' vectors is {:.6}", mean(|pair| pair.cosine)),
        false => format!("its vectors are {:.3} times as long", mean(|pair| pair.growth)),
    }
}
