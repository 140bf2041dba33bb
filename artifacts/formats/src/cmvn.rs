//! `am.mvn`, Kaldi's text file of how a FunASR model's features are normalised.

use modelcut_io::Error;
use modelcut_manifests::document::Document;
use modelcut_manifests::export::SourceFiles;

/// What is added to each of so many features, and what that is then multiplied by.
pub fn beside(files: &SourceFiles, features: usize) -> Result<[Vec<f32>; 2], Error> {
    let path = files.require("am.mvn")?;
    let document = Document::read(&path)?;
    let list = |tag: &str| -> Option<Vec<f32>> {
        let numbers = document.text().split_once(tag)?.1.split_once('[')?.1.split_once(']')?.0;
        numbers.split_whitespace().map(|word| word.parse().ok().filter(|it: &f32| it.is_finite())).collect()
    };
    let [shift, scale] = ["<AddShift>", "<Rescale>"].map(|tag| {
        let cause = format!("has no {tag} of {features} numbers");
        let list = list(tag).filter(|list| list.len() == features);
        list.ok_or_else(|| Error::new(path.display(), cause, "use the file that came with the model"))
    });
    Ok([shift?, scale?])
}
