//! OCR, as react-native-executorch 0.10 calls PaddleOCR: `detect(f32[1,3,H,W]) -> f32[1,1,H,W]` and
//! `recognize(f32[1,3,h,W]) -> f32[1,W/8,1+characters]`, which both give probabilities.

mod cases;
mod checks;
mod order;
mod reading;

use modelcut_formats::settings::{self, CHARSET};
use modelcut_io::one_line;
use modelcut_manifests::export::{DimRange, OcrSizes};

use self::cases::{OcrCases, Page};
use self::reading::{Reader, Reading};
use super::images::graph::ImageGraph;
use super::images::results::{self, Seen};
use crate::file::schema::Constraint::Multiple;
use crate::file::schema::Size::{Fixed, Varying};
use crate::file::schema::Wanted;
use crate::prelude::*;

pub struct Ocr {
    pub sizes: OcrSizes,
    pub characters: usize,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
pub struct Readings {
    images: Vec<Seen<Reading>>,
}

impl Task for Ocr {
    fn spec(&self) -> Spec {
        Spec {
            summary: format!("a reader of text in images, with {} characters", self.characters),
            metrics: Metrics(
                &[Metric::Cosine, Metric::Kl, Metric::CharacterErrors],
                ("this model reads text in images", "use `max_cer`, `min_cosine` and `max_kl`"),
            ),
            case_advice: ("this model reads text in images", "give the case `image` and `expect`"),
        }
    }

    fn check_interface(&self, file: &Contents, _: &Subject) -> Verdict {
        let file = file.program()?;
        let OcrSizes { page_height, page_width, line_height, line_width } = self.sizes;
        let detect = Wanted {
            method: "detect",
            inputs: &[("float32", &[Fixed(1), Fixed(3), Varying("H"), Varying("W")])],
            outputs: &[("float32", &[Fixed(1), Fixed(1), Varying("H"), Varying("W")])],
            constraints: &[],
        };
        let recognize = Wanted {
            method: "recognize",
            inputs: &[("float32", &[Fixed(1), Fixed(3), Fixed(line_height), Varying("L")])],
            outputs: &[("float32", &[Fixed(1), Varying("T"), Fixed(self.characters + 1)])],
            constraints: &[Multiple("L", OcrSizes::STRIDE as i64, "T")],
        };
        let (page, line) = (detect.check(file)?, recognize.check(file)?);
        for (name, found, recorded) in
            [("H", page["H"], page_height), ("W", page["W"], page_width), ("L", line["L"], line_width)]
        {
            let found = DimRange { min: found.min, max: found.max, step: found.step };
            if found != recorded {
                return Err(format!("{name} is {found} in the file, and {recorded} in its record"));
            }
        }
        Ok(format!("{detect}; {recognize}"))
    }

    fn prepare_onnx(&self, source: &Onnx, progress: &dyn Progress) -> Result<Json, Error> {
        store(&cases::prepare(source, self.sizes, self.characters, progress)?)
    }

    fn companions(&self, source: &Onnx) -> Result<Vec<(String, Vec<u8>)>, Error> {
        let recognizer = ImageGraph::open(source, source.files.roles(OcrSizes::ROLES)?[1])?;
        Ok(vec![results::companion(CHARSET, recognizer.settings(|it| it.charset(self.characters))?)])
    }

    fn smoke(&self, test: &mut SmokeTest, session: Session) -> Result<(), Abort> {
        checks::run(test, session, self.sizes)
    }

    fn run(&self, request: &Request) -> Result<(), RunError> {
        let charset: Vec<String> = settings::json(&request.folder, CHARSET)?;
        let reader = Reader { sizes: self.sizes, charset: &charset };
        let read = |session: &mut Session, image: &Image| reader.read_with(session, image);
        let images = results::run(request, read, |image, reading| reading.picture(image))?;
        let text = |Seen { image, found, .. }: &Seen<Reading>| {
            if found.lines.is_empty() {
                request.console.note(&format!("No text was found in {}", one_line(image)));
            }
            let heading = (images.len() > 1).then(|| format!("{}:\n", one_line(image)));
            heading.unwrap_or_default() + &found.text()
        };
        let text = Vec::from_iter(images.iter().map(text)).join("\n\n");
        request.report(&Readings { images }, Shown::Text(text))
    }

    fn workloads(&self, subject: &Subject, _: &[usize]) -> Option<Vec<Workload>> {
        let (OcrCases { charset, pages, .. }, sizes) = (subject.suite().ok()?, self.sizes);
        let Page { image: stored, expected } = pages.into_iter().next_back()?;
        let (image, work) = (media::image(&stored).ok()?, format!("read a page of {} lines", expected.lines.len()));
        let read = move |session: &mut Session| Reader { sizes, charset: &charset }.read_with(session, &image);
        let (read, read_again) = (read.clone(), read);
        let timed: Job = Box::new(move |session| {
            let Output { values, elapsed } = read(session)?;
            Ok(Output { values: vec![values.text().bytes().map(f32::from).collect()], elapsed })
        });
        let proof: Proof = Box::new(move |session, floors| {
            Ok(checks::compare([(&read_again(session)?.values, &expected)].into_iter(), floors).1)
        });
        Some(vec![Workload::new(None, work, timed, proof)])
    }
}
