//! How a vision transformer starts: from pixels to a row for each patch.

use modelcut_manifests::export::ImageSize;

use crate::error::Result;
use crate::import::hf::{Builder, Checkpoint, Config};
use crate::ir::{DType, Port, Value};
use crate::math::{self, Matrix};

const CHANNELS: usize = 3;
const LONGEST_SIDE: usize = 4096;

pub struct Patches {
    pub image: ImageSize,
    side: usize,
    white: u8,
    /// For each channel, what the preprocessor would multiply the method's input by, and then add.
    scaling: [(f32, f32); CHANNELS],
}

/// What a family calls the first tensors.
pub struct Stem<'a> {
    pub prefix: &'a str,
    pub convolution: &'a str,
    pub biased: bool,
    pub positions: &'a str,
    /// The learned row that goes before the patches, if there is one.
    pub class: Option<&'a str>,
    /// Whether the positions and the class row were saved as a batch of one.
    pub batched: bool,
}

impl Patches {
    /// For an input in which `white` stands for full brightness.
    pub fn read(checkpoint: &Checkpoint, config: &Config, white: u8) -> Result<Self> {
        let size = match config.raw("image_size") {
            Some(pair) if pair.is_array() => config.required("image_size")?,
            _ => [config.size("image_size")?; 2],
        };
        Self::sized(&checkpoint.preprocessor("image_processor")?, config, size, white)
    }

    /// For a tower that takes images of any size.
    pub fn sized(processor: &Config, config: &Config, [height, width]: [usize; 2], white: u8) -> Result<Self> {
        config.expect("num_channels", CHANNELS)?;
        let side = config.size("patch_size")?;
        if [height, width].iter().any(|length| !(side..=LONGEST_SIDE).contains(length)) {
            let complaint =
                format!("does not suit an image of {width}x{height}: `image_size` may be up to {LONGEST_SIDE}");
            return Err(config.invalid("patch_size", &complaint));
        }

        let rescale = processor.positive("rescale_factor", Some(1.0 / 255.0))?;
        let factor = 255.0 / f32::from(white) * if processor.or("do_rescale", true)? { rescale } else { 1.0 };
        let by_channel = |key: &str| match processor.raw(key) {
            Some(list) if list.is_array() => processor.required::<[f32; CHANNELS]>(key),
            _ => processor.required(key).map(|all| [all; CHANNELS]),
        };
        let (mean, deviation) = match processor.or("do_normalize", true)? {
            true => (by_channel("image_mean")?, by_channel("image_std")?),
            false => ([0.0; CHANNELS], [1.0; CHANNELS]),
        };
        if !deviation.iter().all(|deviation| deviation.is_normal()) {
            return Err(processor.invalid("image_std", "holds a zero"));
        }
        let scaling = [0, 1, 2].map(|channel| (factor / deviation[channel], -mean[channel] / deviation[channel]));
        Ok(Self { image: ImageSize { height, width }, side, white, scaling })
    }

    /// For a model that scales the preprocessor's result once more.
    pub fn rescaled(self, times: f32, plus: f32) -> Self {
        Self { scaling: self.scaling.map(|(factor, offset)| (factor * times, offset * times + plus)), ..self }
    }

    /// The patches that make up each token: squares, whose side is the configuration's `key`.
    pub fn squares(&self, config: &Config, key: &str, default: usize) -> Result<Vec<Vec<Option<usize>>>> {
        let ([down, across], side) = (self.grid(), config.size_or(key, default)?);
        if down != across || across % side != 0 {
            return Err(config.invalid(key, "does not divide the image into a square of tokens"));
        }
        let square = |token: usize| {
            let (top, left) = (token / (across / side) * side, token % (across / side) * side);
            (0..side * side).map(|index| Some((top + index / side) * across + left + index % side)).collect()
        };
        Ok((0..(across / side).pow(2)).map(square).collect())
    }

    /// Patches down and across. Pixels that fill no patch go unused.
    pub fn grid(&self) -> [usize; 2] {
        [self.image.height / self.side, self.image.width / self.side]
    }

