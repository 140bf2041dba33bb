//! Semantic segmentation: `forward(f32[1,3,H,W] from 0 to 1) -> f32[1,classes,H,W]`, the logits.

mod checks;
mod masks;

use modelcut_formats::settings::{self, LABELS};
use modelcut_io::one_line;
use modelcut_manifests::export::Resize;
use modelcut_media::Filter;

use self::checks::{MaskCase, MaskCases};
use self::masks::{Logits, Mask};
use super::images::drawing;
use super::images::graph::ImageGraph;
use super::images::results::{self, Seen};
use crate::prelude::*;

pub struct SemanticSegmentation {
    pub image: ImageSize,
    pub classes: usize,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
pub struct Segmentations {
    images: Vec<Seen<Segmented>>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct Segmented {
    /// The largest first.
    segments: Vec<Segment>,
    #[serde(skip)]
    mask: Mask,
}

#[derive(Serialize, JsonSchema)]
struct Segment {
    class: usize,
    label: String,
    /// Of the image's pixels.
    share: f64,
}

impl Task for SemanticSegmentation {
    fn spec(&self) -> Spec {
        Spec {
            summary: format!("a segmenter of {} images, into {} classes", self.image, self.classes.max(2)),
            metrics: Metrics(
                &[Metric::Overlap, Metric::Kl],
                ("this model segments images", "use `min_iou` and `max_kl`"),
            ),
            case_advice: ("this model segments images", "give the case `image` and `expect`"),
        }
    }

    fn check_interface(&self, file: &Contents, _: &Subject) -> Verdict {
        let Self { image: ImageSize { height, width }, classes } = self;
        let signature = format!("forward(fp32[1, 3, {height}, {width}]) -> fp32[1, {classes}, {height}, {width}]");
        signatures::check(file, &[signature], |_| Vec::new())
    }

    fn prepare_onnx(&self, source: &Onnx, progress: &dyn Progress) -> Result<Json, Error> {
        let mut graph = ImageGraph::only(source)?;
        let (pixels, labels) = (graph.settings(|it| it.pixels())?, graph.settings(|it| it.mask_labels(self.classes))?);
        let cases = results::cases((self.image, Resize::Stretch), progress, |stored, image| {
            let output = graph.run(image, &pixels)?.swap_remove(0);
            let logits = Logits::of_graph(&graph, &output, self.image);
            Ok(MaskCase {
                image: stored,
                mask: logits.mask(),
                samples: logits.samples().map(|it| summarize(&it)).collect(),
            })
        })?;
        store(&MaskCases { labels, cases })
    }

    fn companions(&self, source: &Onnx) -> Result<Vec<(String, Vec<u8>)>, Error> {
        Ok(vec![results::companion(LABELS, ImageGraph::only(source)?.settings(|it| it.mask_labels(self.classes))?)])
    }

    fn smoke(&self, test: &mut SmokeTest, session: Session) -> Result<(), Abort> {
        checks::run(test, session, self.image)
    }

    fn run(&self, request: &Request) -> Result<(), RunError> {
        let labels = settings::labels(&request.folder, self.classes)?;
        let find = |session: &mut Session, image: &Image| {
            let logits = Logits::of_file(session, &image.resized(self.image, Resize::Stretch, Filter::Linear))?;
            let mask = logits.values.mask();
            let segment = |(class, share)| Segment { class, label: checks::label(&labels, class).to_owned(), share };
            let segments = mask.shares().into_iter().map(segment).collect();
            Ok(Output { values: Segmented { segments, mask }, elapsed: logits.elapsed })
        };
        let images = results::run(request, find, |image, it| drawing::masked(image, &it.mask.pixels(), self.image))?;
        let row = |&Segment { class, ref label, share }: &Segment| {
            let [red, green, blue] = drawing::colour(class);
            let colour = if class == 0 { "none".to_owned() } else { format!("#{red:02x}{green:02x}{blue:02x}") };
            [format!("{:.1}%", share * 100.0), colour, one_line(label)]
        };
        let rows = images.iter().flat_map(|seen| seen.rows(seen.found.segments.iter().map(row)));
        let table = results::table(&["image", "ms", "share", "colour", "label"], &[1, 2], rows);
        request.report(&Segmentations { images }, table)
    }

    fn workloads(&self, subject: &Subject, _: &[usize]) -> Option<Vec<Workload>> {
        let MaskCases { labels, cases } = subject.suite().ok()?;
        let MaskCase { image, mask, .. } = cases.into_iter().next()?;
        let image = media::image(&image).ok()?;
        let call = move |session: &mut Session| Logits::of_file(session, &image);
        let (call, call_again) = (call.clone(), call);
        let timed =
            vector_job(move |session| call(session).map(|it| Output { values: it.values.planes, elapsed: it.elapsed }));
        let proof: Proof = Box::new(move |session, floors| {
            Ok(checks::compare([(&call_again(session)?.values.mask(), &mask)].into_iter(), &labels, floors).1)
        });
        Some(vec![Workload::new(None, "take one image".to_owned(), timed, proof)])
    }
}
