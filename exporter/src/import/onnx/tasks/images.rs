//! What the tasks that take an image share: the graph's input, and the way to it from the app's pixels.

use std::path::Path;

use modelcut_formats::image_graph::ImageSettings;
use modelcut_manifests::export::{DimRange, ImageSize, OnnxOptions, PixelScaling, SourceFiles};

use crate::error::Result;
use crate::import::onnx::arguments::Arguments;
use crate::import::onnx::file::{DeclaredDim, OnnxFile};
use crate::import::onnx::methods::Methods;
use crate::ir::{Builder, Built, DType, Expr, Port, Reduction, TensorOp, Unary, Unfit};

/// How much of red, green and blue is in grey.
const LUMA: [f32; 3] = [0.299, 0.587, 0.114];
/// Every task is told these of the graph's pixels and classes.
const SETTINGS: [&str; 5] = ["labels", "scale", "mean", "std", "channels"];

/// A graph whose only input is an image.
pub struct ImageGraph<'a> {
    pub file: OnnxFile,
    pub has_channels_last: bool,
    files: &'a SourceFiles,
    options: &'a OnnxOptions,
    /// As declared, with or without a batch.
    shape: Vec<DeclaredDim>,
}

impl<'a> ImageGraph<'a> {
    /// `settings` are those that the task takes besides the usual ones.
    pub fn open(methods: &Methods<'a>, path: &Path, settings: &[&str]) -> Result<Self> {
        let Methods { files, options, .. } = *methods;
        options.allow_settings(&[&SETTINGS, settings].concat())?;
        let file = OnnxFile::open(path, options)?;
        let refuse = |cause: String, hint| file.error(Unfit::from(cause).with_hint(hint));
        let [input] = &file.inputs[..] else {
            let cause = format!("it has {} inputs, and the app gives only an image", file.inputs.len());
            return Err(refuse(cause, "export it with one, or give the others a number with `--value`"));
        };
        let is_channels = |dim: &DeclaredDim| matches!(dim, DeclaredDim::Fixed(1 | 3));
        let has_channels_last = match input.shape.as_deref().filter(|_| input.dtype == Some(DType::F32)) {
            Some([.., first, _, last]) if is_channels(last) && !is_channels(first) => Some(true),
            Some([.., DeclaredDim::Fixed(2 | 4..), _, _]) | None => None,
            _ => Some(false),
        };
        let shape = input.shape.clone().filter(|shape| matches!(shape[..], [_, _, _] | [_, _, _, _]));
        let (has_channels_last, shape) = has_channels_last.zip(shape).ok_or_else(|| {
            let cause = format!("input `{}` is no image of floats, with 1 or 3 channels", input.name);
            refuse(cause, "check the task, or leave it out to export the graph as it is")
        })?;
        Ok(Self { file, has_channels_last, files, options, shape })
    }

    pub fn settings<T>(&self, read: impl FnOnce(&ImageSettings) -> T) -> T {
        let metadata = &|key: &str| self.file.metadata(key).map(str::to_owned);
        read(&ImageSettings { graph: &self.file.path, files: self.files, given: &self.options.settings, metadata })
    }