    /// The method's argument, and each of its patches as a row of `width`, with its position.
    pub fn embed(&self, b: &mut Builder, stem: &Stem, width: usize) -> Result<Value> {
        let name = |part: &str| format!("{}.{part}", stem.prefix);
        let (convolution, side, [down, across]) = (name(stem.convolution), self.side, self.grid());
        let filters = b.tensors.matrix(&format!("{convolution}.weight"), &[width, CHANNELS, side, side])?;
        let bias = stem.biased.then(|| b.tensors.vector(&format!("{convolution}.bias"), width)).transpose()?;

        let read = |part: &str, plain: &[usize], rows: usize| {
            let shape = if stem.batched { &[1, rows, width] } else { plain };
            b.tensors.take(&name(part), shape)?.read(0..rows * width)
        };
        let class = stem.class.map(|class| read(class, &[width], 1)).transpose()?;
        let count = down * across + usize::from(class.is_some());
        let mut table = Matrix::new(width, read(stem.positions, &[count, width], count)?);
        table.update_rows(|index, row| {
            let constant = class.as_ref().filter(|_| index == 0).or(bias.as_ref());
            constant.iter().for_each(|constant| math::add_scaled(row, 1.0, constant));
        });
        Ok(self.project(b, &convolution, filters, table))
    }

    /// As [`Self::embed`], by the linear layer `name`, which reads a patch pixel by pixel, and with `table` as positions.
    pub fn embed_by_pixel(&self, b: &mut Builder, name: &str, table: Matrix) -> Result<Value> {
        let (width, pixels) = (table.columns(), self.side * self.side);
        let stored = b.tensors.matrix(&format!("{name}.weight"), &[width, pixels * CHANNELS])?;
        let filters =
            Matrix::from_fn(width, pixels * CHANNELS, |row, i| stored.row(row)[i % pixels * CHANNELS + i / pixels]);
        Ok(self.project(b, name, filters, table))
    }

    /// The scaling of pixels folds into the filters and the table, which may have a first row for no patch.
    fn project(&self, b: &mut Builder, name: &str, mut filters: Matrix, mut table: Matrix) -> Value {
        let (factors, offsets): (Vec<f32>, Vec<f32>) =
            self.scaling.iter().flat_map(|&channel| vec![channel; self.side * self.side]).unzip();
        let shift: Vec<f32> = filters.iter_rows().map(|filter| math::dot(filter, &offsets)).collect();
        filters.scale_columns(&factors);
        let blanks = table.rows() - self.grid().iter().product::<usize>();
        table.iter_rows_mut().skip(blanks).for_each(|row| math::add_scaled(row, 1.0, &shift));

        let pixels = self.cut(b, blanks > 0);
        let patches = b.exact_linear(name, pixels, filters, None);
        b.add_table(&format!("{name}.positions"), patches, table)
    }

    /// Each patch's pixels in the order of a filter's weights, after a row of zeros if `blank_first`.
    fn cut(&self, b: &mut Builder, blank_first: bool) -> Value {
        let (ImageSize { height, width }, side, [down, across]) = (self.image, self.side, self.grid());
        let port = Port::Image { size: self.image, white: self.white };
        let image = b.input(port, DType::F32.of([1, CHANNELS, height, width]));
        let run = (1..=side).rfind(|run| side % run == 0 && width % run == 0).unwrap_or(1);
        let patch = |index: usize| {
            let (top, left) = (index / across * side, index % across * side);
            let lines = (0..CHANNELS).flat_map(|channel| (top..top + side).map(move |line| channel * height + line));
            let starts = lines.flat_map(|line| (left..left + side).step_by(run).map(move |x| line * width + x));
            starts.map(|start| Some(start / run)).collect()
        };
        let blank = blank_first.then(|| vec![None; CHANNELS * side * side / run]);
        b.gather(image, run, &blank.into_iter().chain((0..down * across).map(patch)).collect::<Vec<_>>())
    }
}
