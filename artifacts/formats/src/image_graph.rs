//! What an ONNX graph that takes an image leaves unsaid: how its pixels are scaled, and what its classes are called.
//!
//! The user's settings come first, then the graph's metadata, and then the files beside it.

use std::path::Path;

use modelcut_io::Error;
use modelcut_manifests::document::Document;
use modelcut_manifests::export::{ChannelOrder, PixelScaling, Resize, SourceFiles, TaskSettings};
use serde::Deserialize;
use serde_json::Value;

use crate::settings::{self, CHARSET, CONFIG, LABELS, PREPROCESSOR};

pub struct ImageSettings<'a> {
    pub graph: &'a Path,
    pub files: &'a SourceFiles,
    pub given: &'a TaskSettings,
    pub metadata: &'a dyn Fn(&str) -> Option<String>,
}

#[derive(Default, Deserialize)]
struct Preprocessor {
    do_rescale: Option<bool>,
    rescale_factor: Option<f32>,
    do_normalize: Option<bool>,
    image_mean: Option<[f32; 3]>,
    image_std: Option<[f32; 3]>,
    do_flip_channel_order: Option<bool>,
}

impl ImageSettings<'_> {
    /// It is never guessed: the reference would share a wrong guess, and so pass a file that sees badly.
    pub fn pixels(&self) -> Result<PixelScaling, Error> {
        let is_given = self.given.scale.is_some() || self.given.mean.is_some() || self.given.std.is_some();
        let usual = self.saved_pixels()?.or((is_given || self.is_from_ultralytics()).then_some(PixelScaling::UNIT));
        let hint = "set `mean` and `std`, such as ImageNet's 0.485,0.456,0.406 and 0.229,0.224,0.225; \
                    `std` = 1,1,1 alone is for pixels from 0 to 1, and `scale` = 1 for 0 to 255";
        self.or(usual.ok_or_else(|| self.refusal("nothing says how this graph's pixels are scaled", hint))?)
    }

    /// Those of an OCR's detector and of its recognizer, as PaddleOCR trains them. Only the first varies among its users.
    pub fn ocr_pixels(&self) -> Result<[PixelScaling; 2], Error> {
        let page = self.or(PixelScaling { is_bgr: true, ..PixelScaling::IMAGENET })?;
        Ok([page, PixelScaling { is_bgr: page.is_bgr, ..PixelScaling::SIGNED }])
    }

    pub fn resize(&self) -> Resize {
        self.given.resize.unwrap_or(if self.is_from_ultralytics() { Resize::Letterbox } else { Resize::Stretch })
    }

    /// The names of the classes, if anything gives them.
    pub fn names(&self) -> Result<Option<Vec<String>>, Error> {
        if let Some(file) = &self.given.labels {
            return read_names(&file.path).map(Some);
        }
        // PaddlePaddle's models list them one to a line, and those of Ultralytics as Python prints a dictionary.
        let listed = (self.metadata)("character").map(|text| lines(&text));
        if let Some(names) = listed.or_else(|| (self.metadata)("names").map(|text| printed_names(&text))) {
            return Ok(Some(names));
        }
        match [LABELS, CHARSET].iter().find_map(|name| self.files.beside(name)) {
            Some(file) => read_names(&file).map(Some),
            None => Ok(numbered(&settings::json::<Value>(self.files.folder(), CONFIG)?["id2label"])),
        }
    }

    /// One for each class, as the app demands.
    pub fn labels(&self, classes: usize) -> Result<Vec<String>, Error> {
        match self.names()? {
            Some(names) if names.len() == classes => Ok(names),
            Some(names) => Err(self.refusal(
                &format!("it has {classes} classes, and there are {} labels", names.len()),
                "set `labels` to a file with one name for each class, one to a line",
            )),
            None => Ok((0..classes).map(|class| format!("LABEL_{class}")).collect()),
        }
    }

    /// A segmenter's. Its one mask, if that is all it gives, is named by one label or none.
    pub fn mask_labels(&self, classes: usize) -> Result<Vec<String>, Error> {
        let background = (classes == 2).then(|| "background".to_owned());
        match self.names()? {
            None if classes <= 2 => Ok(background.into_iter().chain(["foreground".to_owned()]).collect()),
            Some(names) if names.len() == 1 && classes == 2 => Ok(background.into_iter().chain(names).collect()),
            _ => self.labels(classes),
        }
    }

    /// A recognizer's characters, without its blank. PaddleOCR's lists leave out the space that follows them.
    pub fn charset(&self, characters: usize) -> Result<Vec<String>, Error> {
        let mut names = self.names()?.unwrap_or_default();
        let cause = format!("it tells {characters} characters apart besides the blank, and {} are listed", names.len());
        if names.len() + 1 == characters && !names.iter().any(|name| name == " ") {
            names.push(" ".to_owned());
        }
        let hint = "set `labels` to the dictionary that it was trained with, one character to a line";
        if names.len() == characters { Ok(names) } else { Err(self.refusal(&cause, hint)) }
    }

    fn or(&self, usual: PixelScaling) -> Result<PixelScaling, Error> {
        let TaskSettings { scale, mean, std, channels, .. } = *self.given;
        let (scale, mean, std) = (scale.unwrap_or(usual.scale), mean.unwrap_or(usual.mean), std.unwrap_or(usual.std));
        if !(mean.iter().all(|it| it.is_finite()) && std.iter().chain([&scale]).all(|&it| it.is_normal() && it > 0.0)) {
            let cause = format!("pixels cannot have the scale {scale}, the mean {mean:?} and the deviation {std:?}");
            return Err(self.refusal(&cause, "give `scale` and `std` numbers above 0"));
        }
        Ok(PixelScaling { scale, mean, std, is_bgr: channels.map_or(usual.is_bgr, |it| it == ChannelOrder::Bgr) })
    }

    /// As `transformers` saved them, if it left none to its class's defaults.
    fn saved_pixels(&self) -> Result<Option<PixelScaling>, Error> {
        let (saved, unit): (Preprocessor, _) = (settings::json(self.files.folder(), PREPROCESSOR)?, PixelScaling::UNIT);
        let scale = if saved.do_rescale == Some(false) { 1.0 } else { saved.rescale_factor.unwrap_or(unit.scale) };
        let moments = match saved.do_normalize {
            Some(false) => Some((unit.mean, unit.std)),
            _ => saved.image_mean.zip(saved.image_std),
        };
        let is_bgr = saved.do_flip_channel_order == Some(true);
        Ok(moments.map(|(mean, std)| PixelScaling { scale, mean, std, is_bgr }))
    }

    fn is_from_ultralytics(&self) -> bool {
        ["imgsz", "names"].iter().all(|key| (self.metadata)(key).is_some())
    }

    fn refusal(&self, cause: &str, hint: &str) -> Error {
        Error::new(self.graph.display(), cause, hint)
    }
}

