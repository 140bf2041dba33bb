//! PNG, JPEG and WebP files, read as a viewer shows them: upright, and on white where they are transparent.

use std::fmt::Display;
use std::io::Cursor;
use std::path::Path;

use image::codecs::png::PngEncoder;
use image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, Rgb, RgbImage};
use modelcut_io::Error;
use modelcut_manifests::export::{ImageSize, PixelScaling};

// A phone's largest photographs have 200 megapixels.
const MAX_MEGAPIXELS: u64 = 256;
const MAX_SIDE: u32 = 32_768;

/// Red, green and blue, with 8 bits each.
#[derive(Clone, Debug, PartialEq)]
pub struct Image(pub(super) DynamicImage);

impl Image {
    pub fn read(path: &Path) -> Result<Self, Error> {
        Self::decode(&path.display().to_string(), &crate::file::read_file(path)?)
    }

    /// The format is told from the bytes. `name` is what errors call them.
    pub fn decode(name: &str, bytes: &[u8]) -> Result<Self, Error> {
        let damaged =
            |cause: &dyn Display| Error::new(name, format!("the image is damaged: {cause}"), "save or copy it again");
        let unreadable = |error: ImageError| damaged(&error);
        let format = image::guess_format(bytes).ok().filter(ImageFormat::reading_enabled);
        let format = format
            .ok_or_else(|| Error::new(name, "not a PNG, JPEG or WebP image", "convert it to one of those formats"))?;
        if format == ImageFormat::Jpeg && !is_whole_jpeg(bytes) {
            return Err(damaged(&"it is cut short"));
        }
        let mut decoder = ImageReader::with_format(Cursor::new(bytes), format).into_decoder().map_err(unreadable)?;
        let (width, height) = decoder.dimensions();
        if width.max(height) > MAX_SIDE || u64::from(width).saturating_mul(height.into()) > MAX_MEGAPIXELS * 1_000_000 {
            let limit = format!("{MAX_MEGAPIXELS} megapixels, and {MAX_SIDE} a side");
            return Err(Error::new(
                name,
                format!("{width}x{height} pixels is over the limit of {limit}"),
                "scale it down",
            ));
        }
        let orientation = decoder.orientation().map_err(unreadable)?;
        let mut image = DynamicImage::from_decoder(decoder).map_err(unreadable)?;
        image.apply_orientation(orientation);
        Ok(Self(on_white(image).into()))
    }

    /// `colour` takes a pixel's column and row.
    pub fn draw(size: ImageSize, mut colour: impl FnMut(usize, usize) -> [u8; 3]) -> Self {
        let pixel = |x: u32, y: u32| Rgb(colour(x as usize, y as usize));
        Self(RgbImage::from_fn(size.width as u32, size.height as u32, pixel).into())
    }

    pub fn size(&self) -> ImageSize {
        ImageSize { height: self.0.height() as usize, width: self.0.width() as usize }
    }

    /// All the red values row by row, then the green and the blue, each from 0 to 255.
    pub fn planes(&self) -> Vec<f32> {
        self.scaled(&PixelScaling { scale: 1.0, ..PixelScaling::UNIT })
    }

    /// The planes as a model takes them.
    pub fn scaled(&self, &PixelScaling { scale, mean, std, is_bgr }: &PixelScaling) -> Vec<f32> {
        let plane = |(place, channel): (usize, usize)| {
            let bytes = self.0.as_bytes().iter().skip(channel).step_by(3);
            bytes.map(move |&byte| (f32::from(byte) * scale - mean[place]) / std[place])
        };
        if is_bgr { [2, 1, 0] } else { [0, 1, 2] }.into_iter().enumerate().flat_map(plane).collect()
    }

    #[expect(clippy::arithmetic_side_effects, reason = "a place within the image")]
    pub fn pixel(&self, column: usize, row: usize) -> [u8; 3] {
        self.0.as_bytes().as_chunks().0[row * self.0.width() as usize + column]
    }

    /// Paints a rectangle from its top left corner, as far as it lies within the image.
    pub fn fill(&mut self, [left, top]: [f32; 2], [width, height]: [f32; 2], colour: [u8; 3]) {
        let Some(image) = self.0.as_mut_rgb8() else { return };
        for y in top as u32..image.height().min((top + height) as u32) {
            (left as u32..image.width().min((left + width) as u32)).for_each(|x| image.put_pixel(x, y, Rgb(colour)));
        }
    }

    pub fn to_png(&self) -> Result<Vec<u8>, Error> {
        let mut png = Vec::new();
        let written = self.0.write_with_encoder(PngEncoder::new(&mut png));
        written.map_err(|error| Error::new(format!("an image of {}", self.size()), error, "check the image's size"))?;
        Ok(png)
    }
}

#[expect(clippy::arithmetic_side_effects, reason = "products of two bytes, in 32 bits")]
fn on_white(image: DynamicImage) -> RgbImage {
    if !image.has_alpha() {
        return image.into_rgb8();
    }
    let image = image.into_rgba8();
    RgbImage::from_fn(image.width(), image.height(), |x, y| {
        let [red, green, blue, alpha] = image.get_pixel(x, y).0.map(u32::from);
        Rgb([red, green, blue].map(|value| ((value * alpha + 255 * (255 - alpha) + 127) / 255) as u8))
    })
}

/// The decoder paints what is missing grey. A thumbnail has an end marker of its own, so the headers are skipped.
fn is_whole_jpeg(bytes: &[u8]) -> bool {
    const START_OF_SCAN: u8 = 0xda;
    const END_OF_IMAGE: [u8; 2] = [0xff, 0xd9];
    let mut rest = bytes.get(2..).unwrap_or_default();
    while let &[0xff, marker, high, low, ..] = rest
        && !matches!(marker, START_OF_SCAN | 0xff)
    {
        rest = rest[2..].get(usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default();
    }
    rest.array_windows().any(|pair| *pair == END_OF_IMAGE)
}
