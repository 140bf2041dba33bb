//! PaddleOCR's detector and recognizer, as two methods of one file.

use modelcut_manifests::document::suggest;
use modelcut_manifests::export::{DimRange, Interface, OcrSizes, OnnxOptions, PixelScaling};

use super::images::{ImageGraph, is_softmax, misfit, without};
use crate::error::{Error, Result};
use crate::import::onnx::methods::Methods;
use crate::ir::{DType, Dim, Port, Unfit};

/// Up to the longest side that PaddleOCR gives its detector, which halves it five times.
const PAGE_SIDE: DimRange = DimRange { min: 32, max: 960, step: 32 };
const LINE_HEIGHT: usize = 48;
/// Some seventy letters. The app cuts a longer line, perhaps through a letter.
const LINE_WIDTH: DimRange = DimRange { min: 32, max: 1600, step: OcrSizes::STRIDE };

pub fn adapt(methods: &mut Methods) -> Result<Interface> {
    let [detector, recognizer] = methods.files.roles(OcrSizes::ROLES)?.map(|path| ImageGraph::open(methods, path, &[]));
    let ([detect, recognize], detector, recognizer) = (OcrSizes::ROLES, detector?, recognizer?);
    let sizes = sizes(methods.options, [&detector, &recognizer])?;
    let [page_pixels, line_pixels] = detector.settings(|it| it.ocr_pixels())?;
    let dim = |name, DimRange { min, max, step }| Dim::stepped(name, min, max, step);

    methods.add(detect, &detector.file, |builder| {
        let shape =
            |planes: usize| [1.into(), planes.into(), dim("height", sizes.page_height), dim("width", sizes.page_width)];
        let page = builder.input("page", Port::Page, DType::F32.of(shape(3)));
        let map = detector.run(page, [PixelScaling::IMAGENET, page_pixels], 1)?[0];
        if map.shape()? != shape(1) {
            return Err(misfit(&[map], "of `detect` one probability for each pixel"));
        }
        builder.output("map", map);
        Ok(())
    })?;
    // The app refuses a detector that declares its result to be as large as its page.
    methods.graphs.iter_mut().for_each(|graph| graph.is_unconstrained = true);

    let characters = methods.add(recognize, &recognizer.file, |builder| {
        let width = dim("columns", sizes.line_width);
        let ty = DType::F32.of([1.into(), 3.into(), sizes.line_height.into(), width.clone()]);
        let line = builder.input("line", Port::TextLine, ty);
        let scores = recognizer.run(line, [PixelScaling::SIGNED, line_pixels], 1)?[0];
        let classes = match &scores.shape()?[..] {
            [batch, steps, classes] if batch.is_one() && *steps == width / OcrSizes::STRIDE => classes.constant(),
            _ => None,
        };
        builder.output("probabilities", without(scores, is_softmax).map_or_else(|| scores.softmax(2), |_| scores));
        let characters = classes.and_then(|classes| classes.checked_sub(1));
        characters.ok_or_else(|| misfit(&[scores], "of `recognize` the scores of each class for every 8 columns"))
    })?;
    recognizer.settings(|it| it.charset(characters))?;
    Ok(Interface::Ocr { sizes, characters })
}

/// `shapes` names each graph by its role, since their inputs are called alike.
fn sizes(options: &OnnxOptions, graphs: [&ImageGraph; 2]) -> Result<OcrSizes> {
    let example =
        format!("`--shape detect=1x3x{PAGE_SIDE}x{PAGE_SIDE}` or `--shape recognize=1x3x{LINE_HEIGHT}x{LINE_WIDTH}`");
    if let Some(name) = options.dims.keys().next() {
        return Err(Error::of(format!("`{name}` could be a dimension of either graph"), format!("write {example}")));
    } else if let Some(name) = options.shapes.keys().find(|name| !OcrSizes::ROLES.contains(&&***name)) {
        return Err(Error::of(format!("the shape `{name}` is not named by a role"), suggest(name, OcrSizes::ROLES)));
    }
    let sides = |index: usize, usual: [DimRange; 2]| {
        let (role, graph) = (OcrSizes::ROLES[index], graphs[index]);
        let refusal = |cause: String, hint: String| graph.file.error(Unfit::from(cause).with_hint(hint));
        let given = match options.shapes.get(role).map(|shape| &shape[..]) {
            Some(&[batch, planes, height, width]) if [batch, planes] == [1, 3].map(DimRange::fixed) => [height, width],
            Some(_) => {
                return Err(refusal(format!("the shape of `{role}` is not 1x3xHxW"), format!("write {example}")));
            }
            None => usual,
        };
        let side = |axis: usize| {
            let (DimRange { min, max, step }, usual, fixed) = (given[axis], usual[axis], graph.fixed_sides()[axis]);
            // A range without a step takes the usual one.
            let step = if step == 1 { usual.step } else { step };
            let range = DimRange { min: min.next_multiple_of(step), max: max / step * step, step };
            match (usual.min < usual.max, fixed) {
                (true, Some(size)) => Err(refusal(
                    format!("a side of its input is fixed at {size}, and the app needs that of `{role}` to vary"),
                    "check the roles, or export it with dynamic sizes".to_owned(),
                )),
                (true, None) if range.min < range.max && step.is_multiple_of(OcrSizes::STRIDE) => Ok(range),
                (false, _) if min == max && fixed.is_none_or(|size| size == max) => Ok(range),
                _ => {
                    Err(refusal(format!("`{role}` cannot have a side of {}", given[axis]), format!("write {example}")))
                }
            }
        };
        Ok([side(0)?, side(1)?])
    };
    let [page_height, page_width] = sides(0, [PAGE_SIDE; 2])?;
    let [height, line_width] =
        sides(1, [DimRange::fixed(graphs[1].fixed_sides()[0].unwrap_or(LINE_HEIGHT)), LINE_WIDTH])?;
    Ok(OcrSizes { page_height, page_width, line_height: height.max, line_width })
}
