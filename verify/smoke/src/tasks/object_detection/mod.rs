//! Object detection: `forward(f32[1,3,H,W] from 0 to 1) -> f32[N,4] corners in pixels, f32[N] scores, f32[N] classes`.

mod checks;
mod heads;
mod objects;

use modelcut_formats::settings::{self, LABELS};
use modelcut_io::one_line;
use modelcut_manifests::export::{DetectionHead, Resize};
use modelcut_media::{Filter, in_original};

use self::checks::{Agreement, DetectionCase, DetectionCases};
use self::objects::Object;
use super::images::graph::ImageGraph;
use super::images::results::{self, Seen};
use crate::prelude::*;

pub struct ObjectDetection {
    pub image: ImageSize,
    pub resize: Resize,
    pub head: DetectionHead,
    pub boxes: usize,
    pub classes: usize,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
pub struct Detections {
    images: Vec<Seen<Objects>>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct Objects {
    /// Best first.
    objects: Vec<Labelled>,
}

#[derive(Serialize, JsonSchema)]
struct Labelled {
    label: String,
    #[serde(flatten)]
    object: Object,
}

impl ObjectDetection {
    /// As 0.10 does, in the pixels of `image`.
    fn find(&self, session: &mut Session, image: &Image) -> Result<Output<Vec<Object>>, Failure> {
        let resized = image.resized(self.image, self.resize, Filter::Linear);
        let Output { values, elapsed } = objects::forward(session, &resized, self.classes)?;
        let placed = |object: Object| {
            let [a, b, c, d] = object.bounds;
            let [[a, b], [c, d]] = [[a, b], [c, d]].map(|it| in_original(it, self.image, image.size(), self.resize));
            Object { bounds: [a, b, c, d], ..object }
        };
        Ok(Output { values: objects::reported(&values, App::V0_10).into_iter().map(placed).collect(), elapsed })
    }
}

impl Task for ObjectDetection {
    fn spec(&self) -> Spec {
        Spec {
            summary: format!("a detector of {} kinds of object, in {} images", self.classes, self.image),
            metrics: Metrics(
                &[Metric::Overlap, Metric::BoxF1],
                ("this model detects objects", "use `min_iou` and `min_box_f1`"),
            ),
            case_advice: ("this model detects objects", "give the case `image` and `expect`"),
        }
    }

    fn check_interface(&self, file: &Contents, _: &Subject) -> Verdict {
        let Self { image: ImageSize { height, width }, boxes, .. } = self;
        let signature =
            format!("forward(fp32[1, 3, {height}, {width}]) -> fp32[{boxes}, 4], fp32[{boxes}], fp32[{boxes}]");
        signatures::check(file, &[signature], |_| Vec::new())
    }

    fn prepare_onnx(&self, source: &Onnx, progress: &dyn Progress) -> Result<Json, Error> {
        let mut graph = ImageGraph::only(source)?;
        let (pixels, labels) = (graph.settings(|it| it.pixels())?, graph.settings(|it| it.labels(self.classes))?);
        let cases = results::cases((self.image, self.resize), progress, |stored, image| {
            let outputs = graph.run(image, &pixels)?;
            let mut expected = heads::decode(self.head, &graph, &outputs, self.image)?;
            require_finite(&Vec::from_iter(expected.iter().flat_map(Object::numbers)), graph.path, &stored.name)?;
            expected.sort_by(|a, b| b.score.total_cmp(&a.score));
            expected.truncate(self.boxes);
            Ok(DetectionCase { image: stored, expected })
        })?;
        if cases.iter().flat_map(|case| &case.expected).flat_map(|it| it.bounds).all(|place| place.abs() <= 2.0) {
            let hint = "export it with boxes in the pixels of its input, or set `head`";
            return Err(graph.refusal(&format!("read as a {} head, its boxes are not in pixels", self.head), hint));
        }
        store(&DetectionCases { labels, cases })
    }

    fn companions(&self, source: &Onnx) -> Result<Vec<(String, Vec<u8>)>, Error> {
        Ok(vec![results::companion(LABELS, ImageGraph::only(source)?.settings(|it| it.labels(self.classes))?)])
    }

    fn smoke(&self, test: &mut SmokeTest, session: Session) -> Result<(), Abort> {
        checks::run(test, session, self.image, |session, image| self.find(session, image))
    }

    fn run(&self, request: &Request) -> Result<(), RunError> {
        let labels = settings::labels(&request.folder, self.classes)?;
        let find = |session: &mut Session, image: &Image| {
            let Output { values, elapsed } = self.find(session, image)?;
            let objects = values.into_iter().map(|object| Labelled { label: labels[object.class].clone(), object });
            Ok(Output { values: Objects { objects: objects.collect() }, elapsed })
        };
        let images = results::run(request, find, |image, Objects { objects }| {
            objects::picture(image, &Vec::from_iter(objects.iter().map(|it| it.object)))
        })?;
        let rows = |seen: &Seen<Objects>| {
            let row = |(Labelled { label, object }, number): (&Labelled, usize)| {
                let bounds = object.bounds.map(|place| (place.round() as i64).to_string()).join(", ");
                [number.to_string(), format!("{:.1}%", object.score * 100.0), one_line(label), bounds]
            };
            seen.rows(seen.found.objects.iter().zip(1..).map(row))
        };
        let headings = ["image", "ms", "box", "score", "label", "left, top, right, bottom"];
        let table = results::table(&headings, &[1, 2, 3], images.iter().flat_map(rows));
        request.report(&Detections { images }, table)
    }

    fn workloads(&self, subject: &Subject, _: &[usize]) -> Option<Vec<Workload>> {
        let DetectionCase { image, expected } = subject.suite::<DetectionCases>().ok()?.cases.into_iter().next()?;
        let (image, classes) = (media::image(&image).ok()?, self.classes);
        let call = move |session: &mut Session| objects::forward(session, &image, classes);
        let (call, call_again) = (call.clone(), call);
        let timed = vector_job(move |session| {
            let Output { values, elapsed } = call(session)?;
            Ok(Output { values: values.iter().flat_map(Object::numbers).collect(), elapsed })
        });
        let proof: Proof = Box::new(move |session, floors| {
            let agreement = Agreement::of([(&call_again(session)?.values[..], &expected[..])].into_iter());
            Ok(agreement.scores(floors).and(agreement.boxes(floors)))
        });
        Some(vec![Workload::new(None, "take one image".to_owned(), timed, proof)])
    }
}