    /// The height and the width, among the dimensions of a shape like the input's.
    pub fn sides<'s, T>(&self, shape: &'s [T]) -> Option<&'s [T; 2]> {
        shape.get(..shape.len().checked_sub(self.has_channels_last.into())?)?.last_chunk()
    }

    /// Those that the graph fixes.
    pub fn fixed_sides(&self) -> [Option<usize>; 2] {
        let fixed = |dim: &DeclaredDim| if let DeclaredDim::Fixed(size) = *dim { Some(size) } else { None };
        self.sides(&self.shape).map_or([None; 2], |sides| sides.each_ref().map(fixed))
    }

    /// Adds `forward`, which takes an image of one size with pixels from 0 to 1. `finish` makes its results.
    pub fn add_forward<T>(
        &self,
        methods: &mut Methods,
        finish: impl for<'b> FnOnce(&'b Builder, &dyn Fn(usize) -> Built<Vec<Expr<'b>>>, ImageSize) -> Built<T>,
    ) -> Result<T> {
        let (size, pixels) = (self.size().map_err(|fault| self.file.error(fault))?, self.settings(|it| it.pixels())?);
        methods.add("forward", &self.file, |builder| {
            let ty = DType::F32.of([1, 3, size.height, size.width]);
            let image = builder.input(&self.file.inputs[0].name, Port::Image { size, white: 1 }, ty);
            finish(builder, &|count| self.run(image, [PixelScaling::UNIT, pixels], count), size)
        })
    }

    /// So many of its first outputs, for an image `[1,3,H,W]` that the app has scaled in the first way.
    pub fn run<'b>(&self, image: Expr<'b>, [app, own]: [PixelScaling; 2], count: usize) -> Built<Vec<Expr<'b>>> {
        let planes = |values: [f32; 3]| image.builder.floats(&[1, 3, 1, 1], values);
        // Each of the graph's channels is a line through one of the app's.
        let sources = if own.is_bgr { [2, 1, 0] } else { [0, 1, 2] };
        let channels = self.shape[self.shape.len() - if self.has_channels_last { 1 } else { 3 }].clone();
        let is_grey = channels == DeclaredDim::Fixed(1);
        let line = |place: usize| {
            let (source, share, place) = if is_grey { (place, LUMA[place], 0) } else { (sources[place], 1.0, place) };
            let (ratio, std) = (own.scale / app.scale, own.std[place] / share);
            [app.std[source] * ratio / std, (app.mean[source] * ratio - own.mean[place]) / std]
        };
        let ([slopes, offsets], mut x) = ([0, 1].map(|part| [0, 1, 2].map(|place| line(place)[part])), image);
        if own.is_bgr && !is_grey {
            x = x.builder.concat(1, &sources.map(|source| x.slice(1, source, 1)));
        }
        x = if slopes == [1.0; 3] { x } else { x * planes(slopes) };
        x = if offsets == [0.0; 3] { x } else { x + planes(offsets) };
        x = x.reduce(Reduction::Sum, is_grey.then_some(1));
        x = if self.has_channels_last { x.transpose(&[0, 2, 3, 1]) } else { x };
        let names = Vec::from_iter(self.file.outputs.iter().take(count).map(|output| &*output.name));
        self.file.inline_until(x.builder, &[if self.shape.len() == 3 { x.squeeze(0) } else { x }], &names)
    }

    /// From what the graph declares and the options. The batch is 1 unless they say otherwise.
    fn size(&self) -> Built<ImageSize> {
        let (name, mut options) = (&self.file.inputs[0].name, self.options.clone());
        let sides = self.shape.len() - 2 - usize::from(self.has_channels_last);
        let usual = |(axis, dim): (usize, &DeclaredDim)| match dim {
            DeclaredDim::Fixed(size) => Some(DimRange::fixed(*size)),
            DeclaredDim::Named(name) if options.dims.contains_key(name) => Some(options.dims[name]),
            _ if (sides..sides + 2).contains(&axis) => None,
            _ => Some(DimRange::fixed(if axis == 0 && self.shape.len() == 4 { 1 } else { 3 })),
        };
        let shape: Vec<_> = self.shape.iter().enumerate().map(usual).collect();
        let example = Vec::from_iter(
            shape.iter().map(|it| it.filter(|it| it.min == it.max).map_or(640, |it| it.max).to_string()),
        );
        let refusal = Unfit::from("the app gives this task one image of one size".to_owned())
            .with_hint(format!("give the size that it was trained at, as in `--shape {name}={}`", example.join("x")));
        if let Some(shape) = shape.into_iter().collect() {
            options.shapes.entry(name.clone()).or_insert(shape);
        } else if options.shapes.is_empty() {
            return Err(refusal);
        }
        let dims = Arguments::of(&self.file, &options)?.0.swap_remove(0).shape;
        let is_one_image =
            dims.iter().all(|dim| dim.range().min == dim.range().max) && (dims.len() == 3 || dims[0].range().max == 1);
        let [height, width] = self.sides(&dims).filter(|_| is_one_image).ok_or(refusal)?;
        Ok(ImageSize { height: height.range().max, width: width.range().max })
    }
}

/// `x` without a last operation of the kind that `is_dropped`, if it ends in one, though it be reshaped after that.
pub fn without<'a>(x: Expr<'a>, is_dropped: fn(&TensorOp) -> bool) -> Option<Expr<'a>> {
    match x.source()? {
        (op @ (TensorOp::Reshape(_) | TensorOp::Transpose(_)), input) => Some(without(input, is_dropped)?.then(op)),
        (op, input) => is_dropped(&op).then_some(input),
    }
}

pub fn is_softmax(op: &TensorOp) -> bool {
    matches!(op, TensorOp::Softmax(_))
}

pub fn is_sigmoid(op: &TensorOp) -> bool {
    matches!(op, TensorOp::Unary(Unary::Sigmoid))
}

/// Its sizes, if it is of floats and they are all fixed.
pub fn float_sizes(x: Expr) -> Option<Vec<usize>> {
    x.node(|node| node.ty.fixed().filter(|_| node.ty.dtype == DType::F32)).ok()?
}

/// Refuses outputs that are not what a task `needs`.
pub fn misfit(outputs: &[Expr], needs: &str) -> Unfit {
    let types = Vec::from_iter(outputs.iter().flat_map(|output| output.node(|node| node.ty.to_string())));
    Unfit::from(format!("it gives {}, and this task needs {needs}", types.join(" and ")))
        .with_hint("check the task, or leave it out to export the graph as it is")
}