/// One to a line; or in JSON a list, a table by number, or a configuration with `id2label`.
fn read_names(file: &Path) -> Result<Vec<String>, Error> {
    let document = Document::read(file)?;
    if !file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")) {
        return Ok(lines(document.text()));
    }
    let hint = r#"write a list such as ["cat", "dog"]"#;
    let json: Value = serde_json::from_str(document.text()).map_err(|it| document.refusal(&it.to_string(), hint))?;
    let names = Vec::deserialize(&json).ok().or_else(|| numbered(json.get("id2label").unwrap_or(&json)));
    names.ok_or_else(|| document.refusal("it is no list of names", hint))
}

/// A line may be a space, which is a character.
fn lines(text: &str) -> Vec<String> {
    text.trim_end_matches(['\r', '\n']).lines().map(str::to_owned).collect()
}

fn numbered(table: &Value) -> Option<Vec<String>> {
    (0..table.as_object()?.len()).map(|class| Some(table[class.to_string()].as_str()?.to_owned())).collect()
}

fn printed_names(mut rest: &str) -> Vec<String> {
    let name = |class: usize| {
        let (quote, text) = rest.split_once(&format!("{class}: "))?.1.split_at_checked(1)?;
        let (name, after) = text.split_once(quote)?;
        rest = after;
        Some(name.to_owned())
    };
    (0..).map_while(name).collect()
}
